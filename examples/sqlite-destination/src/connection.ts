import Database from 'better-sqlite3';
import { alreadyRunning, decodeRows, quoteName, runKey, systemErrorCode } from 'millrace/connector';
import type {
  ConnectOptions,
  QueryParameter,
  SqlConnection,
  SqlUpload,
  StoredTable,
  TextResult,
} from 'millrace/connector';
import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { addFunctions, SQLITE_DIALECT } from './dialect.js';
import { inferType, parseTypeName, toSqlite, toText, type SqliteValue } from './types.js';

const TABLES = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') ORDER BY name";

/** To the driver, `$1` is a parameter with the name "1". */
const byPosition = (parameters: readonly QueryParameter[]): Record<string, unknown> =>
  Object.fromEntries(parameters.map((value, index) => [index + 1, toSqlite(value)]));

/** Starts a transaction that writes. Gives false if another connection has one. */
function tryToBegin(database: Database.Database): boolean {
  try {
    database.exec('BEGIN IMMEDIATE');
    return true;
  } catch (error) {
    if (systemErrorCode(error) === 'SQLITE_BUSY') return false;
    throw error;
  }
}

export class SqliteConnection implements SqlConnection {
  readonly dialect = SQLITE_DIALECT;
  readonly name: string;
  private readonly path: string;
  private readonly database: Database.Database;
  private lock: Database.Database | undefined;

  constructor(
    folder: string,
    private readonly options: ConnectOptions,
  ) {
    this.name = options.dataset ?? 'main';
    this.path = join(folder, `${encodeURIComponent(this.name)}.sqlite`);
    if (options.access === 'read') {
      this.database = existsSync(this.path) ? new Database(this.path, { readonly: true }) : new Database(':memory:');
    } else {
      mkdirSync(folder, { recursive: true });
      // The driver's own wait for a lock would block the thread, and with it the run that holds the lock.
      this.database = new Database(this.path, { timeout: 0 });
      this.database.pragma('journal_mode = WAL');
      this.database.pragma('synchronous = FULL');
    }
    addFunctions(this.database);
  }

  /** The lock is an open transaction on a file of the pipeline's own, so it ends when the process does. */
  async lockPipeline(): Promise<void> {
    this.lock = new Database(`${this.path}.${runKey(this.options)}.lock`, { timeout: 0 });
    if (!tryToBegin(this.lock)) throw alreadyRunning(this.options, 'another connection');
  }

  async transaction(work: () => Promise<void>, signal?: AbortSignal): Promise<void> {
    while (!tryToBegin(this.database)) await setTimeout(20, undefined, { signal });
    try {
      await work();
      this.database.exec('COMMIT');
    } finally {
      if (this.database.inTransaction) this.database.exec('ROLLBACK');
    }
  }

  upload({ table, target, reader }: SqlUpload): Promise<void> {
    return reader.read(table, async (batches) => {
      for await (const { rowCount, columns } of batches) {
        const insert = this.database.prepare(`INSERT INTO ${target} VALUES (${columns.map(() => '?').join(', ')})`);
        const isDouble = columns.map(({ type }) => type !== 'uuid' && type.type === 'double');
        for (let row = 0; row < rowCount; row++)
          insert.run(columns.map((column, index) => toSqlite(column.get(row), isDouble[index])));
      }
    });
  }

  async run(sql: string, parameters?: readonly QueryParameter[]): Promise<void> {
    if (parameters) this.database.prepare(sql).run(byPosition(parameters));
    else this.database.exec(sql);
  }

  async query(sql: string, parameters: readonly QueryParameter[]): Promise<TextResult> {
    const statement = this.database.prepare<unknown[], SqliteValue[]>(sql).raw().safeIntegers();
    const rows = statement.all(byPosition(parameters));
    const columns = statement.columns().map(({ name, type }, index) => ({
      name,
      ...(type ? parseTypeName(type) : inferType(rows.map((row) => row[index]))),
    }));
    return { columns, rows: rows.map((row) => row.map(toText)) };
  }

  async select<Row>(sql: string, parameters: readonly QueryParameter[] = []): Promise<Row[]> {
    return decodeRows<Row>(await this.query(sql, parameters));
  }

  /** Opening the file has made the dataset already. */
  async create(): Promise<void> {}

  table(name: string): string {
    return `main.${quoteName(name)}`;
  }

  async tableNames(): Promise<Set<string>> {
    const tables = await this.select<{ name: string }>(TABLES);
    return new Set(tables.map(({ name }) => this.dialect.foldName(name)));
  }

  async columnTypes(table: string): Promise<Map<string, string>> {
    return new Map(this.listColumns(table).map(({ name, type }) => [this.dialect.foldName(name), type]));
  }

  async describe(): Promise<StoredTable[]> {
    const tables = await this.select<{ name: string }>(TABLES);
    return tables.map((table) => ({
      name: table.name,
      columns: this.listColumns(table.name).map(({ name, type }) => ({ name, ...parseTypeName(type) })),
    }));
  }

  async close(): Promise<void> {
    this.database.close();
    this.lock?.close();
  }

  private listColumns(table: string): { name: string; type: string }[] {
    return this.database.pragma(`table_info(${quoteName(table)})`) as { name: string; type: string }[];
  }
}
