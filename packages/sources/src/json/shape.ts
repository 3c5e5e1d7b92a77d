import {
  LongFraction,
  MAX_PRECISION,
  PipelineError,
  readTemporal,
  type Settings,
  type TemporalType,
} from '@millrace/core';

export type JsonKind =
  'null' | 'bool' | 'integer' | 'long integer' | 'fraction' | 'text' | TemporalType | 'list' | 'object';

/** The one type that holds every value seen so far under a key. */
export class JsonShape {
  kind: JsonKind = 'null';
  /** Whether one of the integers is too large for a double. */
  hasUnsafeInteger = false;
  item: JsonShape | undefined;
  readonly members = new Map<string, JsonShape>();

  constructor(readonly path: string) {}
}

/** From the narrowest to the widest. */
const NUMBERS: readonly JsonKind[] = ['integer', 'long integer', 'fraction'];
const STRINGS: readonly JsonKind[] = ['text', 'date', 'datetime', 'timestamp'];
const DECIMAL_BOUND = 10n ** BigInt(MAX_PRECISION);

function describeKind(kind: JsonKind): string {
  if (NUMBERS.includes(kind)) return 'numbers';
  if (STRINGS.includes(kind)) return 'strings';
  return kind === 'bool' ? 'booleans' : `${kind}s`;
}

function classify(value: unknown): JsonKind {
  if (typeof value === 'string') return readTemporal(value)?.type ?? 'text';
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'integer' : 'fraction';
  if (typeof value === 'bigint') return BigInt.asIntN(64, value) === value ? 'integer' : 'long integer';
  if (typeof value === 'boolean') return 'bool';
  return Array.isArray(value) ? 'list' : 'object';
}

/** Gives the kind that holds values of both kinds, if there is one. */
function widen(current: JsonKind, found: JsonKind): JsonKind | undefined {
  if (current === found || current === 'null') return found;
  if (STRINGS.includes(current) && STRINGS.includes(found)) return 'text';
  if (!NUMBERS.includes(current) || !NUMBERS.includes(found)) return undefined;
  return NUMBERS.indexOf(current) > NUMBERS.indexOf(found) ? current : found;
}

/** Learns the Arrow types of JSON rows. They carry over from batch to batch, so a key once seen stays. */
export class ShapeLearner {
  readonly root = new JsonShape('');
  private keyCount = 0;

  constructor(private readonly settings: Settings) {}

  add(row: object, locate: () => string): void {
    this.observe(this.root, row, 0, locate);
  }

  private observe(shape: JsonShape, value: unknown, depth: number, locate: () => string): void {
    if (value === null) return;
    this.fit(shape, value, locate);
    if (typeof value !== 'object') return;
    const { maxNestingDepth, maxColumns } = this.settings;
    if (depth > maxNestingDepth)
      throw limitError(locate(), `values nest more than ${maxNestingDepth} deep`, 'maxNestingDepth');
    if (Array.isArray(value)) {
      shape.item ??= new JsonShape(`${shape.path}[]`);
      for (const item of value) this.observe(shape.item, item, depth + 1, locate);
      return;
    }
    for (const [key, member] of Object.entries(value)) {
      let memberShape = shape.members.get(key);
      if (!memberShape) {
        this.keyCount++;
        if (this.keyCount > maxColumns)
          throw limitError(locate(), `the rows have more than ${maxColumns} different keys`, 'maxColumns');
        memberShape = new JsonShape(depth === 0 ? key : `${shape.path}.${key}`);
        shape.members.set(key, memberShape);
      }
      this.observe(memberShape, member, depth + 1, locate);
    }
  }

  private fit(shape: JsonShape, value: unknown, locate: () => string): void {
    if (value instanceof LongFraction) throw noArrowTypeError(locate(), shape, 'a fraction too long for a double');
    const found = classify(value);
    const kind = widen(shape.kind, found);
    if (!kind) throw noArrowTypeError(locate(), shape, `both ${describeKind(shape.kind)} and ${describeKind(found)}`);
    shape.kind = kind;
    if (typeof value === 'bigint') {
      shape.hasUnsafeInteger = true;
      if (value >= DECIMAL_BOUND || value <= -DECIMAL_BOUND)
        throw noArrowTypeError(locate(), shape, `an integer of more than ${MAX_PRECISION} digits`);
    }
    if (kind === 'fraction' && shape.hasUnsafeInteger)
      throw noArrowTypeError(locate(), shape, 'both fractions and integers past 2^53');
    if (typeof value === 'string' && !value.isWellFormed())
      throw noArrowTypeError(locate(), shape, 'half of a surrogate pair');
  }
}

function noArrowTypeError(position: string, { path }: JsonShape, what: string): PipelineError {
  const advice = 'Read these files without "arrow: true": rows can hold any mix.';
  return new PipelineError(
    'SCHEMA_CONFLICT',
    `${position}: "${path}" holds ${what}, which no one Arrow type can. ${advice}`,
  );
}

function limitError(position: string, problem: string, setting: keyof Settings): PipelineError {
  return new PipelineError('LIMIT_EXCEEDED', `${position}: ${problem}. Raise the "${setting}" setting.`);
}
