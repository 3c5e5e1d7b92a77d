import { PipelineError, redact, redactDeep, type ErrorCode } from '@millrace/core';
import { describeRequest } from '@millrace/network';

// Messages are redacted here, since a client also works outside a pipeline.

export const invalidOption = (message: string): PipelineError => new PipelineError('INVALID_OPTION', redact(message));

/** The request is the subject of `problem`, as in `gave 500.` */
export function requestError(
  code: ErrorCode,
  request: { readonly method: string; readonly url: URL },
  problem: string,
  cause?: unknown,
): PipelineError {
  redactDeep(cause);
  return new PipelineError(code, `${describeRequest(request)} ${redact(problem)}`, { cause });
}
