import type { TemporalType } from '@millrace/core';
import { duckDBType } from './sql.js';

// These patterns match the dates and times that DuckDB's casts read just as the row path does. A cast alone will not
// do, because it also accepts much that the row path keeps as text.
const DAY = String.raw`(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-\d\d-\d\d`;
const MINUTE = String.raw`${DAY}[T ](?:[01]\d|2[0-3]):[0-5]\d`;
const SECOND = String.raw`:[0-5]\d(?:\.\d{1,6}0*)?`;
const ZONE = String.raw`(?:Z|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)`;

const PATTERNS: Readonly<Record<TemporalType, string>> = {
  date: DAY,
  datetime: `${MINUTE}(?:${SECOND})?`,
  timestamp: `${MINUTE}(?:${SECOND})?${ZONE}`,
};

/** SQL that parses a text of the right form. It gives null for a day that does not exist. */
export function castTemporalSql(type: TemporalType, text: string): string {
  return `TRY_CAST(${text} AS ${duckDBType({ type })})`;
}

/** SQL that tells whether a text has the form of this type. `castTemporalSql` then tells whether the day exists. */
export function hasTemporalFormSql(type: TemporalType, text: string): string {
  return `regexp_full_match(${text}, '${PATTERNS[type]}')`;
}
