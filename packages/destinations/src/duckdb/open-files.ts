// One instance for each file in a process. The operating system's lock keeps out other processes, but not a second instance in this one.
import { errorMessage, PipelineError, type ConnectOptions } from '@millrace/core';
import { existsSync, mkdirSync, realpathSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { Database } from './database.js';
import type { Hold } from './host.js';
import { heldElsewhere, isBeingReopened, isLocked } from '@millrace/connector/duckdb/locks';

interface OpenFile {
  readonly database: Promise<Database>;
  readonly access: ConnectOptions['access'];
  readonly closed: Promise<void>;
  readonly forget: () => void;
  /** Also those that are still waiting for it to open. */
  holds: number;
}

const openFiles = new Map<string, OpenFile>();

const notYetMade = (path: string): PipelineError =>
  new PipelineError('DESTINATION_FAILED', `${path} does not exist yet. Run the pipeline first.`);

async function openDatabase(path: string, options: ConnectOptions): Promise<Database> {
  const database = await Database.open(path, options).catch((cause: unknown) => {
    throw isLocked(cause)
      ? heldElsewhere(path, options, cause)
      : new PipelineError('DESTINATION_FAILED', `Cannot open ${path} as a DuckDB database: ${errorMessage(cause)}`, {
          cause,
        });
  });
  if (!isBeingReopened(path)) return database;
  database.close();
  throw heldElsewhere(path, options);
}

function open(path: string, options: ConnectOptions): OpenFile {
  let markClosed: () => void;
  const closed = new Promise<void>((resolve) => (markClosed = resolve));
  const forget = (): void => {
    openFiles.delete(path);
    markClosed();
  };
  const file = { access: options.access, holds: 0, closed, forget, database: openDatabase(path, options) };
  file.database.catch(forget);
  openFiles.set(path, file);
  return file;
}

export async function holdFile(given: string, options: ConnectOptions): Promise<Hold> {
  if (options.access === 'write') mkdirSync(dirname(given), { recursive: true });
  if (!existsSync(dirname(given))) throw notYetMade(given);
  const path = existsSync(given) ? realpathSync(given) : join(realpathSync(dirname(given)), basename(given));
  while (options.access === 'write' && openFiles.get(path)?.access === 'read') await openFiles.get(path)!.closed;
  if (options.access === 'read' && !openFiles.has(path) && !existsSync(path)) throw notYetMade(given);
  const file = openFiles.get(path) ?? open(path, options);
  file.holds++;
  const database = await file.database;
  database.users++;
  return {
    database,
    release() {
      database.users--;
      if (--file.holds > 0) return;
      database.close();
      file.forget();
    },
  };
}
