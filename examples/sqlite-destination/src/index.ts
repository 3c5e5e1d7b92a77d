import { sqlDestination, systemErrorCode, type Destination } from 'millrace/connector';
import { resolve } from 'node:path';
import { SqliteConnection } from './connection.js';

/** SQLite databases in a folder, one for each dataset. */
export function sqlite(folder: string): Destination {
  const root = resolve(folder);
  return sqlDestination({
    id: `sqlite:${root}`,
    abilities: {
      dispositions: ['append', 'replace', 'merge', 'scd2'],
      commitsTogether: true,
      matchesKeySets: true,
      widensIntegers: true,
      maxNameBytes: 255,
      // A row is hashed by one function call, which takes up to 1,000 arguments.
      maxColumns: 900,
      // Dates are compared as text, which needs four-digit years.
      years: [1, 9999],
    },
    connect: async (options) => new SqliteConnection(root, options),
    isTransient: function isBusy(error): boolean {
      return error instanceof Error && (systemErrorCode(error) === 'SQLITE_BUSY' || isBusy(error.cause));
    },
  });
}
