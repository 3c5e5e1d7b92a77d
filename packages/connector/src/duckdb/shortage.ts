// DuckDB's own message about memory names its blocks and its settings, none of which a user can act on.
import { errorMessage, formatBytes, PipelineError, type Settings } from '@millrace/core';

/** It also knows such an error once it has been put in our own words. */
export function isOutOfMemory(error: unknown): boolean {
  const original = error instanceof PipelineError ? (error.cause ?? error) : error;
  return /Out of Memory|failed to (?:allocate|pin|offload)|could not allocate/i.test(errorMessage(original));
}

/** The error for work that DuckDB could not fit in the budget. `action` completes "Cannot …". */
export function explainShortage(action: string, cause: unknown, settings: Settings): PipelineError {
  const { memoryLimit, storageLimit } = settings;
  const isSpill = storageLimit < Infinity && /offload/.test(errorMessage(cause));
  const memory = `"memoryLimit", which is ${formatBytes(memoryLimit)}`;
  const advice = isSpill
    ? `Raise ${memory}, or "storageLimit", which is ${formatBytes(storageLimit)} and bounds what may spill to disk.`
    : `Raise ${memory}. If the rows come from Parquet, smaller row groups in those files help too.`;
  const problem = `Cannot ${action}: the rows that must be held at once do not fit in memory.`;
  return new PipelineError('LIMIT_EXCEEDED', `${problem} ${advice}`, { cause });
}
