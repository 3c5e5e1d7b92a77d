import { DuckDBInstance } from '@duckdb/node-api';
import { errorMessage, PipelineError, type Settings } from '@millrace/connector';
import { randomUUID } from 'node:crypto';
import { resolve } from 'node:path';
import { DuckDBDatabase, type DatabaseConnection } from './database.js';
import { ForeignConnection } from './foreign-connection.js';
import { connectDriver, type OpenDatabase } from './foreign-drivers.js';
import { connectNatively } from './native-connection.js';

const TOO_OLD_VERSION = /^v(?:0|1\.[0-3])\./;

function failToConnect(cause: unknown): never {
  throw new PipelineError(
    'DESTINATION_FAILED',
    `Cannot connect to the database that duckdb() was given: ${errorMessage(cause)}. ` +
      'Keep it open until the call has ended.',
    { cause },
  );
}

/** A database that the user has opened. Millrace sets nothing but its own connections, and never closes it. */
class BorrowedDatabase extends DuckDBDatabase {
  readonly isBorrowed = true;

  constructor(
    private readonly database: OpenDatabase,
    catalog: string,
    place: string,
  ) {
    super(catalog, place);
  }

  async connect(settings: Settings): Promise<DatabaseConnection> {
    const { database } = this;
    if (database instanceof DuckDBInstance) return connectNatively(database).catch(failToConnect);
    const connection = new ForeignConnection(await connectDriver(database).catch(failToConnect), settings);
    try {
      await connection.run("SET SESSION TimeZone = 'UTC'; SET SESSION Calendar = 'gregorian'");
      return connection;
    } catch (error) {
      await connection.close();
      return failToConnect(error);
    }
  }
}

async function inspectDatabase(database: OpenDatabase): Promise<BorrowedDatabase> {
  const driver = await connectDriver(database).catch(failToConnect);
  try {
    const [found] = await driver.select<{ catalog: string; path: string | null; version: string }>(
      `SELECT database_name AS catalog, path, version() AS version FROM duckdb_databases()
       WHERE database_name = current_database()`,
      [],
    );
    const { catalog, path, version } = found ?? failToConnect(new Error('it has no default database'));
    if (TOO_OLD_VERSION.test(version)) {
      throw new PipelineError(
        'INVALID_OPTION',
        `duckdb() was given a database of DuckDB ${version}, and needs 1.4 or later. ` +
          "Upgrade it, or give the file's path.",
      );
    }
    return new BorrowedDatabase(database, catalog, path ? resolve(path) : randomUUID());
  } finally {
    await driver.close();
  }
}

/** All the destinations that are made of one database share one wrapper, and so its locks. */
const borrowed = new WeakMap<OpenDatabase, Promise<BorrowedDatabase>>();

export function borrowDatabase(database: OpenDatabase): Promise<DuckDBDatabase> {
  const wrapper = borrowed.get(database) ?? inspectDatabase(database);
  borrowed.set(database, wrapper);
  return wrapper;
}
