// The `DestinationClient` behind `sqlDestination`.
import {
  createMutex,
  PipelineError,
  rootTableName,
  type ColumnDrop,
  type ConnectOptions,
  type DestinationClient,
  type FileStaging,
  type Load,
  type LoadFilter,
  type LoadRecord,
  type QueryParameter,
  type ResourceId,
  type ResourceState,
  type RunHistory,
  type Schema,
  type SeenEntry,
  type StoredTable,
} from '@millrace/core';
import type { Table } from 'apache-arrow';
import { ColumnReader } from '../export/column-reader.js';
import { firstLineAsSentence } from '../sentences.js';
import type { SqlConnection, SqlDestinationOptions } from './connection.js';
import { UploadedRows, type Uploader } from './incoming.js';
import { publishLoad, type PublishTarget } from './publish.js';
import { checkReadOnly } from './read-only.js';
import { NO_REVISION, RecordTables } from './records.js';
import { alreadyRunning } from './runs.js';
import { decodeRows, type TextResult } from './text-results.js';
import { textToArrow } from './text-to-arrow.js';

function explainError(database: SqlDestinationOptions<SqlConnection>, action: string, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  if (database.explainError) return database.explainError(action, error);
  return new PipelineError('DESTINATION_FAILED', `Cannot ${action}: ${firstLineAsSentence(error)}`, { cause: error });
}

export class SqlClient implements DestinationClient {
  readonly staging: FileStaging | undefined;
  readonly datasets: DestinationClient['datasets'];
  readonly queryInPages: DestinationClient['queryInPages'];
  readonly runs: RunHistory = {
    add: (run, pruneBefore) =>
      this.use('record the run', async () => {
        const { connection, records } = this;
        if (await records.exist()) await connection.transaction(() => records.runs.add(run, pruneBefore));
      }),
    list: (limit) => this.use('read the runs', () => this.records.runs.list(limit)),
  };
  private records: RecordTables;
  /** Whether the connection has passed `prepare`. One that failed to has been closed. */
  private isReady = false;
  private isClosed = false;
  /**
   * The revisions that the pipeline's records may have if no other run has changed them. There is more than one after
   * a commit whose answer was lost.
   */
  private ownRevisions: Set<string> | undefined;
  private unlockFolder: (() => void) | undefined;
  /** There is one connection, and a read must not land in another call's transaction. */
  private readonly exclusively = createMutex();

  private constructor(
    private readonly database: SqlDestinationOptions<SqlConnection>,
    private readonly options: ConnectOptions,
    private connection: SqlConnection,
  ) {
    this.records = new RecordTables(connection, options.pipeline);
    this.staging = connection.staging && {
      put: (loadId, path, signal) => this.use('stage a file', () => this.currentStaging.put(loadId, path, signal)),
      // Only a commit asks for a file, and it holds the mutex already.
      get: (name, path, signal) => this.currentStaging.get(name, path, signal),
      clear: (keep) => this.use('clear staged files', () => this.currentStaging.clear(keep)),
    };
    if (connection.queryInPages)
      this.queryInPages = (sql, pageRows, take) =>
        this.use('read the stored rows', async () => {
          checkReadOnly(sql);
          await this.connection.queryInPages?.(sql, pageRows, (page) => take({ kind: 'rows', rows: decodeRows(page) }));
        });
    if (connection.datasets)
      this.datasets = () => this.use('list the datasets', async () => (await this.connection.datasets?.()) ?? []);
  }

  static async connect(database: SqlDestinationOptions<SqlConnection>, options: ConnectOptions): Promise<SqlClient> {
    try {
      const client = new SqlClient(database, options, await database.connect(options));
      await client.prepare().catch((error: unknown) => {
        client.unlockFolder?.();
        throw error;
      });
      return client;
    } catch (error) {
      throw explainError(database, `connect to ${database.id}`, error);
    }
  }

  readSchemas(only?: readonly string[]): Promise<Schema[]> {
    return this.use('read the schemas', () => this.records.schemas(only));
  }

  readStates(only?: readonly ResourceId[]): Promise<ResourceState[]> {
    return this.use('read the state', () => this.records.states(only));
  }

  readSeen(resource: ResourceId): Promise<SeenEntry[]> {
    return this.use('read the state', () => this.records.seen(resource));
  }

  readSeenInPages(resource: ResourceId, take: (entries: readonly SeenEntry[]) => void): Promise<void> {
    return this.use('read the state', () => this.records.seenInPages(resource, take));
  }

  readLoads(filter: LoadFilter): Promise<LoadRecord[]> {
    return this.use('read the load records', () => this.records.loads(filter));
  }

  commit(load: Load, signal: AbortSignal): Promise<void> {
    return this.use('commit the load', async () => {
      const emptied = await this.publish(load, signal);
      // The load stands whether or not this works.
      if (emptied.length > 0) await this.connection.vacuum?.(emptied, signal).catch(() => {});
    });
  }

  drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void> {
    return this.use('drop the tables', async () => {
      const { connection, records } = this;
      if (!(await records.exist())) return;
      await this.change(async () => {
        await connection.lockTables?.(roots);
        await records.drop(roots, resources);
      });
    });
  }

