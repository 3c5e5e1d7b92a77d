import type { Destination } from '@millrace/core';
import type { SqlConnection, SqlDestinationOptions } from './connection.js';

/**
 * Makes a destination of a SQL database that has transactions. The connection supplies a dialect, a bulk upload and
 * its catalog. Millrace supplies the rest: creating and migrating tables, every write disposition with key sets, its
 * own `_mr_` tables, idempotent commits, `drop`, and `query` as rows or as Arrow.
 */
export function sqlDestination<Connection extends SqlConnection>(
  database: SqlDestinationOptions<Connection>,
): Destination {
  return {
    id: database.id,
    abilities: database.abilities,
    isTransient: (error) => database.isTransient(error),
    async connect(options) {
      const { SqlClient } = await import('./client.js');
      return SqlClient.connect(database, options);
    },
  };
}
