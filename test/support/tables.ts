import type { Pipeline } from 'millrace';

const LOGICAL_TYPES: Record<string, string> = {
  VARCHAR: 'text',
  BIGINT: 'bigint',
  DOUBLE: 'double',
  DECIMAL: 'decimal',
  BOOLEAN: 'bool',
  JSON: 'json',
  BLOB: 'binary',
  'TIMESTAMP WITH TIME ZONE': 'timestamp',
  TIMESTAMP: 'datetime',
  DATE: 'date',
  TIME: 'time',
};

export type Row = Record<string, any>;

export interface StoredTable {
  /** Without the `_mr_` columns. */
  columns: Record<string, string>;
  /** In source order, with the `_mr_` columns. */
  rows: Row[];
}

export async function readTables(pipe: Pick<Pipeline, 'query'>): Promise<Record<string, StoredTable>> {
  const tables: Record<string, StoredTable> = {};
  const columns = await pipe.query<Row>(
    `FROM information_schema.columns WHERE table_schema = current_schema() AND NOT starts_with(table_name, '_mr_')`,
  );
  for (const { table_name, column_name, data_type } of columns) {
    const table = (tables[table_name] ??= { columns: {}, rows: [] });
    if (!column_name.startsWith('_mr_'))
      table.columns[column_name] = LOGICAL_TYPES[data_type.replace(/\(.*/, '')] ?? data_type;
  }
  for (const [name, table] of Object.entries(tables)) {
    table.rows = await pipe.query(
      `FROM "${name.replaceAll('"', '""')}" ORDER BY ${columns.some((c) => c.table_name === name && c.column_name === '_mr_load_id') ? '_mr_load_id, ' : ''}_mr_id`,
    );
  }
  return tables;
}

/** The tables with each id replaced by its row's table and place, so that two loads of the same data are equal. */
export async function comparableTables(pipe: Pick<Pipeline, 'query'>) {
  const tables = await readTables(pipe);
  const places = new Map(
    Object.entries(tables).flatMap(([name, { rows }]) => rows.map((row, index) => [row._mr_id, `${name} ${index}`])),
  );
  const place = (id: string | undefined) => id && (places.get(id) ?? 'missing');
  for (const table of Object.values(tables)) {
    table.rows = table.rows.map(({ _mr_id, _mr_load_id, _mr_parent_id, _mr_root_id, ...data }) => ({
      ...data,
      _parent: place(_mr_parent_id),
      _root: place(_mr_root_id),
    }));
  }
  return tables;
}

/** The data columns of one table, in source order. */
export async function rowsIn(pipe: Pick<Pipeline, 'query'>, table: string) {
  const { rows } = (await readTables(pipe))[table]!;
  return rows.map((row) => Object.fromEntries(Object.entries(row).filter(([name]) => !name.startsWith('_mr_'))));
}
