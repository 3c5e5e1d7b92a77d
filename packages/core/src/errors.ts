import type { RunReport } from './report.js';

/** Stable reasons for a failure, for programs to branch on. */
export type ErrorCode =
  | 'INVALID_OPTION'
  | 'INVALID_SOURCE'
  | 'MISSING_PACKAGE'
  | 'ACCESS_DENIED'
  | 'SOURCE_FAILED'
  | 'BACKPRESSURE'
  | 'NO_FILES'
  | 'FILE_UNREADABLE'
  | 'FILE_CHANGED'
  | 'BAD_ROW'
  | 'LIMIT_EXCEEDED'
  | 'CONTRACT_VIOLATED'
  | 'SCHEMA_CONFLICT'
  | 'FORMAT_TOO_NEW'
  | 'PACKAGE_UNUSABLE'
  | 'DISK_FULL'
  | 'DESTINATION_FAILED'
  | 'QUERY_FAILED'
  | 'TEMPORAL_FAILED'
  | 'ALREADY_RUNNING'
  | 'ABORTED';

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
