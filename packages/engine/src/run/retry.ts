import { errorMessage } from '@millrace/core';
import { setTimeout } from 'node:timers/promises';
import type { Session } from './session.js';

const ATTEMPTS = 6;
const FIRST_WAIT_MS = 200;

/** Repeats work that the destination says may yet succeed, waiting about 6 s in all. */
export async function withRetries<Result>(
  { destination, signal, recorder }: Pick<Session, 'destination' | 'signal' | 'recorder'>,
  resource: string,
  work: () => Promise<Result>,
): Promise<Result> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await work();
    } catch (error) {
      if (attempt === ATTEMPTS || signal.aborted || !destination.isTransient(error)) throw error;
      recorder.emit({ type: 'retry', resource, attempt, message: errorMessage(error) });
      // Uneven, so that runs that collided do not collide again.
      await setTimeout(FIRST_WAIT_MS * 2 ** (attempt - 1) * (0.75 + Math.random() / 2), undefined, { signal });
    }
  }
}
