// What the caller, the workflows and the activities tell each other. It all stays in Temporal's history, so it holds
// only numbers and names: rows, warnings and error messages are in the staging.
import type { ErrorCode } from '@millrace/core';
import type { Ref, StoredFailure } from '@millrace/engine/shards';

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

/** A failure as Temporal sees it. If there is `stored`, that document has the real message, and `message` does not. */
export interface StepFailure extends StoredFailure {
  readonly stored?: Ref<StoredFailure>;
}

/** Finds the first of an error's causes that one of our activities or workflows threw. A timeout has none. */
export function findStepFailure(error: unknown): StepFailure | undefined {
  for (let cause = error; cause instanceof Error; cause = cause.cause) {
    const { name, type, message, details } = cause as Error & { type?: string; details?: readonly unknown[] };
    if (name === 'TimeoutFailure') return undefined;
    if (name === 'ApplicationFailure' && /^[A-Z_]+$/.test(type ?? ''))
      return { code: type as ErrorCode, message, stored: details?.[0] as StepFailure['stored'] };
  }
  return undefined;
}
