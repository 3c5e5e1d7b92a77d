import { createMutex, type ConnectOptions, type Load, type QueryRunner, type Settings } from '@millrace/core';
import type { Uploader } from '@millrace/connector/sql/incoming';
import { alreadyRunning, runKey, type SqlSession } from '@millrace/connector';
import type { Sizing } from '@millrace/connector/duckdb/sizing';

/** One connection, through whichever library opened the database. */
export interface Channel extends SqlSession, QueryRunner {
  /** Only another copy of DuckDB has it. Millrace's own runs the queries of a load itself. */
  sender?(load: Load, signal: AbortSignal): Uploader;
  interrupt(): void;
  close(): void | Promise<void>;
}

/** One database, shared by all the clients that this process has of it. */
export abstract class Host {
  /** Rises whenever tables may have changed. */
  generation = 0;
  /** Whether others than Millrace may change tables, so that each change must look at them anew. */
  abstract readonly isShared: boolean;
  /** The pipelines that are running. The process's death clears this, and the file's lock with it. */
  private readonly running = new Set<string>();
  private readonly takeTurn = createMutex();

  constructor(
    readonly catalog: string,
    /** Which database this is, where the destination's id cannot tell. */
    readonly place?: string,
  ) {}

  abstract connect(settings: Settings): Promise<Channel>;

  /** Takes the pipeline's lock, and gives the function that frees it. */
  lock(options: ConnectOptions): () => void {
    const id = runKey(options);
    if (this.running.has(id)) throw alreadyRunning(options, 'this process');
    this.running.add(id);
    return () => void this.running.delete(id);
  }

  /** One change at a time: two merges that each saw a key absent would both add it. */
  inTurn<Result>(change: () => Promise<Result>): Promise<Result> {
    return this.takeTurn(() => {
      if (this.isShared) this.generation++;
      return change().finally(() => this.generation++);
    });
  }

  /** Does heavy work, with DuckDB set for it where that is for Millrace to do. Call it in turn, with work that changes nothing when it fails. */
  sized<Result>(_sizing: Sizing, _spillBytes: number, work: () => Promise<Result>): Promise<Result> {
    return work();
  }

  /** Between the statements of heavy work, frees the blocks that have been written. */
  async dropCache(): Promise<void> {}

  async checkpointIfLast(): Promise<void> {}
}

/** A client's share in a database. */
export interface Hold {
  readonly database: Host;
  readonly release: () => void;
}
