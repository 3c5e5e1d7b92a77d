import { PipelineError, type Settings } from '@millrace/connector';
import { explainShortage, isOutOfMemory } from '@millrace/connector/duckdb/shortage';
import { firstLineAsSentence } from '@millrace/connector/sentences';
import type { DuckDBDatabase } from './database.js';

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
  if (!isBorrowed) return explainShortage(action, error, settings);
  const advice = 'Raise memory_limit on the database that duckdb() was given.';
  return new PipelineError('LIMIT_EXCEEDED', `${problem} ${advice}`, { cause: error });
}
