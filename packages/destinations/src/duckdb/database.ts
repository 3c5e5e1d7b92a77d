// One instance for each file in a process. The operating system's lock keeps out other processes, but not a second instance in this one.
import { DuckDBInstance } from '@duckdb/node-api';
import { duckDBOptions } from '@millrace/columnar';
import { messageOf, PipelineError, type ConnectOptions } from '@millrace/core';
import { existsSync, mkdirSync, realpathSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';

export class FileBusy extends PipelineError {}

export class Database {
  /** The pipelines that are running. The process's death clears this, and the file's lock with it. */
  readonly running = new Set<string>();
  private turn: Promise<unknown> = Promise.resolve();

  constructor(
    readonly instance: DuckDBInstance,
    readonly release: () => void,
  ) {}

  /** One commit at a time: two merges that each saw a key absent would both add it. */
  inTurn<Result>(commit: () => Promise<Result>): Promise<Result> {
    const result = this.turn.then(commit);
    this.turn = result.catch(() => {});
    return result;
  }
}

interface OpenFile {
  readonly database: Promise<Database>;
  readonly access: ConnectOptions['access'];
  readonly closed: Promise<void>;
  users: number;
}

const openFiles = new Map<string, OpenFile>();

function failureToOpen(path: string, error: unknown, { pipeline, access }: ConnectOptions): PipelineError {
  const message = messageOf(error);
  if (!/Could not set lock|already open|being used by another process/i.test(message)) {
    return new PipelineError('DESTINATION_FAILED', `Cannot open ${path} as a DuckDB database: ${message}`, { cause: error });
  }
  const holder = /\(PID (\d+)\)/.exec(message)?.[1];
  const who = `another run of "${pipeline}", another pipeline or a SQL client`;
  const text = `${path} is open in another process${holder ? ` (PID ${holder})` : ''}: ${who}. DuckDB lets one process at a time write a file. Wait for it to end, or close it.`;
  return new FileBusy(access === 'write' ? 'ALREADY_RUNNING' : 'DESTINATION_FAILED', text, { cause: error });
}

function open(path: string, options: ConnectOptions): OpenFile {
  let markClosed: () => void;
  const forget = (): void => {
    openFiles.delete(path);
    markClosed();
  };
  // The old storage version lets DuckDB 1.x clients read the file.
  const config = { ...duckDBOptions(options.settings), storage_compatibility_version: 'v1.0.0', access_mode: options.access === 'read' ? 'READ_ONLY' : 'READ_WRITE' };
  const file: OpenFile = {
    access: options.access,
    users: 0,
    closed: new Promise((resolve) => (markClosed = resolve)),
    database: DuckDBInstance.create(path, config).then(
      (instance) =>
        new Database(instance, () => {
          if (--file.users > 0) return;
          instance.closeSync();
          forget();
        }),
      (error: unknown) => {
        forget();
        throw failureToOpen(path, error, options);
      },
    ),
  };
  openFiles.set(path, file);
  return file;
}

export async function openFile(given: string, options: ConnectOptions): Promise<Database> {
  if (options.access === 'write') mkdirSync(dirname(given), { recursive: true });
  if (!existsSync(dirname(given))) throw notYetMade(given);
  const path = existsSync(given) ? realpathSync(given) : join(realpathSync(dirname(given)), basename(given));
  while (options.access === 'write' && openFiles.get(path)?.access === 'read') await openFiles.get(path)!.closed;
  if (options.access === 'read' && !openFiles.has(path) && !existsSync(path)) throw notYetMade(given);
  const file = openFiles.get(path) ?? open(path, options);
  file.users++;
  return file.database;
}

const notYetMade = (path: string): PipelineError => new PipelineError('DESTINATION_FAILED', `${path} does not exist yet. Run the pipeline first.`);

export async function openMemory({ settings }: ConnectOptions): Promise<Database> {
  return new Database(await DuckDBInstance.create(':memory:', duckDBOptions(settings)), () => {});
}
