import { quoteName, quotePath } from '@millrace/columnar';
import type { DataSize } from '@millrace/core';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { NESTED_LINKS } from '../normalize/schema/buffered-tables.js';
import { countRows, type FilePart, type Part, type StagedPart } from './manifest.js';

/** A column's name inside a part. One named `file_index` would hide DuckDB's own. */
export const partColumnName = (name: string): string => (name.toLowerCase() === 'file_index' ? '_mr_file_index' : name);

export const partColumnSql = (name: string): string => quoteName(partColumnName(name));

function readFilesSql(folder: string, parts: readonly FilePart[]): string {
  return `read_parquet([${parts.map(({ file }) => quotePath(join(folder, file))).join(', ')}], hive_partitioning = false)`;
}

/** For a FROM clause. A staged file must be fetched first. */
export function readPartSql(folder: string, part: Part): string {
  return 'file' in part ? readFilesSql(folder, [part]) : 'sql' in part ? `(${part.sql})` : (part as StagedPart).staged;
}

/** Neighbouring files with the same columns are one scan. */
export function groupParts(parts: readonly Part[]): Part[][] {
  const groups: Part[][] = [];
  for (const part of parts) {
    const last = groups.at(-1);
    if (last && 'file' in part && 'file' in last[0]! && isDeepStrictEqual(last[0].columns, part.columns))
      last.push(part);
    else groups.push([part]);
  }
  return groups;
}

export const readGroupSql = (folder: string, group: readonly Part[]): string =>
  group.length > 1 ? readFilesSql(folder, group as FilePart[]) : readPartSql(folder, group[0]!);

/** A group's `_mr_id`, `_mr_parent_id` or `_mr_root_id`, counted from the start of its load. */
export function linkSql(group: readonly Part[], position: 0 | 1 | 2): string {
  const offsets = group.map(({ firstIds }) => firstIds?.[position] ?? 0);
  return `${NESTED_LINKS[position]} + ${new Set(offsets).size === 1 ? offsets[0] : `CAST([${offsets.join(', ')}] AS BIGINT[])[CAST(file_index AS BIGINT) + 1]`}`;
}

/** Where only the size on disk is known, rows are taken to be twice that in memory. */
export const estimatePlainBytes = (part: Part): number =>
  part.plainBytes ?? 2 * ('sql' in part ? part.sources.reduce((sum, { size }) => sum + size, 0) : part.bytes);

export function estimateDataSize(parts: readonly Part[], columnCount: number): DataSize {
  const rowCount = countRows(parts);
  // Where only a file's size is known, one of few rows is mostly footer.
  const measured = parts.reduce(
    (most, part) =>
      Math.max(most, estimatePlainBytes(part) / Math.max(part.rows, part.plainBytes === undefined ? 1000 : 16)),
    0,
  );
  return { rowCount, columnCount, rowBytes: Math.ceil(Math.max(measured, columnCount * 8) + 32) };
}
