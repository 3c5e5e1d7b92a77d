import { estimateBytes, type Page } from '@millrace/core';
import { setImmediate } from 'node:timers/promises';
import { untilAborted, waitWithinGrace } from './stopping.js';

/** A source may be 64 pages ahead of the writer. Reading ahead takes half of those. */
const MAX_PAGES_AHEAD = 32;

/** The memory that the resources waiting for their turn may still fill, between them. */
export interface PrefetchAllowance {
  bytes: number;
}

/** A page that was asked of the source before its turn. */
interface PrefetchedPage {
  readonly result: Promise<IteratorResult<Page>>;
  /** Gives the page's memory back to the allowance. */
  release(): void;
}

function estimatePageBytes(page: Page): number {
  if (page.kind === 'scan') return 0;
  if (page.kind === 'jsonl') return page.bytes.length;
  if (page.kind === 'arrow') return page.batch.data.byteLength;
  try {
    return estimateBytes(page.rows);
  } catch {
    // A row's getter threw. It will again when the row is written, and fail its own resource.
    return 0;
  }
}

/** A source may fill the same array again once it is asked for more, so a page that waits needs its own. */
function copyRows(result: IteratorResult<Page>): IteratorResult<Page> {
  if (result.done || result.value.kind !== 'rows') return result;
  return { value: { ...result.value, rows: result.value.rows.slice() } };
}

/** The pages of one invocation of a resource's function. Reading can pause between commits, and start early. */
export class PageReader {
  isDone = false;
  private iterator: AsyncIterator<Page> | undefined;
  private readonly prefetched: PrefetchedPage[] = [];
  private mayPrefetch = true;

  constructor(
    private readonly open: () => AsyncIterable<Page>,
    private readonly signal: AbortSignal,
  ) {}

  /**
   * Reads ahead until the first call of `next`, and tells whether the source has ended. It never rejects: a failure
   * waits for its turn like a page.
   */
  async prefetch(allowance: PrefetchAllowance): Promise<boolean> {
    while (true) {
      // The resource whose turn it is goes first, at each step.
      await setImmediate();
      const hasRoom = this.prefetched.length < MAX_PAGES_AHEAD && allowance.bytes > 0;
      if (!this.mayPrefetch || this.signal.aborted || !hasRoom) return false;

      let heldBytes = 0;
      const pending = this.pull().then(copyRows);
      this.prefetched.push({ result: pending, release: () => (allowance.bytes += heldBytes) });
      const result = await pending.catch(() => undefined);
      if (!result || result.done) return true;
      // A scan's temporary files last only until the next page is asked for.
      if (result.value.kind === 'scan' || !this.mayPrefetch) return false;
      heldBytes = estimatePageBytes(result.value);
      allowance.bytes -= heldBytes;
    }
  }

  /** Gives `undefined` once the source has ended. */
  async next(): Promise<Page | undefined> {
    this.signal.throwIfAborted();
    this.mayPrefetch = false;
    const prefetched = this.prefetched.shift();
    prefetched?.release();
    const result = await untilAborted(prefetched?.result ?? this.pull(), this.signal);
    this.isDone = result.done === true;
    return result.done ? undefined : result.value;
  }

  /** Ends a source whose remaining rows are not wanted. Unlike `close`, it passes on a failure. */
  async stop(): Promise<void> {
    this.isDone = true;
    await untilAborted(Promise.resolve(this.iterator?.return?.()), this.signal);
  }

  async close(): Promise<void> {
    this.mayPrefetch = false;
    for (const prefetched of this.prefetched.splice(0)) prefetched.release();
    if (this.isDone) return;
    this.isDone = true;
    await waitWithinGrace(this.iterator?.return?.());
  }

  private async pull(): Promise<IteratorResult<Page>> {
    this.iterator ??= this.open()[Symbol.asyncIterator]();
    return this.iterator.next();
  }
}
