import { quoteName } from '@millrace/columnar';
import type { TableData } from '@millrace/core';
import { createReadStream } from 'node:fs';
import { exportFiles } from '@millrace/connector';
import { loadedColumns, type ColumnDefinition } from '@millrace/connector/sql/columns';
import { columnOf } from './plan.js';
import { namesSql, textSql } from './sql.js';
import { unmarked } from './types.js';
import type { Workshop } from './workshop.js';

/** A column as DuckDB writes it, its type in the file, and as the server reads it from there. */
type Passage = readonly [written: string, type: string, read: string];

/** Parquet's UUID, JSON and TIME are read differently from one version of the server to the next, so they go as plain types. */
function passageOf(definition: ColumnDefinition, field: string): Passage {
  const [name, type] = [quoteName(definition[0]), definition[1]];
  if (type === 'uuid') return [`CAST(${name} AS VARCHAR)`, 'String', `toUUID(${field})`];
  if (type.type === 'json' || type.type === 'time') return [`CAST(${name} AS VARCHAR)`, 'Nullable(String)', field];
  return [name, unmarked(columnOf(definition).type), field];
}

/** Inserts a table's new rows as Parquet files, up to `loadWorkers` at once. Fields are numbered, since the reader gives meaning to dots in names. */
export async function upload(
  { database, attempt, settings }: Workshop,
  table: TableData,
  target: string,
): Promise<void> {
  const columns = loadedColumns(table);
  const passages = columns.map((column, index) => passageOf(column, `f${index}`));
  const select = passages.map(([written], index) => `${written} AS f${index}`).join(', ');
  const structure = passages.map(([, type], index) => `f${index} ${type}`).join(', ');
  const insert = `${target} (${namesSql(columns.map(([name]) => name))}) SELECT ${passages.map(([, , read]) => read).join(', ')} FROM input(${textSql(structure)}) FORMAT Parquet`;
  const { signal, load } = attempt;
  await exportFiles(
    table,
    { format: 'parquet', select, settings, spillBytes: load.spillBytes, signal },
    async ({ path }) => {
      const file = createReadStream(path);
      await database.server.insert(insert, file, signal).finally(() => file.destroy());
    },
  );
}
