import { formatBytes, itemToPages, PipelineError, estimateBytes, type InternalReadContext } from '@millrace/core';
import type { Observable, Subscription } from 'rxjs';
import type { UserPage } from './pages.js';
import { Monitor, Queue } from './queue.js';
import { Scope } from './scope.js';

/** About how much an Observable may emit ahead of its reader. */
const MAX_BACKLOG_BYTES = 256 * 2 ** 20;
/** Single rows are gathered into pages of at most this many. */
const MAX_SINGLE_ROWS = 1000;
const ENTRY_OVERHEAD_BYTES = 128;

interface BacklogEntry {
  readonly page: UserPage;
  bytes: number;
}

/** What an Observable has emitted and nobody has read yet, as pages. */
export class Backlog implements AsyncIterable<UserPage> {
  readonly #queue: Queue<BacklogEntry>;
  readonly #maxSingleRows: number;
  readonly #label: (page: UserPage) => UserPage;
  #bytes = 0;
  #overflow: PipelineError | undefined;
  /** Counts the Observable's items. */
  emitted = 0;
  /** The last page, while single rows may still join it. */
  #openPage: { entry: BacklogEntry; rows: unknown[] } | undefined;

  /** `label` adds what is known of a page's origin at the time that it is emitted. */
  constructor(monitor: Monitor, context: InternalReadContext, label: (page: UserPage) => UserPage = (page) => page) {
    this.#queue = new Queue(monitor);
    this.#maxSingleRows = Math.min(MAX_SINGLE_ROWS, context.settings.pageSize);
    this.#label = label;
  }

  get depth(): number {
    return this.#queue.depth;
  }

  async collect(items: Observable<unknown>): Promise<Subscription> {
    const { tap } = await import('rxjs');
    // Throwing inside the chain unsubscribes, which stops even a source that never returns from `subscribe`.
    return items
      .pipe(tap((item) => this.#add(item)))
      .subscribe({ error: (error) => this.#queue.error(error), complete: () => this.#queue.complete() });
  }

  /** Starts a new page for the next single row. */
  endPage(): void {
    this.#openPage = undefined;
  }

  #add(item: unknown): void {
    if (this.#bytes > MAX_BACKLOG_BYTES) {
      this.#overflow = new PipelineError(
        'BACKPRESSURE',
        `An Observable ran more than ${formatBytes(MAX_BACKLOG_BYTES)} ahead of the load, ` +
          'and an Observable cannot be slowed down. Yield the rows from an async generator instead, ' +
          'and move work for each row or page into a @transformer.',
      );
      throw this.#overflow;
    }
    this.emitted++;
    const pages = itemToPages(item);
    if (!pages) return this.#addRow(item);
    this.endPage();
    for (const page of pages) {
      if (page.kind === 'arrow') this.#enqueue(page, page.batch.data.byteLength);
      else this.#enqueue({ kind: 'rows', rows: page.rows.slice() }, estimateBytes(page.rows));
    }
  }

  #addRow(row: unknown): void {
    const bytes = estimateBytes(row);
    if (this.#openPage && this.#openPage.rows.length < this.#maxSingleRows) {
      this.#openPage.rows.push(row);
      this.#openPage.entry.bytes += bytes;
      this.#bytes += bytes;
    } else {
      const rows = [row];
      this.#openPage = { rows, entry: this.#enqueue({ kind: 'rows', rows }, bytes) };
    }
  }

  #enqueue(page: UserPage, bytes: number): BacklogEntry {
    const entry = { page: this.#label(page), bytes: bytes + ENTRY_OVERHEAD_BYTES };
    this.#bytes += entry.bytes;
    this.#queue.next(entry);
    return entry;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<UserPage> {
    for await (const entry of this.#queue) {
      // The overflow comes before the waiting pages, which would be written only to be thrown away.
      if (this.#overflow) throw this.#overflow;
      if (entry === this.#openPage?.entry) this.endPage();
      this.#bytes -= entry.bytes;
      yield entry.page;
    }
  }
}

export async function* readObservable(
  items: Observable<unknown>,
  context: InternalReadContext,
): AsyncGenerator<UserPage> {
  const scope = new Scope(context.signal);
  const backlog = new Backlog(new Monitor(scope.signal), context);
  let subscription: Subscription | undefined;
  try {
    subscription = await backlog.collect(items);
    yield* backlog;
  } finally {
    scope.close();
    subscription?.unsubscribe();
  }
}
