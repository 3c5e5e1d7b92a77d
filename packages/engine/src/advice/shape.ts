// Advice on the shape of what is written: files, nested tables and columns.
import { formatBytes, type Advice, type Trace, type TraceResource, type TraceTable } from '@millrace/core';
import { count, MANY_BYTES, MANY_ROWS, percent, sum } from './rule.js';

const MANY_FILES = 100;
const SMALL_FILE_BYTES = 2 ** 20;
/** Orders with lines that have discounts are two deep, and ordinary. */
const DEEP_NESTING = 3;
const DOMINANT_SHARE = 0.8;
const BLOB_BYTES = 4096;

/** Returns the setting that made the files small, if one did. A cause that the user cannot remove is not reported. */
function changeForFiles(
  tables: readonly TraceTable[],
  files: number,
  { loaderFileSize, fileMaxBytes, commitEvery }: TraceResource,
): string | undefined {
  const rows = sum(tables, (table) => table.rows);
  const rootRows = sum(tables, (table) => (table.parent ? 0 : table.rows));
  if (loaderFileSize && rows / loaderFileSize >= files / 2)
    return `Leave out loaderFileSize, which ends a file at ${count(loaderFileSize)} rows.`;
  if (sum(tables, (table) => table.bytes) / fileMaxBytes >= files / 2)
    return `Leave out fileMaxBytes, which ends a file at ${formatBytes(fileMaxBytes)}.`;
  if (commitEvery && (rootRows / commitEvery) * tables.length >= files / 10)
    return (
      `Raise commitEvery from ${count(commitEvery)} to ${count(Math.ceil(rootRows / 10))}: ` +
      `each commit ends a file.`
    );
  return undefined;
}

export function smallFiles(trace: Trace): Advice[] {
  return (trace.resources ?? []).flatMap((resource) => {
    const tables = trace.tables.filter(
      (table) =>
        table.resource === resource.name &&
        !table.filesInPlace &&
        table.files >= MANY_FILES &&
        table.bytes / table.files < SMALL_FILE_BYTES,
    );
    const files = sum(tables, (table) => table.files);
    const change = files > 0 && changeForFiles(tables, files, resource);
    if (!change) return [];
    const averageBytes = Math.round(sum(tables, (table) => table.bytes) / files);
    const finding = `"${resource.name}" wrote ${count(files)} load files of ${formatBytes(averageBytes)} on average.`;
    return { kind: 'small-files', resource: resource.name, finding, change };
  });
}

export function deepNesting({ tables }: Trace): Advice[] {
  const byName = new Map(tables.map((table) => [table.name, table]));
  const nestingDepth = ({ parent }: TraceTable): number => {
    const parentTable = parent === undefined ? undefined : byName.get(parent);
    return parentTable ? 1 + nestingDepth(parentTable) : 0;
  };
  return [...new Set(tables.map(({ resource }) => resource))].flatMap((resource) => {
    const own = tables.filter((table) => table.resource === resource);
    const rows = sum(own, (table) => table.rows);
    const deepRows = sum(own, (table) => (nestingDepth(table) >= DEEP_NESTING ? table.rows : 0));
    if (rows < MANY_ROWS || deepRows < rows / 2) return [];
    return {
      kind: 'deep-nesting',
      resource,
      finding:
        `"${resource}" became ${count(rows)} rows in ${own.length} tables, ` +
        `${percent(deepRows / rows)} of them from lists nested ${DEEP_NESTING} or more deep.`,
      change: 'Set maxTableNesting: 1, so that deeper values stay JSON in their row.',
    };
  });
}

export function blobColumn({ tables }: Trace): Advice[] {
  const total = sum(tables, ({ bytes, largestColumn }) =>
    largestColumn ? largestColumn.bytes / largestColumn.share : bytes,
  );
  return tables.flatMap(({ name, resource, rows, columns, largestColumn: column }) => {
    if (!column || columns < 2) return [];
    const isDominant = column.bytes >= Math.max(MANY_BYTES, total * DOMINANT_SHARE);
    if (!isDominant || column.bytes / rows < BLOB_BYTES) return [];
    return {
      kind: 'blob-column',
      resource,
      finding:
        `The column "${column.name}" of "${name}" holds ${formatBytes(column.bytes)}, ` +
        `${percent(column.bytes / total)} of all that the run read.`,
      change: 'Unless you query it, leave it out with .map() and load its URL or key instead.',
    };
  });
}
