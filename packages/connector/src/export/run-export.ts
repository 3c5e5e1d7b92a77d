import { DuckDBInstance } from '@duckdb/node-api';
import { connectInUtc, DUCKDB_OPTIONS, duckDBSize, spillFolder } from '@millrace/columnar';
import { formatBytes, errorMessage, PipelineError } from '@millrace/core';
import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { isOutOfMemory } from '../duckdb/sizing.js';
import { Exporter } from './exporter.js';
import { Sizing } from './sizing.js';
import type { Exportable, ExportedFile, ExportOptions } from './types.js';

/** DuckDB's words for a budget that ran out say nothing of the setting that made it. */
function explained(error: unknown, { settings }: ExportOptions): unknown {
  if (error instanceof PipelineError || !isOutOfMemory(error)) return error;
  const problem = errorMessage(error).split('\n')[0]!.replace(/\.?$/, '.');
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
  const sizing = new Sizing(rows, options);
  // A DuckDB of its own, since threads and memory are set for a whole instance.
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
  const [writer, gatherer, measurer] = connections;
  const stopping = new AbortController();
  stopping.signal.addEventListener('abort', () => connections.forEach((connection) => connection.interrupt()));
  const stop = (): void => stopping.abort(signal.reason);
  signal.addEventListener('abort', stop);
  try {
    signal.throwIfAborted();
    await mkdir(folder);
    return await new Exporter({ writer, gatherer, measurer }, folder, options, sizing, consume, stopping).run(rows);
  } catch (error) {
    throw explained(error, options);
  } finally {
    signal.removeEventListener('abort', stop);
    for (const connection of connections) connection.closeSync();
    instance.closeSync();
    await rm(folder, { recursive: true, force: true });
  }
}
