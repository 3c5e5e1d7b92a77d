// Reads and writes manifests and their lists.
import { createMutex } from '@millrace/core';
import type { TableFiles } from '../catalog/table-files.js';
import { encodeAvroFile, compileAvroType, readAvro } from './avro.js';
import {
  decimalSize,
  LIST_FIELDS,
  LIST_SCHEMA,
  manifestSchema,
  STATUS,
  type ManifestEntry,
  type ManifestFile,
  type PartitionColumn,
  type PartitionSummary,
} from './manifest-schemas.js';
import {
  FORMAT_VERSION,
  getSchema,
  findSourceField,
  getSpec,
  type IcebergSnapshot,
  type TableMetadata,
} from './metadata.js';
import { resultType } from './transforms.js';
import {
  encodeValue,
  compareValues,
  parseDecimalType,
  getStorageKind,
  encodeSigned,
  decodeValue,
  type IcebergValue,
} from './values.js';

/** Before compression. */
const MANIFEST_BYTES = 16 * 2 ** 20;

/** A table as it was when loaded, or as a commit will leave it. */
export interface TableView {
  readonly metadata: TableMetadata;
  readonly files: TableFiles;
}

export function partitionColumns(metadata: TableMetadata, specId: number): PartitionColumn[] {
  return getSpec(metadata, specId).fields.map(({ 'field-id': id, 'source-id': sourceId, name, transform }) => ({
    id,
    name: name
      .replace(/\W/gu, (character) => `_x${character.codePointAt(0)!.toString(16).toUpperCase()}`)
      .replace(/^\d/, '_$&'),
    type: resultType(transform, findSourceField(metadata, sourceId)?.type ?? 'int'),
  }));
}

/** Writers have differed in the names of a list's fields, but not in their ids. */
function withSpecNames(schema: string): string {
  const parsed = JSON.parse(schema) as { fields: { name: string; 'field-id'?: number }[] };
  for (const field of parsed.fields)
    field.name = LIST_FIELDS.find((known) => known['field-id'] === field['field-id'])?.name ?? field.name;
  return JSON.stringify(parsed);
}

export async function readManifestList(
  files: TableFiles,
  snapshot: Pick<IcebergSnapshot, 'manifest-list'> | undefined,
  signal?: AbortSignal,
): Promise<ManifestFile[]> {
  if (!snapshot) return [];
  const location = snapshot['manifest-list'];
  // A table that was upgraded from version 1 has lists without these.
  const defaults = { content: 0, sequence_number: 0n, min_sequence_number: 0n };
  return Array.from(
    await readAvro<ManifestFile>(await files.read(location, signal), location, withSpecNames),
    (manifest) => Object.assign({}, defaults, manifest),
  );
}

export async function writeManifestList(
  files: TableFiles,
  snapshot: IcebergSnapshot,
  manifests: readonly ManifestFile[],
  signal: AbortSignal,
): Promise<void> {
  const type = await compileAvroType(LIST_SCHEMA);
  const { 'snapshot-id': id, 'parent-snapshot-id': parent = null, 'sequence-number': sequence } = snapshot;
  const properties = {
    'snapshot-id': `${id}`,
    'parent-snapshot-id': `${parent}`,
    'sequence-number': `${sequence}`,
    'format-version': `${FORMAT_VERSION}`,
  };
  await files.write(
    snapshot['manifest-list'],
    await encodeAvroFile(
      LIST_SCHEMA,
      properties,
      manifests.map((manifest) => type.toBuffer(manifest)),
    ),
    signal,
  );
}

function fromAvro(type: string, value: IcebergValue | null): IcebergValue | null {
  if (value === null) return null;
  const form = getStorageKind(type);
  if (form === 'decimal') return decodeValue(type, value as Buffer);
  if (type === 'uuid' && typeof value === 'string') return Buffer.from(value.replaceAll('-', ''), 'hex');
  return form === 'long' ? BigInt(value as number) : value;
}

/** The entries of files that are not deleted, with what they inherit filled in. */
export async function* readLiveEntries(
  { metadata, files }: TableView,
  manifest: ManifestFile,
  signal?: AbortSignal,
): AsyncGenerator<ManifestEntry> {
  const { manifest_path: location, sequence_number: sequence } = manifest;
  if (manifest.added_files_count === 0 && manifest.existing_files_count === 0) return;
  const columns = partitionColumns(metadata, manifest.partition_spec_id);
  for (const entry of await readAvro<ManifestEntry>(await files.read(location, signal), location)) {
    if (entry.status === STATUS.deleted) continue;
    const values = Object.values(entry.data_file.partition);
    const partition = columns.map(({ type }, index) => fromAvro(type, values[index] ?? null));
    yield {
      status: entry.status,
      snapshot_id: entry.snapshot_id ?? manifest.added_snapshot_id,
      sequence_number: entry.sequence_number ?? sequence,
      file_sequence_number: entry.file_sequence_number ?? sequence,
      data_file: Object.assign({ content: 0 }, entry.data_file, { partition }),
    };
  }
}

