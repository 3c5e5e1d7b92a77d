// The data files of a table's current snapshot, each with the deletes that apply to it.
import { PipelineError } from '@millrace/core';
import { forEachConcurrently } from '@millrace/storage';
import {
  CONTENT,
  DELETE_IDS,
  findMetric,
  type FieldMetrics,
  type ContentFile,
  type ManifestEntry,
} from '../format/manifest-schemas.js';
import { readLiveEntries, readManifestList } from '../format/manifests.js';
import { findSnapshot } from '../format/metadata.js';
import type { IcebergTable } from '../namespace.js';

const MANIFESTS_AT_ONCE = 4;

export interface DeleteFile {
  readonly location: string;
  /** Whether it speaks of one data file only. */
  readonly isOwn: boolean;
}

export interface StoredFile extends Pick<
  ContentFile,
  'file_path' | 'file_format' | 'partition' | 'lower_bounds' | 'upper_bounds' | 'null_value_counts'
> {
  /** Its place among the table's files. */
  readonly number: number;
  readonly specId: number;
  readonly rows: number;
  readonly bytes: number;
  readonly deletes: readonly DeleteFile[];
}

/** Only the statistics of the fields `ids` are kept: those of all would not fit in memory for a large, wide table. */
export function toStoredFile(
  file: ContentFile,
  specId: number,
  number: number,
  ids: readonly number[] = [],
): StoredFile {
  const kept = <Item>(metrics: FieldMetrics<Item> | undefined): FieldMetrics<Item> =>
    metrics?.filter(({ key }) => ids.includes(key)) ?? null;
  const { file_path, file_format, partition } = file;
  const statistics = {
    lower_bounds: kept(file.lower_bounds),
    upper_bounds: kept(file.upper_bounds),
    null_value_counts: kept(file.null_value_counts),
  };
  return {
    file_path,
    file_format,
    partition,
    ...statistics,
    number,
    specId,
    rows: Number(file.record_count),
    bytes: Number(file.file_size_in_bytes),
    deletes: [],
  };
}

function findTargetFile({ referenced_data_file: target, lower_bounds, upper_bounds }: ContentFile): string | undefined {
  const [lower, upper] = [lower_bounds, upper_bounds].map((bounds) =>
    findMetric(bounds, DELETE_IDS.file_path)?.toString(),
  );
  return target ?? (lower === upper ? lower : undefined);
}

/** Two partitions may share one, which costs only time: a delete names its data file. */
const partitionKey = (specId: number, { partition }: Pick<ContentFile, 'partition'>): string =>
  JSON.stringify([specId, ...partition.map((value) => String(value))]);

function checkReadable({ name }: IcebergTable, { data_file: { content, file_format: format } }: ManifestEntry): void {
  if (content !== CONTENT.equalityDeletes && format.toUpperCase() === 'PARQUET') return;
  const found = content === CONTENT.equalityDeletes ? 'equality deletes' : `${format.toUpperCase()} files`;
  const cure =
    'Rewrite its data files as Parquet with the engine that wrote them. Until then Millrace can only append to it or replace its rows.';
  throw new PipelineError(
    'DESTINATION_FAILED',
    `The Iceberg table "${name}" has ${found}, which Millrace cannot read. ${cure}`,
  );
}

/** Oldest first. */
export async function listStoredFiles(
  table: IcebergTable,
  ids: readonly number[],
  signal?: AbortSignal,
): Promise<StoredFile[]> {
  const found: { file: StoredFile; sequence: bigint }[] = [];
  /** By the data file that they speak of, or else by their partition. */
  const deletes = new Map<string, DeleteFile[]>();
  await forEachConcurrently(
    await readManifestList(table.files, findSnapshot(table.metadata), signal),
    MANIFESTS_AT_ONCE,
    async (manifest) => {
      for await (const entry of readLiveEntries(table, manifest, signal)) {
        checkReadable(table, entry);
        const { data_file: file } = entry;
        if (file.content === CONTENT.data)
          found.push({
            file: toStoredFile(file, manifest.partition_spec_id, 0, ids),
            sequence: entry.sequence_number!,
          });
        else {
          const target = findTargetFile(file);
          const key = target ?? partitionKey(manifest.partition_spec_id, file);
          (deletes.get(key) ?? deletes.set(key, []).get(key)!).push({
            location: file.file_path,
            isOwn: target !== undefined,
          });
        }
      }
    },
  );
  found.sort((a, b) => Number(a.sequence - b.sequence) || (a.file.file_path < b.file.file_path ? -1 : 1));
  return found.map(({ file }, number) => ({
    ...file,
    number,
    deletes: [file.file_path, partitionKey(file.specId, file)].flatMap((key) => deletes.get(key) ?? []),
  }));
}
