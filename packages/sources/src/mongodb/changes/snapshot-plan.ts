// Decides which collections must be read whole, by comparing each with the record of what has loaded.
import { keepsDeletedRows, type TableRecord } from './collections.js';

/** `merge` lays all the documents over the stored rows. `replace` first deletes those, as the table's `deletes` says. */
export type SnapshotKind = 'merge' | 'replace';

/** Tells whether the table may have rows that the source lacks, and that no event will delete. */
function mayHaveStaleRows(stored: TableRecord, now: TableRecord, isDroppedOrRenamed: boolean): boolean {
  if (stored.collection !== now.collection || stored.isUnread) return true;
  if (stored.deletes !== now.deletes && stored.deletes !== 'remove') return true;
  if (stored.uuid === null) return isDroppedOrRenamed;
  return isDroppedOrRenamed || stored.uuid !== now.uuid || stored.filterHash !== now.filterHash;
}

/** Gives `undefined` if the stream has all that the table needs. */
export function planSnapshot(
  stored: TableRecord | undefined,
  now: TableRecord,
  isDroppedOrRenamed: boolean,
): SnapshotKind | undefined {
  if (stored && mayHaveStaleRows(stored, now, isDroppedOrRenamed)) return 'replace';
  return stored?.uuid === now.uuid ? undefined : 'merge';
}

/** Tells whether a table that keeps its deleted rows has missed some changes of the collection that it now loads. */
export function hasMissedChanges(stored: TableRecord | undefined, now: TableRecord): boolean {
  if (!stored || !keepsDeletedRows(stored) || !keepsDeletedRows(now)) return false;
  return stored.isUnread === true || stored.collection !== now.collection;
}

/** Tells whether another collection has taken the place of the one that was followed, or none has. */
export function isExchanged(stored: TableRecord | undefined, now: TableRecord): boolean {
  if (!stored || stored.isUnread || stored.collection !== now.collection) return false;
  return stored.uuid !== null && stored.uuid !== now.uuid;
}
