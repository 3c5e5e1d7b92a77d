import { PipelineError } from '@millrace/core';

const transient = new WeakSet<Error>();

/** Marks an error, so that `isTransient` knows it. */
export function asTransient<Failure extends Error>(error: Failure): Failure {
  transient.add(error);
  return error;
}

/**
 * Whether the error, or one of its causes, is from a store that was unreachable, overloaded or stalled through all its
 * retries.
 * A write that failed so may have happened all the same.
 */
export function isTransient(error: unknown): boolean {
  return error instanceof Error && (transient.has(error) || isTransient(error.cause));
}

export function fileChanged(place: string, how: string): PipelineError {
  return new PipelineError(
    'FILE_CHANGED',
    `${place} ${how} after it was listed. Run again once nothing is writing to it.`,
  );
}

export function nothingToCopy(place: string): PipelineError {
  return new PipelineError('FILE_UNREADABLE', `Cannot copy ${place}, since there is no such file.`);
}

export function noClient(place: string): PipelineError {
  return new PipelineError(
    'INVALID_OPTION',
    `${place} is not reached through an SDK, so withClient() has no client to give.`,
  );
}
