// A transformer's calls often give a row or two each. Joined into larger pages, they cost less to write.
import { estimateBytes, type CallRows, type RowsPage } from '@millrace/core';
import { canJoin, joinPages, type UserPage } from '@millrace/streams';

const MAX_JOINED_ROWS = 1000;
const MAX_JOINED_BYTES = 2 << 20;
const JOIN_WAIT_MS = 50;

/** Asks for the buffered rows to be passed on now. */
export const FLUSH = Symbol('flush');

/** A page that a call gave. Without a page, it marks the end of that call. */
export type TransformerOutput = { readonly page?: UserPage; readonly origin: CallRows } | typeof FLUSH;

export interface JoinedPage {
  readonly page: UserPage;
  readonly origins: readonly CallRows[];
}

class JoinBuffer {
  private pages: RowsPage[] = [];
  private origins: CallRows[] = [];
  private rows = 0;
  private bytes = 0;
  private deadline = 0;
  private timer: NodeJS.Timeout | undefined;
  private wake: ((isDue: boolean) => void) | undefined;

  get isEmpty(): boolean {
    return this.origins.length === 0;
  }

  get isFull(): boolean {
    // Calls that give no rows fill it too. A call has about two origins: its rows and its end.
    const count = Math.max(this.rows, this.origins.length / 2);
    return count >= MAX_JOINED_ROWS || this.bytes >= MAX_JOINED_BYTES || Date.now() >= this.deadline;
  }

  accepts(page: UserPage | undefined): boolean {
    const [first] = this.pages;
    if (!page) return true;
    return page.kind === 'rows' && (!first || canJoin(first, page));
  }

  add(page: RowsPage | undefined, origin: CallRows): void {
    if (this.isEmpty) {
      this.deadline = Date.now() + JOIN_WAIT_MS;
      this.timer = setTimeout(this.expire, JOIN_WAIT_MS);
    }
    this.origins.push(origin);
    if (!page) return;
    this.pages.push(page);
    this.rows += page.rows.length;
    this.bytes += estimateBytes(page.rows[0]) * page.rows.length;
  }

  /** Resolves when the next output has come or failed, or the rows are due, and tells whether it was the latter. */
  isDueBefore(next: Promise<unknown>): Promise<boolean> {
    return new Promise((resolve) => {
      const arrive = (): void => resolve(false);
      this.wake = resolve;
      next.then(arrive, arrive);
    });
  }

  private readonly expire = (): void => {
    this.deadline = 0;
    this.wake?.(true);
  };

  release(): JoinedPage {
    clearTimeout(this.timer);
    const { pages, origins } = this;
    this.pages = [];
    this.origins = [];
    this.rows = 0;
    this.bytes = 0;
    return { page: joinPages(pages), origins };
  }
}

export async function* joinOutputs(outputs: AsyncIterable<TransformerOutput, void>): AsyncGenerator<JoinedPage> {
  const buffer = new JoinBuffer();
  const iterator = outputs[Symbol.asyncIterator]();
  try {
    for (;;) {
      const pending = iterator.next();
      // Rows must not wait for a slow call, since their own transformers wait for them.
      if (!buffer.isEmpty && (await buffer.isDueBefore(pending))) yield buffer.release();
      const { done, value: output } = await pending;
      if (done) return;
      if (!buffer.isEmpty && (output === FLUSH || !buffer.accepts(output.page))) yield buffer.release();
      if (output === FLUSH) continue;
      const { page, origin } = output;
      if (page?.kind === 'arrow') yield { page, origins: [origin] };
      else {
        buffer.add(page, origin);
        if (buffer.isFull) yield buffer.release();
      }
    }
  } finally {
    buffer.release();
    await iterator.return?.();
  }
}
