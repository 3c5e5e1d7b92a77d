// Most database protocols can give a result as text. This turns such text into the values that user code sees.
import { formatYear, parseJson, toInteger, type DataType } from '@millrace/core';

/** A column of a query's result. */
export interface TextColumn {
  readonly name: string;
  /** Any type that is not listed here is `text`. */
  readonly type: DataType | 'int16' | 'int32' | 'uint32' | 'float32';
  /** For a `decimal` of a declared size. Without one, as from a sum, a value that has no point is an integer. */
  readonly precision?: number;
  readonly scale?: number;
}

/**
 * A query's result, with each value as text.
 *
 * - Numbers are in decimal, or `NaN`, `Infinity` and `-Infinity`.
 * - A true `bool` is `true`, `t` or `1`.
 * - `binary` is in hex, with or without `\x` in front.
 * - Dates and times are in ISO 8601, or as SQL writes them: `0044-03-15 12:00:00.5+00 BC`. A `timestamp` is in UTC.
 */
export interface TextResult {
  readonly columns: readonly TextColumn[];
  readonly rows: readonly (readonly (string | null)[])[];
}

type Decoder = (text: string) => unknown;

const DATE_AND_TIME = /^(\d+)(-\d\d-\d\d)(?:[ T]([\d:.]+))?(\+00|Z)?( BC)?$/;
/** An integer of this many characters is always exact as a `number`. */
const MAX_SAFE_LENGTH = 15;

/** A fraction of a second gets no digits, three or six: the fewest that hold it. */
function decodeTime(text: string): string {
  return text.replace(/\.(\d*?)0*$/, (_fraction, digits: string) =>
    digits ? `.${digits.padEnd(digits.length > 3 ? 6 : 3, '0')}` : '',
  );
}

/** For a `date`, a `datetime` or a `timestamp`. Other text, such as `infinity`, stays as it is. */
function decodeDate(text: string): string {
  const [, digits, monthAndDay, time, zone, era] = DATE_AND_TIME.exec(text) ?? [];
  if (!digits) return text;
  const year = formatYear(era ? 1 - Number(digits) : Number(digits));
  return `${year}${monthAndDay}${time ? `T${decodeTime(time)}` : ''}${zone ? 'Z' : ''}`;
}

const decodeInteger: Decoder = (text) => (text.length <= MAX_SAFE_LENGTH ? Number(text) : toInteger(BigInt(text)));
const decodeUnsizedDecimal: Decoder = (text) => (/^-?\d+$/.test(text) ? decodeInteger(text) : text);

const DECODERS: Readonly<Record<TextColumn['type'], Decoder>> = {
  text: (text) => text,
  decimal: (text) => text,
  bigint: decodeInteger,
  int16: Number,
  int32: Number,
  uint32: Number,
  double: Number,
  float32: (text) => Math.fround(Number(text)),
  bool: (text) => text === 't' || text === 'true' || text === '1',
  timestamp: decodeDate,
  datetime: decodeDate,
  date: decodeDate,
  time: decodeTime,
  binary: (text) => new Uint8Array(Buffer.from(text.startsWith('\\x') ? text.slice(2) : text, 'hex')),
  json: (text) => parseJson(text),
};

/** A name that repeats becomes `name:1`, `name:2`, as in DuckDB's results. */
export function withUniqueNames(columns: readonly TextColumn[]): TextColumn[] {
  const counts = new Map<string, number>();
  return columns.map((column) => {
    const repeats = counts.get(column.name) ?? 0;
    counts.set(column.name, repeats + 1);
    return repeats === 0 ? column : { ...column, name: `${column.name}:${repeats}` };
  });
}

/** Gives a result's rows with values as a pipeline's `query` gives them. Use it for `SqlConnection.select`. */
export function decodeRows<Row = Record<string, unknown>>({ columns, rows }: TextResult): Row[] {
  const fields = withUniqueNames(columns).map(({ name, type, precision }) => ({
    name,
    decode: type === 'decimal' && precision === undefined ? decodeUnsizedDecimal : DECODERS[type],
  }));
  // Each row starts as a copy of this, so that every key is its own, even `__proto__`.
  const blankRow: Record<string, unknown> = Object.fromEntries(fields.map(({ name }) => [name, null]));
  return rows.map((texts) => {
    const row = { ...blankRow };
    fields.forEach(({ name, decode }, index) => {
      const text = texts[index];
      if (typeof text === 'string') row[name] = decode(text);
    });
    return row as Row;
  });
}
