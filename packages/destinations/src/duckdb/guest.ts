import { DuckDBInstance } from '@duckdb/node-api';
import { errorMessage, PipelineError, type Settings } from '@millrace/core';
import { randomUUID } from 'node:crypto';
import { resolve } from 'node:path';
import { driverOf, type OpenDatabase } from './drivers.js';
import { ForeignChannel } from './foreign-channel.js';
import { Host, type Channel } from './host.js';
import { ownChannel } from './own-channel.js';

/** A database that the user has opened. Millrace sets nothing but its own connections, and never closes it. */
class Guest extends Host {
  readonly isShared = true;

  constructor(
    private readonly database: OpenDatabase,
    catalog: string,
    place: string,
  ) {
    super(catalog, place);
  }

  async connect(settings: Settings): Promise<Channel> {
    const { database } = this;
    if (database instanceof DuckDBInstance) return ownChannel(database).catch(failToConnect);
    const channel = new ForeignChannel(await driverOf(database).catch(failToConnect), settings);
    await channel
      .run("SET SESSION TimeZone = 'UTC'; SET SESSION Calendar = 'gregorian'")
      .catch(async (error: unknown) => {
        await channel.close();
        failToConnect(error);
      });
    return channel;
  }
}

function failToConnect(cause: unknown): never {
  throw new PipelineError(
    'DESTINATION_FAILED',
    `Cannot connect to the database that duckdb() was given: ${errorMessage(cause)}. Keep it open until the call has ended.`,
    { cause },
  );
}

async function open(database: OpenDatabase): Promise<Host> {
  const driver = await driverOf(database).catch(failToConnect);
  try {
    const sql =
      'SELECT database_name AS catalog, path, version() AS version FROM duckdb_databases() WHERE database_name = current_database()';
    const { catalog, path, version } = (
      await driver.select<{ catalog: string; path: string | null; version: string }>(sql, [])
    )[0]!;
    if (/^v(?:0|1\.[0-3])\./.test(version))
      throw new PipelineError(
        'INVALID_OPTION',
        `duckdb() was given a database of DuckDB ${version}, and needs 1.4 or later. Upgrade it, or give the file's path.`,
      );
    return new Guest(database, catalog, path ? resolve(path) : randomUUID());
  } finally {
    await driver.close();
  }
}

/** One for each database, however many destinations are made of it, so that they share locks and turns. */
const guests = new WeakMap<OpenDatabase, Promise<Host>>();

export function guestOf(database: OpenDatabase): Promise<Host> {
  if (!guests.has(database)) guests.set(database, open(database));
  return guests.get(database)!;
}
