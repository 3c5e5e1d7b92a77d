import type { DuckDBConnection } from '@duckdb/node-api';
import { duckDBType, queryRows, toParameter } from '@millrace/columnar';
import { STANDARD_SQL, type SqlDialect } from './dialect.js';
import type { SqlSession } from './session.js';

/** `normalizeJson` gives a value for some JSON in which key order and null members make no difference. */
export function duckDBDialect(normalizeJson: (json: string) => string): SqlDialect {
  // Parsing rounds long fractions, so those are also hashed as they are written.
  const jsonParts = (json: string): string[] => [
    normalizeJson(json),
    String.raw`list_sort(regexp_extract_all(CAST(${json} AS VARCHAR), '\d[\d.]{16,}'))`,
  ];
  return {
    ...STANDARD_SQL,
    typeName: (type) => (type === 'uuid' ? 'UUID' : duckDBType(type)),
    foldName: (name) => name.toLowerCase(),
    listRows(list, columns) {
      const values = columns.map((column, index) => `item[${index + 1}] AS ${column}`);
      const items = `SELECT unnest(json_transform_strict(${list}, '[["VARCHAR"]]')) AS item`;
      return `SELECT ${values.join(', ')} FROM (${items})`;
    },
    hash(values) {
      // A sort key is one blob that differs whenever any value does. The empty text keeps it a blob: DuckDB would make
      // an integer of a short key of fixed size.
      const parts = ["''", ...values.flatMap(([sql, type]) => (type === 'json' ? jsonParts(sql) : sql))];
      return `md5_number(create_sort_key(${parts.map((part) => `${part}, 'ASC NULLS LAST'`).join(', ')}))`;
    },
    combineHashes: (hash) => `bit_xor(${hash})`,
    temporaryTable: (name) => `temp.main.${name}`,
    // If a transaction's first insert into a table is empty, DuckDB 2.0 hides the rows of a later one that fills a
    // row group. A row that comes and goes in between prevents that.
    readyForInserts: (table) =>
      `INSERT INTO ${table} DEFAULT VALUES; DELETE FROM ${table} WHERE rowid = (SELECT max(rowid) FROM ${table})`,
  };
}

export const DUCKDB_DIALECT = duckDBDialect((json) => `json_normalize(json_strip_nulls(${json}))`);

/** A session over any connection of Millrace's own DuckDB, such as a lease on the embedded one. */
export function duckDBSession(connection: DuckDBConnection): SqlSession {
  return {
    dialect: DUCKDB_DIALECT,
    async run(sql, parameters) {
      await connection.run(sql, parameters?.map(toParameter));
    },
    select: (sql, parameters) => queryRows(connection, sql, parameters),
  };
}
