// Expires old snapshots, and deletes the files that only they use.
import { listLiveFiles, readManifestLists, type TableView } from '../format/manifests.js';
import { findSnapshot, getLocation, type IcebergSnapshot, type TableMetadata } from '../format/metadata.js';

/** One commit expires at most this many snapshots. A longer history shrinks over several loads. */
const MAX_EXPIRED = 50;

/** Lists the current snapshot, then its parent, and so on. */
function listAncestry(metadata: TableMetadata): IcebergSnapshot[] {
  const byId = new Map(metadata.snapshots?.map((snapshot) => [snapshot['snapshot-id'], snapshot]));
  const ancestry: IcebergSnapshot[] = [];
  let snapshot = findSnapshot(metadata);
  while (snapshot) {
    ancestry.push(snapshot);
    snapshot = byId.get(snapshot['parent-snapshot-id'] ?? -1);
  }
  return ancestry;
}

/**
 * Picks the snapshots from before `expireBefore` that a new snapshot lets go, as far as the table's own retention
 * settings allow. The snapshot that the new one replaces always stays, for readers that are under way.
 */
export function snapshotsToExpire(metadata: TableMetadata, expireBefore: number): IcebergSnapshot[] {
  const { properties = {}, refs = {} } = metadata;
  const { main } = refs;
  const minToKeep = Number(main?.['min-snapshots-to-keep'] ?? properties['history.expire.min-snapshots-to-keep'] ?? 0);
  const maxAgeMs = Number(main?.['max-snapshot-age-ms'] ?? properties['history.expire.max-snapshot-age-ms'] ?? 0);
  // Iceberg reads a flag in upper or lower case.
  if (!/^true$/i.test(properties['gc.enabled'] ?? 'true')) return [];
  // A limit that cannot be read may have been meant to keep every snapshot.
  if (Number.isNaN(minToKeep + maxAgeMs)) return [];

  const ancestry = listAncestry(metadata);
  const cutoff = Math.min(expireBefore, Date.now() - maxAgeMs);
  const recentCount = ancestry.findLastIndex((snapshot) => snapshot['timestamp-ms'] >= cutoff) + 1;
  // The new snapshot counts toward the minimum.
  const keptCount = Math.max(1, minToKeep - 1, recentCount);
  const referenced = new Set(Object.values(refs).map((ref) => ref?.['snapshot-id']));
  return ancestry
    .slice(keptCount)
    .filter((snapshot) => !referenced.has(snapshot['snapshot-id']))
    .slice(-MAX_EXPIRED);
}

/** `lists` are the manifest lists of the snapshots that a commit was to expire. `table` was loaded after it. */
export async function removeExpired(table: TableView, lists: readonly string[]): Promise<void> {
  const { metadata, files } = table;
  const retained = metadata.snapshots ?? [];
  const expiredLists = lists.filter((list) => !retained.some((snapshot) => snapshot['manifest-list'] === list));
  if (expiredLists.length === 0) return;

  // An old file that a recent snapshot uses is in every snapshot between. So only the oldest ancestor need be read.
  const newerAncestors = new Set(listAncestry(metadata).slice(0, -1));
  const snapshotsToRead = retained.filter((snapshot) => !newerAncestors.has(snapshot));
  const retainedLists = snapshotsToRead.map((snapshot) => snapshot['manifest-list']);
  const keptManifests = await readManifestLists(files, retainedLists);
  const keptPaths = new Set(keptManifests.map((manifest) => manifest.manifest_path));
  const expiredManifests = await readManifestLists(files, expiredLists);
  const unusedManifests = expiredManifests.filter((manifest) => !keptPaths.has(manifest.manifest_path));

  const unusedFiles = new Set<string>();
  for await (const path of listLiveFiles(table, unusedManifests)) unusedFiles.add(path);
  if (unusedFiles.size > 0) {
    for await (const path of listLiveFiles(table, keptManifests)) unusedFiles.delete(path);
  }
  const unused = [...unusedFiles, ...unusedManifests.map((manifest) => manifest.manifest_path), ...expiredLists];
  // A file that was imported from elsewhere is not the table's to delete.
  await files.delete(unused.filter((path) => path.startsWith(`${getLocation(metadata)}/`)));
}
