import { DATA_TYPES, type ColumnType, type DataType } from '@millrace/core';
import type { Dialect, Typed } from '@millrace/connector/sql/session';

/** Postgres cuts a longer name short, and says so only in a notice. */
export const MAX_NAME_BYTES = 63;

const TYPES: Readonly<Record<DataType, string>> = {
  text: 'text',
  bigint: 'bigint',
  double: 'double precision',
  decimal: 'numeric',
  bool: 'boolean',
  timestamp: 'timestamp with time zone',
  datetime: 'timestamp without time zone',
  date: 'date',
  time: 'time without time zone',
  binary: 'bytea',
  // Not jsonb, which reorders keys and refuses \u0000.
  json: 'json',
};

/** The reverse of the dialect's `typeOf`. Any other type, such as a UUID, counts as text. */
export function typeOfPostgres(spelt: string): ColumnType {
  const [, precision, scale] = /^numeric\((\d+),(\d+)\)$/.exec(spelt) ?? [];
  if (precision) return { type: 'decimal', precision: Number(precision), scale: Number(scale) };
  return { type: DATA_TYPES.find((type) => type !== 'decimal' && TYPES[type] === spelt) ?? 'text' };
}

function contentOf([sql, type]: Typed): string {
  // Zero has no sign in a sum.
  if (type === 'double') return `${sql} + 0`;
  if (type !== 'json') return sql;
  // jsonb cannot hold U+0000, so U+0001 serves as an escape for it.
  const escaped = String.raw`replace(replace(CAST(${sql} AS text), '\u0001', '\u0001\u0001'), '\u0000', '\u0001\u0002')`;
  return `jsonb_strip_nulls(CAST(${escaped} AS jsonb))`;
}

export const POSTGRES_DIALECT: Dialect = {
  typeOf(type) {
    if (type === 'uuid') return type;
    return type.type === 'decimal' ? `numeric(${type.precision},${type.scale})` : TYPES[type.type];
  },
  temporary: 'pg_temp',
  fold: (name) => name,
  comparable([sql, type], isSorted) {
    if (type !== 'text' && type !== 'json') return sql;
    // A key keeps its collation, so that an index on it can be used.
    return `(CAST(${sql} AS text)${isSorted ? ' COLLATE "C"' : ''})`;
  },
  // Postgres cannot hash IS NOT DISTINCT FROM. It can hash arrays, in which nulls are equal.
  equalOrBothNull: (left, right) => `ARRAY[${left}] = ARRAY[${right}]`,
  // Several types have no max().
  first: (value, order) => `(array_agg(${value} ORDER BY ${value} ${order} NULLS LAST))[1]`,
  hashOf: (values) => `sha256(convert_to(CAST(ROW(${values.map(contentOf).join(', ')}) AS text), 'UTF8'))`,
  hashOfAll: (hash) => `sha256(string_agg(${hash}, '' ORDER BY ${hash}))`,
  itemsOf: (list) => `json_array_elements_text(${list})`,
  // Under an OR, a subquery is no join. One that outgrows work_mem is then run again for each row.
  anyOf: (conditions) => [...conditions],
  // Autovacuum never sees a temporary table.
  analyze: (table) => `ANALYZE ${table}`,
};
