import { quoteName, quotePath } from '@millrace/columnar';
import { join } from 'node:path';
import type { FilePart, Part } from './manifest.js';

/** A column's name inside a part. One named `file_index` would hide DuckDB's own. */
export const partColumnName = (name: string): string => (name.toLowerCase() === 'file_index' ? '_mr_file_index' : name);

export const partColumnSql = (name: string): string => quoteName(partColumnName(name));

export function readFilesSql(folder: string, parts: readonly FilePart[]): string {
  return `read_parquet([${parts.map(({ file }) => quotePath(join(folder, file))).join(', ')}], hive_partitioning = false)`;
}

/** For a FROM clause. */
export const readPartSql = (folder: string, part: Part): string => ('file' in part ? readFilesSql(folder, [part]) : 'sql' in part ? `(${part.sql})` : part.staged);
