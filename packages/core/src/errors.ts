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

export function errorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a Node system error, such as `ENOENT`. */
export function systemErrorCode(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}
