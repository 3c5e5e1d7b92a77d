import type { DuckDBInstance } from '@duckdb/node-api';
import { connectInUtc, queryArrow, queryBatches, queryPages, queryRows } from '@millrace/columnar';
import { duckDBSession } from '@millrace/connector/sql/duckdb-dialect';
import type { DatabaseConnection } from './database.js';

/** Connects to an instance of the copy of DuckDB that Millrace itself loads. */
export async function connectNatively(instance: DuckDBInstance): Promise<DatabaseConnection> {
  const connection = await connectInUtc(instance);
  return {
    ...duckDBSession(connection),
    query: (sql, parameters) => queryRows(connection, sql, parameters),
    queryArrow: (sql, parameters) => queryArrow(connection, sql, parameters),
    async queryInPages(sql, pageRows, take) {
      for await (const batch of queryBatches(connection, sql, pageRows)) await take({ kind: 'arrow', batch });
    },
    async selectInPages<Row>(
      sql: string,
      parameters: readonly unknown[],
      pageRows: number,
      take: (rows: Row[]) => void,
    ) {
      for await (const rows of queryPages<Row>(connection, sql, parameters, pageRows)) take(rows);
    },
    interrupt: () => connection.interrupt(),
    close: () => connection.closeSync(),
  };
}
