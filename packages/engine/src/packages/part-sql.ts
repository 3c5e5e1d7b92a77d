// SQL that reads the parts of a load package.
import { quoteName, quotePath } from '@millrace/columnar';
import type { Budget, DataSize } from '@millrace/core';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { NESTED_LINKS } from '../normalize/schema/buffered-tables.js';
import { countRows, type FilePart, type Part, type StagedPart } from './manifest.js';

/** Parts that one scan reads: a single part, or neighbouring files with the same columns. */
export type PartGroup = [Part, ...Part[]];

/** A part counts as having at least this many rows, since a file with few is mostly footer. */
const MIN_ROWS = { measured: 16, estimated: 1000 };
const MIN_BYTES_PER_VALUE = 8;
const ROW_OVERHEAD_BYTES = 32;

/** A column's name inside a part. One named `file_index` would hide DuckDB's own. */
export const partColumnName = (name: string): string => (name.toLowerCase() === 'file_index' ? '_mr_file_index' : name);

export const partColumnSql = (name: string): string => quoteName(partColumnName(name));

function readFilesSql(folder: string, parts: readonly FilePart[]): string {
  const paths = parts.map(({ file }) => quotePath(join(folder, file)));
  return `read_parquet([${paths.join(', ')}], hive_partitioning = false)`;
}

/** Returns SQL for a FROM clause that reads a part. A staged file must be fetched first. */
export function readPartSql(folder: string, part: Part): string {
  if ('file' in part) return readFilesSql(folder, [part]);
  if ('sql' in part) return `(${part.sql})`;
  return (part as StagedPart).staged;
}

const canShareScan = (a: Part, b: Part): boolean =>
  'file' in a && 'file' in b && a.isHeavy === b.isHeavy && isDeepStrictEqual(a.columns, b.columns);

/** Groups neighbours that can share a scan. `mayJoin` is told the bytes of the group's rows so far. */
export function groupParts(
  parts: readonly Part[],
  mayJoin: (part: Part, groupBytes: number) => boolean = () => true,
): PartGroup[] {
  const groups: PartGroup[] = [];
  let groupBytes = 0;
  for (const part of parts) {
    const last = groups.at(-1);
    if (last && canShareScan(last[0], part) && mayJoin(part, groupBytes)) {
      last.push(part);
    } else {
      groups.push([part]);
      groupBytes = 0;
    }
    groupBytes += estimatePlainBytes(part);
  }
  return groups;
}

/** Like `groupParts`, but each heavy part is a group of its own, and a group ends once its rows take `maxBytes`. */
export const groupIntoPieces = (parts: readonly Part[], maxBytes: number = Infinity): PartGroup[] =>
  groupParts(parts, (part, groupBytes) => !part.isHeavy && groupBytes < maxBytes);

/** Returns SQL for a FROM clause that reads one of the groups of `groupParts`. */
export function readGroupSql(folder: string, group: readonly Part[]): string {
  const [first] = group;
  return first && group.length === 1 ? readPartSql(folder, first) : readFilesSql(folder, group as FilePart[]);
}

/** Returns SQL for a group's `_mr_id`, `_mr_parent_id` or `_mr_root_id`, counted from the start of its load. */
export function linkSql(group: readonly Part[], position: 0 | 1 | 2): string {
  const offsets = group.map(({ firstIds }) => firstIds?.[position] ?? 0);
  const link = NESTED_LINKS[position];
  if (new Set(offsets).size === 1) return `${link} + ${offsets[0]}`;
  // DuckDB numbers the files of a scan from 0, and the items of a list from 1.
  return `${link} + CAST([${offsets.join(', ')}] AS BIGINT[])[CAST(file_index AS BIGINT) + 1]`;
}

/** Returns a part's size in memory. If only its size on disk is known, it assumes twice that. */
export function estimatePlainBytes(part: Part): number {
  if (part.plainBytes !== undefined) return part.plainBytes;
  const diskBytes = 'sql' in part ? part.sources.reduce((sum, { size }) => sum + size, 0) : part.bytes;
  return 2 * diskBytes;
}

/** Gives a part the size that its source had unpacked, where that shows it to be compressed more than is assumed. */
export function withUnpackedBytes(part: Part, unpackedBytes: number): Part {
  return unpackedBytes > estimatePlainBytes(part) ? { ...part, plainBytes: Math.ceil(unpackedBytes) } : part;
}

/** Whether rows of this size in all are heavy. */
export const areHeavy = (plainBytes: number, rows: number, budget: Budget): boolean =>
  plainBytes / Math.max(rows, MIN_ROWS.measured) > budget.heavyRow;

/**
 * Counts the parts' rows, and estimates the bytes in a row of the part with the widest ones. Heavy parts among light
 * ones are loaded apart, so they only raise the average.
 */
export function estimateDataSize(parts: readonly Part[], columnCount: number): DataSize {
  const rowCount = countRows(parts);
  const lightParts = parts.filter(({ isHeavy }) => !isHeavy);
  const heavyBytes = parts.reduce((sum, part) => sum + (part.isHeavy ? estimatePlainBytes(part) : 0), 0);
  let rowBytes = Math.max(columnCount * MIN_BYTES_PER_VALUE, heavyBytes / Math.max(1, rowCount));
  for (const part of lightParts.length > 0 ? lightParts : parts) {
    const minRows = part.plainBytes === undefined ? MIN_ROWS.estimated : MIN_ROWS.measured;
    rowBytes = Math.max(rowBytes, estimatePlainBytes(part) / Math.max(part.rows, minRows));
  }
  return {
    rowCount,
    columnCount,
    rowBytes: Math.ceil(rowBytes + ROW_OVERHEAD_BYTES),
    ...(heavyBytes > 0 && { heavyBytes }),
  };
}
