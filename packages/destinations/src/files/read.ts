// Reads a table's files as one SELECT, in the columns and types that the table has now.
import { quoteName } from '@millrace/columnar';
import type { ExportFormat } from '@millrace/connector';
import type { ColumnDefinition } from '@millrace/connector/sql/columns';
import { download, listFiles } from '@millrace/connector/stepwise/stores';
import { forEachConcurrently, getFileStamp, isLocal } from '@millrace/storage';
import { join } from 'node:path';
import { readFilesSql, readValueSql, toSqlType } from './formats.js';
import { parseDataFileName, type DatasetStore } from './layout.js';
import type { ColumnHistory, TableVersion } from './versions.js';

const PARALLEL_DOWNLOADS = 8;

interface LocalDataFile {
  readonly sequence: number;
  readonly format: ExportFormat;
  readonly path: string;
}

/** Files that were written with the same columns, in one format. */
interface FileGroup {
  /** The sequence of the first of them. */
  readonly sequence: number;
  readonly format: ExportFormat;
  readonly paths: string[];
}

/** The column as the files of this sequence have it, if they do. */
function findDefinition({ name, types }: ColumnHistory, sequence: number): ColumnDefinition | undefined {
  const [, type] = types.findLast(([since]) => since <= sequence) ?? [];
  return type && [name, type];
}

/** A value is cast to each later type in turn, as it would be in a table that was altered. */
function currentValueSql(column: ColumnHistory, { sequence, format }: FileGroup): string {
  const written = findDefinition(column, sequence);
  let value = written ? readValueSql(written, format) : 'NULL';
  for (const [since, type] of column.types) {
    if (since > sequence) value = `CAST(${value} AS ${toSqlType(type)})`;
  }
  return value;
}

function selectGroupSql({ columns, lineBytes }: TableVersion, group: FileGroup): string {
  const selection = columns
    .map((column) => `${currentValueSql(column, group)} AS ${quoteName(column.name)}`)
    .join(', ');
  if (group.paths.length === 0) return `SELECT ${selection} WHERE false`;
  const written = columns
    .map((column) => findDefinition(column, group.sequence))
    .filter((definition) => definition !== undefined);
  return `SELECT ${selection} FROM ${readFilesSql(group.paths, written, group.format, lineBytes)}`;
}

/** Lists a version's data files, oldest first. Those in a bucket are downloaded into `folder`. */
async function fetchDataFiles(
  { store, layout }: DatasetStore,
  version: TableVersion,
  folder: string,
): Promise<LocalDataFile[]> {
  const listed = await listFiles(store, layout.table(version.name));
  const members = listed.flatMap((item) => {
    const parsed = parseDataFileName(item.name);
    const isMember = parsed && parsed.sequence >= version.since && parsed.sequence <= version.sequence;
    return isMember ? [{ item, ...parsed }] : [];
  });
  members.sort((a, b) => a.sequence - b.sequence);
  const files = members.map((member, index) => {
    const path = isLocal(member.item) ? getFileStamp(member.item).path : join(folder, String(index));
    return { ...member, path };
  });
  const remote = files.filter(({ item }) => !isLocal(item));
  await forEachConcurrently(remote, PARALLEL_DOWNLOADS, ({ item, path }) => download(item, path));
  return files;
}

/** A new group starts wherever the format changes, or a column is added or changes its type. */
function groupFiles(files: readonly LocalDataFile[], { columns }: TableVersion): FileGroup[] {
  const schemaChanges = [...new Set(columns.flatMap(({ types }) => types.map(([since]) => since)))];
  const changesBetween = (earlier: number, later: number): boolean =>
    schemaChanges.some((since) => since > earlier && since <= later);
  const groups: FileGroup[] = [];
  for (const { sequence, format, path } of files) {
    const last = groups.at(-1);
    if (last?.format === format && !changesBetween(last.sequence, sequence)) last.paths.push(path);
    else groups.push({ sequence, format, paths: [path] });
  }
  return groups;
}

/** Returns a SELECT of a version's rows. Files in a bucket are downloaded into `folder`. */
export async function selectTableSql(dataset: DatasetStore, version: TableVersion, folder: string): Promise<string> {
  const groups = groupFiles(await fetchDataFiles(dataset, version, folder), version);
  // A table without files still has columns.
  if (groups.length === 0) groups.push({ sequence: 0, format: 'parquet', paths: [] });
  return groups.map((group) => selectGroupSql(version, group)).join(' UNION ALL ');
}
