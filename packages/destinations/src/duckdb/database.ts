// One instance for each file in a process. The operating system's lock keeps out other processes, but not a second instance in this one.
import { DuckDBInstance } from '@duckdb/node-api';
import { duckDBOptions } from '@millrace/columnar';
import { messageOf, PipelineError, type ConnectOptions } from '@millrace/core';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';

export class FileBusy extends PipelineError {}

const runIdOf = ({ pipeline, dataset = 'main' }: ConnectOptions): string =>
  createHash('sha256').update(JSON.stringify([dataset.toLowerCase(), pipeline])).digest('hex').slice(0, 12);

/** Tells a process that finds the file locked whether to wait. It is no lock itself, so one that a dead run left holds up nothing. */
const runMarkOf = (path: string, options: ConnectOptions): string => `${path}.${runIdOf(options)}.run`;

export class Database {
  /** The pipelines that are running. The process's death clears this, and the file's lock with it. */
  private readonly running = new Set<string>();
  private turn: Promise<unknown> = Promise.resolve();

  constructor(
    readonly instance: DuckDBInstance,
    readonly release: () => void,
    private readonly path?: string,
  ) {}

  /** Takes the pipeline's lock, and gives the function that frees it. */
  lock(options: ConnectOptions): () => void {
    const id = runIdOf(options);
    if (this.running.has(id)) throw alreadyRunning(options, 'this process');
    const mark = this.path && runMarkOf(this.path, options);
    if (mark) writeFileSync(mark, String(process.pid));
    this.running.add(id);
    return () => {
      this.running.delete(id);
      if (mark) rmSync(mark, { force: true });
    };
  }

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

function isMarkedBy(mark: string, pid: string | undefined): boolean {
  try {
    return readFileSync(mark, 'utf8') === pid;
  } catch {
    return false;
  }
}

function alreadyRunning({ pipeline }: ConnectOptions, where: string): PipelineError {
  return new PipelineError('ALREADY_RUNNING', `The pipeline "${pipeline}" is already running in ${where}. Wait for that run to end, or give this one another name.`);
}

function failureToOpen(path: string, error: unknown, options: ConnectOptions): PipelineError {
  const { access } = options;
  const message = messageOf(error);
  if (!/Could not set lock|already open|being used by another process/i.test(message)) {
    return new PipelineError('DESTINATION_FAILED', `Cannot open ${path} as a DuckDB database: ${message}`, { cause: error });
  }
  const holder = /\(PID (\d+)\)/.exec(message)?.[1];
  const where = `another process${holder ? ` (PID ${holder})` : ''}`;
  if (access === 'write' && isMarkedBy(runMarkOf(path, options), holder)) return alreadyRunning(options, where);
  const text = `${path} is open in ${where}, such as a pipeline or a SQL client. DuckDB lets one process at a time write a file. Wait for it to end, or close it.`;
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
      (instance) => {
        const release = (): void => {
          if (--file.users > 0) return;
          instance.closeSync();
          forget();
        };
        return new Database(instance, release, path);
      },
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
