// One table's part in a load: the files of a snapshot in the making, which no reader sees until it is committed.
import type { Settings } from '@millrace/core';
import { createHash, randomBytes } from 'node:crypto';
import type { TableFiles } from '../catalog/table-files.js';
import { STATUS, type ContentFile, type ManifestFile } from '../format/manifest-schemas.js';
import { ManifestWriter, type ManifestOwner } from '../format/manifests.js';
import { getLocation, type TableMetadata } from '../format/metadata.js';
import type { IcebergTable } from '../namespace.js';
import type { ScanSpace } from '../read/scan.js';
import type { TableLayout } from './table-layout.js';

/** What work on a load has at hand, whether it prepares the load or makes up for a conflict. */
export interface WriteJob extends ScanSpace {
  readonly attemptId: string;
  readonly settings: Settings;
  readonly spillBytes: number;
  readonly signal: AbortSignal;
}

export const attemptDataFolder = (location: string, attemptId: string): string => `${location}/data/${attemptId}/`;

/** Some stores take only manifests that are named by a UUID. Those of an attempt all start with this. */
export function attemptUuidPrefix(attemptId: string): string {
  return createHash('sha256')
    .update(attemptId)
    .digest('hex')
    .replace(/^(.{8})(.{4})(.{3})(.{3}).*/, '$1-$2-4$3-8$4-');
}

/** Below 2^53, so that tools that read JSON numbers as doubles keep it too. */
export const newSnapshotId = (): bigint => (randomBytes(8).readBigUInt64BE() >> 12n) + 1n;

export class SnapshotDraft implements ManifestOwner {
  readonly metadata: TableMetadata;
  readonly files: TableFiles;
  readonly signal: AbortSignal;
  readonly sequence: bigint;
  /** The data and delete files that leave the table. */
  readonly removed = new Set<string>();
  /** Of the new data files, and of the new delete files. */
  readonly addedBytes: [number, number] = [0, 0];
  private readonly adopted: ManifestFile[] = [];
  private readonly writers = new Map<string, ManifestWriter>();
  /** Two processes may make the same change at once, and must not write the same file. */
  private readonly suffix = randomBytes(6).toString('hex');
  private fileCount = 0;
  private manifestCount = 0;

  constructor(
    readonly table: IcebergTable,
    readonly layout: TableLayout,
    readonly job: WriteJob,
    readonly snapshotId: bigint,
  ) {
    this.metadata = layout.metadata;
    this.files = table.files;
    this.signal = job.signal;
    this.sequence = BigInt(table.metadata['last-sequence-number'] ?? 0) + 1n;
  }

  fileLocation(kind: '' | '-deletes' = ''): string {
    return `${attemptDataFolder(getLocation(this.metadata), this.job.attemptId)}${this.suffix}-${String(this.fileCount++).padStart(5, '0')}${kind}.parquet`;
  }

  manifestLocation(): string {
    return `${getLocation(this.metadata)}/metadata/${attemptUuidPrefix(this.job.attemptId)}${this.suffix}-m${this.manifestCount++}.avro`;
  }

  listLocation(): string {
    return `${getLocation(this.metadata)}/metadata/snap-${this.snapshotId}-1-${attemptUuidPrefix(this.job.attemptId)}${this.suffix}.avro`;
  }

  add(file: ContentFile, specId: number): Promise<void> {
    const key = `${specId} ${file.content}`;
    const writer =
      this.writers.get(key) ?? this.writers.set(key, new ManifestWriter(this, specId, file.content)).get(key)!;
    this.addedBytes[file.content as 0 | 1] += Number(file.file_size_in_bytes);
    return writer.add({
      status: STATUS.added,
      snapshot_id: this.snapshotId,
      sequence_number: null,
      file_sequence_number: null,
      data_file: file,
    });
  }

  /** Takes over the data files of an earlier try at this snapshot. Their entries inherit the new sequence number. */
  adopt(manifests: readonly ManifestFile[], bytes: number): void {
    for (const manifest of manifests)
      this.adopted.push({ ...manifest, sequence_number: this.sequence, min_sequence_number: this.sequence });
    this.addedBytes[0] += bytes;
  }

  async addedManifests(): Promise<ManifestFile[]> {
    const manifests = [...this.adopted];
    for (const writer of this.writers.values()) manifests.push(...(await writer.finish()));
    return manifests;
  }
}
