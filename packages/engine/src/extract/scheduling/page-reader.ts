import { estimateBytes, type Page } from '@millrace/core';
import { setImmediate } from 'node:timers/promises';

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

/** Half of the 64 pages by which a source may lead. */
const MOST_PAGES_AHEAD = 32;

/** The memory that the resources waiting for their turn may still fill, between them. */
export interface PrefetchAllowance {
  bytes: number;
}

function weightOf(page: Page): number {
  if (page.kind === 'scan') return 0;
  try {
    return page.kind === 'rows'
      ? estimateBytes(page.rows)
      : page.kind === 'arrow'
        ? page.batch.data.byteLength
        : page.bytes.length;
  } catch {
    // A row's getter threw. It will again when the row is written, and fail its own resource.
    return 0;
  }
}

/** A resource's pages, read in as many stretches as its unit has commits. */
export class PageReader {
  isDone = false;
  private iterator: AsyncIterator<Page> | undefined;
  /** What was asked of the source before its turn, each with the function that gives its memory back. */
  private readonly ahead: { next: Promise<IteratorResult<Page>>; release(): void }[] = [];
  private mayPrefetch = true;

  constructor(
    private readonly open: () => AsyncIterable<Page>,
    private readonly signal: AbortSignal,
  ) {}

  /**
   * Reads ahead until the first call of `next`. It never rejects: a failure waits for its turn like a page.
   * Tells whether the source has ended.
   */
  async prefetch(allowance: PrefetchAllowance): Promise<boolean> {
    // The resource whose turn it is goes first, at each step.
    for (
      await setImmediate();
      this.mayPrefetch && !this.signal.aborted && this.ahead.length < MOST_PAGES_AHEAD && allowance.bytes > 0;
      await setImmediate()
    ) {
      let weight = 0;
      // A copy, since a source may fill the same array again once it is asked for more.
      const next = this.pull().then((result) =>
        !result.done && result.value.kind === 'rows'
          ? { value: { ...result.value, rows: result.value.rows.slice() } }
          : result,
      );
      this.ahead.push({ next, release: () => (allowance.bytes += weight) });
      const result = await next.catch(() => undefined);
      if (!result || ('done' in result && result.done)) return true;
      // A scan's temporary files last only until the next page is asked for.
      if (result.value.kind === 'scan' || !this.mayPrefetch) return false;
      allowance.bytes -= weight = weightOf(result.value);
    }
    return false;
  }

  async next(): Promise<Page | undefined> {
    this.signal.throwIfAborted();
    this.mayPrefetch = false;
    const early = this.ahead.shift();
    early?.release();
    const next = await untilAborted(early?.next ?? this.pull(), this.signal);
    this.isDone = next.done === true;
    return next.done ? undefined : next.value;
  }

  /** Ends a source whose remaining rows are not wanted. Unlike `close`, it passes on a failure. */
  async stop(): Promise<void> {
    this.isDone = true;
    await untilAborted(Promise.resolve(this.iterator?.return?.()), this.signal);
  }

  async close(): Promise<void> {
    this.mayPrefetch = false;
    for (const early of this.ahead.splice(0)) early.release();
    if (this.isDone) return;
    this.isDone = true;
    await withinGrace(this.iterator?.return?.());
  }

  private async pull(): Promise<IteratorResult<Page>> {
    this.iterator ??= this.open()[Symbol.asyncIterator]();
    return this.iterator.next();
  }
}
