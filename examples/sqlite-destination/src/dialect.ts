// How SQLite spells the SQL that loads it, and the functions that it lacks.
import type { Database } from 'better-sqlite3';
import { formatMoment, lookUpWithIn, STANDARD_SQL, type SqlDialect } from 'millrace/connector';
import { createHash } from 'node:crypto';
import { parseTypeName, toText, typeName, type SqliteValue } from './types.js';

/** With six digits in every fraction, timestamps sort as text. */
const padTimestamp = (text: string): string =>
  text.replace(/(?:\.(\d+))?Z$/, (_end, digits = '') => `.${digits.padEnd(6, '0')}Z`);

/** JSON with sorted keys and no null members. Strings and numbers are tagged first, so that no digit is rounded. */
function normalizeJson(json: string): string {
  const tagged = json.replace(/"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g, (token) =>
    token.startsWith('"') ? `"s${token.slice(1)}` : `"n${token}"`,
  );
  return JSON.stringify(JSON.parse(tagged), (_key, value: unknown) => {
    if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
    const members = Object.entries(value).filter(([, member]) => member !== null);
    return Object.fromEntries(members.sort(([a], [b]) => (a < b ? -1 : 1)));
  });
}

/** Each gives null for null. */
const TEXT_FUNCTIONS: Record<string, (text: string, argument: string) => string | number> = {
  matches: (text, pattern) => Number(new RegExp(pattern).test(text)),
  normal_json: normalizeJson,
  sortable_timestamp: padTimestamp,
  // The decimals of a column have one scale, and at most 38 digits.
  sortable_decimal: (text) => String(BigInt(text.replace('.', '')) + 2n * 10n ** 38n),
  with_scale: (text, scale) => {
    const [whole, fraction = ''] = text.split('.');
    return scale === '0' ? text : `${whole}.${fraction.padEnd(Number(scale), '0')}`;
  },
  add_microseconds: (text, count) => {
    const micros = BigInt(Date.parse(text)) * 1000n + BigInt(text.slice(-4, -1));
    return padTimestamp(formatMoment(micros + BigInt(count), 'timestamp'));
  },
};

export function addFunctions(database: Database): void {
  const options = { deterministic: true, varargs: true, safeIntegers: true };
  for (const [name, compute] of Object.entries(TEXT_FUNCTIONS))
    database.function(name, options, (value, argument) => (value === null ? null : compute(`${value}`, `${argument}`)));
  database.function('hash', options, (...values: SqliteValue[]) =>
    createHash('sha256')
      .update(JSON.stringify(values.map(toText)))
      .digest('hex'),
  );
}

/** A stored value as a value of its column's new type. */
function convert(column: string, from: string, to: string): string {
  const { type, scale } = parseTypeName(to);
  if (from === 'BOOLEAN') return `CASE ${column} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END`;
  if (type === 'decimal') return `with_scale(${column}, ${scale})`;
  return `CAST(${column} AS ${type === 'double' ? 'REAL' : 'TEXT'})`;
}

export const SQLITE_DIALECT: SqlDialect = {
  ...STANDARD_SQL,
  // SQLite indexes the rows of an IN, but would scan them anew for each EXISTS.
  ...lookUpWithIn((value) => `ifnull(${value}, 0)`),
  typeName,
  foldName: (name) => name.replace(/[A-Z]/g, (letter) => letter.toLowerCase()),
  temporaryTable: (name) => `temp.${name}`,
  timeLiteral(time, type) {
    const instant = padTimestamp(time.toISOString());
    return `'${{ timestamp: instant, datetime: instant.slice(0, 19), date: instant.slice(0, 10) }[type]}'`;
  },
  addMicroseconds: (timestamp, count) => `add_microseconds(${timestamp}, ${count})`,
  matchesPattern: (text, pattern) => `matches(${text}, '${pattern.replaceAll("'", "''")}')`,
  listRows: (list, columns) =>
    `SELECT ${columns.map((column, index) => `value ->> ${index} AS ${column}`).join(', ')} FROM json_each(${list})`,
  comparable: ([sql, type], isSorted) =>
    isSorted && (type === 'decimal' || type === 'timestamp') ? `sortable_${type}(${sql})` : sql,
  hash: (values) => `hash(${values.map(([sql, type]) => (type === 'json' ? `normal_json(${sql})` : sql)).join(', ')})`,
  combineHashes: (hash) => `hash(group_concat(${hash} ORDER BY ${hash}))`,
  // SQLite cannot alter a column's type, so a new column takes the old one's place.
  changeColumnType: (table, column, type, keepsValues, previousType) => [
    `ALTER TABLE ${table} ADD COLUMN _mr_new ${type}`,
    ...(keepsValues ? [`UPDATE ${table} SET _mr_new = ${convert(column, previousType, type)}`] : []),
    `ALTER TABLE ${table} DROP COLUMN ${column}`,
    `ALTER TABLE ${table} RENAME COLUMN _mr_new TO ${column}`,
  ],
};
