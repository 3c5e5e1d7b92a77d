// Waiting for the user's code, which may never notice that it has been stopped.

/** How long a stopped source gets to close. One that is stuck in a call that ignores its signal never will. */
const CLOSE_GRACE_MS = 3000;

/** Waits for `work` to end, but not for longer than a stopped source is given. It ignores a failure. */
export async function waitWithinGrace(work: Promise<unknown> | undefined): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const graceEnded = new Promise((resolve) => {
    timer = setTimeout(resolve, CLOSE_GRACE_MS);
  });
  await Promise.race([work?.catch(() => {}), graceEnded]);
  clearTimeout(timer);
}

/** Settles with `work`, or rejects as soon as the signal aborts. */
export function untilAborted<Result>(work: Promise<Result>, signal: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const onAbort = (): void => reject(signal.reason as Error);
    if (signal.aborted) onAbort();
    signal.addEventListener('abort', onAbort);
    void work.then(resolve, reject).finally(() => signal.removeEventListener('abort', onAbort));
  });
}
