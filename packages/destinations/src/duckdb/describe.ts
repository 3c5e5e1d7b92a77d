// A dataset's tables as DuckDB's catalog has them.
import { parseDuckDBType } from '@millrace/columnar';
import type { SqlDataset, StoredTable } from '@millrace/connector';

const IN_DATASET = 'database_name = $1 AND lower(schema_name) = lower($2)';

export async function describeAll(dataset: SqlDataset, catalog: string): Promise<StoredTable[]> {
  const rows = await dataset.select<Record<'table_name' | 'column_name' | 'data_type', string>>(
    `SELECT table_name, column_name, data_type FROM duckdb_columns()
     WHERE ${IN_DATASET} ORDER BY table_name, column_index`,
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
export async function describeTables(
  dataset: SqlDataset,
  catalog: string,
  names: readonly string[],
): Promise<StoredTable[]> {
  const wanted = new Set(names.map((name) => dataset.dialect.foldName(name)));
  const existing = await dataset.select<{ name: string }>(
    `SELECT table_name AS name FROM duckdb_tables() WHERE ${IN_DATASET} ORDER BY table_name`,
    [catalog, dataset.name],
  );
  const tables: StoredTable[] = [];
  for (const { name } of existing) {
    if (!wanted.has(dataset.dialect.foldName(name))) continue;
    const rows = await dataset.select<Record<'column_name' | 'column_type', string>>(`DESCRIBE ${dataset.table(name)}`);
    tables.push({ name, columns: rows.map((row) => ({ name: row.column_name, ...parseDuckDBType(row.column_type) })) });
  }
  return tables;
}
