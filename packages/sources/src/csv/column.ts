import { duckDBType } from '@millrace/columnar';
import { MAX_PRECISION, PipelineError, type ColumnType, type SourceType } from '@millrace/core';
import { COMMA } from './number-readings.js';
import type { Reading, Spelling } from './reading.js';

/** What a scan found out about one reading of a column. */
export interface Finding {
  /** A value that does not fit, if there is one. */
  readonly misfit?: Sample;
  readonly whole: number;
  readonly scale: number;
}

export interface Sample {
  readonly value: string;
  readonly delimiter: string;
}

/** A column's type, and the SQL that makes its values from the text of its cells. */
export interface Conversion {
  readonly type: SourceType;
  readonly hasWideIntegers?: false;
  /** What later loads should remember. */
  readonly spelling?: Spelling;
  /** For a text column in which some cells stand for values of another type. */
  readonly revive?: (text: string) => unknown;
  readonly sql: (cell: string, delimiter: string) => string;
}

const SAMPLES_KEPT = 200;
const NULL_WORD = /^(?:n\/?a|null|none|nan|-|\\N|#[a-z/0]+[!?]?)$/i;
const AS_TEXT: Conversion = { type: { type: 'text' }, sql: (cell) => cell };

const OTHER_ORDER: Partial<Record<Spelling, Spelling>> = { 'day-first': 'month-first', 'month-first': 'day-first' };

const reviveBoolean = (text: string): unknown => (text === 'true' || text === 'false' ? text === 'true' : text);

/** Only where nothing is lost: up to 15 digits, or the very text that JavaScript prints. */
function reviveNumber(text: string): unknown {
  const number = Number(text);
  if (!/^-?(?:0|[1-9]\d*)(?:\.\d+(?:e[+-]?\d+)?|e[+-]\d+)?$/i.test(text) || !Number.isFinite(number)) return text;
  if (/^-?\d+$/.test(text)) return Number.isSafeInteger(number) ? number : text;
  const digits = text.replace(/e.*|[-.]/gi, '').replace(/^0+|0+$/g, '');
  return String(number) === text || (digits.length <= 15 && Math.abs(number) >= 1e-307) ? number : text;
}

const REVIVERS: Partial<Record<ColumnType['type'], Conversion['revive']>> = {
  bool: reviveBoolean,
  bigint: reviveNumber,
  double: reviveNumber,
};

/** A column across all files. It starts with every reading, and drops those that a sample or a scan rules out. */
export class Column {
  hasValues = false;
  /** The readings that nothing has ruled out, the preferred first. */
  candidates: readonly Reading[];
  private readings: readonly Reading[];
  private readonly proven = new Map<Reading, ColumnType>();
  private readonly samples: Sample[] = [];
  private isAmongDecimalCommas = false;
  private nullWord: string | undefined;

  /** Without readings the column is text, even when it is empty. */
  constructor(
    readonly key: string,
    readings: readonly Reading[],
    private readonly known: ColumnType | undefined,
    private readonly stored: Spelling | undefined,
  ) {
    const other = stored && OTHER_ORDER[stored];
    // A `dateFormat` assumes nothing, and so overrules what is stored.
    this.candidates = this.readings = readings.filter(
      ({ spelling, assumes }) => !other || spelling !== other || assumes === undefined,
    );
  }

  see(sample: Sample): void {
    if (this.candidates.length > 0 && NULL_WORD.test(sample.value)) this.nullWord = sample.value;
    this.candidates = this.candidates.filter((reading) => reading.admits(sample.value, sample.delimiter));
    if (this.samples.length < SAMPLES_KEPT && this.readings.length > 0) this.samples.push(sample);
  }

  ruleOut(isOut: (reading: Reading) => boolean): void {
    this.candidates = this.candidates.filter((reading) => !isOut(reading));
    this.readings = this.readings.filter((reading) => !isOut(reading));
  }

  /** The readings that the next scan must check. None when the column is settled. */
  unproven(): Reading[] {
    return this.contenders().filter((reading) => !this.proven.has(reading));
  }

  learn(reading: Reading, { misfit, whole, scale }: Finding): void {
    if (misfit) this.see(misfit);
    if (misfit || whole + scale > MAX_PRECISION) this.candidates = this.candidates.filter((other) => other !== reading);
    else
      this.proven.set(reading, reading.digitsSql ? { type: 'decimal', precision: MAX_PRECISION, scale } : reading.type);
  }

  get hasDecimalCommas(): boolean {
    const [reading, rival] = this.contenders();
    return reading?.assumes === COMMA && !reading.doubt && !rival;
  }

  /** A column of `1.234` may well hold thousands: beside a column of `21,5`, where one is stored, or between semicolons. */
  suspectThousands(isBesideCommas: boolean): void {
    const hadCommas = this.stored === 'decimal-comma' && this.samples.every(({ delimiter }) => delimiter !== ',');
    const isKnownFraction = this.known?.type === 'double' || this.known?.type === 'decimal';
    const hasSemicolons = !isKnownFraction && this.samples.some(({ delimiter }) => delimiter === ';');
    this.isAmongDecimalCommas =
      (isBesideCommas || hadCommas || hasSemicolons) &&
      ['double', 'decimal'].includes(this.candidates[0]?.type.type ?? '');
  }

  /** Call once nothing is unproven. */
  settle(warn: (message: string) => void): Conversion {
    if (this.readings.length === 0) return AS_TEXT;
    if (!this.hasValues) return { ...AS_TEXT, type: { type: 'empty' } };
    const [reading, rival] = this.settledByStored(this.contenders());
    // Text would not be safe here: a column of numbers takes the text `1.234` as a fraction.
    if (reading && rival && reading.assumes === undefined && this.isKnownNumber) throw this.ambiguousPoints();
    if (!reading && this.nullWord && this.isTypedBarNullWords) warn(this.nullWordAdvice());
    if (!reading) return this.asMisfits();
    const option = rival
      ? reading.type.type.startsWith('date')
        ? 'dateFormat'
        : 'decimalMark'
      : reading.doubt?.option;
    if (option) warn(this.ambiguity(option));
    if (rival || reading.doubt) return AS_TEXT;

    const type = this.proven.get(reading)!;
    if (!this.suitsKnownType(type)) return this.asMisfits();
    const { spelling } = reading;
    if (reading.castSql) return { type, spelling, sql: reading.castSql };
    // As a HUGEINT, a long whole number reaches user code as an integer and not as the text of a decimal.
    const target = type.type === 'decimal' && type.scale === 0 && !reading.digitsSql ? 'HUGEINT' : duckDBType(type);
    return {
      type,
      spelling,
      ...(reading.isSafeInteger && { hasWideIntegers: false }),
      sql: (cell, delimiter) => `CAST(${reading.plainSql(cell, delimiter)} AS ${target})`,
    };
  }

  /** The preferred reading that is left, and the best one for each other assumption that could contest it. */
  private contenders(): Reading[] {
    const [first, ...others] = this.candidates;
    if (!first) return [];
    if (first.assumes === undefined) {
      const rival =
        this.isAmongDecimalCommas && !first.doubt && !first.allowsThousands
          ? others.find(({ assumes }) => assumes === COMMA)
          : undefined;
      // A comma reading that fits without thousands shows that the column has no point at all.
      return rival && (rival.allowsThousands || !this.proven.has(rival)) ? [first, rival] : [first];
    }
    return this.candidates.filter(
      (reading) => reading === this.candidates.find(({ assumes }) => assumes === reading.assumes),
    );
  }

  /** Among readings that all fit, the one that the stored column was read with. */
  private settledByStored(contenders: Reading[]): Reading[] {
    const [first] = contenders;
    if (!first || !this.stored || contenders.length === 1) return contenders;
    // Earlier decimal commas do not prove that `1.234` is thousands: another program may have written this file.
    if (first.assumes === undefined) return this.stored === 'decimal-point' ? [first] : contenders;
    const kept = contenders.find(({ spelling, doubt }) => spelling === this.stored && !doubt);
    return kept ? [kept] : contenders;
  }

  /** Numbers also go to a `bigint`, which the engine may widen, and to times, which may be declared with a `unit`. */
  private suitsKnownType({ type }: ColumnType): boolean {
    const known = this.known?.type ?? type;
    const isNumber = type === 'bigint' || type === 'double';
    return known === type || (isNumber && ['bigint', 'timestamp', 'datetime'].includes(known));
  }

  /**
   * Text, which the engine fits to a known type value by value. It knows only the spelling of programs, so the
   * values that do fit are respelt: one `n/a` must not take every `21,5` with it.
   */
  private asMisfits(): Conversion {
    const scored = this.readings
      .filter(
        ({ type, doubt }) =>
          !doubt && (type.type === this.known?.type || (type.type === 'double' && this.known?.type === 'bigint')),
      )
      .map((reading) => ({
        reading,
        score: this.samples.filter(({ value, delimiter }) => reading.admits(value, delimiter)).length,
      }));
    const top = Math.max(...scored.map(({ score }) => score));
    const tied = scored.filter(({ score }) => score === top).map(({ reading }) => reading);
    const asStored =
      tied[0]?.assumes === undefined || !this.stored ? [] : tied.filter(({ spelling }) => spelling === this.stored);
    const leaders = asStored.length > 0 ? asStored : tied;
    const [first] = leaders;
    if (!first || (first.assumes !== undefined && leaders.some(({ assumes }) => assumes !== first.assumes)))
      return AS_TEXT;
    const spelt = (reading: Reading, cell: string, delimiter: string): string =>
      // The engine takes a string for a number only if it prints back, which `1.50` does not.
      reading.castSql
        ? reading.plainSql(cell, delimiter)
        : `regexp_replace(${reading.plainSql(cell, delimiter)}, '\\.0+$|(\\.\\d*[1-9])0+$', '\\1')`;
    const cases = (cell: string, delimiter: string): string[] =>
      leaders
        .filter(({ assumes }) => assumes === first.assumes)
        .map((each) => `WHEN ${each.fitsSql(cell, delimiter)} THEN ${spelt(each, cell, delimiter)}`);
    return {
      ...AS_TEXT,
      revive: REVIVERS[this.known!.type],
      sql: (cell, delimiter) => `CASE ${cases(cell, delimiter).join(' ')} ELSE ${cell} END`,
    };
  }

  private get isTypedBarNullWords(): boolean {
    const others = this.samples.filter(({ value }) => !NULL_WORD.test(value));
    return (
      others.length > 0 &&
      this.readings.some((reading) => others.every(({ value, delimiter }) => reading.admits(value, delimiter)))
    );
  }

  private get isKnownNumber(): boolean {
    return ['bigint', 'double', 'decimal'].includes(this.known?.type ?? '');
  }

  private ambiguousPoints(): PipelineError {
    const example = this.samples.find(({ value }) => value.includes('.'))?.value ?? '1.234';
    return new PipelineError(
      'FILE_UNREADABLE',
      `The CSV column "${this.key}" has numbers such as "${example}", whose point may mark decimals or thousands. ` +
        "Give readCsv() decimalMark: '.' for decimals, or ',' for thousands.",
    );
  }

  private nullWordAdvice(): string {
    return `The CSV column "${this.key}" holds "${this.nullWord}", which is read as text. If it means that a value is missing, list it in nullValues.`;
  }

  private ambiguity(option: 'decimalMark' | 'dateFormat'): string {
    const example = this.samples.find(({ value }) => !/^-?\d+$|^\d{4}-/.test(value))?.value;
    const choices = option === 'dateFormat' ? "such as 'DD/MM/YYYY' or 'MM/DD/YY'" : "'.' or ','";
    return (
      `The CSV column "${this.key}" stays text, because its values${example ? `, such as "${example}",` : ''} can be read in more than one way. ` +
      `Give readCsv() a ${option}, ${choices}.`
    );
  }
}
