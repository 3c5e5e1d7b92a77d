// Makes a snapshot of a change: its manifests, their list and its summary.
import { CONTENT, STATUS, type ManifestEntry, type ManifestFile } from '../format/manifest-schemas.js';
import { readLiveEntries, ManifestWriter, readManifestList, writeManifestList } from '../format/manifests.js';
import { findSnapshot, type IcebergProperties, type IcebergSnapshot } from '../format/metadata.js';
import type { SnapshotDraft } from './change.js';

/** When a spec has this many small manifests, they are joined. */
const MOST_SMALL_MANIFESTS = 16;
const SMALL_MANIFEST_BYTES = 2 ** 19;

interface Tally {
  files: number;
  rows: bigint;
}

const kindOf = ({ partition_spec_id: specId, content }: ManifestFile): string => `${specId} ${content}`;
const isSmall = ({ manifest_length: bytes }: ManifestFile): boolean => bytes < SMALL_MANIFEST_BYTES;

/** Carries the parent's manifests over. One is written anew if it loses a file, or is one of too many. */
class Inheritance {
  /** By `CONTENT`. */
  readonly removed: Tally[] = Object.values(CONTENT).map(() => ({ files: 0, rows: 0n }));
  removedBytes = 0n;
  private readonly writers = new Map<string, ManifestWriter>();

  constructor(
    private readonly change: SnapshotDraft,
    private readonly truncates: boolean,
  ) {}

  async carry(inherited: readonly ManifestFile[]): Promise<ManifestFile[]> {
    const { change } = this;
    const kept: ManifestFile[] = [];
    const live = inherited.filter(
      (manifest) => manifest.added_files_count !== 0 || manifest.existing_files_count !== 0,
    );
    for (const manifest of live) {
      // A list from version 1 may lack the counts, which only the manifest can then give.
      const isUncounted = manifest.added_files_count == null || manifest.added_rows_count == null;
      const isCrowded =
        isSmall(manifest) &&
        live.filter((other) => isSmall(other) && kindOf(other) === kindOf(manifest)).length >= MOST_SMALL_MANIFESTS;
      if (!this.truncates && !isUncounted && !isCrowded && !(await this.losesFiles(manifest))) kept.push(manifest);
      else
        for await (const entry of readLiveEntries(change, manifest, change.signal)) await this.rewrite(manifest, entry);
    }
    for (const writer of this.writers.values()) kept.push(...(await writer.finish()));
    return kept;
  }

  private async losesFiles(manifest: ManifestFile): Promise<boolean> {
    const { change } = this;
    if (change.removed.size === 0) return false;
    for await (const { data_file: file } of readLiveEntries(change, manifest, change.signal))
      if (change.removed.has(file.file_path)) return true;
    return false;
  }

  private rewrite(manifest: ManifestFile, entry: ManifestEntry): Promise<void> {
    const { change, writers } = this;
    const key = kindOf(manifest);
    const writer =
      writers.get(key) ??
      writers.set(key, new ManifestWriter(change, manifest.partition_spec_id, manifest.content)).get(key)!;
    const { data_file: file } = entry;
    if (!this.truncates && !change.removed.has(file.file_path))
      return writer.add({ ...entry, status: STATUS.existing });
    this.removed[file.content]!.files++;
    this.removed[file.content]!.rows += file.record_count;
    this.removedBytes += file.file_size_in_bytes;
    return writer.add({ ...entry, status: STATUS.deleted, snapshot_id: change.snapshotId });
  }
}

function tallyOf(manifests: readonly ManifestFile[], content: number): Tally {
  const own = manifests.filter((manifest) => manifest.content === content);
  return {
    files: own.reduce((sum, manifest) => sum + manifest.added_files_count + manifest.existing_files_count, 0),
    rows: own.reduce((sum, manifest) => sum + manifest.added_rows_count + manifest.existing_rows_count, 0n),
  };
}

function summaryOf(
  change: SnapshotDraft,
  added: readonly ManifestFile[],
  all: readonly ManifestFile[],
  { removed, removedBytes }: Inheritance,
): IcebergProperties {
  const [newData, newDeletes, data, deletes] = [added, all].flatMap((manifests) => [
    tallyOf(manifests, 0),
    tallyOf(manifests, 1),
  ]) as [Tally, Tally, Tally, Tally];
  const [goneData, gonePositions, goneEqualities] = removed as [Tally, Tally, Tally];
  const addedBytes = BigInt(change.addedBytes[0] + change.addedBytes[1]);
  const parent = findSnapshot(change.metadata);
  const before = (total: string): bigint | undefined =>
    parent ? /^\d+$/.exec(parent.summary?.[total] ?? '')?.map(BigInt)[0] : 0n;
  const total = (name: string, more: bigint): object =>
    before(name) === undefined ? {} : { [name]: before(name)! + more };
  const changes = {
    'added-data-files': newData.files,
    'added-records': newData.rows,
    'added-delete-files': newDeletes.files,
    'added-position-delete-files': newDeletes.files,
    'added-position-deletes': newDeletes.rows,
    'added-files-size': addedBytes,
    'deleted-data-files': goneData.files,
    'deleted-records': goneData.rows,
    'removed-delete-files': gonePositions.files + goneEqualities.files,
    'removed-position-deletes': gonePositions.rows,
    'removed-equality-deletes': goneEqualities.rows,
    'removed-files-size': removedBytes,
  };
  const totals = {
    'total-data-files': data.files,
    'total-records': data.rows,
    'total-delete-files': deletes.files,
    ...total('total-files-size', addedBytes - removedBytes),
    ...total('total-position-deletes', newDeletes.rows - gonePositions.rows),
    ...total('total-equality-deletes', -goneEqualities.rows),
  };
  const removes = newDeletes.files > 0 || removed.some(({ files }) => files > 0);
  const figures = [...Object.entries(changes).filter(([, value]) => value > 0), ...Object.entries(totals)].map(
    ([name, value]) => [name, `${value}`],
  );
  return {
    operation: !removes ? 'append' : newData.files > 0 ? 'overwrite' : 'delete',
    ...Object.fromEntries(figures),
  };
}

/** Gives nothing if no row comes or goes. */
export async function writeSnapshot(
  change: SnapshotDraft,
  added: readonly ManifestFile[],
  truncates: boolean,
  marks: IcebergProperties,
): Promise<IcebergSnapshot | undefined> {
  const { metadata, files, signal } = change;
  if (added.length === 0 && change.removed.size === 0 && !truncates) return undefined;
  const parent = findSnapshot(metadata);
  const inheritance = new Inheritance(change, truncates);
  const inherited = await inheritance.carry(await readManifestList(files, parent, signal));
  if (added.length === 0 && inheritance.removed.every((tally) => tally.files === 0)) return undefined;
  const manifests = [...added, ...inherited];
  const snapshot: IcebergSnapshot = {
    'snapshot-id': change.snapshotId,
    'parent-snapshot-id': parent?.['snapshot-id'],
    'sequence-number': Number(change.sequence),
    'timestamp-ms': Math.max(Date.now(), metadata['last-updated-ms']),
    'manifest-list': change.listLocation(),
    'schema-id': metadata['current-schema-id'],
    summary: { ...summaryOf(change, added, manifests, inheritance), ...marks },
  };
  await writeManifestList(files, snapshot, manifests, signal);
  return snapshot;
}
