import { PipelineError } from '@millrace/core';

/** The error for a command that cannot be carried out as it was typed. */
export function usageError(message: string, cause?: unknown): PipelineError {
  return new PipelineError('INVALID_OPTION', message, { cause });
}
