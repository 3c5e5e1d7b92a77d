// Picks the snapshots that a commit expires.
import {
  findSnapshot,
  isEnabled,
  type IcebergSnapshot,
  type SnapshotId,
  type TableMetadata,
} from '../format/metadata.js';

/** Every reader and writer downloads the whole list of a table's snapshots, so it must not grow with the loads. */
const MAX_SNAPSHOTS = 32;
/** One commit expires at most this many snapshots. A longer history shrinks over several loads. */
const MAX_EXPIRED = 50;

export const ENGINE_NAME = 'millrace';

export const isOwnSnapshot = ({ summary }: IcebergSnapshot): boolean => summary?.['engine-name'] === ENGINE_NAME;

/** Lists a snapshot, then its parent, and so on. */
export function listAncestry({ snapshots = [] }: TableMetadata, id: SnapshotId | undefined): IcebergSnapshot[] {
  const byId = new Map(snapshots.map((snapshot) => [snapshot['snapshot-id'], snapshot]));
  const ancestry: IcebergSnapshot[] = [];
  let snapshot = byId.get(id ?? -1);
  while (snapshot) {
    ancestry.push(snapshot);
    snapshot = byId.get(snapshot['parent-snapshot-id'] ?? -1);
  }
  return ancestry;
}

/** Lists our snapshots that no branch or tag leads to any more, as after a rollback. */
function listAbandoned(metadata: TableMetadata, ancestry: readonly IcebergSnapshot[]): IcebergSnapshot[] {
  const { refs = {}, snapshots = [] } = metadata;
  const ofRefs = Object.values(refs).flatMap((ref) => listAncestry(metadata, ref?.['snapshot-id']));
  const reachable = new Set([...ancestry, ...ofRefs]);
  return snapshots.filter((snapshot) => isOwnSnapshot(snapshot) && !reachable.has(snapshot));
}

/**
 * Picks the snapshots that are from before `expireBefore` or too many, as far as the table's own retention settings
 * allow. The current one always stays, also if the commit adds a snapshot in its place.
 */
export function snapshotsToExpire(
  metadata: TableMetadata,
  expireBefore: number,
  addsSnapshot: boolean,
): IcebergSnapshot[] {
  const { properties = {}, refs = {} } = metadata;
  const { main } = refs;
  const minToKeep = Number(main?.['min-snapshots-to-keep'] ?? properties['history.expire.min-snapshots-to-keep'] ?? 0);
  const maxAgeMs = Number(main?.['max-snapshot-age-ms'] ?? properties['history.expire.max-snapshot-age-ms'] ?? 0);
  // A limit that cannot be read may have been meant to keep every snapshot.
  if (!isEnabled(metadata, 'gc.enabled') || Number.isNaN(minToKeep + maxAgeMs)) return [];

  const ancestry = listAncestry(metadata, findSnapshot(metadata)?.['snapshot-id']);
  const countSince = (time: number): number =>
    ancestry.findLastIndex((snapshot) => snapshot['timestamp-ms'] >= time) + 1;
  const addedCount = Number(addsSnapshot);
  const wantedByTable = Math.max(minToKeep - addedCount, maxAgeMs > 0 ? countSince(Date.now() - maxAgeMs) : 0);
  const wantedByPipeline = Math.min(MAX_SNAPSHOTS - addedCount, countSince(expireBefore));
  const keptCount = Math.max(1, wantedByTable, wantedByPipeline);

  const referenced = new Set(Object.values(refs).map((ref) => ref?.['snapshot-id']));
  const tooOld = ancestry.slice(keptCount).filter((snapshot) => !referenced.has(snapshot['snapshot-id']));
  // An abandoned snapshot lasts as long as its neighbours in time, so that a rollback can be taken back until then.
  const expiredUntil = tooOld[0]?.['timestamp-ms'] ?? -Infinity;
  const abandoned = listAbandoned(metadata, ancestry).filter((snapshot) => snapshot['timestamp-ms'] <= expiredUntil);
  return [...abandoned, ...tooOld].slice(-MAX_EXPIRED);
}
