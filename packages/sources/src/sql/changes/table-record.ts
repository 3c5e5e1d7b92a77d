// What a position holds of each table, and what a comparison with the catalog says of its columns.
import { findMaskKind, type Alteration } from '@millrace/connector';
import { isDeepStrictEqual } from 'node:util';
import { matchColumns } from '../columns.js';
import { reachesColumn } from '../default-columns.js';
import type { SqlColumn } from '../session.js';
import { keepsValues } from '../type-changes.js';
import type { ColumnFacts, PlannedTable } from './planned-table.js';

export interface ColumnRecord extends ColumnFacts {
  readonly use: 'read' | 'masked' | 'unread';
}

/**
 * Says how a relation is published: a number if it is listed, a text if a parent is, and null if its whole schema is.
 * It changes if the relation has been out of the publication for a time.
 */
export type Entry = number | string | null;

export interface TableRecord {
  /** The name that it loads under. */
  readonly name: string;
  readonly oid: number;
  readonly key: readonly string[];
  readonly deletes: string;
  readonly hasHistory?: true;
  /** A partitioned table has none if only its partitions are published. */
  readonly entry?: Entry;
  readonly leaves: readonly { readonly oid: number; readonly file: number; readonly entry: Entry }[];
  readonly columns: readonly ColumnRecord[];
  /** The last type of each column that has ever loaded, since the destination keeps those that were dropped. */
  readonly types: readonly (readonly [name: string, type: SqlColumn['type']])[];
}

/** No publication has this entry. */
const NO_ENTRY = 0;

/** For a table whose changes have been passed over. If it is read again, all its leaves count as new. */
export function markUnread(record: TableRecord): TableRecord {
  return { ...record, entry: NO_ENTRY, leaves: record.leaves.map((leaf) => ({ ...leaf, entry: NO_ENTRY })) };
}

export const wasReadLast = ({ entry }: TableRecord): boolean => entry !== NO_ENTRY;

/** Tells whether a table was read last, is partitioned, and had all its partitions published, also the future ones. */
export const wasPublishedWhole = (record: TableRecord): boolean =>
  record.entry !== undefined && wasReadLast(record) && !record.leaves.some(({ oid }) => oid === record.oid);

/** Whether the destination has rows, or versions, that the source no longer has. */
export const keepsDeletedRows = ({ deletes, hasHistory }: TableRecord): boolean =>
  deletes !== 'remove' || hasHistory === true;

export const isRead = ({ use }: ColumnRecord): boolean => use !== 'unread';

export function recordColumns({ catalog, columns, options: { mask } }: PlannedTable): ColumnRecord[] {
  const readNames = new Set(columns.map(({ name }) => name));
  const isMasked = (name: string): boolean =>
    findMaskKind(mask, name) !== undefined || Object.keys(mask ?? {}).some((path) => reachesColumn(path, [name]));
  return catalog.columns.map(({ name, number, nativeType, typeId, version, labels }) => {
    const use = isMasked(name) ? 'masked' : 'read';
    return { name, number, nativeType, typeId, version, labels, use: readNames.has(name) ? use : 'unread' };
  });
}

/** Lists the columns that have loaded, and that the source no longer has. One that is now excluded is not wanted. */
export function listDroppedColumns(
  former: readonly ColumnRecord[],
  { catalog, options }: PlannedTable,
): ColumnRecord[] {
  const isGone = ({ name, number }: ColumnRecord): boolean =>
    !catalog.columns.some((now) => now.number === number || now.name === name);
  const isExcluded = ({ name }: ColumnRecord): boolean =>
    options.excludeColumns?.some((excluded) => matchColumns(excluded, [name]).length > 0) ?? false;
  return former.filter((column) => isRead(column) && isGone(column) && !isExcluded(column));
}

/** Whether the values that have loaded are still the source's, once the destination has altered their column. */
export function survivesRetyping(
  stored: TableRecord,
  before: ColumnRecord,
  now: SqlColumn & { catalog: ColumnFacts },
): boolean {
  const [, loaded] = stored.types.find(([name]) => name === before.name) ?? [];
  if (now.openType || !keepsValues(before.nativeType, now.catalog.nativeType, true)) return false;
  // A mask is given a value's text, which may differ in another type: `5` becomes `5.00`.
  return before.use === 'read' || isDeepStrictEqual(loaded, now.type);
}

/** Lists what the source has done that leaves no trace in the destination's schema. */
export function listSourceChanges(
  stored: TableRecord,
  { catalog, key }: PlannedTable,
): NonNullable<Alteration['changes']> {
  const changes: NonNullable<Alteration['changes']>[number][] = [];
  for (const { name, number } of stored.columns.filter(isRead)) {
    // A table that was made anew shares no number with the old one.
    const now = catalog.columns.find((each) =>
      stored.oid === catalog.oid ? each.number === number : each.name === name,
    );
    if (!now) changes.push({ change: 'dropped column', column: name });
    else if (now.name !== name) changes.push({ change: 'renamed column', column: now.name, from: name, to: now.name });
  }
  const spell = (names: readonly string[]): string => names.map((name) => `"${name}"`).join(', ') || 'none';
  if (!isDeepStrictEqual(stored.key, key)) changes.push({ change: 'new key', from: spell(stored.key), to: spell(key) });
  return changes;
}
