// Decides which collections must be read whole, by comparing each with the record of what has loaded.
import type { TableRecord } from './collections.js';

/** `merge` lays all the documents over the stored rows, and `replace` truncates the table first. */
export type SnapshotKind = 'merge' | 'replace';

/** Says why stored rows may have left the source, with no delete in the stream. */
function findLoss(stored: TableRecord, now: TableRecord, isDroppedOrRenamed: boolean): string | undefined {
  if (stored.collection !== now.collection) return `its table has the rows of "${stored.collection}"`;
  if (stored.isUnread) return 'it was left out for a time';
  if (stored.uuid === null) return undefined;
  if (isDroppedOrRenamed || stored.uuid !== now.uuid) return 'it was dropped or renamed';
  return stored.filterHash === now.filterHash ? undefined : 'its "filter" has changed';
}

/** Gives `undefined` if the stream has all that the table needs. */
export function planSnapshot(
  stored: TableRecord | undefined,
  now: TableRecord,
  isDroppedOrRenamed: boolean,
): SnapshotKind | undefined {
  if (!stored) return 'merge';
  const { deletes } = now;
  const hasStaleRows = stored.deletes !== deletes && stored.deletes !== 'remove';
  const cause = hasStaleRows ? 'its "deletes" has changed' : findLoss(stored, now, isDroppedOrRenamed);
  if (cause === undefined) return stored.uuid === now.uuid ? undefined : 'merge';
  return deletes === 'keep' ? 'merge' : 'replace';
}

/** Tells whether another collection has taken the place of the one that was followed, or none has. */
export function isExchanged(stored: TableRecord | undefined, now: TableRecord): boolean {
  if (!stored || stored.isUnread || stored.collection !== now.collection) return false;
  return stored.uuid !== null && stored.uuid !== now.uuid;
}
