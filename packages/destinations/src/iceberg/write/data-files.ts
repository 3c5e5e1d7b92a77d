// Turns rows into a table's data files.
import { quoteName, quoteText } from '@millrace/columnar';
import { errorMessage, PipelineError } from '@millrace/core';
import { exportFiles, type Exportable, type ExportedFile } from '@millrace/connector';
import { upload } from '@millrace/connector/stepwise/stores';
import { CONTENT } from '../format/manifest-schemas.js';
import { partitionColumns } from '../format/manifests.js';
import { getSchema, getSortOrder, findSourceField, getSpec, type PrimitiveField } from '../format/metadata.js';
import { transformSql } from '../format/transforms.js';
import { findConversion, hasMark, toDuckDBType, UNTYPED_MARK } from '../format/types.js';
import { parseValue } from '../format/values.js';
import { readMetrics } from './metrics.js';
import type { SnapshotDraft } from './change.js';
import type { ColumnMapping } from './columns.js';

/** Tells our own refusals from DuckDB's errors. */
const REFUSAL = '_mr_refusal ';

/** A wanted column's values in the type of their field. One that would not come through unchanged fails the query. */
export function convertColumnSql(table: string, { wanted, field }: ColumnMapping): string {
  const name = quoteName(wanted.name);
  const { value, fits } = hasMark(wanted, UNTYPED_MARK)
    ? { value: `CAST(NULL AS ${toDuckDBType(field.type)})`, fits: undefined }
    : findConversion(name, wanted.type, field.type)!;
  if (!fits && !field.required) return value;
  const column = quoteText(`${REFUSAL}The column "${field.name}" of the Iceberg table "${table}" `);
  const ifNull = field.required
    ? `error(${column} || 'is required, and a row has no value for it. Mend the row, or make the column optional.')`
    : 'NULL';
  const misfit = `error(${column} || 'is ${field.type}, which cannot hold ' || left(CAST(${name} AS VARCHAR), 60) || ' exactly. Mend the row, or widen the column.')`;
  return `CASE WHEN ${name} IS NULL THEN ${ifNull} WHEN ${fits ?? 'true'} THEN ${value} ELSE ${misfit} END`;
}

export function explainRefusal(error: unknown): unknown {
  const [, refusal] = errorMessage(error).split(REFUSAL);
  return refusal && !(error instanceof PipelineError) ? new PipelineError('BAD_ROW', refusal, { cause: error }) : error;
}

export function mapQueries(rows: Exportable, map: (query: string) => string): Exportable {
  const { rowCount, columnCount, rowBytes } = rows;
  return {
    rowCount,
    columnCount,
    rowBytes,
    async *queries() {
      for await (const piece of rows.queries()) yield { ...piece, query: map(piece.query) };
    },
  };
}

function partitionSql({ table, metadata }: SnapshotDraft, fields: readonly PrimitiveField[]): string[] {
  return getSpec(metadata).fields.map(({ 'source-id': id, transform }) => {
    const field = fields.find((own) => own.id === id);
    const sql = transformSql(transform, findSourceField(metadata, id)?.type ?? 'int', quoteName(field?.name ?? ''));
    if (sql !== undefined) return field ? sql : 'NULL';
    throw new PipelineError(
      'DESTINATION_FAILED',
      `The Iceberg table "${table.name}" is partitioned by ${transform}, which Millrace does not know. Give the resource a "partitionBy".`,
    );
  });
}

/** Only an order such as `clusterBy` makes is followed. The spec lets a writer leave files unsorted. */
function sortColumns({ metadata }: SnapshotDraft, fields: readonly PrimitiveField[]): string[] | undefined {
  const names = getSortOrder(metadata).fields.map(({ 'source-id': id, transform, direction, 'null-order': nulls }) => {
    return transform === 'identity' && direction === 'asc' && nulls === 'nulls-last'
      ? fields.find((field) => field.id === id)?.name
      : undefined;
  });
  return names.length > 0 && names.every((name) => name !== undefined) ? names : undefined;
}

/** Adds rows that have the wanted columns of `placed`. */
export async function writeRows(
  change: SnapshotDraft,
  rows: Exportable,
  placed: readonly ColumnMapping[],
): Promise<void> {
  if (rows.rowCount === 0) return;
  const { table, metadata, files } = change;
  const { settings, spillBytes, signal } = change.job;
  const fields = placed.map(({ field }) => field);
  const lacking = getSchema(metadata).fields.find(
    ({ id, required }) => required && !fields.some((field) => field.id === id),
  );
  if (lacking) {
    const cure =
      "Add it to the rows, or make the column optional. If their key is spelt the same, set naming: 'direct'.";
    throw new PipelineError(
      'SCHEMA_CONFLICT',
      `The Iceberg table "${table.name}" requires the column "${lacking.name}", which this load does not have. ${cure}`,
    );
  }
  const specId = metadata['default-spec-id'];
  const partitionTypes = partitionColumns(metadata, specId).map(({ type }) => type);
  const sortBy = sortColumns(change, fields);
  const add = async (file: ExportedFile): Promise<void> => {
    const location = change.fileLocation();
    const metrics = await readMetrics(file, fields);
    await upload(...(await files.locate(location)), file.path, signal);
    const partition = file.partition.map((text, index) =>
      text === null ? null : parseValue(partitionTypes[index]!, text),
    );
    const facts = {
      content: CONTENT.data,
      file_path: location,
      file_format: 'PARQUET',
      record_count: BigInt(file.rowCount),
      file_size_in_bytes: BigInt(file.bytes),
    };
    await change.add(
      { ...metrics, ...facts, partition, sort_order_id: sortBy ? metadata['default-sort-order-id'] : null },
      specId,
    );
  };
  const select = placed.map((own) => `${convertColumnSql(table.name, own)} AS ${quoteName(own.field.name)}`).join(', ');
  const fieldIds = Object.fromEntries(fields.map(({ name, id }) => [name, id]));
  const options = {
    format: 'parquet',
    fieldIds,
    partitionBy: partitionSql(change, fields),
    sortBy,
    settings,
    spillBytes,
    signal,
  } as const;
  await exportFiles(
    mapQueries(rows, (query) => `SELECT ${select} FROM (${query})`),
    options,
    add,
  );
}
