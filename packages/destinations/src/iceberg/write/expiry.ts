// Old snapshots, and the files that only they use.
import type { ManifestFile } from '../format/manifest-schemas.js';
import { readLiveEntries, readManifestList, type TableView } from '../format/manifests.js';
import { getLocation, findSnapshot, type IcebergSnapshot, type TableMetadata } from '../format/metadata.js';

/** In one commit. A longer history shrinks over several loads. */
const MAX_EXPIRED = 50;

/** The current snapshot, then its parent, and so on. */
function listAncestry(metadata: TableMetadata): IcebergSnapshot[] {
  const byId = new Map(metadata.snapshots?.map((snapshot) => [snapshot['snapshot-id'], snapshot]));
  const history: IcebergSnapshot[] = [];
  for (let at = findSnapshot(metadata); at; at = byId.get(at['parent-snapshot-id'] ?? -1)) history.push(at);
  return history;
}

/** Those that a new snapshot lets go. The one that it replaces always stays, for readers that are under way. */
export function snapshotsToExpire(metadata: TableMetadata, before: number): IcebergSnapshot[] {
  const { properties = {}, refs = {} } = metadata;
  const least = Number(
    refs['main']?.['min-snapshots-to-keep'] ?? properties['history.expire.min-snapshots-to-keep'] ?? 0,
  );
  const age = Number(refs['main']?.['max-snapshot-age-ms'] ?? properties['history.expire.max-snapshot-age-ms'] ?? 0);
  // Iceberg reads a flag in any case. A limit that cannot be read may have been meant to keep them all.
  if (!/^true$/i.test(properties['gc.enabled'] ?? 'true') || Number.isNaN(least + age)) return [];
  const named = new Set(Object.values(refs).map((ref) => ref!['snapshot-id']));
  const history = listAncestry(metadata);
  const lastRecent = history.findLastIndex(
    (snapshot) => snapshot['timestamp-ms'] >= Math.min(before, Date.now() - age),
  );
  return history
    .slice(Math.max(1, least - 1, lastRecent + 1))
    .filter((snapshot) => !named.has(snapshot['snapshot-id']))
    .slice(-MAX_EXPIRED);
}

export async function readManifests(
  { files }: TableView,
  lists: readonly string[],
): Promise<Map<string, ManifestFile>> {
  const manifests = new Map<string, ManifestFile>();
  for (const list of lists)
    for (const manifest of await readManifestList(files, { 'manifest-list': list }))
      manifests.set(manifest.manifest_path, manifest);
  return manifests;
}

export async function* listLiveFiles(table: TableView, manifests: Iterable<ManifestFile>): AsyncGenerator<string> {
  for (const manifest of manifests)
    for await (const { data_file: file } of readLiveEntries(table, manifest)) yield file.file_path;
}

/** `lists` are the manifest lists of snapshots that a commit was to expire, and `table` is as it has been since. */
export async function removeExpired(table: TableView, lists: readonly string[]): Promise<void> {
  const { metadata, files } = table;
  const retained = metadata.snapshots ?? [];
  const expired = lists.filter((list) => !retained.some((snapshot) => snapshot['manifest-list'] === list));
  if (expired.length === 0) return;
  // An old file that a recent snapshot uses is in every snapshot between, so the oldest of the unbroken history speaks for all of it.
  const spokenFor = new Set(listAncestry(metadata).slice(0, -1));
  const kept = await readManifests(
    table,
    retained.filter((snapshot) => !spokenFor.has(snapshot)).map((snapshot) => snapshot['manifest-list']),
  );
  const dead = [...(await readManifests(table, expired)).values()].filter(({ manifest_path: path }) => !kept.has(path));
  const unused = new Set<string>();
  for await (const path of listLiveFiles(table, dead)) unused.add(path);
  if (unused.size > 0) for await (const path of listLiveFiles(table, kept.values())) unused.delete(path);
  // A file that was imported from elsewhere is not the table's to delete.
  const isOwn = (path: string): boolean => path.startsWith(`${getLocation(metadata)}/`);
  await files.delete([...unused, ...dead.map(({ manifest_path: path }) => path), ...expired].filter(isOwn));
}
