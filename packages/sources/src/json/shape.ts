import {
  LongFraction,
  MAX_PRECISION,
  PipelineError,
  readTemporal,
  type Settings,
  type TemporalType,
} from '@millrace/core';

export type Kind =
  'null' | 'bool' | 'integer' | 'long integer' | 'fraction' | 'text' | TemporalType | 'list' | 'object';

/** The one type that holds every value seen so far under a key. */
export class Shape {
  kind: Kind = 'null';
  /** A double would not hold one of its integers. */
  hasUnsafeInteger = false;
  item: Shape | undefined;
  readonly members = new Map<string, Shape>();

  constructor(readonly path: string) {}
}

const NUMBERS: readonly Kind[] = ['integer', 'long integer', 'fraction'];
const STRINGS: readonly Kind[] = ['text', 'date', 'datetime', 'timestamp'];
const TOO_LONG = 10n ** BigInt(MAX_PRECISION);

const wordsFor = (kind: Kind): string =>
  NUMBERS.includes(kind) ? 'numbers' : STRINGS.includes(kind) ? 'strings' : kind === 'bool' ? 'booleans' : `${kind}s`;

function kindOf(value: unknown): Kind {
  if (typeof value === 'string') return readTemporal(value)?.type ?? 'text';
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'integer' : 'fraction';
  if (typeof value === 'bigint') return BigInt.asIntN(64, value) === value ? 'integer' : 'long integer';
  return typeof value === 'boolean' ? 'bool' : Array.isArray(value) ? 'list' : 'object';
}

function widen(held: Kind, met: Kind): Kind | undefined {
  if (held === met || held === 'null') return met;
  if (STRINGS.includes(held) && STRINGS.includes(met)) return 'text';
  return NUMBERS.includes(held) && NUMBERS.includes(met)
    ? NUMBERS[Math.max(NUMBERS.indexOf(held), NUMBERS.indexOf(met))]
    : undefined;
}

/** Learns the Arrow types of JSON rows. They carry over from batch to batch, so a key once seen stays. */
export class Shapes {
  readonly root = new Shape('');
  private keys = 0;

  constructor(private readonly settings: Settings) {}

  add(row: object, locate: () => string): void {
    this.observe(this.root, row, 0, locate);
  }

  private observe(shape: Shape, value: unknown, depth: number, locate: () => string): void {
    if (value === null) return;
    this.fit(shape, value, locate);
    if (typeof value !== 'object') return;
    const { maxNestingDepth, maxColumns } = this.settings;
    if (depth > maxNestingDepth)
      throw pastLimit(locate(), `values nest more than ${maxNestingDepth} deep`, 'maxNestingDepth');
    if (Array.isArray(value)) {
      shape.item ??= new Shape(`${shape.path}[]`);
      for (const item of value) this.observe(shape.item, item, depth + 1, locate);
      return;
    }
    for (const [key, member] of Object.entries(value)) {
      if (!shape.members.has(key)) {
        if (++this.keys > maxColumns)
          throw pastLimit(locate(), `the rows have more than ${maxColumns} different keys`, 'maxColumns');
        shape.members.set(key, new Shape(depth === 0 ? key : `${shape.path}.${key}`));
      }
      this.observe(shape.members.get(key)!, member, depth + 1, locate);
    }
  }

  private fit(shape: Shape, value: unknown, locate: () => string): void {
    if (value instanceof LongFraction) throw noArrowType(locate(), shape, 'a fraction too long for a double');
    const met = kindOf(value);
    const kind = widen(shape.kind, met);
    if (!kind) throw noArrowType(locate(), shape, `both ${wordsFor(shape.kind)} and ${wordsFor(met)}`);
    shape.kind = kind;
    if (typeof value === 'bigint') {
      shape.hasUnsafeInteger = true;
      if (value >= TOO_LONG || value <= -TOO_LONG)
        throw noArrowType(locate(), shape, `an integer of more than ${MAX_PRECISION} digits`);
    }
    if (kind === 'fraction' && shape.hasUnsafeInteger)
      throw noArrowType(locate(), shape, 'both fractions and integers past 2^53');
    if (typeof value === 'string' && !value.isWellFormed())
      throw noArrowType(locate(), shape, 'half of a surrogate pair');
  }
}

function noArrowType(position: string, { path }: Shape, what: string): PipelineError {
  const cure = 'Read these files without "arrow: true": rows can hold any mix.';
  return new PipelineError(
    'SCHEMA_CONFLICT',
    `${position}: "${path}" holds ${what}, which no one Arrow type can. ${cure}`,
  );
}

function pastLimit(position: string, problem: string, setting: keyof Settings): PipelineError {
  return new PipelineError('LIMIT_EXCEEDED', `${position}: ${problem}. Raise the "${setting}" setting.`);
}
