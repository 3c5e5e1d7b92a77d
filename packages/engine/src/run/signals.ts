import { PipelineError } from '@millrace/core';
import { setMaxListeners } from 'node:events';
import { constants } from 'node:os';

const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;
/** How long a program that caught the run's error may go on before the signal has its usual effect. */
const GRACE_MS = 5000;

const running = new Set<AbortController>();

function unlisten(): void {
  for (const signal of STOP_SIGNALS) process.off(signal, stopAll);
}

function stopAll(signal: NodeJS.Signals): void {
  // A second signal then ends the process at once.
  unlisten();
  process.exitCode = 128 + constants.signals[signal];
  for (const run of running)
    run.abort(
      new PipelineError(
        'ABORTED',
        `The run was stopped by ${signal}. What had committed stays, and the next run carries on from there.`,
      ),
    );
  if (process.listenerCount(signal) === 0) setTimeout(() => process.kill(process.pid, signal), GRACE_MS).unref();
}

/** A signal that aborts with the caller's, or on SIGINT or SIGTERM. */
export function watchForStop(outer: AbortSignal | undefined): { signal: AbortSignal; release(): void } {
  const run = new AbortController();
  // Each resource that is under way listens to it.
  setMaxListeners(0, run.signal);
  const follow = (): void => run.abort(outer?.reason);
  if (outer?.aborted) follow();
  outer?.addEventListener('abort', follow);
  if (running.size === 0) for (const signal of STOP_SIGNALS) process.on(signal, stopAll);
  running.add(run);
  return {
    signal: run.signal,
    release() {
      outer?.removeEventListener('abort', follow);
      running.delete(run);
      if (running.size === 0) unlisten();
    },
  };
}
