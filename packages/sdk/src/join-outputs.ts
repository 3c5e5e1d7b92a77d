// A transformer's calls often give a row or two each. Joined into larger pages, they cost less to write.
import { estimateBytes, type CallRows, type RowsPage } from '@millrace/core';
import { canJoin, joinPages, type UserPage } from '@millrace/streams';

const JOINED_ROWS = 1000;
const JOINED_BYTES = 2 << 20;
const JOIN_WAIT_MS = 50;

/** Asks for what is held to be passed on now. */
export const FLUSH = Symbol('flush');

/** A page of a call, or without a page the end of that call. */
export type Output = { readonly page?: UserPage; readonly origin: CallRows } | typeof FLUSH;

export interface JoinedPage {
  readonly page: UserPage;
  readonly origins: readonly CallRows[];
}

class HeldRows {
  private pages: RowsPage[] = [];
  private origins: CallRows[] = [];
  private rows = 0;
  private bytes = 0;
  private due = 0;
  private timer: NodeJS.Timeout | undefined;
  private wake: ((isDue: boolean) => void) | undefined;

  get isEmpty(): boolean {
    return this.origins.length === 0;
  }

  get isFull(): boolean {
    const count = Math.max(this.rows, this.origins.length / 2);
    return count >= JOINED_ROWS || this.bytes >= JOINED_BYTES || Date.now() >= this.due;
  }

  takes(page: UserPage | undefined): boolean {
    const [first] = this.pages;
    if (!page) return true;
    return page.kind === 'rows' && (!first || canJoin(first, page));
  }

  add(page: RowsPage | undefined, origin: CallRows): void {
    if (this.isEmpty) {
      this.due = Date.now() + JOIN_WAIT_MS;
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
    this.due = 0;
    this.wake?.(true);
  };

  release(): JoinedPage {
    clearTimeout(this.timer);
    const { pages, origins } = this;
    this.pages = [];
    this.origins = [];
    this.rows = this.bytes = 0;
    return { page: pages.length > 0 ? joinPages(pages) : { kind: 'rows', rows: [] }, origins };
  }
}

export async function* joinOutputs(outputs: AsyncIterable<Output, void>): AsyncGenerator<JoinedPage> {
  const held = new HeldRows();
  const iterator = outputs[Symbol.asyncIterator]();
  try {
    for (;;) {
      const pending = iterator.next();
      // Rows must not wait for a slow call, since their own transformers wait for them.
      if (!held.isEmpty && (await held.isDueBefore(pending))) yield held.release();
      const { done, value: output } = await pending;
      if (done) return;
      if (!held.isEmpty && (output === FLUSH || !held.takes(output.page))) yield held.release();
      if (output === FLUSH) continue;
      const { page, origin } = output;
      if (page?.kind === 'arrow') yield { page, origins: [origin] };
      else {
        held.add(page, origin);
        if (held.isFull) yield held.release();
      }
    }
  } finally {
    held.release();
    await iterator.return?.();
  }
}
