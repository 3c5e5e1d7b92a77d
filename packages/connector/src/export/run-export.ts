import { DuckDBInstance } from '@duckdb/node-api';
import { connectInUtc, DUCKDB_OPTIONS, duckDBSize, spillFolder } from '@millrace/columnar';
import { formatBytes, PipelineError } from '@millrace/core';
import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { isOutOfMemory } from '../duckdb/sizing.js';
import { firstLineAsSentence } from '../sentences.js';
import { Exporter } from './exporter.js';
import { ExportSizing } from './sizing.js';
import type { Exportable, ExportedFile, ExportOptions } from './types.js';

/** When DuckDB runs out of memory or disk, its message does not name the setting that limits it. */
function explainOutOfMemory(error: unknown, { settings }: ExportOptions): unknown {
  if (error instanceof PipelineError || !isOutOfMemory(error)) return error;
  const problem = firstLineAsSentence(error);
  const setting = settings.storageLimit < Infinity && /offload/.test(problem) ? 'storageLimit' : 'memoryLimit';
  return new PipelineError(
    'LIMIT_EXCEEDED',
    `Cannot write the rows as files: ${problem} Raise "${setting}", which is ${formatBytes(settings[setting])}.`,
    { cause: error },
  );
}

/** The work of `exportFiles`, for at least one row. */
export async function runExport<Result>(
  rows: Exportable,
  options: ExportOptions,
  consume: (file: ExportedFile) => Promise<Result>,
): Promise<Result[]> {
  const { settings, signal, spillBytes } = options;
  const folder = spillFolder(settings.scratchDir);
  const sizing = new ExportSizing(rows, options);
  // An export has its own DuckDB, since threads and memory are set for a whole instance.
  const instance = await DuckDBInstance.create(':memory:', {
    ...DUCKDB_OPTIONS,
    threads: String(sizing.threads),
    memory_limit: duckDBSize(sizing.memoryBytes),
    preserve_insertion_order: String(sizing.threads === 1),
    partitioned_write_flush_threshold: String(sizing.rowGroupRows),
    partitioned_write_max_open_files: '8',
    temp_directory: join(folder, 'spill'),
    ...(spillBytes < Infinity && { max_temp_directory_size: duckDBSize(spillBytes / 2) }),
  });
  const connections = await Promise.all([connectInUtc(instance), connectInUtc(instance), connectInUtc(instance)]);
  const [writing, buffering, measuring] = connections;
  const controller = new AbortController();
  controller.signal.addEventListener('abort', () => connections.forEach((connection) => connection.interrupt()));
  const forwardAbort = (): void => controller.abort(signal.reason);
  signal.addEventListener('abort', forwardAbort);
  try {
    signal.throwIfAborted();
    await mkdir(folder);
    const exporter = new Exporter({ writing, buffering, measuring }, folder, options, sizing, consume, controller);
    return await exporter.run(rows);
  } catch (error) {
    throw explainOutOfMemory(error, options);
  } finally {
    signal.removeEventListener('abort', forwardAbort);
    for (const connection of connections) connection.closeSync();
    instance.closeSync();
    await rm(folder, { recursive: true, force: true });
  }
}
