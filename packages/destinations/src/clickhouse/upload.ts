import { quoteName } from '@millrace/columnar';
import type { TableData } from '@millrace/core';
import { createReadStream } from 'node:fs';
import { exportFiles } from '@millrace/connector';
import { loadedColumns, type ColumnDefinition } from '@millrace/connector/sql/columns';
import type { AttemptContext } from './attempt.js';
import { toClickHouseColumn } from './plan.js';
import { namesSql, textSql } from './sql.js';
import { withoutMarker } from './types.js';

/** How one column travels in a Parquet file. */
interface UploadField {
  /** DuckDB's SQL for the value that it writes. */
  readonly written: string;
  /** The type that the server reads the field as. */
  readonly type: string;
  /** The server's SQL for the column's value. */
  readonly read: string;
}

/** Fields are numbered, since the server's Parquet reader gives a meaning to dots in names. */
const fieldName = (index: number): string => `f${index}`;

/** Parquet's UUID, JSON and TIME go as text, since versions of the server differ in how they read them. */
function planField(column: ColumnDefinition, index: number): UploadField {
  const [name, type] = column;
  const field = fieldName(index);
  const asText = `CAST(${quoteName(name)} AS VARCHAR)`;
  if (type === 'uuid') return { written: asText, type: 'String', read: `toUUID(${field})` };
  if (type.type === 'json' || type.type === 'time') return { written: asText, type: 'Nullable(String)', read: field };
  return { written: quoteName(name), type: withoutMarker(toClickHouseColumn(column).type), read: field };
}

/** Inserts a table's new rows into `target` as Parquet files, up to `loadWorkers` at once. */
export async function upload(context: AttemptContext, table: TableData, target: string): Promise<void> {
  const { database, settings } = context;
  const { signal, load } = context.attempt;
  const columns = loadedColumns(table);
  const fields = columns.map(planField);
  const select = fields.map(({ written }, index) => `${written} AS ${fieldName(index)}`).join(', ');
  const structure = fields.map(({ type }, index) => `${fieldName(index)} ${type}`).join(', ');
  const names = namesSql(columns.map(([name]) => name));
  const values = fields.map(({ read }) => read).join(', ');
  const insert = `${target} (${names}) SELECT ${values} FROM input(${textSql(structure)}) FORMAT Parquet`;
  await exportFiles(
    table,
    { format: 'parquet', select, settings, spillBytes: load.spillBytes, signal },
    async ({ path }) => {
      const file = createReadStream(path);
      await database.server.insert(insert, file, signal).finally(() => file.destroy());
    },
  );
}
