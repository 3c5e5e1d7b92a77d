// DuckDB shares its records and its commit with `sqlDestination`, but has a client of its own. It runs a load's queries
// without an upload, is tuned for each load, and answers reads while a commit is under way.
import { quotePath, quoteText } from '@millrace/columnar';
import {
  quoteName,
  runKey,
  type ColumnDrop,
  type ConnectOptions,
  type DestinationClient,
  type FileStaging,
  type Load,
  type LoadFilter,
  type LoadRecord,
  type QueryParameter,
  type QueryStaging,
  type ResourceId,
  type ResourceState,
  type RowQuery,
  type Schema,
  type SeenEntry,
  type Settings,
  type StoredTable,
  type Write,
} from '@millrace/connector';
import { inReadOnlyTransaction } from '@millrace/connector/duckdb/read-only';
import { isOutOfMemory } from '@millrace/connector/duckdb/shortage';
import { sizeLoad } from '@millrace/connector/duckdb/sizing';
import { UploadedRows } from '@millrace/connector/sql/incoming';
import { tablesAndKeySets } from '@millrace/connector/sql/key-sets';
import { publishLoad, type PublishTarget } from '@millrace/connector/sql/publish';
import { checkReadOnly } from '@millrace/connector/sql/read-only';
import { checkSchemas, RecordTables } from '@millrace/connector/sql/records';
import { createMutex, splitBudget, type RunHistory } from '@millrace/core';
import type { Table } from 'apache-arrow';
import type { DatabaseConnection, DatabaseLease, DuckDBDatabase } from './database.js';
import { DuckDBDataset } from './dataset.js';
import { describeAll, describeTables } from './describe.js';
import { Drafts } from './drafts.js';
import { explainWriteError } from './errors.js';
import { QueriedRows } from './queried-rows.js';
import { StagingSchema } from './staging.js';

export class DuckDBClient implements DestinationClient {
  readonly staging: FileStaging | QueryStaging;
  readonly place: string | undefined;
  readonly queryInPages: DestinationClient['queryInPages'];
  readonly runs: RunHistory = {
    add: (run, pruneBefore) =>
      this.database.exclusively(async () => {
        if (await this.records.exist()) await this.dataset.transaction(() => this.records.runs.add(run, pruneBefore));
      }),
    list: (limit) => this.records.runs.list(limit),
  };
  private readonly dataset: DuckDBDataset;
  private readonly drafts: Drafts;
  private readonly records: RecordTables;
  private readonly stagingSchema: StagingSchema;
  private readonly settings: Settings;
  /** Each query is a transaction, and a connection has one at a time. */
  private readonly oneQueryAtATime = createMutex();
  private isDatasetSelected = false;

  private constructor(
    private readonly database: DuckDBDatabase,
    private readonly connection: DatabaseConnection,
    options: ConnectOptions,
    private readonly release: () => Promise<void>,
  ) {
    this.dataset = new DuckDBDataset(connection, database, options.dataset ?? 'main');
    this.drafts = new Drafts(this.dataset, splitBudget(options.settings));
    this.records = new RecordTables(this.dataset, options.pipeline);
    this.stagingSchema = new StagingSchema(new DuckDBDataset(connection, database, `_mr_staging_${runKey(options)}`));
    this.settings = options.settings;
    this.place = database.place;
    const inPages = connection.queryInPages?.bind(connection);
    this.queryInPages = inPages && ((sql, ...rest) => this.runReadOnly(sql, () => inPages(sql, ...rest)));
    // A load's queries could not read rows that were staged in another copy of DuckDB, so that keeps whole files.
    this.staging = connection.createUploader ? this.createFileStaging() : this.createQueryStaging();
  }

  /** Takes over the caller's lease, and releases it if connecting fails. */
  static async connect(lease: DatabaseLease, options: ConnectOptions): Promise<DuckDBClient> {
    const { database } = lease;
    let unlock: (() => void) | undefined;
    let connection: DatabaseConnection | undefined;
    const release = async (): Promise<void> => {
      try {
        await connection?.close();
      } finally {
        unlock?.();
        lease.release();
      }
    };
    try {
      if (options.access === 'write') unlock = database.lockPipeline(options);
      connection = await database.connect(options.settings);
      const client = new DuckDBClient(database, connection, options, release);
      await client.selectDataset();
      return client;
    } catch (error) {
      await release();
      throw error;
    }
  }