  dropColumns(drop: ColumnDrop, signal: AbortSignal): Promise<void> {
    return this.use('drop the columns', () =>
      this.change(async () => {
        await this.connection.lockTables?.([rootTableName(drop.schema)]);
        await this.records.dropColumns(drop);
      }, signal),
    );
  }

  describe(only?: readonly string[]): Promise<StoredTable[]> {
    return this.use('list the tables', () => this.connection.describe(only));
  }

  async query(sql: string, parameters: readonly QueryParameter[]): Promise<Record<string, unknown>[]> {
    return decodeRows(await this.queryText(sql, parameters));
  }

  async queryArrow(sql: string, parameters: readonly QueryParameter[]): Promise<Table> {
    return textToArrow(await this.queryText(sql, parameters), this.options.settings);
  }

  close(): Promise<void> {
    return this.exclusively(() => {
      this.isClosed = true;
      return this.disconnect().finally(() => {
        this.unlockFolder?.();
        this.unlockFolder = undefined;
      });
    });
  }

  private get currentStaging(): NonNullable<SqlConnection['staging']> {
    const { staging } = this.connection;
    if (!staging) throw new TypeError(`A new connection to ${this.database.id} lacks the "staging" of the first.`);
    return staging;
  }

  /**
   * Runs a transaction that may change the pipeline's state or load records, provided that they are still as this
   * client found or left them. Their tables must exist when `work` ends.
   */
  private async change(work: () => Promise<void>, signal?: AbortSignal): Promise<void> {
    const { connection, records } = this;
    let revision = NO_REVISION;
    await connection.transaction(async () => {
      if (connection.locksPerTransaction) {
        await connection.lockPipeline();
        await this.checkRevision();
      }
      await work();
      revision = await records.readRevision();
      this.ownRevisions?.add(revision);
    }, signal);
    this.ownRevisions = new Set([revision]);
  }

  /** Gives the names of the tables that the load emptied. */
  private async publish(load: Load, signal: AbortSignal): Promise<string[]> {
    const { connection, records, database } = this;
    const limits = { settings: this.options.settings, spillBytes: load.spillBytes, signal };
    const reader = new ColumnReader(limits);
    const upload: Uploader = (table, target) => connection.upload({ table, target, reader, limits });
    const target: PublishTarget = {
      dataset: connection,
      records,
      openIncoming: (scratch) => new UploadedRows(connection, scratch, upload),
      removeStaged: (loadId) => this.currentStaging.remove(loadId),
      explainError: (action, error) => explainError(database, action, error),
    };
    let emptied: string[] = [];
    try {
      await this.change(async () => {
        emptied = (await publishLoad(load, target, signal)) ?? [];
      }, signal);
    } finally {
      await reader.close();
    }
    return emptied;
  }

  /** Errors are not explained here, since the database's own words say most about a user's SQL. */
  private queryText(sql: string, parameters: readonly QueryParameter[]): Promise<TextResult> {
    checkReadOnly(sql);
    return this.exclusively(async () => {
      await this.reconnectIfLost();
      return this.connection.query(sql, parameters);
    });
  }

  /** Runs work on a live connection, after any earlier work. `action` completes "Cannot …". */
  private use<Result>(action: string, work: () => Promise<Result>): Promise<Result> {
    return this.exclusively(async () => {
      await this.reconnectIfLost();
      return work().catch((error: unknown) => Promise.reject(explainError(this.database, action, error)));
    });
  }

  private async reconnectIfLost(): Promise<void> {
    const { database, options } = this;
    if (this.isClosed) throw new PipelineError('DESTINATION_FAILED', `This client of ${database.id} has been closed.`);
    if (this.isReady && !this.connection.isLost) return;
    try {
      await this.disconnect();
      this.connection = await database.connect(options, this.connection);
      this.records = new RecordTables(this.connection, options.pipeline);
      await this.prepare();
    } catch (error) {
      throw explainError(database, `connect to ${database.id}`, error);
    }
  }

  /** Checks the dataset's format version, and takes the pipeline's lock if this client writes. */
  private async prepare(): Promise<void> {
    try {
      await (this.options.access === 'write' ? this.lockPipeline() : this.records.exist());
      this.isReady = true;
    } catch (error) {
      await this.connection.close();
      throw error;
    }
  }

  private async lockPipeline(): Promise<void> {
    const { connection, database, options } = this;
    const lock = async (): Promise<void> => {
      await connection.lockPipeline();
      await this.checkRevision();
    };
    if (!connection.locksPerTransaction) return lock();
    // Runs may overlap between their commits, but never in one working folder.
    const { lockLocally } = await import('../stepwise/local-lock.js');
    this.unlockFolder ??= await lockLocally(database.id, options);
    // This waits for a commit that a killed run has left in flight.
    await connection.transaction(lock);
  }

  /** Call it on taking the lock. If another run has committed while it was free, this one has read stale state. */
  private async checkRevision(): Promise<void> {
    const { records } = this;
    const revision = (await records.exist()) ? await records.readRevision() : NO_REVISION;
    this.ownRevisions ??= new Set([revision]);
    if (!this.ownRevisions.has(revision))
      throw alreadyRunning(this.options, 'another process, which has committed since this run started');
  }

  private async disconnect(): Promise<void> {
    if (!this.isReady) return;
    this.isReady = false;
    await this.connection.close();
  }
}
