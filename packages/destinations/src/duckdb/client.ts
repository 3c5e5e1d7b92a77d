import { quoteName, quotePath, quoteText } from '@millrace/columnar';
import {
  splitBudget,
  formatBytes,
  errorMessage,
  PipelineError,
  createMutex,
  type ConnectOptions,
  type DestinationClient,
  type FileStaging,
  type Load,
  type LoadFilter,
  type LoadRecord,
  type RowQuery,
  type QueryParameter,
  type QueryStaging,
  type ResourceId,
  type ResourceState,
  type StoredTable,
  type Schema,
  type SeenEntry,
  type Settings,
} from '@millrace/core';
import type { Table } from 'apache-arrow';
import { UploadedRows, type OpenIncoming } from '@millrace/connector/sql/incoming';
import { tablesAndKeySets } from '@millrace/connector/sql/key-sets';
import { checkReadOnly } from '@millrace/connector/sql/read-only';
import { RecordTables } from '@millrace/connector/sql/records';
import { runKey } from '@millrace/connector';
import { publishLoad, type PublishTarget } from '@millrace/connector/sql/publish';
import { Dataset } from './dataset.js';
import { describeAll, describeTables } from './describe.js';
import type { Channel, Hold, Host } from './host.js';
import { PieceIncoming } from './incoming.js';
import { inReadOnlyTransaction } from '@millrace/connector/duckdb/read-only';
import { isOutOfMemory, sizingFor } from '@millrace/connector/duckdb/sizing';
import { Staging } from './staging.js';

/** DuckDB's words for a budget that ran out say nothing of the setting that made it. */
function failureToWrite(
  what: string,
  error: unknown,
  { memoryLimit, storageLimit }: Settings,
  { isShared }: Host,
): unknown {
  if (error instanceof PipelineError) return error;
  const problem = `Cannot ${what}: ${errorMessage(error).split('\n')[0]!.replace(/\.?$/, '.')}`;
  if (!isOutOfMemory(error)) return new PipelineError('DESTINATION_FAILED', problem, { cause: error });
  if (isShared)
    return new PipelineError(
      'LIMIT_EXCEEDED',
      `${problem} Raise memory_limit on the database that duckdb() was given.`,
      { cause: error },
    );
  const isSpill = storageLimit < Infinity && /offload/.test(problem);
  const cure = `Raise "memoryLimit", which is ${formatBytes(memoryLimit)}${isSpill ? `, or "storageLimit", which is ${formatBytes(storageLimit)} and bounds what DuckDB may spill` : ''}.`;
  return new PipelineError('LIMIT_EXCEEDED', `${problem} ${cure}`, { cause: error });
}

export class DuckDBClient implements DestinationClient {
  private readonly dataset: Dataset;
  private readonly records: RecordTables;
  private readonly staged: Staging;
  readonly staging: FileStaging | QueryStaging;
  readonly place: string | undefined;
  private readonly settings: Settings;
  /** Each query is a transaction, and a connection has one at a time. */
  private readonly queryInTurn = createMutex();
  private isDatasetSelected = false;

  private constructor(
    private readonly database: Host,
    private readonly channel: Channel,
    options: ConnectOptions,
    private readonly release: () => Promise<void>,
  ) {
    this.dataset = new Dataset(channel, database, options.dataset ?? 'main');
    this.records = new RecordTables(this.dataset, options.pipeline);
    this.staged = new Staging(new Dataset(channel, database, `_mr_staging_${runKey(options)}`));
    this.settings = options.settings;
    this.place = database.place;
    const clear = (keep: readonly string[]): Promise<void> => this.clearStaging(keep);
    // Rows that were staged in another copy of DuckDB could not be read by the queries of a load.
    this.staging = channel.sender
      ? { ...this.stagingOfFiles(), clear }
      : { putQuery: (...given) => this.stage(...given), clear };
  }

  /** Takes over the caller's hold on the database, also when it fails. */
  static async connect(hold: Hold, options: ConnectOptions): Promise<DuckDBClient> {
    const { database } = hold;
    let unlock: (() => void) | undefined;
    let channel: Channel | undefined;
    const release = async (): Promise<void> => {
      try {
        await channel?.close();
      } finally {
        unlock?.();
        hold.release();
      }
    };
    try {
      if (options.access === 'write') unlock = database.lock(options);
      channel = await database.connect(options.settings);
      const client = new DuckDBClient(database, channel, options, release);
      await client.selectDataset();
      return client;
    } catch (error) {
      await release();
      throw error;
    }
  }

  readSchemas(): Promise<Schema[]> {
    return this.dataset.remembered('schemas', () => this.records.schemas());
  }

  readStates(): Promise<ResourceState[]> {
    return this.dataset.remembered('states', () => this.records.states());
  }

  readSeen(resource: ResourceId): Promise<SeenEntry[]> {
    return this.records.seen(resource);
  }

