// A dataset's tables as DuckDB's catalog has them.
import { parseDuckDBType } from '@millrace/columnar';
import type { SqlDataset, StoredTable } from '@millrace/connector';
import type { DuckDBDataset } from './dataset.js';

export async function describeAll(dataset: SqlDataset, catalog: string): Promise<StoredTable[]> {
  const rows = await dataset.select<Record<'table_name' | 'column_name' | 'data_type', string>>(
    `SELECT table_name, column_name, data_type FROM duckdb_columns()
     WHERE database_name = $1 AND lower(schema_name) = lower($2) ORDER BY table_name, column_index`,
    [catalog, dataset.name],
  );
  const tables = new Map<string, StoredTable['columns'][number][]>();
  for (const row of rows) {
    const columns = tables.get(row.table_name) ?? [];
    columns.push({ name: row.column_name, ...parseDuckDBType(row.data_type) });
    tables.set(row.table_name, columns);
  }
  return [...tables].map(([name, columns]) => ({ name, columns }));
}

/** Describes those of the named tables that exist, one by one, since `duckdb_columns()` reads every table and view. */
export async function describeTables(dataset: DuckDBDataset, names: readonly string[]): Promise<StoredTable[]> {
  // The user may have dropped a table of their own database since it was last listed.
  if (dataset.database.isBorrowed) dataset.forgetTables();
  const listed = await dataset.listTables();
  const tables: StoredTable[] = [];
  for (const wanted of [...new Set(names.map((name) => name.toLowerCase()))].sort()) {
    const found = listed.get(wanted);
    if (!found || found.isView) continue;
    const { name } = found;
    const rows = await dataset.select<Record<'column_name' | 'column_type', string>>(`DESCRIBE ${dataset.table(name)}`);
    tables.push({ name, columns: rows.map((row) => ({ name: row.column_name, ...parseDuckDBType(row.column_type) })) });
  }
  return tables;
}
