import { DuckDBInstance, type DuckDBConnection } from '@duckdb/node-api';
import { LOADING_OPTIONS, duckDBSize, queryRows, quoteText, spillFolder } from '@millrace/columnar';
import { quoteName, type ConnectOptions } from '@millrace/connector';
import { isLocked, reopeningMarkerPath, runMarkerPath } from '@millrace/connector/duckdb/locks';
import type { LoadSizing } from '@millrace/connector/duckdb/sizing';
import { isOutOfMemory } from '@millrace/connector/duckdb/shortage';
import { DEFAULT_ROW_GROUP_ROWS, splitBudget } from '@millrace/core';
import { rmSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { DuckDBDatabase, type DatabaseConnection } from './database.js';
import { connectNatively } from './native-connection.js';
import { shedWhenTight } from './shedding.js';

/** Between loads DuckDB gives up its cache down to this size, since extraction has the same share of memory. */
const IDLE_BYTES = 48 * 2 ** 20;
/** DuckDB frees what it can on its way down to a limit, even one that it cannot reach. */
const FLUSH_LIMIT_BYTES = 8 * 2 ** 20;
/** Stands for the row groups of heavy rows. They are shorter than any size that a file can be opened with. */
const SHORT_ROW_GROUP_ROWS = 1;
const REOPEN_ATTEMPTS = 50;
const REOPEN_DELAY_MS = 100;

const memoryLimitSql = (bytes: number): string => `SET memory_limit = '${duckDBSize(bytes)}'`;

const spillLimitSql = (bytes: number): string =>
  bytes === Infinity ? 'RESET max_temp_directory_size' : `SET max_temp_directory_size = '${duckDBSize(bytes)}'`;

/** Names a file's database as DuckDB itself would. */
function nameCatalog(path: string): string {
  const stem = basename(path).split('.').find(Boolean) ?? 'file';
  return ['memory', 'main', 'temp', 'system'].includes(stem.toLowerCase()) ? `${stem}_db` : stem;
}

/** Whether the load only inserts, and needs less memory than the budget allows. */
const isSmallInsert = ({ matchesRows, memoryBytes, budgetBytes }: LoadSizing): boolean =>
  !matchesRows && memoryBytes < budgetBytes;

/** A database that Millrace has opened, and so may tune. No other process can change it while it is open. */
export class OwnedDatabase extends DuckDBDatabase {
  readonly isBorrowed = false;
  override readonly isBudgeted: boolean;
  clientCount = 0;
  private reopening: Promise<unknown> = Promise.resolve();
  private rowGroupRows = DEFAULT_ROW_GROUP_ROWS;
  /** How much has been loaded since DuckDB last gave up its cache. */
  private cachedBytes = 0;
  /** The memory limit of the work under way, if it has the database to itself. */
  private ownLimitBytes: number | undefined;
  /** A merge keeps its cache between inserts, since it holds temporary tables that would have to spill. */
  private keepsCache = false;

  private constructor(
    private readonly instance: DuckDBInstance,
    /** The connection for settings, checkpoints and attaching, which belongs to no client. */
    private readonly control: DuckDBConnection,
    private readonly path: string | undefined,
    private readonly access: ConnectOptions['access'],
    private readonly threads: number,
  ) {
    super(path ? nameCatalog(path) : 'memory');
    this.isBudgeted = path !== undefined;
  }

  /** Without a path the data itself is in memory, where no budget can hold it. */
  static async open(path: string | undefined, { settings, access }: ConnectOptions): Promise<OwnedDatabase> {
    const instance = await DuckDBInstance.create(':memory:', {
      ...LOADING_OPTIONS,
      threads: String(settings.loadWorkers),
      temp_directory: spillFolder(path && access === 'write' ? settings.scratchDir : undefined),
      // The old storage version lets DuckDB 1.x clients read the file.
      ...(path && { storage_compatibility_version: 'v1.0.0', memory_limit: duckDBSize(splitBudget(settings).duckDB) }),
    });
    const database = new OwnedDatabase(instance, await instance.connect(), path, access, settings.loadWorkers);
    try {
      if (path) await database.attach(path, DEFAULT_ROW_GROUP_ROWS);
      return database;
    } catch (error) {
      database.close();
      throw error;
    }
  }

  async connect(): Promise<DatabaseConnection> {
    await this.reopening;
    return connectNatively(this.instance);
  }

  /** Closing would checkpoint too, but on the main thread. If this fails, the WAL still has every commit. */
  override async checkpointIfLast(): Promise<void> {
    if (this.path && this.access === 'write' && this.clientCount === 1)
      await this.control.run(`CHECKPOINT ${quoteName(this.catalog)}`).catch(() => {});
  }

  close(): void {
    this.control.closeSync();
    this.instance.closeSync();
  }

  override lockPipeline(options: ConnectOptions): () => void {
    const unlock = super.lockPipeline(options);
    if (!this.path) return unlock;
    const marker = runMarkerPath(this.path, options);
    try {
      writeFileSync(marker, String(process.pid));
    } catch (error) {
      unlock();
      throw error;
    }
    return () => {
      unlock();
      rmSync(marker, { force: true });
    };
  }

  override async withSizing<Result>(
    sizing: LoadSizing,
    spillBytes: number,
    work: () => Promise<Result>,
  ): Promise<Result> {
    const { memoryBytes, budgetBytes, threads, rowGroupRows, keepsOrder } = sizing;
    this.cachedBytes += sizing.dataBytes;
    if (!this.path || this.suitsAsItIs(sizing, spillBytes)) return work();
    this.cachedBytes = 0;
    // Other clients may be using memory, and would lose the file if it were reopened.
    const isAlone = this.clientCount === 1;
    const hasSmallGroups = rowGroupRows < DEFAULT_ROW_GROUP_ROWS;
    await this.configure(
      memoryLimitSql(isAlone ? memoryBytes : Math.max(memoryBytes, budgetBytes)),
      `SET threads = ${threads}`,
      `SET preserve_insertion_order = ${keepsOrder}`,
      spillLimitSql(spillBytes),
      // DuckDB would gather five row groups before it writes any, and the sizing counts on one.
      ...(hasSmallGroups ? ['SET write_buffer_row_group_count = 1'] : []),
      ...(sizing.compressesText ? [] : ["SET disabled_compression_methods = 'fsst'"]),
    );
    try {
      // A client may have come while DuckDB was being set, so the count is read again.
      if (rowGroupRows !== this.rowGroupRows && this.clientCount === 1) await this.reopen(this.path, rowGroupRows);
      if (sizing.hasHeavyRows) await this.protectSmallRowGroups(SHORT_ROW_GROUP_ROWS);
      this.ownLimitBytes = isAlone ? memoryBytes : undefined;
      this.keepsCache = !isSmallInsert(sizing);
      return await this.retryIfOutOfMemory(sizing, () =>
        (this.ownLimitBytes ?? 0) > budgetBytes ? shedWhenTight(this.instance, sizing.tightBytes, work) : work(),
      );
    } finally {
      this.ownLimitBytes = undefined;
      // This fails if DuckDB cannot give up that much. It may then keep the rest.
      if (isAlone) await this.configure(memoryLimitSql(IDLE_BYTES)).catch(() => {});
      const defaults = ['SET preserve_insertion_order = true', `SET threads = ${this.threads}`];
      if (hasSmallGroups) defaults.push('RESET write_buffer_row_group_count');
      if (!sizing.compressesText) defaults.push('RESET disabled_compression_methods');
      await this.configure(...defaults, memoryLimitSql(budgetBytes)).catch(() => {});
    }
  }

  override async dropCache(after: 'insert' | 'checkpoint'): Promise<void> {
    if (this.ownLimitBytes === undefined || this.clientCount > 1 || (after === 'insert' && this.keepsCache)) return;
    await this.configure(memoryLimitSql(FLUSH_LIMIT_BYTES)).catch(() => {});
    await this.configure(memoryLimitSql(this.ownLimitBytes));
  }

  /** Whether a load is so light that changing DuckDB's settings for it would only cost time. */
  private suitsAsItIs(sizing: LoadSizing, spillBytes: number): boolean {
    const hasSameSettings =
      sizing.rowGroupRows === this.rowGroupRows && sizing.threads === this.threads && !sizing.hasHeavyRows;
    return this.cachedBytes < IDLE_BYTES && isSmallInsert(sizing) && spillBytes === Infinity && hasSameSettings;
  }

  /** Sizes are estimates, and some rows are far larger than the rest. So one thread then gets all that is spare. */
  private async retryIfOutOfMemory<Result>(sizing: LoadSizing, work: () => Promise<Result>): Promise<Result> {
    try {
      return await work();
    } catch (error) {
      this.keepsCache = true;
      this.ownLimitBytes &&= sizing.spareBytes;
      const hadAll = sizing.memoryBytes === sizing.spareBytes && sizing.threads === 1;
      if (!isOutOfMemory(error) || hadAll) throw error;
      await this.configure(memoryLimitSql(sizing.spareBytes), 'SET threads = 1');
      return work();
    }
  }

  private async configure(...statements: string[]): Promise<void> {
    await this.control.run(statements.join('; '));
  }

  private async attach(path: string, rowGroupRows: number): Promise<void> {
    const mode = this.access === 'read' ? 'READ_ONLY' : `ROW_GROUP_SIZE ${rowGroupRows}`;
    await this.control.run(`ATTACH ${quoteText(path)} AS ${quoteName(this.catalog)} (TYPE duckdb, ${mode})`);
    this.rowGroupRows = rowGroupRows;
    if (this.access === 'write') await this.protectSmallRowGroups(rowGroupRows);
  }

  /**
   * Any checkpoint merges every table's row groups up to the size that the file was opened with, which for wide
   * rows takes gigabytes. So the file remembers the smallest size it was given, and merges only at that size.
   */
  private async protectSmallRowGroups(rowGroupRows: number): Promise<void> {
    const { control } = this;
    const table = `${quoteName(this.catalog)}.main._mr_row_groups`;
    const found = await queryRows(
      control,
      "FROM duckdb_tables() WHERE schema_name = 'main' AND table_name = '_mr_row_groups'",
    );
    const [stored] =
      found.length > 0 ? await queryRows<{ size: number }>(control, `SELECT min(size) AS size FROM ${table}`) : [];
    const smallest = stored?.size ?? DEFAULT_ROW_GROUP_ROWS;
    if (rowGroupRows < smallest)
      await control.run(`CREATE OR REPLACE TABLE ${table} AS SELECT ${rowGroupRows} AS size`);
    await this.configure(
      this.rowGroupRows > Math.min(rowGroupRows, smallest) ? 'SET max_vacuum_tasks = 0' : 'RESET max_vacuum_tasks',
    );
  }

  /** The size of row groups can be set only when a file is opened. A marker keeps other runs out while it is closed. */
  private reopen(path: string, rowGroupRows: number): Promise<void> {
    const marker = reopeningMarkerPath(path);
    const detachAndAttach = async (): Promise<void> => {
      await this.control.run(`CHECKPOINT ${quoteName(this.catalog)}`);
      writeFileSync(marker, '');
      await this.control.run(`DETACH ${quoteName(this.catalog)}`);
      for (let attempt = 1; ; attempt++) {
        try {
          return await this.attach(path, rowGroupRows);
        } catch (error) {
          if (attempt === REOPEN_ATTEMPTS || !isLocked(error)) throw error;
          await setTimeout(REOPEN_DELAY_MS);
        }
      }
    };
    const reopened = detachAndAttach().finally(() => rmSync(marker, { force: true }));
    this.reopening = reopened.catch(() => {});
    return reopened;
  }
}
