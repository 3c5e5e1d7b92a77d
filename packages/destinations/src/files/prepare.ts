// Writes a table's rows to files in the attempt's folder, where they wait until the load is applied.
import { PipelineError, type ExportedTable, type Settings, type TableData, type Write } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { exportFiles, type CommitAttempt, type ExportFormat } from '@millrace/connector';
import { loadedColumns, type ColumnDefinition } from '@millrace/connector/sql/columns';
import { foreignTableError } from '@millrace/connector/sql/ddl';
import { upload } from '@millrace/connector/stepwise/stores';
import { writeColumnsSql } from './formats.js';
import { dataFileName, partitionFolder, type DatasetStore } from './layout.js';
import { planPartition } from './partitions.js';
import { readLatestVersion } from './versions.js';

/** S3, GCS, Azure and macOS allow no longer path. */
const MAX_PATH_BYTES = 1024;

/** What one load does to one table, as the journal stores it. */
export interface TableChange {
  readonly name: string;
  readonly replaces: boolean;
  /** Whether the table existed when the load was prepared. A journal of version 1 does not say. */
  readonly isStored?: boolean;
  readonly columns: readonly ColumnDefinition[];
  readonly format: ExportFormat;
  /** The length of the longest line, in JSONL or CSV. */
  readonly lineBytes: number;
  /** Each file is staged under its index in this list, unless it was exported ahead of the commit. */
  readonly files: readonly (readonly [partitionFolder: string, rows: number, bytes: number, exportedPath?: string])[];
}

/** A data file that waits in an attempt's folder. */
interface StagedFile {
  readonly path: string;
  readonly partitionFolder: string;
  readonly rows: number;
  readonly bytes: number;
  readonly lineBytes: number;
}

interface StagingJob {
  /** An attempt's id, or a path below it. */
  readonly folder: string;
  readonly loadId: string;
  readonly format: ExportFormat;
  readonly settings: Settings;
  readonly spillBytes: number;
  readonly signal: AbortSignal;
}

/**
 * Refuses a folder that holds someone else's files, and a table that a later Millrace wrote. Gives whether the table
 * exists.
 */
async function checkWritable(dataset: DatasetStore, write: Write, { name }: TableData): Promise<boolean> {
  const isOurs = !write.schema || write.previous?.tables.some((table) => table.name === name);
  if (isOurs) {
    // Reading a version checks its format.
    return (await readLatestVersion(dataset, name)) !== undefined;
  }
  for await (const _ of dataset.store.filesIn(dataset.layout.table(name))) throw foreignTableError(name);
  return false;
}

/** A file gets its path only after the load is recorded, when a store's refusal would hold the table back for good. */
function checkPathLength({ store, layout }: DatasetStore, table: string, pathInTable: string): void {
  if (Buffer.byteLength(`${store.location}/${layout.table(table)}${pathInTable}`) <= MAX_PATH_BYTES) return;
  throw new PipelineError(
    'LIMIT_EXCEEDED',
    `A file of the table "${table}" would have a path longer than ${MAX_PATH_BYTES} bytes, which stores refuse. ` +
      'Partition by fewer columns, or by a bucket of those with long values, or choose shorter names.',
  );
}

/** Keeps only a column's type, since the rest of its schema does not belong in a version. */
function keepTypeOnly([name, type]: ColumnDefinition): ColumnDefinition {
  return [name, type === 'uuid' ? type : { type: type.type, precision: type.precision, scale: type.scale }];
}

/** Writes the table's rows as files, and uploads them. */
export function stageFiles(
  dataset: DatasetStore,
  write: Write,
  table: TableData,
  { folder, loadId, format, settings, spillBytes, signal }: StagingJob,
): Promise<StagedFile[]> {
  const { name, parent } = table;
  const partitions = parent ? [] : (write.partitionBy ?? []).map((field) => planPartition(field, table));
  const partitionNames = partitions.map((partition) => partition.name);
  const options = {
    format,
    settings,
    signal,
    spillBytes,
    select: writeColumnsSql(loadedColumns(table).map(keepTypeOnly), format),
    partitionBy: partitions.map(({ sql }) => sql),
    // Only Parquet has statistics that sorting would make more selective.
    sortBy: format === 'parquet' && !parent ? write.clusterBy : undefined,
  };
  return exportFiles(table, options, async (file) => {
    const staged: StagedFile = {
      path: dataset.layout.staged(folder, name, file.index),
      partitionFolder: partitionFolder(partitionNames, file.partition),
      rows: file.rowCount,
      bytes: file.bytes,
      lineBytes: file.longestRecord ?? 0,
    };
    checkPathLength(dataset, name, staged.partitionFolder + dataFileName(0, loadId, file.index, format));
    await upload(dataset.store, staged.path, file.path, signal);
    return staged;
  });
}

async function listExportedFiles(
  dataset: DatasetStore,
  exported: ExportedTable,
  { loadId, format }: StagingJob,
): Promise<StagedFile[]> {
  const files: StagedFile[] = [];
  for await (const { description } of exported.files()) {
    const file = JSON.parse(description) as StagedFile;
    // The file's final number may have more digits than the one that it was exported under.
    const pathInTable = file.partitionFolder + dataFileName(0, loadId, files.length, format);
    checkPathLength(dataset, exported.target.table, pathInTable);
    files.push(file);
  }
  return files;
}

/** Returns `undefined` if the table stays as it is. */
export async function prepareTable(
  dataset: DatasetStore,
  write: Write,
  table: TableData,
  format: ExportFormat,
  settings: Settings,
  attempt: CommitAttempt,
): Promise<TableChange | undefined> {
  const { id, load, signal } = attempt;
  const { name, rowCount } = table;
  const previous = write.previous?.tables.find((known) => known.name === name);
  if (rowCount === 0 && !write.truncate && isDeepStrictEqual(previous?.columns, table.columns)) return undefined;
  const isStored = await checkWritable(dataset, write, table);
  const started = performance.now();
  const job = { folder: id, loadId: load.loadId, format, settings, spillBytes: load.spillBytes, signal };
  const exported = table.exported?.target.layout === format ? table.exported : undefined;
  const staged = await (exported ? listExportedFiles(dataset, exported, job) : stageFiles(dataset, write, table, job));
  load.noteTime(name, (performance.now() - started) / 1000);
  const files: TableChange['files'] = staged.map(({ partitionFolder: folder, rows, bytes, path }) =>
    exported ? [folder, rows, bytes, path] : [folder, rows, bytes],
  );
  const lineBytes = staged.reduce((longest, file) => Math.max(longest, file.lineBytes), 0);
  const columns = loadedColumns(table).map(keepTypeOnly);
  return { name, replaces: write.truncate, isStored, columns, format, lineBytes, files };
}
