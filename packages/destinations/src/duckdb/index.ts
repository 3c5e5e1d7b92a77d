import { errorMessage, PipelineError, WRITE_DISPOSITIONS, type ConnectOptions, type Destination } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { resolve } from 'node:path';
import { DuckDBClient } from './client.js';
import { Database } from './database.js';
import { isOpenDatabase, type DuckDBAsyncLike, type DuckDBInstanceLike } from './drivers.js';
import type { Hold, Host } from './host.js';
import { FileBusy } from '@millrace/connector/duckdb/locks';
import { holdFile } from './open-files.js';

const IN_MEMORY = ':memory:';

const lasting = async (database: Promise<Host>): Promise<Hold> => ({ database: await database, release: () => {} });

function placeOf(given: unknown): [name: string, hold: (options: ConnectOptions) => Promise<Hold>] {
  // Neither library tells the path without a query.
  if (isOpenDatabase(given)) return [':open:', async () => lasting((await import('./guest.js')).guestOf(given))];
  if (typeof given !== 'string' || given === '') {
    throw new PipelineError(
      'INVALID_OPTION',
      "duckdb() takes the path of a database file, ':memory:', a DuckDBInstance of @duckdb/node-api, or a Database of duckdb-async. Await it first if it is a promise.",
    );
  }
  let memory: Promise<Database> | undefined;
  if (given === IN_MEMORY)
    return [
      `${IN_MEMORY}${randomUUID().slice(0, 8)}`,
      (options) => lasting((memory ??= Database.open(undefined, options))),
    ];
  // Resolved now, so that a later change of directory cannot move the destination.
  const file = resolve(given);
  return [file, (options) => holdFile(file, options)];
}

/**
 * A DuckDB database. A file is made if need be, and is open only during a call. `':memory:'` lasts as long as the value
 * that this gives. An open `DuckDBInstance` of `@duckdb/node-api` or `Database` of `duckdb-async` stays open, with its settings as they were.
 */
export function duckdb(database: string | DuckDBInstanceLike | DuckDBAsyncLike): Destination {
  const [name, hold] = placeOf(database);
  return {
    id: `duckdb:${name}`,
    // DuckDB sets no limit. This one keeps keys that are really data from making unreadable names.
    abilities: {
      maxNameBytes: 255,
      widensIntegers: true,
      dispositions: WRITE_DISPOSITIONS,
      commitsTogether: true,
      matchesKeySets: true,
    },
    connect: async (options) => DuckDBClient.connect(await hold(options), options),
    isTransient: (error) =>
      error instanceof FileBusy || /TransactionContext Error: .*conflict/i.test(errorMessage(error)),
  };
}