  readSchemas(only?: readonly string[]): Promise<Schema[]> {
    return this.records.schemas(only);
  }

  readStates(only?: readonly ResourceId[]): Promise<ResourceState[]> {
    return this.records.states(only);
  }

  readSeen(resource: ResourceId): Promise<SeenEntry[]> {
    return this.records.seen(resource);
  }

  readSeenInPages(resource: ResourceId, take: (entries: readonly SeenEntry[]) => void): Promise<void> {
    return this.oneQueryAtATime(() => this.records.seenInPages(resource, take));
  }

  readLoads(filter: LoadFilter): Promise<LoadRecord[]> {
    return this.records.loads(filter);
  }

  async commit(load: Load, signal: AbortSignal): Promise<void> {
    const { database, drafts, settings } = this;
    const matchesRows = load.writes.some(({ disposition }) => disposition === 'merge' || disposition === 'scd2');
    const attempt = (drafted: readonly Write[]): Promise<void> => {
      const sizing = sizeLoad(load.writes.flatMap(tablesAndKeySets), matchesRows, settings);
      return database.withSizing(sizing, load.spillBytes, () => this.draftAndPublish(load, drafted, signal));
    };
    try {
      await database.exclusively(async () => {
        await drafts.clearLeftovers();
        const drafted = await drafts.pickWrites(load.writes, false);
        await attempt(drafted).catch(async (error: unknown) => {
          const more = isOutOfMemory(error) ? await drafts.pickWrites(load.writes, true) : [];
          if (more.length <= drafted.length) throw error;
          return attempt(more);
        });
      });
    } catch (error) {
      throw isOutOfMemory(error) ? explainWriteError('commit the load', error, settings, database) : error;
    }
  }

  drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void> {
    return this.database.exclusively(async () => {
      await this.drafts.clearLeftovers();
      if (await this.records.exist()) await this.dataset.transaction(() => this.records.drop(roots, resources));
    });
  }

  dropColumns(drop: ColumnDrop): Promise<void> {
    return this.database.exclusively(async () => {
      await this.drafts.clearLeftovers();
      await this.dataset.transaction(() => this.records.dropColumns(drop));
    });
  }

  describe(only?: readonly string[]): Promise<StoredTable[]> {
    return only ? describeTables(this.dataset, only) : describeAll(this.dataset, this.database.catalog);
  }

  async datasets(): Promise<string[]> {
    const rows = await this.dataset.select<{ name: string }>(
      `SELECT schema_name AS name FROM duckdb_tables()
       WHERE database_name = $1 AND table_name = '_mr_format' ORDER BY 1`,
      [this.database.catalog],
    );
    return rows.map(({ name }) => name);
  }

  query(sql: string, parameters: readonly QueryParameter[]): Promise<Record<string, unknown>[]> {
    return this.runReadOnly(sql, () => this.connection.query(sql, parameters));
  }

  queryArrow(sql: string, parameters: readonly QueryParameter[]): Promise<Table> {
    return this.runReadOnly(sql, () => this.connection.queryArrow(sql, parameters));
  }

  async close(): Promise<void> {
    await this.database.checkpointIfLast();
    await this.release();
  }

  private async draftAndPublish(load: Load, drafted: readonly Write[], signal: AbortSignal): Promise<void> {
    const { dataset, drafts, records } = this;
    const publish = (): Promise<boolean> =>
      dataset.transaction(() => this.interruptibly(signal, () => this.publish(load, drafted, signal)));
    if (drafted.length === 0) {
      const before = await dataset.listTables();
      const written = load.writes.flatMap(({ tables }) => tables.map(({ name }) => name));
      // A dataset's first load makes the record tables too.
      if ((await publish()) && before.has('_mr_format')) dataset.expectTables(before, written);
      return;
    }
    if ((await records.exist()) && (await records.hasLoad(load.loadId))) return;
    checkSchemas(load.writes, await this.readSchemas());
    try {
      await drafts.clear();
      for (const write of drafted) await this.interruptibly(signal, () => drafts.build(write, load));
      await publish();
    } finally {
      // What a failure leaves is cleared before the next change.
      await drafts.clear().catch(() => {});
    }
  }

