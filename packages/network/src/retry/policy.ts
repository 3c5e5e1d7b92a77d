// When to try again, and how long to wait first. Every retry loop in Millrace takes its waits from here.
import { setTimeout } from 'node:timers/promises';

/** Waits that double with each failure. A random part of up to half is taken off each, so clients fall out of step. */
export interface Backoff {
  readonly firstDelayMs: number;
  /** Where the doubling stops. Default: a minute. */
  readonly maxDelayMs?: number;
}

export interface RetryPolicy extends Backoff {
  /** Counts the first attempt too. */
  readonly maxAttempts: number;
  /** If a server asks for a longer wait than this, the client gives up. Default: five minutes. */
  readonly maxRetryAfterMs?: number;
}

export interface RetryLoopOptions {
  readonly policy: RetryPolicy;
  readonly signal?: AbortSignal | undefined;
  readonly isTransient: (error: unknown) => boolean;
  /** Called before each wait, with the number of the attempt that failed. */
  readonly onRetry?: (error: unknown, attempt: number) => void;
}

const DEFAULT_MAX_DELAY_MS = 60_000;
const DEFAULT_MAX_RETRY_AFTER_MS = 5 * 60_000;

/** Whether the policy allows another attempt after this many failures, of which the last asked for `retryAfterMs`. */
export function mayRetry(policy: RetryPolicy, failures: number, retryAfterMs: number = 0): boolean {
  const { maxAttempts, maxRetryAfterMs = DEFAULT_MAX_RETRY_AFTER_MS } = policy;
  return failures < maxAttempts && retryAfterMs <= maxRetryAfterMs;
}

/** How long to wait after this many failures in a row. A wait that the server asked for replaces the backoff. */
export function retryDelayMs(backoff: Backoff, failures: number, retryAfterMs: number = 0): number {
  if (retryAfterMs > 0) return retryAfterMs;
  const { firstDelayMs, maxDelayMs = DEFAULT_MAX_DELAY_MS } = backoff;
  const doubled = firstDelayMs * 2 ** (failures - 1);
  const capped = Math.min(doubled, Math.max(firstDelayMs, maxDelayMs));
  return capped * (0.5 + Math.random() / 2);
}

/** The wait that a server asked for, as the error or one of its causes states it in a `retryAfterMs` property. */
export function findRetryAfterMs(error: unknown): number | undefined {
  if (!(error instanceof Error)) return undefined;
  if ('retryAfterMs' in error && typeof error.retryAfterMs === 'number') return error.retryAfterMs;
  return findRetryAfterMs(error.cause);
}

/** An abort ends the wait, and rejects with the signal's own reason. */
export async function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  try {
    await setTimeout(milliseconds, undefined, { signal });
  } catch (error) {
    signal?.throwIfAborted();
    throw error;
  }
}

/** Runs `work` until it succeeds, or fails in a way that is not to be retried. It then throws the last error. */
export async function retry<Result>(work: () => Promise<Result>, options: RetryLoopOptions): Promise<Result> {
  const { policy, signal, isTransient, onRetry } = options;
  for (let attempt = 1; ; attempt++) {
    try {
      return await work();
    } catch (error) {
      const retryAfterMs = findRetryAfterMs(error);
      if (signal?.aborted || !mayRetry(policy, attempt, retryAfterMs) || !isTransient(error)) throw error;
      onRetry?.(error, attempt);
      await sleep(retryDelayMs(policy, attempt, retryAfterMs), signal);
    }
  }
}
