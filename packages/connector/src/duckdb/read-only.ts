import { errorMessage } from '@millrace/core';
import { refusedQuery } from '../sql/read-only.js';

/** DuckDB's messages for a write in a read-only transaction, to a read-only database, or to a view. */
const WRITE_REFUSED = /in read-only mode|Can only (?:delete from|update|merge into) base table/;

/** Runs a user's query so that it can change no table, even where the database is open for writing. */
export async function inReadOnlyTransaction<Result>(
  connection: { run(sql: string): Promise<unknown> },
  query: () => Promise<Result>,
): Promise<Result> {
  await connection.run('BEGIN TRANSACTION READ ONLY');
  try {
    return await query();
  } catch (error) {
    throw WRITE_REFUSED.test(errorMessage(error)) ? refusedQuery('this one writes', error) : error;
  } finally {
    // The query's own failure says more than that of a rollback.
    await connection.run('ROLLBACK').catch(() => {});
  }
}
