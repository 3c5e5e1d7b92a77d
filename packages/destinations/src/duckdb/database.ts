import { DuckDBInstance, type DuckDBConnection } from '@duckdb/node-api';
import { DUCKDB_OPTIONS, duckDBSize, queryRows, quoteName, quoteText, spillFolder } from '@millrace/columnar';
import { splitBudget, type ConnectOptions } from '@millrace/core';
import { rmSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { Host, type Channel } from './host.js';
import { isLocked, reopeningMarkOf, runMarkOf } from '@millrace/connector/duckdb/locks';
import { ownChannel } from './own-channel.js';
import { isOutOfMemory, USUAL_ROW_GROUP, type Sizing } from '@millrace/connector/duckdb/sizing';

/** Between loads DuckDB gives up its cache, since extraction has the same share of memory. */
const IDLE_BYTES = 48 * 2 ** 20;
/** DuckDB frees what it can on its way down to a limit, even one that it cannot reach. */
const LEAST_BYTES = 8 * 2 ** 20;
const REOPEN_ATTEMPTS = 50;

const memory = (bytes: number): string => `SET memory_limit = '${duckDBSize(bytes)}'`;

/** As DuckDB itself would name a file's database. */
function catalogOf(path: string): string {
  const stem = basename(path).split('.').find(Boolean) ?? 'file';
  return ['memory', 'main', 'temp', 'system'].includes(stem.toLowerCase()) ? `${stem}_db` : stem;
}

/** A database that Millrace has opened. No other process can change it while we hold the file. */
export class Database extends Host {
  readonly isShared = false;
  users = 0;
  private reopening: Promise<unknown> = Promise.resolve();
  private rowGroupRows = USUAL_ROW_GROUP;
  /** Loaded since DuckDB last gave up its cache. */
  private cachedBytes = 0;
  /** The memory limit of the insert under way, if it has the database to itself. */
  private insertBytes: number | undefined;

  private constructor(
    private readonly instance: DuckDBInstance,
    private readonly control: DuckDBConnection,
    catalog: string,
    private readonly path: string | undefined,
    private readonly access: ConnectOptions['access'],
    private readonly threads: number,
  ) {
    super(catalog);
  }

  /** Without a path the data itself is in memory, where no budget can hold it. */
  static async open(path: string | undefined, { settings, access }: ConnectOptions): Promise<Database> {
    const instance = await DuckDBInstance.create(':memory:', {
      ...DUCKDB_OPTIONS,
      threads: String(settings.loadWorkers),
      temp_directory: spillFolder(path && access === 'write' ? settings.scratchDir : undefined),
      // The old storage version lets DuckDB 1.x clients read the file.
      ...(path && { storage_compatibility_version: 'v1.0.0', memory_limit: duckDBSize(splitBudget(settings).duckDB) }),
    });
    const database = new Database(
      instance,
      await instance.connect(),
      path ? catalogOf(path) : 'memory',
      path,
      access,
      settings.loadWorkers,
    );
    try {
      if (path) await database.attach(USUAL_ROW_GROUP);
      return database;
    } catch (error) {
      database.close();
      throw error;
    }
  }

  async connect(): Promise<Channel> {
    await this.reopening;
    return ownChannel(this.instance);
  }

  /** Closing would do this itself, but on the main thread. If it fails, the log still has every commit. */
  override async checkpointIfLast(): Promise<void> {
    if (this.path && this.access === 'write' && this.users === 1)
      await this.control.run(`CHECKPOINT ${quoteName(this.catalog)}`).catch(() => {});
  }

  close(): void {
    this.control.closeSync();
    this.instance.closeSync();
  }

  override lock(options: ConnectOptions): () => void {
    const unlock = super.lock(options);
    const mark = this.path && runMarkOf(this.path, options);
    if (!mark) return unlock;
    try {
      writeFileSync(mark, String(process.pid));
    } catch (error) {
      unlock();
      throw error;
    }
    return () => {
      unlock();
      rmSync(mark, { force: true });
    };
  }

  override async sized<Result>(sizing: Sizing, spillBytes: number, work: () => Promise<Result>): Promise<Result> {
    const { memoryBytes, budgetBytes, dataBytes, threads, rowGroupRows, keepsOrder, matchesRows } = sizing;
    const isTightInsert = !matchesRows && memoryBytes < budgetBytes;
    this.cachedBytes += dataBytes;
    const isLight =
      this.cachedBytes < IDLE_BYTES &&
      isTightInsert &&
      spillBytes === Infinity &&
      rowGroupRows === this.rowGroupRows &&
      threads === this.threads;
    if (!this.path || isLight) return work();
    this.cachedBytes = 0;
    const spill =
      spillBytes === Infinity
        ? 'RESET max_temp_directory_size'
        : `SET max_temp_directory_size = '${duckDBSize(spillBytes)}'`;
    // Other clients may be using memory, and would lose the file if it were reopened.
    const isAlone = this.users === 1;
    await this.control.run(
      `${memory(isAlone ? memoryBytes : budgetBytes)}; SET threads = ${threads}; SET preserve_insertion_order = ${keepsOrder}; ${spill}`,
    );
    try {
      if (rowGroupRows !== this.rowGroupRows && this.users === 1) await this.reopen(rowGroupRows);
      // A merge holds tables that would have to spill.
      this.insertBytes = isAlone && isTightInsert ? memoryBytes : undefined;
      return await work().catch(async (error: unknown) => {
        this.insertBytes = undefined;
        if (!isOutOfMemory(error) || (memoryBytes === budgetBytes && threads === 1)) throw error;
        // Sizes are estimates, and some rows are far larger than the rest.
        await this.control.run(`${memory(budgetBytes)}; SET threads = 1`);
        return work();
      });
    } finally {
      this.insertBytes = undefined;
      // What DuckDB cannot give up, it may keep.
      if (isAlone) await this.control.run(memory(IDLE_BYTES)).catch(() => {});
      await this.control
        .run(`SET preserve_insertion_order = true; SET threads = ${this.threads}; ${memory(budgetBytes)}`)
        .catch(() => {});
    }
  }

  override async dropCache(): Promise<void> {
    if (this.insertBytes === undefined || this.users > 1) return;
    await this.control.run(memory(LEAST_BYTES)).catch(() => {});
    await this.control.run(memory(this.insertBytes));
  }

  private async attach(rowGroupRows: number): Promise<void> {
    const mode = this.access === 'read' ? 'READ_ONLY' : `ROW_GROUP_SIZE ${rowGroupRows}`;
    await this.control.run(`ATTACH ${quoteText(this.path!)} AS ${quoteName(this.catalog)} (TYPE duckdb, ${mode})`);
    this.rowGroupRows = rowGroupRows;
    if (this.access === 'write') await this.guardSmallRowGroups();
  }

  /**
   * Any checkpoint merges every table's row groups up to the size that the file was opened with, which for wide
   * rows takes gigabytes. So the file remembers the smallest size it was given, and merges only at that size.
   */
  private async guardSmallRowGroups(): Promise<void> {
    const { control, rowGroupRows } = this;
    const table = `${quoteName(this.catalog)}.main._mr_row_groups`;
    const isNoted =
      (await queryRows(control, `FROM duckdb_tables() WHERE schema_name = 'main' AND table_name = '_mr_row_groups'`))
        .length > 0;
    const [noted] = isNoted ? await queryRows<{ size: number }>(control, `SELECT min(size) AS size FROM ${table}`) : [];
    const smallest = noted?.size ?? USUAL_ROW_GROUP;
    if (rowGroupRows < smallest)
      await control.run(`CREATE OR REPLACE TABLE ${table} AS SELECT ${rowGroupRows} AS size`);
    await control.run(rowGroupRows > smallest ? 'SET max_vacuum_tasks = 0' : 'RESET max_vacuum_tasks');
  }

  /** A row group's size can only be given when a file is opened. The mark keeps other runs out while we do not hold the file. */
  private reopen(rowGroupRows: number): Promise<void> {
    const mark = reopeningMarkOf(this.path!);
    const swap = async (): Promise<void> => {
      await this.control.run(`CHECKPOINT ${quoteName(this.catalog)}`);
      writeFileSync(mark, '');
      await this.control.run(`DETACH ${quoteName(this.catalog)}`);
      for (let attempt = 1; ; attempt++) {
        try {
          return await this.attach(rowGroupRows);
        } catch (error) {
          if (attempt === REOPEN_ATTEMPTS || !isLocked(error)) throw error;
          await setTimeout(100);
        }
      }
    };
    const swapped = swap().finally(() => rmSync(mark, { force: true }));
    this.reopening = swapped.catch(() => {});
    return swapped;
  }
}
