import {
  alreadyRunning,
  runKey,
  type ConnectOptions,
  type Load,
  type QueryRunner,
  type Settings,
  type SqlSession,
} from '@millrace/connector';
import type { LoadSizing } from '@millrace/connector/duckdb/sizing';
import type { Uploader } from '@millrace/connector/sql/incoming';
import { createMutex } from '@millrace/core';

/** One connection, through whichever library opened the database. */
export interface DatabaseConnection extends SqlSession, QueryRunner {
  /** Only a connection to another copy of DuckDB has this. Millrace's own copy runs a load's queries itself. */
  createUploader?(load: Load, signal: AbortSignal): Uploader;
  interrupt(): void;
  close(): void | Promise<void>;
}

/** One database, shared by all the clients that this process has of it. */
export abstract class DuckDBDatabase {
  /** Rises whenever tables may have changed, so that what was cached about them is read again. */
  generation = 0;
  /** Whether the user opened the database. Others than Millrace may then change its tables at any time. */
  abstract readonly isBorrowed: boolean;
  /** Whether the budget holds for the database: it is a file, and Millrace has opened it. */
  readonly isBudgeted: boolean = false;
  /** The `runKey` of each pipeline that is running. */
  private readonly running = new Set<string>();
  private readonly mutex = createMutex();

  constructor(
    /** The database's name in SQL. */
    readonly catalog: string,
    /** Identifies the database, where the destination's id cannot. */
    readonly place?: string,
  ) {}

  abstract connect(settings: Settings): Promise<DatabaseConnection>;

  /** Takes the pipeline's lock, and gives the function that frees it. The file's own lock keeps other processes out. */
  lockPipeline(options: ConnectOptions): () => void {
    const key = runKey(options);
    if (this.running.has(key)) throw alreadyRunning(options, 'this process');
    this.running.add(key);
    return () => void this.running.delete(key);
  }

  /** Runs one change at a time, since two merges that each saw a key absent would both add it. */
  exclusively<Result>(change: () => Promise<Result>): Promise<Result> {
    return this.mutex(() => {
      if (this.isBorrowed) this.generation++;
      return change().finally(() => this.generation++);
    });
  }

  /**
   * Does heavy work with DuckDB's settings tuned for it, unless those are the user's. Call it within `exclusively`. The
   * work may be tried twice, so it must change nothing when it fails.
   */
  withSizing<Result>(_sizing: LoadSizing, _spillBytes: number, work: () => Promise<Result>): Promise<Result> {
    return work();
  }

  /** Frees the blocks that have been written, between the statements of heavy work. */
  async dropCache(_after: 'insert' | 'checkpoint'): Promise<void> {}

  /** Checkpoints the database, if the caller is its last client. */
  async checkpointIfLast(): Promise<void> {}
}

/** Keeps a database open for one client. */
export interface DatabaseLease {
  readonly database: DuckDBDatabase;
  readonly release: () => void;
}