  readLoads(filter: LoadFilter): Promise<LoadRecord[]> {
    return this.records.loads(filter);
  }

  commit(load: Load, signal: AbortSignal): Promise<void> {
    return this.database.inTurn(async () => {
      const tables = load.writes.flatMap(tablesAndKeySets);
      const publish = (): Promise<void> =>
        this.dataset.inTransaction(() => this.interruptibly(signal, () => this.publish(load, signal)));
      const matchesRows = load.writes.some(({ disposition }) => disposition === 'merge' || disposition === 'scd2');
      await this.database.sized(sizingFor(tables, matchesRows, this.settings), load.spillBytes, publish);
    });
  }

  private stage(loadId: string, rows: RowQuery, signal: AbortSignal): Promise<string> {
    const add = (): Promise<string> => this.interruptibly(signal, () => this.staged.add(loadId, rows.query));
    return this.database
      .inTurn(() => this.database.sized(sizingFor([rows], false, this.settings), splitBudget(this.settings).spill, add))
      .catch((error: unknown) =>
        Promise.reject(failureToWrite('load rows into staging', error, this.settings, this.database)),
      );
  }

  private stagingOfFiles(): Omit<FileStaging, 'clear'> {
    return {
      put: (loadId, path, signal) =>
        this.stage(
          loadId,
          { query: `SELECT content FROM read_blob(${quotePath(path)})`, rowCount: 1, columnCount: 1, rowBytes: 1 },
          signal,
        ),
      get: (table, path) => this.channel.run(`COPY ${table} TO ${quoteText(path)} (FORMAT blob)`),
    };
  }

  private async clearStaging(keep: readonly string[]): Promise<void> {
    if (!(await this.staged.isEmpty()))
      await this.database.inTurn(() => this.staged.remove((loadId) => !keep.includes(loadId)));
  }

  drop(roots: readonly string[], resources: readonly ResourceId[]): Promise<void> {
    return this.database.inTurn(async () => {
      if (await this.records.exist()) await this.dataset.inTransaction(() => this.records.drop(roots, resources));
    });
  }

  describe(only?: readonly string[]): Promise<StoredTable[]> {
    return only
      ? describeTables(this.dataset, this.database.catalog, only)
      : describeAll(this.dataset, this.database.catalog);
  }

  async datasets(): Promise<string[]> {
    const sql =
      "SELECT schema_name AS name FROM duckdb_tables() WHERE database_name = $1 AND table_name = '_mr_format' ORDER BY 1";
    return (await this.dataset.select<{ name: string }>(sql, [this.database.catalog])).map(({ name }) => name);
  }

  query(sql: string, parameters: readonly QueryParameter[]): Promise<Record<string, unknown>[]> {
    return this.reading(sql, () => this.channel.query(sql, parameters));
  }

  queryArrow(sql: string, parameters: readonly QueryParameter[]): Promise<Table> {
    return this.reading(sql, () => this.channel.queryArrow(sql, parameters));
  }

  async close(): Promise<void> {
    await this.database.checkpointIfLast();
    await this.release();
  }

  private async reading<Result>(sql: string, query: () => Promise<Result>): Promise<Result> {
    checkReadOnly(sql);
    return this.queryInTurn(async () => {
      // This client's own commit may have made the dataset since it connected.
      if (!this.isDatasetSelected) await this.selectDataset();
      return inReadOnlyTransaction(this.channel, query);
    });
  }

  /** Lets queries leave the dataset out of names, once it exists. */
  private async selectDataset(): Promise<void> {
    this.isDatasetSelected = await this.records.exist();
    const schema = this.isDatasetSelected ? this.dataset.qualifiedName : `${quoteName(this.database.catalog)}.main`;
    await this.channel.run(`USE ${schema}`);
  }

  /** Never around a commit or a rollback, which must run to their end. */
  private async interruptibly<Result>(signal: AbortSignal, work: () => Promise<Result>): Promise<Result> {
    const interrupt = (): void => this.channel.interrupt();
    signal.addEventListener('abort', interrupt);
    try {
      return await work();
    } finally {
      signal.removeEventListener('abort', interrupt);
    }
  }

  private async publish(load: Load, signal: AbortSignal): Promise<void> {
    const { dataset } = this;
    const send = this.channel.sender?.(load, signal);
    const openIncoming: OpenIncoming = (scratch) =>
      send ? new UploadedRows(dataset, scratch, send) : new PieceIncoming(dataset, scratch, this.database);
    const target: PublishTarget = {
      dataset,
      records: this.records,
      openIncoming,
      readSchemas: () => this.readSchemas(),
      removeStaged: (loadId) => this.staged.remove((staged) => staged === loadId),
      explainError: (action, error) => failureToWrite(action, error, this.settings, this.database),
    };
    await publishLoad(load, target, signal);
  }
}
