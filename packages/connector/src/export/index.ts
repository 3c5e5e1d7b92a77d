import type { Exportable, ExportedFile, ExportOptions } from './types.js';

export type { Exportable, ExportedFile, ExportFormat, ExportLimits, ExportOptions } from './types.js';

/**
 * Writes rows, such as a `TableData`, as local Parquet, JSONL or CSV files, and calls `consume` with each. It stays
 * within the memory and storage limits, however many rows there are.
 *
 * Up to `loadWorkers` calls of `consume` run at once, and each file is deleted when its call ends. The results come in
 * the order of the files. After a failure, it rejects once the other calls have settled.
 */
export async function exportFiles<Result>(
  rows: Exportable,
  options: ExportOptions,
  consume: (file: ExportedFile) => Promise<Result>,
): Promise<Result[]> {
  if (rows.rowCount === 0) return [];
  const { runExport } = await import('./run-export.js');
  return runExport(rows, options, consume);
}
