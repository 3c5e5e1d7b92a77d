import type { DuckDBConnection } from '@duckdb/node-api';
import { duckDBType, queryRows } from '@millrace/columnar';
import type { Dialect, Session } from './session.js';

/** `contentOf` gives a value for some JSON, in which key order and null members make no difference. */
export function duckDBDialect(contentOf: (json: string) => string): Dialect {
  // Parsing rounds long fractions, so those are also taken as they are written.
  const partsOfJson = (json: string): string[] => [
    contentOf(json),
    String.raw`list_sort(regexp_extract_all(CAST(${json} AS VARCHAR), '\d[\d.]{16,}'))`,
  ];
  return {
    typeOf: (type) => (type === 'uuid' ? 'UUID' : duckDBType(type)),
    temporary: 'temp.main',
    fold: (name) => name.toLowerCase(),
    comparable: ([sql]) => sql,
    equalOrBothNull: (left, right) => `${left} IS NOT DISTINCT FROM ${right}`,
    first: (value, order) => `${order === 'desc' ? 'max' : 'min'}(${value})`,
    hashOf(values) {
      // The text keeps the key from being an integer, as a short one of fixed size would be.
      const parts = ["''", ...values.flatMap(([sql, type]) => (type === 'json' ? partsOfJson(sql) : sql))];
      // A sort key is one blob that differs whenever any value does.
      return `md5_number(create_sort_key(${parts.map((part) => `${part}, 'ASC NULLS LAST'`).join(', ')}))`;
    },
    hashOfAll: (hash) => `bit_xor(${hash})`,
    itemsOf: (list) => `unnest(json_transform_strict(${list}, '["VARCHAR"]'))`,
    // If a transaction's first insert into a table is empty, DuckDB 2.0 hides the rows of a later one that fills a
    // row group. A row that comes and goes in between prevents that.
    readyForInserts: (table) =>
      `INSERT INTO ${table} DEFAULT VALUES; DELETE FROM ${table} WHERE rowid = (SELECT max(rowid) FROM ${table})`,
    anyOf: (conditions) => [`(${conditions.map((condition) => `(${condition})`).join(' OR ')})`],
  };
}

export const DUCKDB_DIALECT = duckDBDialect((json) => `json_normalize(json_strip_nulls(${json}))`);

/** Over any connection of Millrace's own DuckDB, such as a lease on the embedded one. */
export function duckDBSession(connection: DuckDBConnection): Session {
  return {
    dialect: DUCKDB_DIALECT,
    async run(sql, parameters) {
      await connection.run(sql, parameters && [...parameters]);
    },
    select: (sql, parameters) => queryRows(connection, sql, parameters),
  };
}