  /** Gives false for a load that has committed before. */
  private async publish(load: Load, drafted: readonly Write[], signal: AbortSignal): Promise<boolean> {
    const { dataset, database } = this;
    const maxCopyBytes = database.isBudgeted ? splitBudget(this.settings).duckDB / 2 : Infinity;
    const upload = this.connection.createUploader?.(load, signal);
    const target: PublishTarget = {
      dataset,
      records: this.records,
      openIncoming: (scratch, write) =>
        upload
          ? new UploadedRows(dataset, scratch, upload)
          : new QueriedRows(dataset, scratch, write, { maxCopyBytes }),
      publishPrepared: async (write) => {
        if (drafted.includes(write)) await this.drafts.swap(write);
        return drafted.includes(write);
      },
      removeStaged: (loadId) => this.stagingSchema.remove((stagedId) => stagedId === loadId),
      explainError: (action, error) => explainWriteError(action, error, this.settings, database),
    };
    return (await publishLoad(load, target, signal)) !== undefined;
  }

  private createQueryStaging(): QueryStaging {
    return {
      putQuery: (loadId, rows, signal) => this.stage(loadId, rows, signal),
      clear: (keep) => this.clearStaging(keep),
    };
  }

  /** Keeps each file as a table of one blob. */
  private createFileStaging(): FileStaging {
    return {
      put: (loadId, path, signal) => {
        const query = `SELECT content FROM read_blob(${quotePath(path)})`;
        return this.stage(loadId, { query, rowCount: 1, columnCount: 1, rowBytes: 1 }, signal);
      },
      get: (table, path) => this.connection.run(`COPY ${table} TO ${quoteText(path)} (FORMAT blob)`),
      clear: (keep) => this.clearStaging(keep),
    };
  }

  /** Gives the name of the table that holds the rows. */
  private async stage(loadId: string, rows: RowQuery, signal: AbortSignal): Promise<string> {
    const { database, settings } = this;
    const add = (): Promise<string> => this.interruptibly(signal, () => this.stagingSchema.add(loadId, rows.query));
    try {
      return await database.exclusively(() =>
        database.withSizing(sizeLoad([rows], false, settings), splitBudget(settings).spill, add),
      );
    } catch (error) {
      throw explainWriteError('load rows into staging', error, settings, database);
    }
  }

  private async clearStaging(keep: readonly string[]): Promise<void> {
    if (await this.stagingSchema.isEmpty()) return;
    await this.database.exclusively(() => this.stagingSchema.remove((loadId) => !keep.includes(loadId)));
  }

  private async runReadOnly<Result>(sql: string, query: () => Promise<Result>): Promise<Result> {
    checkReadOnly(sql);
    return this.oneQueryAtATime(async () => {
      // This client's own commit may have made the dataset since it connected.
      if (!this.isDatasetSelected) await this.selectDataset();
      return inReadOnlyTransaction(this.connection, query);
    });
  }

  /** Lets queries leave the dataset out of names, once it exists. */
  private async selectDataset(): Promise<void> {
    this.isDatasetSelected = await this.records.exist();
    const schema = this.isDatasetSelected ? this.dataset.qualifiedName : `${quoteName(this.database.catalog)}.main`;
    await this.connection.run(`USE ${schema}`);
  }

  /** Lets an abort interrupt the work. Never use it around COMMIT or ROLLBACK, which must run to their end. */
  private async interruptibly<Result>(signal: AbortSignal, work: () => Promise<Result>): Promise<Result> {
    const interrupt = (): void => this.connection.interrupt();
    signal.addEventListener('abort', interrupt);
    try {
      return await work();
    } finally {
      signal.removeEventListener('abort', interrupt);
    }
  }
}
