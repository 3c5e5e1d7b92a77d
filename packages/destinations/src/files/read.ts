// A table's files as one SELECT, in the columns and types that the table has now.
import { quoteName } from '@millrace/columnar';
import { forEachConcurrently, isLocal, getFileStamp } from '@millrace/storage';
import { join } from 'node:path';
import type { ExportFormat } from '@millrace/connector';
import type { ColumnDefinition } from '@millrace/connector/sql/columns';
import { download, listFiles } from '@millrace/connector/stepwise/stores';
import { readFilesSql, readValueSql, toSqlType } from './formats.js';
import { parseDataFileName, type DatasetStore } from './layout.js';
import type { StoredColumn, TableVersion } from './versions.js';

const DOWNLOADS_AT_ONCE = 8;

/** Files that were written with the same columns, in one format. */
interface FileGroup {
  readonly sequence: number;
  readonly format: ExportFormat;
  readonly paths: string[];
}

function definitionAt({ name, types }: StoredColumn, sequence: number): ColumnDefinition | undefined {
  const type = types.findLast(([since]) => since <= sequence)?.[1];
  return type && [name, type];
}

/** A value goes through each later type in turn, as it would in a table that was altered. */
function valueSql(column: StoredColumn, { sequence, format }: FileGroup): string {
  const written = definitionAt(column, sequence);
  const later = column.types.filter(([since]) => since > sequence);
  return later.reduce(
    (value, [, type]) => `CAST(${value} AS ${toSqlType(type)})`,
    written ? readValueSql(written, format) : 'NULL',
  );
}

function groupSql({ columns, lineBytes }: TableVersion, group: FileGroup): string {
  const written = columns
    .map((column) => definitionAt(column, group.sequence))
    .filter((column) => column !== undefined);
  const from =
    group.paths.length > 0 ? `FROM ${readFilesSql(group.paths, written, group.format, lineBytes)}` : 'WHERE false';
  return `SELECT ${columns.map((column) => `${valueSql(column, group)} AS ${quoteName(column.name)}`).join(', ')} ${from}`;
}

/** Files in a bucket are fetched into `folder`. */
export async function selectTableSql(
  { store, layout }: DatasetStore,
  version: TableVersion,
  folder: string,
): Promise<string> {
  const files = (await listFiles(store, layout.table(version.name)))
    .flatMap((file) => {
      const facts = parseDataFileName(file.name);
      return facts && facts.sequence >= version.since && facts.sequence <= version.sequence ? [{ file, ...facts }] : [];
    })
    .sort((a, b) => a.sequence - b.sequence)
    .map((each, index) => ({
      ...each,
      path: isLocal(each.file) ? getFileStamp(each.file).path : join(folder, String(index)),
    }));
  await forEachConcurrently(
    files.filter(({ file }) => !isLocal(file)),
    DOWNLOADS_AT_ONCE,
    ({ file, path }) => download(file, path),
  );
  const changes = [...new Set(version.columns.flatMap(({ types }) => types.map(([since]) => since)))];
  const groups: FileGroup[] = [];
  for (const { sequence, format, path } of files) {
    const last = groups.at(-1);
    if (last?.format === format && !changes.some((since) => since > last.sequence && since <= sequence))
      last.paths.push(path);
    else groups.push({ sequence, format, paths: [path] });
  }
  return (groups.length > 0 ? groups : [{ sequence: 0, format: 'parquet' as const, paths: [] }])
    .map((group) => groupSql(version, group))
    .join(' UNION ALL ');
}
