// Postgres's text for a value, under the settings of `Connection`, as user code sees it.
import { parseJson, toInteger } from '@millrace/core';

export interface Field {
  readonly name: string;
  readonly dataTypeID: number;
  /** -1 for a type without a declared size. */
  readonly dataTypeModifier: number;
}

export interface TextResult {
  readonly fields: readonly Field[];
  readonly rows: readonly (readonly (string | null)[])[];
}

interface Kind {
  /** DuckDB's type for it. */
  readonly type: string;
  read(text: string): unknown;
}

/** Three digits of a fraction, or six. */
const clockOf = (text: string): string =>
  text.replace(/\.\d+/, (fraction) => fraction.padEnd(fraction.length > 4 ? 7 : 4, '0'));

function momentOf(text: string): string {
  const [, digits, day, clock, zone, era] = /^(\d+)(-\d\d-\d\d)(?: ([\d:.]+))?(\+00)?( BC)?$/.exec(text) ?? [];
  if (!digits) return text;
  const year = era ? 1 - Number(digits) : Number(digits);
  const sign = year < 0 ? '-' : year > 9999 ? '+' : '';
  return `${sign}${String(Math.abs(year)).padStart(sign ? 6 : 4, '0')}${day}${clock ? `T${clockOf(clock)}` : ''}${zone ? 'Z' : ''}`;
}

const integerOf = (text: string): number | bigint => (text.length < 16 ? Number(text) : toInteger(BigInt(text)));

const TEXT: Kind = { type: 'VARCHAR', read: (text) => text };
const JSON_KIND: Kind = { type: 'JSON', read: (text) => parseJson(text) };
export const NUMERIC = 1700;

/** By the type's id in the catalog. Every other type stays text. */
const KINDS: Readonly<Record<number, Kind>> = {
  16: { type: 'BOOLEAN', read: (text) => text === 't' },
  17: { type: 'BLOB', read: (text) => new Uint8Array(Buffer.from(text.slice(2), 'hex')) },
  20: { type: 'BIGINT', read: integerOf },
  21: { type: 'SMALLINT', read: Number },
  23: { type: 'INTEGER', read: Number },
  26: { type: 'UINTEGER', read: Number },
  114: JSON_KIND,
  700: { type: 'FLOAT', read: (text) => Math.fround(Number(text)) },
  701: { type: 'DOUBLE', read: Number },
  1082: { type: 'DATE', read: momentOf },
  1083: { type: 'TIME', read: clockOf },
  1114: { type: 'TIMESTAMP', read: momentOf },
  1184: { type: 'TIMESTAMPTZ', read: momentOf },
  3802: JSON_KIND,
};

/** A sum of integers is a `numeric` without a declared size. */
const COMPUTED_NUMERIC: Kind = { ...TEXT, read: (text) => (/^-?\d+$/.test(text) ? integerOf(text) : text) };

export const kindOf = ({ dataTypeID, dataTypeModifier }: Field): Kind =>
  dataTypeID === NUMERIC && dataTypeModifier < 0 ? COMPUTED_NUMERIC : (KINDS[dataTypeID] ?? TEXT);

/** A name that repeats becomes `name:1`, `name:2`, as in DuckDB's results. */
export function namesOf(fields: readonly Field[]): string[] {
  const counts = new Map<string, number>();
  return fields.map(({ name }) => {
    const repeat = counts.get(name) ?? 0;
    counts.set(name, repeat + 1);
    return repeat === 0 ? name : `${name}:${repeat}`;
  });
}

export function rowsOf({ fields, rows }: TextResult): Record<string, unknown>[] {
  const [names, kinds] = [namesOf(fields), fields.map(kindOf)];
  return rows.map((row) =>
    Object.fromEntries(row.map((text, index) => [names[index]!, text === null ? null : kinds[index]!.read(text)])),
  );
}
