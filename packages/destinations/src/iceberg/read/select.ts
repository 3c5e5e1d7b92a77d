import { quoteName } from '@millrace/columnar';
import { checkVersion, getSchema, type IcebergField } from '../format/metadata.js';
import { toColumnType } from '../format/types.js';
import type { IcebergTable } from '../namespace.js';
import { emptyScanSql, scan } from './scan.js';
import { listStoredFiles } from './stored-files.js';

/** In the type that `describe` gives. A float goes by way of its text, so that 0.1 comes back as 0.1. */
function shown(field: IcebergField): string {
  const name = quoteName(field.name);
  if (typeof field.type !== 'string') return `to_json(${name}) AS ${name}`;
  if (field.type === 'float') return `CAST(CAST(${name} AS VARCHAR) AS DOUBLE) AS ${name}`;
  const type = field.type === 'int' ? 'BIGINT' : toColumnType(field).type === 'json' ? 'JSON' : undefined;
  return type ? `CAST(${name} AS ${type}) AS ${name}` : name;
}

/** A SELECT of all the table's rows, from files that it fetches into `folder`. */
export async function selectAll(table: IcebergTable, folder: string): Promise<string> {
  checkVersion(table.name, table.metadata);
  const { fields } = getSchema(table.metadata);
  const queries: string[] = [];
  for await (const { query } of scan(table, await listStoredFiles(table, []), fields, {
    folder,
    maxFetchBytes: Infinity,
  }))
    queries.push(`(${query})`);
  return `SELECT ${fields.map(shown).join(', ')} FROM (${queries.join(' UNION ALL ') || emptyScanSql(fields)})`;
}
