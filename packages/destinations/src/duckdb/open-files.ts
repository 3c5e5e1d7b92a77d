// Keeps one DuckDB instance for each file. The operating system's lock keeps out other processes, but not a second
// instance in this one.
import { errorMessage, PipelineError, type ConnectOptions } from '@millrace/connector';
import { fileInUseError, isBeingReopened, isLocked } from '@millrace/connector/duckdb/locks';
import { existsSync, mkdirSync, realpathSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { DatabaseLease } from './database.js';
import { OwnedDatabase } from './owned-database.js';

interface OpenDatabaseFile {
  readonly database: Promise<OwnedDatabase>;
  readonly access: ConnectOptions['access'];
  /** Resolves once `forget` has been called. */
  readonly closed: Promise<void>;
  readonly forget: () => void;
  /** The number of leases, including those that are still waiting for the file to open. */
  leases: number;
}

/** By real path. */
const openFiles = new Map<string, OpenDatabaseFile>();

async function leaseMissingFile(path: string, options: ConnectOptions): Promise<DatabaseLease> {
  if (!options.mayBeMissing)
    throw new PipelineError('DESTINATION_FAILED', `${path} does not exist yet. Run the pipeline first.`);
  const empty = await OwnedDatabase.open(undefined, options);
  return { database: empty, release: () => empty.close() };
}

async function openDatabase(path: string, options: ConnectOptions): Promise<OwnedDatabase> {
  const database = await OwnedDatabase.open(path, options).catch((cause: unknown) => {
    if (isLocked(cause)) throw fileInUseError(path, options, cause);
    const message = `Cannot open ${path} as a DuckDB database: ${errorMessage(cause)}`;
    throw new PipelineError('DESTINATION_FAILED', message, { cause });
  });
  if (!isBeingReopened(path)) return database;
  // The file was free only because another run is between closing and reopening it.
  database.close();
  throw fileInUseError(path, options);
}

function openFile(path: string, options: ConnectOptions): OpenDatabaseFile {
  let markClosed: () => void;
  const closed = new Promise<void>((resolve) => {
    markClosed = resolve;
  });
  const forget = (): void => {
    openFiles.delete(path);
    markClosed();
  };
  const file = { access: options.access, leases: 0, closed, forget, database: openDatabase(path, options) };
  file.database.catch(forget);
  openFiles.set(path, file);
  return file;
}

export async function leaseFile(given: string, options: ConnectOptions): Promise<DatabaseLease> {
  const writes = options.access === 'write';
  if (writes) mkdirSync(dirname(given), { recursive: true });
  if (!existsSync(dirname(given))) return leaseMissingFile(given, options);
  const path = existsSync(given) ? realpathSync(given) : join(realpathSync(dirname(given)), basename(given));
  // A writer cannot share an instance that was opened read-only, so it waits for that to close.
  while (writes && openFiles.get(path)?.access === 'read') await openFiles.get(path)?.closed;
  if (!writes && !openFiles.has(path) && !existsSync(path)) return leaseMissingFile(given, options);
  const file = openFiles.get(path) ?? openFile(path, options);
  file.leases++;
  const database = await file.database;
  database.clientCount++;
  return {
    database,
    release() {
      database.clientCount--;
      file.leases--;
      if (file.leases > 0) return;
      database.close();
      file.forget();
    },
  };
}
