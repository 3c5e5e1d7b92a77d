import type { KeySet, TableData, Write } from '@millrace/core';

/** The write's deletions, and then the keys that it spares. */
export function listKeySets({ deletions = [], spared }: Write): KeySet[] {
  return spared ? [...deletions, spared] : [...deletions];
}

/** All the rows that a write brings, those of its key sets included. */
export function tablesAndKeySets(write: Write): TableData[] {
  return [...write.tables, ...listKeySets(write).map(({ table }) => table)];
}

/** The columns of the root table by which rows are matched or ranked. One may be `_mr_load_id`. */
export function matchedColumns(write: Write): string[] {
  const { primaryKey, mergeKey, dedupSort } = write;
  const sortColumns = dedupSort ? [dedupSort.column] : [];
  const keySetColumns = listKeySets(write).flatMap(({ key }) => key);
  return [...new Set([...primaryKey, ...mergeKey, ...sortColumns, ...keySetColumns])];
}
