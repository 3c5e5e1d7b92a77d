import { PipelineError, type Settings, type TableData, type Write } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { exportFiles, type CommitAttempt, type ExportFormat } from '@millrace/connector';
import { loadedColumns, type ColumnDefinition } from '@millrace/connector/sql/columns';
import { foreignTableError } from '@millrace/connector/sql/ddl';
import { upload } from '@millrace/connector/stepwise/stores';
import { writtenColumns } from './formats.js';
import { dataFileName, partitionFolder, type DatasetStore } from './layout.js';
import { planPartition } from './partitions.js';
import { readLatestVersion } from './versions.js';

/** S3, GCS, Azure and macOS allow no more. */
const MAX_PATH_BYTES = 1024;

/** What one load does to one table. Its files wait in the attempt's folder, by their place in the list. */
export interface TableChange {
  readonly name: string;
  readonly replaces: boolean;
  readonly columns: readonly ColumnDefinition[];
  readonly format: ExportFormat;
  readonly lineBytes: number;
  readonly files: readonly (readonly [partitionFolder: string, rows: number, bytes: number])[];
}

async function checkIsOurs(place: DatasetStore, write: Write, { name }: TableData): Promise<void> {
  // Reading the version refuses one that a later Millrace wrote.
  if (!write.schema || write.previous?.tables.some((table) => table.name === name))
    await readLatestVersion(place, name);
  else for await (const _ of place.store.filesIn(place.layout.table(name))) throw foreignTableError(name);
}

/** Files get their paths only once the load is recorded, when a refusal would hold up the dataset for good. */
function checkPath({ store, layout }: DatasetStore, table: string, below: string): void {
  if (Buffer.byteLength(`${store.location}/${layout.table(table)}${below}`) <= MAX_PATH_BYTES) return;
  const cure = 'Partition by fewer columns, or by a bucket of those with long values, or choose shorter names.';
  throw new PipelineError(
    'LIMIT_EXCEEDED',
    `A file of the table "${table}" would have a path longer than ${MAX_PATH_BYTES} bytes, which stores refuse. ${cure}`,
  );
}

/** Gives `undefined` if the table stays as it is. */
export async function prepareTable(
  place: DatasetStore,
  write: Write,
  table: TableData,
  format: ExportFormat,
  settings: Settings,
  attempt: CommitAttempt,
): Promise<TableChange | undefined> {
  const { id, load, signal } = attempt;
  const { name, parent, rowCount } = table;
  const previous = write.previous?.tables.find((each) => each.name === name);
  if (rowCount === 0 && !write.truncate && isDeepStrictEqual(previous?.columns, table.columns)) return undefined;
  await checkIsOurs(place, write, table);
  const started = performance.now();
  const columns = loadedColumns(table).map(([column, type]): ColumnDefinition => [
    column,
    type === 'uuid' ? type : { type: type.type, precision: type.precision, scale: type.scale },
  ]);
  const partitions = parent ? [] : (write.partitionBy ?? []).map((field) => planPartition(field, table));
  const options = {
    format,
    settings,
    signal,
    spillBytes: load.spillBytes,
    select: writtenColumns(columns, format),
    partitionBy: partitions.map(({ sql }) => sql),
    // Only Parquet has statistics that the order would sharpen.
    sortBy: format === 'parquet' && !parent ? write.clusterBy : undefined,
  };
  let lineBytes = 0;
  const files = await exportFiles(table, options, async (file) => {
    const folder = partitionFolder(
      partitions.map((partition) => partition.name),
      file.partition,
    );
    checkPath(place, name, folder + dataFileName(0, load.loadId, file.index, format));
    await upload(place.store, place.layout.staged(id, name, file.index), file.path, signal);
    lineBytes = Math.max(file.longestRecord ?? 0, lineBytes);
    return [folder, file.rowCount, file.bytes] as const;
  });
  load.noteTime(name, (performance.now() - started) / 1000);
  return { name, replaces: write.truncate, columns, format, lineBytes, files };
}
