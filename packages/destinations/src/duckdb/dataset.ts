import { quoteName, type QueryParameter, type SqlDataset, type SqlDialect } from '@millrace/connector';
import type { DatabaseConnection, DuckDBDatabase } from './database.js';
import { withoutIndexes } from './indexes.js';

interface ListedTable {
  readonly name: string;
  readonly isView: boolean;
}

/** By their names in lower case. */
export type ListedTables = ReadonlyMap<string, ListedTable>;

/** One schema of one database, over one connection. */
export class DuckDBDataset implements SqlDataset {
  readonly dialect: SqlDialect;
  /** The schema's name with its database's, since a file `shop.duckdb` with a schema `shop` is ambiguous. */
  readonly qualifiedName: string;
  readonly selectInPages: SqlDataset['selectInPages'];
  /** The tables and views as they are in one generation of the database. */
  private known: { generation: number; tables: ListedTables } | undefined;

  constructor(
    readonly connection: DatabaseConnection,
    readonly database: DuckDBDatabase,
    readonly name: string,
  ) {
    this.dialect = connection.dialect;
    this.selectInPages = connection.selectInPages?.bind(connection);
    this.qualifiedName = `${quoteName(database.catalog)}.${quoteName(name)}`;
  }

  create(): Promise<void> {
    return this.run(`CREATE SCHEMA IF NOT EXISTS ${this.qualifiedName}`);
  }

  table(name: string): string {
    return `${this.qualifiedName}.${quoteName(name)}`;
  }

  run(sql: string, parameters?: readonly QueryParameter[]): Promise<void> {
    return this.connection.run(sql, parameters);
  }

  select<Row>(sql: string, parameters: readonly QueryParameter[] = []): Promise<Row[]> {
    return this.connection.select<Row>(sql, parameters);
  }

  /** The names of the tables and views, in lower case. */
  async tableNames(): Promise<Set<string>> {
    return new Set((await this.listTables()).keys());
  }

  /** Reads again only after a change to the database has ended. During a change, it may give what was there before. */
  async listTables(): Promise<ListedTables> {
    const { generation, catalog } = this.database;
    if (this.known?.generation === generation) return this.known.tables;
    const inDataset = 'database_name = $1 AND lower(schema_name) = lower($2)';
    const sql = `SELECT table_name AS name, false AS "isView" FROM duckdb_tables() WHERE ${inDataset}
      UNION ALL SELECT view_name, true FROM duckdb_views() WHERE ${inDataset}`;
    const rows = await this.select<ListedTable>(sql, [catalog, this.name]);
    const tables = new Map(rows.map((row) => [row.name.toLowerCase(), row]));
    this.known = { generation, tables };
    return tables;
  }

  /**
   * Notes the tables that there will be once the current change has ended. `duckdb_tables()` describes every table in
   * the database, so reading it after each commit would make a run cost the square of its tables.
   */
  expectTables(before: ListedTables, written: readonly string[]): void {
    const { generation, isBorrowed } = this.database;
    if (isBorrowed) return;
    const tables = new Map(before);
    for (const name of written)
      if (!tables.has(name.toLowerCase())) tables.set(name.toLowerCase(), { name, isView: false });
    this.known = { generation: generation + 1, tables };
  }

  forgetTables(): void {
    this.known = undefined;
  }

  async columnTypes(table: string): Promise<Map<string, string>> {
    const rows = await this.select<{ column_name: string; column_type: string }>(`DESCRIBE ${this.table(table)}`);
    return new Map(rows.map((row) => [row.column_name.toLowerCase(), row.column_type]));
  }

  aroundRetype(table: string, columns: readonly string[], alter: () => Promise<void>): Promise<void> {
    return withoutIndexes(this, { catalog: this.database.catalog, table, columns }, alter);
  }

  /** Writes the committed rows to the file. The next rows then start a row group of their own. */
  async checkpoint(): Promise<void> {
    await this.run(`CHECKPOINT ${quoteName(this.database.catalog)}`);
    await this.database.dropCache('checkpoint');
  }

  async transaction<Result>(work: () => Promise<Result>): Promise<Result> {
    await this.run('BEGIN');
    try {
      const result = await work();
      await this.run('COMMIT');
      return result;
    } catch (error) {
      // A commit that failed has rolled back already.
      await this.run('ROLLBACK').catch(() => {});
      throw error;
    }
  }
}
