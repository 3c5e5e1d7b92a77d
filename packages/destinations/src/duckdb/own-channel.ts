import type { DuckDBInstance } from '@duckdb/node-api';
import { connectInUtc, queryArrow, queryRows } from '@millrace/columnar';
import { duckDBSession } from '@millrace/connector/sql/duckdb-dialect';
import type { Channel } from './host.js';

/** To an instance of the DuckDB that Millrace itself loads. */
export async function ownChannel(instance: DuckDBInstance): Promise<Channel> {
  const connection = await connectInUtc(instance);
  return {
    ...duckDBSession(connection),
    query: (sql, parameters) => queryRows(connection, sql, parameters),
    queryArrow: (sql, parameters) => queryArrow(connection, sql, parameters),
    interrupt: () => connection.interrupt(),
    close: () => connection.closeSync(),
  };
}
