// Reads and writes manifests and their lists.
import { createMutex } from '@millrace/core';
import type { TableFiles } from '../catalog/table-files.js';
import { avroFile, avroType, readAvro } from './avro.js';
import {
  decimalSize,
  LIST_FIELDS,
  LIST_SCHEMA,
  manifestSchema,
  STATUS,
  type Entry,
  type Manifest,
  type PartitionColumn,
  type PartitionSummary,
} from './manifest-schemas.js';
import { FORMAT_VERSION, schemaOf, sourceOf, specOf, type Snapshot, type TableMetadata } from './metadata.js';
import { resultType } from './transforms.js';
import { bytesOf, compare, decimalOf, formOf, signedBytes, valueOf, type Value } from './values.js';

/** Before compression. */
const MANIFEST_BYTES = 16 * 2 ** 20;

/** A table as it was when loaded, or as a commit will leave it. */
export interface TableView {
  readonly metadata: TableMetadata;
  readonly files: TableFiles;
}

export function partitionColumns(metadata: TableMetadata, specId: number): PartitionColumn[] {
  return specOf(metadata, specId).fields.map(({ 'field-id': id, 'source-id': sourceId, name, transform }) => ({
    id,
    name: name
      .replace(/\W/gu, (character) => `_x${character.codePointAt(0)!.toString(16).toUpperCase()}`)
      .replace(/^\d/, '_$&'),
    type: resultType(transform, sourceOf(metadata, sourceId)?.type ?? 'int'),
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
  snapshot: Pick<Snapshot, 'manifest-list'> | undefined,
  signal?: AbortSignal,
): Promise<Manifest[]> {
  if (!snapshot) return [];
  const location = snapshot['manifest-list'];
  // A table that was upgraded from version 1 has lists without these.
  const defaults = { content: 0, sequence_number: 0n, min_sequence_number: 0n };
  return Array.from(await readAvro<Manifest>(await files.read(location, signal), location, withSpecNames), (manifest) =>
    Object.assign({}, defaults, manifest),
  );
}

export async function writeManifestList(
  files: TableFiles,
  snapshot: Snapshot,
  manifests: readonly Manifest[],
  signal: AbortSignal,
): Promise<void> {
  const type = await avroType(LIST_SCHEMA);
  const { 'snapshot-id': id, 'parent-snapshot-id': parent = null, 'sequence-number': sequence } = snapshot;
  const properties = {
    'snapshot-id': `${id}`,
    'parent-snapshot-id': `${parent}`,
    'sequence-number': `${sequence}`,
    'format-version': `${FORMAT_VERSION}`,
  };
  await files.write(
    snapshot['manifest-list'],
    await avroFile(
      LIST_SCHEMA,
      properties,
      manifests.map((manifest) => type.toBuffer(manifest)),
    ),
    signal,
  );
}

function fromAvro(type: string, value: Value | null): Value | null {
  if (value === null) return null;
  const form = formOf(type);
  if (form === 'decimal') return valueOf(type, value as Buffer);
  if (type === 'uuid' && typeof value === 'string') return Buffer.from(value.replaceAll('-', ''), 'hex');
  return form === 'long' ? BigInt(value as number) : value;
}

/** The entries of files that are not deleted, with what they inherit filled in. */
export async function* liveEntries(
  { metadata, files }: TableView,
  manifest: Manifest,
  signal?: AbortSignal,
): AsyncGenerator<Entry> {
  const { manifest_path: location, sequence_number: sequence } = manifest;
  if (manifest.added_files_count === 0 && manifest.existing_files_count === 0) return;
  const columns = partitionColumns(metadata, manifest.partition_spec_id);
  for (const entry of await readAvro<Entry>(await files.read(location, signal), location)) {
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

function summaryOf(type: string, values: readonly (Value | null)[]): PartitionSummary {
  const sorted = values.filter((value): value is Value => value !== null && !Number.isNaN(value)).sort(compare);
  const bound = (value: Value | undefined): Buffer | null => (value === undefined ? null : bytesOf(type, value));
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

interface Held extends Pick<Entry, 'status' | 'sequence_number'> {
  readonly rows: bigint;
  readonly partition: readonly (Value | null)[];
  readonly bytes: Buffer;
}

/** Writes entries of one spec and content to as many manifests as they need. It holds them encoded, since the statistics of wide files are large. */
export class ManifestWriter {
  private readonly columns: PartitionColumn[];
  private readonly schema: string;
  private readonly inTurn = createMutex();
  private readonly written: Manifest[] = [];
  private held: Held[] = [];
  private heldBytes = 0;

  constructor(
    private readonly owner: ManifestOwner,
    private readonly specId: number,
    private readonly content: number,
  ) {
    this.columns = partitionColumns(owner.metadata, specId);
    this.schema = manifestSchema(this.columns);
  }

  add(entry: Entry): Promise<void> {
    return this.inTurn(async () => {
      const { partition, record_count: rows } = entry.data_file;
      const values = this.columns.map(({ name, type }, index) => {
        const [value, decimal] = [partition[index]!, decimalOf(type)];
        return [
          name,
          decimal && value !== null ? signedBytes(value as bigint, decimalSize(decimal.precision)) : value,
        ] as const;
      });
      const bytes = (await avroType(this.schema)).toBuffer({
        ...entry,
        data_file: { ...entry.data_file, partition: Object.fromEntries(values) },
      });
      this.held.push({ status: entry.status, sequence_number: entry.sequence_number, rows, partition, bytes });
      this.heldBytes += bytes.length;
      if (this.heldBytes >= MANIFEST_BYTES) await this.flush();
    });
  }

  async finish(): Promise<Manifest[]> {
    await this.inTurn(() => this.flush());
    return this.written;
  }

  private async flush(): Promise<void> {
    const { held, specId, content } = this;
    if (held.length === 0) return;
    [this.held, this.heldBytes] = [[], 0];
    const { metadata, files, snapshotId, sequence, signal } = this.owner;
    const properties = {
      schema: JSON.stringify(schemaOf(metadata)),
      'schema-id': `${metadata['current-schema-id']}`,
      'partition-spec': JSON.stringify(specOf(metadata, specId).fields),
      'partition-spec-id': `${specId}`,
      'format-version': `${FORMAT_VERSION}`,
      content: content === 0 ? 'data' : 'deletes',
    };
    const bytes = await avroFile(
      this.schema,
      properties,
      held.map((entry) => entry.bytes),
    );
    const location = this.owner.manifestLocation();
    await files.write(location, bytes, signal);
    const [existing, added, deleted] = [STATUS.existing, STATUS.added, STATUS.deleted].map((status) =>
      held.filter((entry) => entry.status === status),
    ) as [Held[], Held[], Held[]];
    const rowsOf = (entries: readonly Held[]): bigint => entries.reduce((sum, { rows }) => sum + rows, 0n);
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
      added_rows_count: rowsOf(added),
      existing_rows_count: rowsOf(existing),
      deleted_rows_count: rowsOf(deleted),
      partitions: this.columns.map(({ type }, index) =>
        summaryOf(
          type,
          held.map(({ partition }) => partition[index]!),
        ),
      ),
    });
  }
}