function summarizePartition(type: string, values: readonly (IcebergValue | null)[]): PartitionSummary {
  const sorted = values
    .filter((value): value is IcebergValue => value !== null && !Number.isNaN(value))
    .sort(compareValues);
  const bound = (value: IcebergValue | undefined): Buffer | null =>
    value === undefined ? null : encodeValue(type, value);
  return {
    contains_null: values.includes(null),
    contains_nan: values.includes(NaN),
    lower_bound: bound(sorted[0]),
    upper_bound: bound(sorted.at(-1)),
  };
}

/** The snapshot that manifests are written for. */
export interface ManifestOwner extends TableView {
  readonly snapshotId: bigint;
  readonly sequence: bigint;
  readonly signal: AbortSignal;
  manifestLocation(): string;
}

interface PendingEntry extends Pick<ManifestEntry, 'status' | 'sequence_number'> {
  readonly rows: bigint;
  readonly partition: readonly (IcebergValue | null)[];
  readonly bytes: Buffer;
}

/** Writes entries of one spec and content to as many manifests as they need. It holds them encoded, since the statistics of wide files are large. */
export class ManifestWriter {
  private readonly columns: PartitionColumn[];
  private readonly schema: string;
  private readonly inTurn = createMutex();
  private readonly written: ManifestFile[] = [];
  private held: PendingEntry[] = [];
  private heldBytes = 0;

  constructor(
    private readonly owner: ManifestOwner,
    private readonly specId: number,
    private readonly content: number,
  ) {
    this.columns = partitionColumns(owner.metadata, specId);
    this.schema = manifestSchema(this.columns);
  }

  add(entry: ManifestEntry): Promise<void> {
    return this.inTurn(async () => {
      const { partition, record_count: rows } = entry.data_file;
      const values = this.columns.map(({ name, type }, index) => {
        const [value, decimal] = [partition[index]!, parseDecimalType(type)];
        return [
          name,
          decimal && value !== null ? encodeSigned(value as bigint, decimalSize(decimal.precision)) : value,
        ] as const;
      });
      const bytes = (await compileAvroType(this.schema)).toBuffer({
        ...entry,
        data_file: { ...entry.data_file, partition: Object.fromEntries(values) },
      });
      this.held.push({ status: entry.status, sequence_number: entry.sequence_number, rows, partition, bytes });
      this.heldBytes += bytes.length;
      if (this.heldBytes >= MANIFEST_BYTES) await this.flush();
    });
  }

  async finish(): Promise<ManifestFile[]> {
    await this.inTurn(() => this.flush());
    return this.written;
  }

  private async flush(): Promise<void> {
    const { held, specId, content } = this;
    if (held.length === 0) return;
    [this.held, this.heldBytes] = [[], 0];
    const { metadata, files, snapshotId, sequence, signal } = this.owner;
    const properties = {
      schema: JSON.stringify(getSchema(metadata)),
      'schema-id': `${metadata['current-schema-id']}`,
      'partition-spec': JSON.stringify(getSpec(metadata, specId).fields),
      'partition-spec-id': `${specId}`,
      'format-version': `${FORMAT_VERSION}`,
      content: content === 0 ? 'data' : 'deletes',
    };
    const bytes = await encodeAvroFile(
      this.schema,
      properties,
      held.map((entry) => entry.bytes),
    );
    const location = this.owner.manifestLocation();
    await files.write(location, bytes, signal);
    const [existing, added, deleted] = [STATUS.existing, STATUS.added, STATUS.deleted].map((status) =>
      held.filter((entry) => entry.status === status),
    ) as [PendingEntry[], PendingEntry[], PendingEntry[]];
    const countRows = (entries: readonly PendingEntry[]): bigint => entries.reduce((sum, { rows }) => sum + rows, 0n);
    this.written.push({
      manifest_path: location,
      manifest_length: BigInt(bytes.length),
      partition_spec_id: specId,
      content,
      sequence_number: sequence,
      min_sequence_number: existing.reduce(
        (least, { sequence_number: own }) => (own! < least ? own! : least),
        sequence,
      ),
      added_snapshot_id: snapshotId,
      added_files_count: added.length,
      existing_files_count: existing.length,
      deleted_files_count: deleted.length,
      added_rows_count: countRows(added),
      existing_rows_count: countRows(existing),
      deleted_rows_count: countRows(deleted),
      partitions: this.columns.map(({ type }, index) =>
        summarizePartition(
          type,
          held.map(({ partition }) => partition[index]!),
        ),
      ),
    });
  }
}
