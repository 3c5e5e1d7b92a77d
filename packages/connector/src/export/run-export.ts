import { DuckDBInstance } from '@duckdb/node-api';
import { connectInUtc, LOADING_OPTIONS, duckDBSize, spillFolder } from '@millrace/columnar';
import { PipelineError } from '@millrace/core';
import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { explainShortage, isOutOfMemory } from '../duckdb/shortage.js';
import { Exporter } from './exporter.js';
import { ExportSizing } from './sizing.js';
import type { Exportable, ExportedFile, ExportOptions } from './types.js';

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
    ...LOADING_OPTIONS,
    threads: String(sizing.threads),
    memory_limit: duckDBSize(sizing.limitBytes),
    preserve_insertion_order: String(sizing.threads === 1),
    partitioned_write_flush_threshold: String(sizing.rowGroupRows),
    partitioned_write_max_open_files: '8',
    // A thread that writes in the background keeps a row group's memory while the next is made.
    ...(sizing.isCrowded && { async_threads: '0' }),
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
    if (error instanceof PipelineError || !isOutOfMemory(error)) throw error;
    throw explainShortage('write the rows as files', error, settings);
  } finally {
    signal.removeEventListener('abort', forwardAbort);
    for (const connection of connections) connection.closeSync();
    instance.closeSync();
    await rm(folder, { recursive: true, force: true });
  }
}
