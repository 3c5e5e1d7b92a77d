import { quoteName } from '@millrace/columnar';
import type { QueryParameter } from '@millrace/core';
import type { SqlDataset, SqlDialect } from '@millrace/connector';
import type { Channel, Host } from './host.js';

/** One schema of one database, over one connection. */
export class Dataset implements SqlDataset {
  readonly dialect: SqlDialect;
  /** In full, since a file `shop.duckdb` with a schema `shop` makes shorter names ambiguous. */
  readonly qualifiedName: string;
  private readonly answers = new Map<string, { generation: number; answer: unknown }>();

  constructor(
    readonly channel: Channel,
    private readonly database: Host,
    readonly name: string,
  ) {
    this.dialect = channel.dialect;
    this.qualifiedName = `${quoteName(database.catalog)}.${quoteName(name)}`;
  }

  create(): Promise<void> {
    return this.run(`CREATE SCHEMA IF NOT EXISTS ${this.qualifiedName}`);
  }

  table(name: string): string {
    return `${this.qualifiedName}.${quoteName(name)}`;
  }

  run(sql: string, parameters?: readonly QueryParameter[]): Promise<void> {
    return this.channel.run(sql, parameters);
  }

  select<Row>(sql: string, parameters: readonly QueryParameter[] = []): Promise<Row[]> {
    return this.channel.select<Row>(sql, parameters);
  }

  /** Asks again only after a change to the database has ended, so inside one it may tell what was there before. */
  async remembered<Answer>(question: string, ask: () => Promise<Answer>): Promise<Answer> {
    const { generation } = this.database;
    if (this.answers.get(question)?.generation !== generation)
      this.answers.set(question, { generation, answer: await ask() });
    return this.answers.get(question)!.answer as Answer;
  }

  async tableNames(): Promise<Set<string>> {
    const where = 'WHERE database_name = $1 AND lower(schema_name) = lower($2)';
    const sql = `SELECT table_name AS name FROM duckdb_tables() ${where} UNION ALL SELECT view_name FROM duckdb_views() ${where}`;
    const rows = await this.remembered('tables', () =>
      this.select<{ name: string }>(sql, [this.database.catalog, this.name]),
    );
    return new Set(rows.map(({ name }) => name.toLowerCase()));
  }

  async columnTypes(table: string): Promise<Map<string, string>> {
    const rows = await this.select<{ column_name: string; column_type: string }>(`DESCRIBE ${this.table(table)}`);
    return new Map(rows.map((row) => [row.column_name.toLowerCase(), row.column_type]));
  }

  async inTransaction(work: () => Promise<void>): Promise<void> {
    await this.run('BEGIN');
    try {
      await work();
      await this.run('COMMIT');
    } catch (error) {
      // A commit that failed has rolled back already.
      await this.run('ROLLBACK').catch(() => {});
      throw error;
    }
  }
}
