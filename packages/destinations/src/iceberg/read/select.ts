// Reads a whole table, for queries.
import { quoteName } from '@millrace/columnar';
import { checkVersion, getSchema, isPrimitive, type IcebergField } from '../format/metadata.js';
import { toColumnType } from '../format/types.js';
import type { IcebergTable } from '../namespace.js';
import { emptyScanSql, scan } from './scan.js';
import { listStoredFiles } from './stored-files.js';

/** SQL for a field's values in the type that `describe` reports for it. */
function describedValueSql(field: IcebergField): string {
  const column = quoteName(field.name);
  if (!isPrimitive(field)) return `to_json(${column})`;
  // A float goes by way of its text, so that 0.1 comes back as 0.1.
  if (field.type === 'float') return `CAST(CAST(${column} AS VARCHAR) AS DOUBLE)`;
  if (field.type === 'int') return `CAST(${column} AS BIGINT)`;
  return toColumnType(field).type === 'json' ? `CAST(${column} AS JSON)` : column;
}

/** Downloads the table's files into `folder`, and returns a SELECT of all its rows. */
export async function selectAll(table: IcebergTable, folder: string): Promise<string> {
  checkVersion(table.name, table.metadata);
  const { fields } = getSchema(table.metadata);
  const files = await listStoredFiles(table, []);
  const queries: string[] = [];
  for await (const { query } of scan(table, files, fields, { folder, maxFetchBytes: Infinity })) {
    queries.push(`(${query})`);
  }
  const rows = queries.length > 0 ? queries.join(' UNION ALL ') : emptyScanSql(fields);
  const columns = fields.map((field) => `${describedValueSql(field)} AS ${quoteName(field.name)}`);
  return `SELECT ${columns.join(', ')} FROM (${rows})`;
}
