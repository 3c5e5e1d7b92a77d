import { formatBytes, PipelineError, type Settings } from '@millrace/connector';
import { isOutOfMemory } from '@millrace/connector/duckdb/sizing';
import { firstLineAsSentence } from '@millrace/connector/sentences';
import type { DuckDBDatabase } from './database.js';

/** When DuckDB runs out of memory or disk, its message does not name the setting that limits it. */
function adviseOnLimits(problem: string, { memoryLimit, storageLimit }: Settings, isBorrowed: boolean): string {
  if (isBorrowed) return 'Raise memory_limit on the database that duckdb() was given.';
  const raiseMemory = `Raise "memoryLimit", which is ${formatBytes(memoryLimit)}`;
  const isSpill = storageLimit < Infinity && /offload/.test(problem);
  if (!isSpill) return `${raiseMemory}.`;
  return `${raiseMemory}, or "storageLimit", which is ${formatBytes(storageLimit)} and bounds what DuckDB may spill.`;
}

/** `action` completes "Cannot …". */
export function explainWriteError(
  action: string,
  error: unknown,
  settings: Settings,
  { isBorrowed }: DuckDBDatabase,
): PipelineError {
  if (error instanceof PipelineError) return error;
  const problem = `Cannot ${action}: ${firstLineAsSentence(error)}`;
  if (!isOutOfMemory(error)) return new PipelineError('DESTINATION_FAILED', problem, { cause: error });
  const advice = adviseOnLimits(problem, settings, isBorrowed);
  return new PipelineError('LIMIT_EXCEEDED', `${problem} ${advice}`, { cause: error });
}
