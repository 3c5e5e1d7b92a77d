import { errorMessage, PipelineError } from '@millrace/core';
import type { Intent } from './records.js';

/** The load stands, or may. It counts as transient whatever its cause, so that its package waits and is not set aside. */
export class UnfinishedCommit extends PipelineError {}

const sentenceOf = (error: unknown): string => errorMessage(error).trim().replace(/\.?$/, '.');

export const nameOfIntent = ({ load, pipeline }: Intent): string =>
  `${load ? `Load ${load.record.loadId}` : 'A drop'} of the pipeline "${pipeline}"`;

export function unfinished(situation: string, error: unknown): PipelineError {
  if (error instanceof UnfinishedCommit) return error;
  const isOurs = error instanceof PipelineError;
  return new UnfinishedCommit(isOurs ? error.code : 'DESTINATION_FAILED', `${situation}: ${sentenceOf(error)}`, {
    cause: isOurs ? (error.cause ?? error) : error,
  });
}

export function failureToPrepare(table: string, error: unknown): PipelineError {
  return error instanceof PipelineError
    ? error
    : new PipelineError('DESTINATION_FAILED', `Cannot load the table "${table}": ${sentenceOf(error)}`, {
        cause: error,
      });
}

export function overtaken(pipeline: string): PipelineError {
  const problem = `Another run of the pipeline "${pipeline}" has written to the destination since this one began, so this one may not.`;
  return new PipelineError(
    'ALREADY_RUNNING',
    `${problem} Let one run end before the next starts, or give each its own name.`,
  );
}
