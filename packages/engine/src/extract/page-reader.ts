import type { Page } from '@millrace/core';

/** How long a stopped source gets to close. One that is stuck in a call that ignores its signal never will. */
const CLOSE_GRACE_MS = 3000;

export async function withinGrace(work: Promise<unknown> | undefined): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  await Promise.race([work?.catch(() => {}), new Promise((resolve) => (timer = setTimeout(resolve, CLOSE_GRACE_MS)))]);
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

/** A resource's pages, read in as many stretches as its unit has commits. */
export class PageReader {
  isDone = false;
  private iterator: AsyncIterator<Page> | undefined;

  constructor(
    private readonly open: () => AsyncIterable<Page>,
    private readonly signal: AbortSignal,
  ) {}

  async next(): Promise<Page | undefined> {
    this.signal.throwIfAborted();
    this.iterator ??= this.open()[Symbol.asyncIterator]();
    const next = await untilAborted(this.iterator.next(), this.signal);
    this.isDone = next.done === true;
    return next.done ? undefined : next.value;
  }

  /** Ends a source whose remaining rows are not wanted. Unlike `close`, it passes on a failure. */
  async stop(): Promise<void> {
    this.isDone = true;
    await untilAborted(Promise.resolve(this.iterator?.return?.()), this.signal);
  }

  async close(): Promise<void> {
    if (!this.isDone) await withinGrace(this.iterator?.return?.());
  }
}
