import {
  errorMessage,
  PipelineError,
  redactDeep,
  systemErrorCode,
  type ErrorCode,
  type RunReport,
} from '@millrace/core';

/** A failure, with the label of the resource that it stopped. */
export interface ResourceFailure {
  readonly resource: string;
  readonly error: PipelineError;
}

function isDiskFull(error: unknown): boolean {
  const code = systemErrorCode(error);
  return (
    code === 'ENOSPC' ||
    code === 'EDQUOT' ||
    code === 'EFBIG' ||
    /No space left on device|Disk quota exceeded|File too large/.test(errorMessage(error))
  );
}

export function aborted(signal: AbortSignal): PipelineError {
  const reason: unknown = signal.reason;
  if (reason instanceof PipelineError) return reason;
  return new PipelineError(
    'ABORTED',
    'The run was aborted. What had committed stays, and the next run carries on from there.',
    { cause: reason },
  );
}

function classify(error: unknown, code: ErrorCode): PipelineError {
  const cause = error instanceof PipelineError ? (error.cause ?? error) : error;
  if (isDiskFull(cause) && !(error instanceof PipelineError && error.code === 'DISK_FULL')) {
    const advice =
      'No load is half done, and no cursor has moved without its rows. ' +
      'Free some space, or move "workDir" or the destination to a larger volume, and run again.';
    return new PipelineError('DISK_FULL', `The disk is full: ${errorMessage(cause)}. ${advice}`, { cause });
  }
  return error instanceof PipelineError ? error : new PipelineError(code, errorMessage(error), { cause: error });
}

/** Any error as a `PipelineError` that shows no secret. `code` is for one that has none of ours. */
export function toPipelineError(error: unknown, code: ErrorCode): PipelineError {
  const failure = classify(error, code);
  redactDeep(failure);
  return failure;
}

/** The same failure with more words. It keeps the first cause, so that a user finds their own error one step down. */
export function reworded(error: PipelineError, message: string, report?: RunReport): PipelineError {
  return new PipelineError(error.code, message, { cause: error.cause, report });
}

/** What a run rejects with. */
export function toRunError(failures: readonly ResourceFailure[], report?: RunReport): PipelineError {
  const [first] = failures;
  if (!first) throw new RangeError('A run without failures has no error.');
  if (failures.length === 1)
    return reworded(first.error, `Resource "${first.resource}": ${first.error.message}`, report);
  const lines = failures.map(({ resource, error }) => `\n- "${resource}": ${error.message}`);
  return reworded(first.error, `${failures.length} resources failed.${lines.join('')}`, report);
}
