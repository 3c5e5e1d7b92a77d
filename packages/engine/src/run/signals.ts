import { PipelineError } from '@millrace/core';
import { setMaxListeners } from 'node:events';
import { constants } from 'node:os';

const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;
/** How long a program that caught the run's error may go on before the signal has its usual effect. */
const GRACE_MS = 5000;

/** For each watcher, whether a stop is its normal end. */
const running = new Map<AbortController, boolean>();
const shielded = new WeakSet<AbortSignal>();

function unlisten(): void {
  for (const signal of STOP_SIGNALS) process.off(signal, stopAll);
}

function stopAll(signal: NodeJS.Signals): void {
  // A second signal then ends the process at once.
  unlisten();
  if ([...running.values()].includes(false)) process.exitCode = 128 + constants.signals[signal];
  for (const run of running.keys())
    run.abort(
      new PipelineError(
        'ABORTED',
        `The run was stopped by ${signal}. What had committed stays, and the next run carries on from there.`,
      ),
    );
  if (process.listenerCount(signal) === 0) setTimeout(() => process.kill(process.pid, signal), GRACE_MS).unref();
}

/** Leaves it to the signal's owner to stop a run that is given it, also on SIGINT or SIGTERM. */
export function shieldFromProcessSignals(signal: AbortSignal): void {
  shielded.add(signal);
}

/** A signal that aborts with the caller's, or on SIGINT or SIGTERM. Those set the exit code, unless `endsByStop`. */
export function watchForStop(
  outer: AbortSignal | undefined,
  { endsByStop = false }: { readonly endsByStop?: boolean } = {},
): { signal: AbortSignal; release(): void } {
  const run = new AbortController();
  // Each resource that is under way listens to it.
  setMaxListeners(0, run.signal);
  const follow = (): void => run.abort(outer?.reason);
  if (outer?.aborted) follow();
  outer?.addEventListener('abort', follow);
  if (!outer || !shielded.has(outer)) {
    if (running.size === 0) for (const signal of STOP_SIGNALS) process.on(signal, stopAll);
    running.set(run, endsByStop);
  }
  return {
    signal: run.signal,
    release() {
      outer?.removeEventListener('abort', follow);
      running.delete(run);
      if (running.size === 0) unlisten();
    },
  };
}
