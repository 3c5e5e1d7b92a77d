// What the caller, the workflows and the activities tell each other. It all stays in Temporal's history, so it holds
// only numbers and names: rows, warnings and error messages are in the staging.
import type { ErrorCode } from '@millrace/core';
import type { Ref, StoredFailure } from '@millrace/engine';

export const PROTOCOL_VERSION = 1;

export interface RunRequest {
  readonly formatVersion: number;
  readonly pipeline: string;
  readonly dataset?: string;
  readonly heartbeatMs: number;
  readonly options: {
    readonly resources?: readonly string[];
    readonly refresh?: boolean;
    readonly idempotencyKey?: string;
  };
  /** Where the caller will look for the report. A scheduled run has no caller. */
  readonly reportId?: string;
}

/** A failure. With `stored`, its own message is there, and `message` only says so. */
export interface Trouble extends StoredFailure {
  readonly stored?: Ref<StoredFailure>;
}

/** The code and the first message among an error's causes that one of our activities or workflows threw. */
export function troubleOf(error: unknown): Trouble | undefined {
  for (let cause = error; cause instanceof Error; cause = cause.cause) {
    const { name, type, message, details } = cause as Error & { type?: string; details?: readonly unknown[] };
    if (name === 'TimeoutFailure') return undefined;
    if (name === 'ApplicationFailure' && /^[A-Z_]+$/.test(type ?? ''))
      return { code: type as ErrorCode, message, stored: details?.[0] as Trouble['stored'] };
  }
  return undefined;
}
