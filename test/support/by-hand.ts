import { DuckDBInstance } from '@duckdb/node-api';

/** Runs SQL that writes, as a user's own DuckDB client would. No run may have the file open. */
export async function runByHand(sql: string, file: string = ':memory:'): Promise<void> {
  const instance = await DuckDBInstance.create(file);
  const connection = await instance.connect();
  try {
    await connection.run(`SET TimeZone = 'UTC'; ${sql}`);
  } finally {
    connection.closeSync();
    instance.closeSync();
  }
}
