import { PipelineError } from '@millrace/core';
import { messageAsSentence } from '../sentences.js';

/**
 * The load is recorded, or may be. This counts as transient whatever its cause, so that the load's package waits for
 * the next run and is not set aside.
 */
export class UnfinishedCommit extends PipelineError {}

export function unfinishedCommitError(situation: string, error: unknown): PipelineError {
  if (error instanceof UnfinishedCommit) return error;
  const message = `${situation}: ${messageAsSentence(error)}`;
  if (error instanceof PipelineError) return new UnfinishedCommit(error.code, message, { cause: error.cause ?? error });
  return new UnfinishedCommit('DESTINATION_FAILED', message, { cause: error });
}

export function prepareError(table: string, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  const message = `Cannot load the table "${table}": ${messageAsSentence(error)}`;
  return new PipelineError('DESTINATION_FAILED', message, { cause: error });
}

export function overtakenError(pipeline: string): PipelineError {
  return new PipelineError(
    'ALREADY_RUNNING',
    `Another run of the pipeline "${pipeline}" has written to the destination since this one began, so this one may ` +
      'not. Let one run end before the next starts, or give each its own name.',
  );
}
