import type { DuckDBConnection } from '@duckdb/node-api';
import { queryRows, quoteName } from '@millrace/columnar';
import type { QueryParameter } from '@millrace/core';

/** One schema of one database, over one connection. */
export class Dataset {
  /** In full, since a file `shop.duckdb` with a schema `shop` makes shorter names ambiguous. */
  readonly qualifiedName: string;

  constructor(
    readonly connection: DuckDBConnection,
    private readonly catalog: string,
    readonly name: string,
  ) {
    this.qualifiedName = `${quoteName(catalog)}.${quoteName(name)}`;
  }

  table(name: string): string {
    return `${this.qualifiedName}.${quoteName(name)}`;
  }

  async run(sql: string, parameters?: readonly QueryParameter[]): Promise<void> {
    await this.connection.run(sql, parameters && [...parameters]);
  }

  select<Row>(sql: string, parameters: readonly QueryParameter[] = []): Promise<Row[]> {
    return queryRows<Row>(this.connection, sql, parameters);
  }

  /** In lower case, views too. */
  async tableNames(): Promise<Set<string>> {
    const where = 'WHERE database_name = $1 AND lower(schema_name) = lower($2)';
    const rows = await this.select<{ name: string }>(`SELECT table_name AS name FROM duckdb_tables() ${where} UNION ALL SELECT view_name FROM duckdb_views() ${where}`, [this.catalog, this.name]);
    return new Set(rows.map(({ name }) => name.toLowerCase()));
  }

  /** Types by the column's name in lower case. */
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
