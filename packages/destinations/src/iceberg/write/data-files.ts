// Turns rows into a table's data files.
import { quoteName } from '@millrace/columnar';
import { exportFiles, type Exportable, type ExportedFile } from '@millrace/connector';
import { upload } from '@millrace/connector/stepwise/stores';
import { PipelineError } from '@millrace/core';
import { CONTENT, type ContentFile } from '../format/manifest-schemas.js';
import { listPartitionColumns } from '../format/manifests.js';
import { findSourceField, getSchema, getSortOrder, getSpec, type PrimitiveField } from '../format/metadata.js';
import { transformSql } from '../format/transforms.js';
import { parseValue } from '../format/values.js';
import type { ColumnMapping } from './columns.js';
import { convertColumnsSql } from './conversion.js';
import type { SnapshotDraft } from './draft.js';
import { makeDataSuffix } from './file-names.js';
import { readMetrics } from './metrics.js';

export interface FileOptions {
  /** The partition spec to write in. Default: the table's own default. */
  readonly specId?: number;
  readonly isCompaction?: boolean;
  /** Takes each file in place of the draft. */
  readonly takeFile?: (file: ContentFile) => void;
}

/** The same rows, with each of their queries wrapped by `wrap`. */
export function mapQueries(rows: Exportable, wrap: (query: string) => string): Exportable {
  const { rowCount, columnCount, rowBytes, heavyBytes } = rows;
  return {
    rowCount,
    columnCount,
    rowBytes,
    heavyBytes,
    async *queries() {
      for await (const rowQuery of rows.queries()) yield { ...rowQuery, query: wrap(rowQuery.query) };
    },
  };
}

/** SQL for each field of the partition spec. A field whose source the rows lack is null. */
function partitionSql({ table, metadata }: SnapshotDraft, specId: number, fields: readonly PrimitiveField[]): string[] {
  return getSpec(metadata, specId).fields.map(({ 'source-id': sourceId, transform }) => {
    const field = fields.find(({ id }) => id === sourceId);
    const sourceType = findSourceField(metadata, sourceId)?.type ?? 'int';
    const sql = transformSql(transform, sourceType, quoteName(field?.name ?? ''));
    if (sql !== undefined) return field ? sql : 'NULL';
    throw new PipelineError(
      'DESTINATION_FAILED',
      `The Iceberg table "${table.name}" is partitioned by ${transform}, which Millrace does not know. ` +
        'Give the resource a "partitionBy".',
    );
  });
}

/** Millrace follows only the kind of order that `clusterBy` makes. The spec lets a writer leave files unsorted. */
function findSortColumns({ metadata }: SnapshotDraft, fields: readonly PrimitiveField[]): string[] | undefined {
  const names = getSortOrder(metadata).fields.map((sort) => {
    const isPlain = sort.transform === 'identity' && sort.direction === 'asc' && sort['null-order'] === 'nulls-last';
    return isPlain ? fields.find(({ id }) => id === sort['source-id'])?.name : undefined;
  });
  return names.length > 0 && names.every((name) => name !== undefined) ? names : undefined;
}

function checkRequiredFields({ table, metadata }: SnapshotDraft, fields: readonly PrimitiveField[]): void {
  const missing = getSchema(metadata).fields.find(
    ({ id, required }) => required && !fields.some((field) => field.id === id),
  );
  if (!missing) return;
  throw new PipelineError(
    'SCHEMA_CONFLICT',
    `The Iceberg table "${table.name}" requires the column "${missing.name}", which this load does not have. ` +
      "Add it to the rows, or make the column optional. If their key is spelt the same, set naming: 'direct'.",
  );
}

/** Writes and uploads rows that have the incoming columns of `mappings`, and adds their files to the draft. */
export async function writeRows(
  draft: SnapshotDraft,
  rows: Exportable,
  mappings: readonly ColumnMapping[],
  { specId = draft.metadata['default-spec-id'], isCompaction = false, takeFile }: FileOptions = {},
): Promise<void> {
  if (rows.rowCount === 0) return;
  const { table, metadata, files } = draft;
  const { settings, spillBytes, signal } = draft.job;
  const fields = mappings.map(({ field }) => field);
  checkRequiredFields(draft, fields);
  const partitionColumns = listPartitionColumns(metadata, specId);
  const sortBy = findSortColumns(draft, fields);

  async function addFile(file: ExportedFile): Promise<void> {
    const location = draft.nextFileLocation(makeDataSuffix(rows.rowBytes, isCompaction));
    const metrics = await readMetrics(file, fields);
    const [store, name] = await files.locate(location);
    await upload(store, name, file.path, signal);
    const partition = partitionColumns.map(({ type }, index) => {
      const text = file.partition[index];
      return typeof text === 'string' ? parseValue(type, text) : null;
    });
    const dataFile = {
      ...metrics,
      content: CONTENT.data,
      file_path: location,
      file_format: 'PARQUET',
      record_count: BigInt(file.rowCount),
      file_size_in_bytes: BigInt(file.bytes),
      partition,
      sort_order_id: sortBy ? metadata['default-sort-order-id'] : null,
    };
    if (takeFile) takeFile(dataFile);
    else await draft.add(dataFile, specId);
  }

  const selection = convertColumnsSql(table.name, mappings);
  const converted = mapQueries(rows, (query) => `SELECT ${selection} FROM (${query})`);
  const fieldIds = Object.fromEntries(fields.map(({ name, id }) => [name, id]));
  const partitionBy = partitionSql(draft, specId, fields);
  await exportFiles(
    converted,
    { format: 'parquet', fieldIds, partitionBy, sortBy, settings, spillBytes, signal },
    addFile,
  );
}
