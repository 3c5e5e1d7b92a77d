import type { RecordBatch, Table } from 'apache-arrow';
import { splitBudget } from './budget.js';
import { PipelineError } from './errors.js';
import type { ArrowPage, Page, RowsPage } from './page.js';
import { isPageSource, READ_PAGES, type InternalReadContext } from './read-context.js';
import type { Settings } from './settings.js';
import { estimateBytes } from './estimate-bytes.js';

/** Single rows travel together in pages of at most this many. */
const MAX_SINGLE_ROWS = 1000;

const ARROW_TABLE = Symbol.for('apache-arrow/Table');
const ARROW_BATCH = Symbol.for('apache-arrow/RecordBatch');

// This goes by Arrow's symbols and not by its classes, since the user's apache-arrow may be another copy.
function isArrow(item: unknown): item is RecordBatch | Table {
  return typeof item === 'object' && item !== null && (ARROW_TABLE in item || ARROW_BATCH in item);
}

/** Gives the pages of an item that is an array or Arrow data, or `undefined` for a single row. */
export function itemToPages(item: unknown): (RowsPage | ArrowPage)[] | undefined {
  if (Array.isArray(item)) return [{ kind: 'rows', rows: item }];
  if (!isArrow(item)) return undefined;
  return ('batches' in item ? item.batches : [item]).map((batch) => ({ kind: 'arrow', batch }));
}

/** Gathers single rows into pages, of fewer rows when they are large. */
class SingleRowBuffer {
  private rows: unknown[] = [];
  private bytes = 0;
  private readonly maxRows: number;
  private readonly maxBytes: number;

  constructor(settings: Settings) {
    this.maxRows = Math.min(MAX_SINGLE_ROWS, settings.pageSize);
    this.maxBytes = splitBudget(settings).page;
  }

  /** Adds a row, and tells whether the page is full. */
  add(row: unknown): boolean {
    this.rows.push(row);
    // Every row is measured, since very large ones may start at any point.
    this.bytes += estimateBytes(row);
    return this.rows.length >= this.maxRows || this.bytes >= this.maxBytes;
  }

  take(): Page[] {
    const { rows } = this;
    this.rows = [];
    this.bytes = 0;
    return rows.length > 0 ? [{ kind: 'rows', rows }] : [];
  }
}

function* pageIterable(items: Iterable<unknown>, buffer: SingleRowBuffer): Generator<Page> {
  try {
    for (const item of items) {
      const pages = itemToPages(item);
      if (pages) yield* [...buffer.take(), ...pages];
      else if (buffer.add(item)) yield* buffer.take();
    }
  } catch (error) {
    // The rows before an error come before it, since a later step may catch it.
    yield* buffer.take();
    throw error;
  }
  yield* buffer.take();
}

/** How long a single row waits for more rows, so that a slow producer's rows still reach its transformers. */
const SINGLE_ROW_WAIT_MS = 50;

/** Pages an async iterable. It sets one timer for each page, and none for each row. */
class AsyncPager {
  private readonly iterator: AsyncIterator<unknown>;
  private hasEnded = false;
  /** When the buffered rows must go out, in milliseconds since 1970. */
  private deadline = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    items: AsyncIterable<unknown>,
    private readonly buffer: SingleRowBuffer,
  ) {
    this.iterator = items[Symbol.asyncIterator]();
  }

  async *pages(): AsyncGenerator<Page> {
    try {
      while (!this.hasEnded) {
        let wake = (): void => {};
        const isReady = new Promise<void>((resolve) => (wake = resolve));
        const filling = this.fill(wake);
        filling.then(wake, wake);
        await isReady;
        clearTimeout(this.timer);
        // The source may still be working on an item. `fill` stops after that one, which keeps backpressure.
        this.deadline = 0;
        yield* this.buffer.take();
        // An error of the source is thrown here, after the rows that came before it.
        const pages = await filling;
        yield* [...this.buffer.take(), ...pages];
      }
    } finally {
      if (!this.hasEnded) await this.iterator.return?.();
    }
  }

  /** Pulls single rows until their page is full or due. If an array or Arrow data ends the page, gives its pages. */
  private async fill(onDeadline: () => void): Promise<Page[]> {
    const { iterator, buffer } = this;
    for (let isFirst = true; ; isFirst = false) {
      let next: IteratorResult<unknown>;
      try {
        next = await iterator.next();
      } catch (error) {
        this.hasEnded = true;
        throw error;
      }
      if (next.done) {
        this.hasEnded = true;
        return [];
      }
      const pages = itemToPages(next.value);
      if (pages) return pages;
      if (buffer.add(next.value)) return [];
      if (isFirst) {
        this.deadline = Date.now() + SINGLE_ROW_WAIT_MS;
        this.timer = setTimeout(onDeadline, SINGLE_ROW_WAIT_MS);
      }
      // The clock is checked too, since a source that computes without I/O never lets a timer fire.
      if (Date.now() >= this.deadline) return [];
    }
  }
}

/**
 * Turns what a resource returns, except an Observable, into pages. It pulls only when asked for a page, and ending
 * the iteration closes the source.
 */
export async function* toPages(pending: unknown, context: InternalReadContext): AsyncGenerator<Page> {
  // A Flow may be a thenable, and awaiting that would read it outside the pipeline.
  const data: unknown = isPageSource(pending) ? pending : await pending;
  if (isPageSource(data)) return yield* data[READ_PAGES](context);
  if (isArrow(data)) return yield* itemToPages(data) ?? [];
  if (typeof data === 'object' && data !== null) {
    if (Symbol.asyncIterator in data)
      return yield* new AsyncPager(data as AsyncIterable<unknown>, new SingleRowBuffer(context.settings)).pages();
    if (Symbol.iterator in data)
      return yield* pageIterable(data as Iterable<unknown>, new SingleRowBuffer(context.settings));
  }
  const found = data === undefined || data === null ? String(data) : `a single ${typeof data}`;
  throw new PipelineError(
    'INVALID_SOURCE',
    `Expected an array, an iterable, an Observable or a Flow of rows, but got ${found}. ` +
      'To load one row, put it in an array.',
  );
}
