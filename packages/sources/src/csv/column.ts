import { duckDBType } from '@millrace/columnar';
import { MAX_PRECISION, type ColumnType, type SourceType } from '@millrace/core';
import { COMMA } from './number-readings.js';
import type { Reading } from './reading.js';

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
  readonly sql: (cell: string, delimiter: string) => string;
}

const SAMPLES_KEPT = 200;
const NULL_WORD = /^(?:n\/?a|null|none|nan|-|\\N|#[a-z/0]+[!?]?)$/i;
const AS_TEXT: Conversion = { type: { type: 'text' }, sql: (cell) => cell };

/** A column across all files. It starts with every reading, and drops those that a sample or a scan rules out. */
export class Column {
  hasValues = false;
  private candidates: readonly Reading[];
  private readonly proven = new Map<Reading, ColumnType>();
  private readonly samples: Sample[] = [];
  private isAmongDecimalCommas = false;
  private nullWord: string | undefined;

  /** Without readings the column is text, even when it is empty. */
  constructor(
    readonly key: string,
    private readonly readings: readonly Reading[],
    private readonly known: ColumnType | undefined,
  ) {
    this.candidates = readings;
  }

  see(sample: Sample): void {
    if (this.candidates.length > 0 && NULL_WORD.test(sample.value)) this.nullWord = sample.value;
    this.candidates = this.candidates.filter((reading) => reading.admits(sample.value, sample.delimiter));
    if (this.samples.length < SAMPLES_KEPT && this.readings.length > 0) this.samples.push(sample);
  }

  /** The readings that the next scan must check. None when the column is settled. */
  unproven(): Reading[] {
    return this.contenders().filter((reading) => !this.proven.has(reading));
  }

  learn(reading: Reading, { misfit, whole, scale }: Finding): void {
    if (misfit) this.see(misfit);
    if (misfit || whole + scale > MAX_PRECISION) this.candidates = this.candidates.filter((other) => other !== reading);
    else this.proven.set(reading, reading.digitsSql ? { type: 'decimal', precision: MAX_PRECISION, scale } : reading.type);
  }

  get hasDecimalCommas(): boolean {
    const [reading, rival] = this.contenders();
    return reading?.assumes === COMMA && !reading.doubt && !rival;
  }

  /** Beside a column of `21,5`, a column of `1.234` may well hold thousands. */
  suspectThousands(): void {
    this.isAmongDecimalCommas = ['double', 'decimal'].includes(this.candidates[0]?.type.type ?? '');
  }

  /** Call once nothing is unproven. */
  settle(warn: (message: string) => void): Conversion {
    if (this.readings.length === 0) return AS_TEXT;
    if (!this.hasValues) return { ...AS_TEXT, type: { type: 'empty' } };
    const [reading, rival] = this.contenders();
    if (!reading && this.nullWord && this.isTypedBarNullWords) warn(this.nullWordAdvice());
    if (!reading) return this.asMisfits();
    const option = rival ? (reading.type.type.startsWith('date') ? 'dateFormat' : 'decimalMark') : reading.doubt?.option;
    if (option) warn(this.ambiguity(option));
    if (rival || reading.doubt) return AS_TEXT;

    const type = this.proven.get(reading)!;
    if (!this.suitsKnownType(type)) return this.asMisfits();
    if (reading.castSql) return { type, sql: reading.castSql };
    // As a HUGEINT, a long whole number reaches user code as an integer and not as the text of a decimal.
    const target = type.type === 'decimal' && type.scale === 0 && !reading.digitsSql ? 'HUGEINT' : duckDBType(type);
    return { type, ...(reading.isSafeInteger && { hasWideIntegers: false }), sql: (cell, delimiter) => `CAST(${reading.plainSql(cell, delimiter)} AS ${target})` };
  }

  /** The preferred reading that is left, and the best one for each other assumption that could contest it. */
  private contenders(): Reading[] {
    const [first, ...others] = this.candidates;
    if (!first) return [];
    if (first.assumes === undefined) {
      const rival = this.isAmongDecimalCommas && !first.doubt ? others.find(({ assumes }) => assumes === COMMA) : undefined;
      // A comma reading that fits without thousands shows that the column has no point at all.
      return rival && (rival.allowsThousands || !this.proven.has(rival)) ? [first, rival] : [first];
    }
    return this.candidates.filter((reading) => reading === this.candidates.find(({ assumes }) => assumes === reading.assumes));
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
      .filter(({ type, doubt }) => !doubt && (type.type === this.known?.type || (type.type === 'double' && this.known?.type === 'bigint')))
      .map((reading) => ({ reading, score: this.samples.filter(({ value, delimiter }) => reading.admits(value, delimiter)).length }));
    const top = Math.max(...scored.map(({ score }) => score));
    const leaders = scored.filter(({ score }) => score === top).map(({ reading }) => reading);
    const [first] = leaders;
    if (!first || (first.assumes !== undefined && leaders.some(({ assumes }) => assumes !== first.assumes))) return AS_TEXT;
    const spelt = (reading: Reading, cell: string, delimiter: string): string =>
      // The engine takes a string for a number only if it prints back, which `1.50` does not.
      reading.castSql ? reading.plainSql(cell, delimiter) : `regexp_replace(${reading.plainSql(cell, delimiter)}, '\\.0+$|(\\.\\d*[1-9])0+$', '\\1')`;
    const cases = (cell: string, delimiter: string): string[] =>
      leaders.filter(({ assumes }) => assumes === first.assumes).map((each) => `WHEN ${each.fitsSql(cell, delimiter)} THEN ${spelt(each, cell, delimiter)}`);
    return { ...AS_TEXT, sql: (cell, delimiter) => `CASE ${cases(cell, delimiter).join(' ')} ELSE ${cell} END` };
  }

  private get isTypedBarNullWords(): boolean {
    const others = this.samples.filter(({ value }) => !NULL_WORD.test(value));
    return others.length > 0 && this.readings.some((reading) => others.every(({ value, delimiter }) => reading.admits(value, delimiter)));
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
