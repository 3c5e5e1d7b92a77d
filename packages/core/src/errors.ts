import type { ErrorCode } from './error-codes.js';
import type { RunReport } from './report.js';

/** Every failure of Millrace. The message says what went wrong, where, and what to do. */
export class PipelineError extends Error {
  override readonly name = 'PipelineError';
  readonly code: ErrorCode;
  /** What the run had done when it failed. Absent when the failure came before a run began. */
  declare readonly report?: RunReport;

  constructor(code: ErrorCode, message: string, options: { cause?: unknown; report?: RunReport } = {}) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    // Not enumerable, so that an uncaught error prints its message and not the whole report.
    if (options.report) Object.defineProperty(this, 'report', { value: options.report });
  }
}

/** Under Jest, the errors of Node's own modules are of another realm, and fail `instanceof`. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || Object.prototype.toString.call(value) === '[object Error]';
}

export function errorMessage(error: unknown): string {
  return isError(error) ? error.message : String(error);
}

/** The `code` of a Node system error, such as `ENOENT`. */
export function systemErrorCode(error: unknown): string | undefined {
  return isError(error) && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}
