import { errorMessage } from '@millrace/core';
import { retry, type RetryPolicy } from '@millrace/network';
import type { Session } from './session.js';

/** With their jitter, the waits double from about 0.2 s and add up to about 6 s. */
const DESTINATION_RETRIES: RetryPolicy = { maxAttempts: 6, firstDelayMs: 270 };

/** Runs `work` again after each error that the destination calls transient, and reports each repeat as an event. */
export function withRetries<Result>(
  { destination, signal, recorder }: Pick<Session, 'destination' | 'signal' | 'recorder'>,
  resource: string,
  work: () => Promise<Result>,
): Promise<Result> {
  return retry(work, {
    policy: DESTINATION_RETRIES,
    signal,
    isTransient: (error) => destination.isTransient(error),
    onRetry: (error, attempt) => recorder.emit({ type: 'retry', resource, attempt, message: errorMessage(error) }),
  });
}
