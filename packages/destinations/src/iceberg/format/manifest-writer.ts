// Writes manifests.
import { createMutex } from '@millrace/core';
import { compileAvroType, encodeAvroFile } from './avro.js';
import {
  CONTENT,
  decimalSize,
  manifestSchema,
  STATUS,
  type ManifestEntry,
  type ManifestFile,
  type PartitionColumn,
  type PartitionSummary,
} from './manifest-schemas.js';
import { listPartitionColumns, type TableView } from './manifests.js';
import { FORMAT_VERSION, getSchema, getSpec } from './metadata.js';
import { compareValues, encodeSigned, encodeValue, parseDecimalType, type IcebergValue } from './values.js';

/** A manifest ends when its entries take this much before compression. */
const MANIFEST_BYTES = 16 * 2 ** 20;

/** The snapshot that manifests are written for. */
export interface ManifestOwner extends TableView {
  readonly snapshotId: bigint;
  readonly sequence: bigint;
  readonly signal: AbortSignal;
  nextManifestLocation(): string;
}

/** An entry waits in its encoded form, since the statistics of a wide file are large as objects. */
interface EncodedEntry extends Pick<ManifestEntry, 'status' | 'sequence_number'> {
  readonly rows: bigint;
  readonly partition: readonly (IcebergValue | null)[];
  readonly bytes: Buffer;
}

function encodePartitionValue(type: string, value: IcebergValue | null): IcebergValue | null {
  const decimal = parseDecimalType(type);
  return decimal && value !== null ? encodeSigned(value as bigint, decimalSize(decimal.precision)) : value;
}

function summarizePartition(type: string, values: readonly (IcebergValue | null)[]): PartitionSummary {
  const comparable = values.filter((value): value is IcebergValue => value !== null && !Number.isNaN(value));
  comparable.sort(compareValues);
  const encodeBound = (value: IcebergValue | undefined): Buffer | null =>
    value === undefined ? null : encodeValue(type, value);
  return {
    contains_null: values.includes(null),
    contains_nan: values.includes(NaN),
    lower_bound: encodeBound(comparable[0]),
    upper_bound: encodeBound(comparable.at(-1)),
  };
}

const countRows = (entries: readonly EncodedEntry[]): bigint => entries.reduce((sum, { rows }) => sum + rows, 0n);

/** Writes entries of one partition spec and one kind of content to as many manifests as they need. */
class ManifestWriter {
  private readonly columns: PartitionColumn[];
  private readonly schema: string;
  private readonly exclusively = createMutex();
  private readonly written: ManifestFile[] = [];
  private pending: EncodedEntry[] = [];
  private pendingBytes = 0;

  constructor(
    private readonly owner: ManifestOwner,
    private readonly specId: number,
    private readonly content: number,
  ) {
    this.columns = listPartitionColumns(owner.metadata, specId);
    this.schema = manifestSchema(this.columns);
  }

  add(entry: ManifestEntry): Promise<void> {
    return this.exclusively(async () => {
      const { status, sequence_number, data_file: file } = entry;
      const partitionRecord = Object.fromEntries(
        this.columns.map(({ name, type }, index) => [name, encodePartitionValue(type, file.partition[index]!)]),
      );
      const type = await compileAvroType(this.schema);
      const bytes = type.toBuffer({ ...entry, data_file: { ...file, partition: partitionRecord } });
      this.pending.push({ status, sequence_number, rows: file.record_count, partition: file.partition, bytes });
      this.pendingBytes += bytes.length;
      if (this.pendingBytes >= MANIFEST_BYTES) await this.flush();
    });
  }

  async finish(): Promise<ManifestFile[]> {
    await this.exclusively(() => this.flush());
    return this.written;
  }

  private async flush(): Promise<void> {
    const { pending: entries, specId, owner } = this;
    if (entries.length === 0) return;
    this.pending = [];
    this.pendingBytes = 0;
    const { metadata } = owner;
    const properties = {
      schema: JSON.stringify(getSchema(metadata)),
      'schema-id': `${metadata['current-schema-id']}`,
      'partition-spec': JSON.stringify(getSpec(metadata, specId).fields),
      'partition-spec-id': `${specId}`,
      'format-version': `${FORMAT_VERSION}`,
      content: this.content === CONTENT.data ? 'data' : 'deletes',
    };
    const records = entries.map((entry) => entry.bytes);
    const bytes = await encodeAvroFile(this.schema, properties, records);
    const location = owner.nextManifestLocation();
    await owner.files.write(location, bytes, owner.signal);
    this.written.push(this.describe(location, bytes.length, entries));
  }

  /** Makes a manifest's record for the manifest list. */
  private describe(location: string, length: number, entries: readonly EncodedEntry[]): ManifestFile {
    const { snapshotId, sequence } = this.owner;
    const added = entries.filter(({ status }) => status === STATUS.added);
    const existing = entries.filter(({ status }) => status === STATUS.existing);
    const deleted = entries.filter(({ status }) => status === STATUS.deleted);
    let minSequence = sequence;
    for (const { sequence_number: entrySequence } of existing) {
      if (entrySequence !== null && entrySequence < minSequence) minSequence = entrySequence;
    }
    const partitions = this.columns.map(({ type }, index) => {
      const values = entries.map(({ partition }) => partition[index]!);
      return summarizePartition(type, values);
    });
    return {
      manifest_path: location,
      manifest_length: BigInt(length),
      partition_spec_id: this.specId,
      content: this.content,
      sequence_number: sequence,
      min_sequence_number: minSequence,
      added_snapshot_id: snapshotId,
      added_files_count: added.length,
      existing_files_count: existing.length,
      deleted_files_count: deleted.length,
      added_rows_count: countRows(added),
      existing_rows_count: countRows(existing),
      deleted_rows_count: countRows(deleted),
      partitions,
    };
  }
}

/** Sorts entries into manifests. One manifest holds only one partition spec, and either data files or delete files. */
export class ManifestWriters {
  private readonly writers = new Map<string, ManifestWriter>();

  constructor(private readonly owner: ManifestOwner) {}

  add(specId: number, content: number, entry: ManifestEntry): Promise<void> {
    const key = `${specId} ${content}`;
    const writer = this.writers.get(key) ?? new ManifestWriter(this.owner, specId, content);
    this.writers.set(key, writer);
    return writer.add(entry);
  }

  /** Writes the entries that still wait, and returns all the manifests. */
  async finish(): Promise<ManifestFile[]> {
    const manifests: ManifestFile[] = [];
    for (const writer of this.writers.values()) manifests.push(...(await writer.finish()));
    return manifests;
  }
}
