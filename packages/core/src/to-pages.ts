import type { RecordBatch, Table } from 'apache-arrow';
import { budgetOf } from './budget.js';
import { PipelineError } from './errors.js';
import { isPageSource, READ_PAGES, type ArrowPage, type Page, type ReadContext, type RowsPage } from './page.js';
import type { Settings } from './settings.js';
import { weigh } from './weigh.js';

/** Single rows travel together in pages of at most this many. */
const LOOSE_ROWS = 1000;
const WEIGH_EVERY = 32;

const ARROW_TABLE = Symbol.for('apache-arrow/Table');
const ARROW_BATCH = Symbol.for('apache-arrow/RecordBatch');

// By mark and not by class: the user's apache-arrow may be another copy than ours.
function isArrow(item: unknown): item is RecordBatch | Table {
  return typeof item === 'object' && item !== null && (ARROW_TABLE in item || ARROW_BATCH in item);
}

/** The pages of an item that is an array or Arrow data, or `undefined` for a single row. */
export function pagesOfItem(item: unknown): (RowsPage | ArrowPage)[] | undefined {
  if (Array.isArray(item)) return [{ kind: 'rows', rows: item }];
  if (!isArrow(item)) return undefined;
  return ('batches' in item ? item.batches : [item]).map((batch) => ({ kind: 'arrow', batch }));
}

/** Gathers single rows into pages, of fewer rows when they are large. */
class LooseRows {
  private rows: unknown[] = [];
  private bytes = 0;
  private rowBytes = 0;
  private readonly mostRows: number;
  private readonly mostBytes: number;

  constructor(settings: Settings) {
    this.mostRows = Math.min(LOOSE_ROWS, settings.pageSize);
    this.mostBytes = budgetOf(settings).page;
  }

  get isEmpty(): boolean {
    return this.rows.length === 0;
  }

  /** Tells whether the page is full. */
  add(row: unknown): boolean {
    if (this.rows.length % WEIGH_EVERY === 0) this.rowBytes = weigh(row);
    return this.rows.push(row) >= this.mostRows || (this.bytes += this.rowBytes) >= this.mostBytes;
  }

  take(): Page[] {
    const { rows } = this;
    [this.rows, this.bytes] = [[], 0];
    return rows.length > 0 ? [{ kind: 'rows', rows }] : [];
  }
}

function* pagesOfIterable(items: Iterable<unknown>, loose: LooseRows): Generator<Page> {
  for (const item of items) {
    const pages = pagesOfItem(item);
    if (pages || loose.add(item)) yield* [...loose.take(), ...(pages ?? [])];
  }
  yield* loose.take();
}

/** How long single rows wait for company, so that a slow producer's rows still reach its transformers. */
const LOOSE_ROW_WAIT_MS = 50;

async function* pagesOfAsyncIterable(items: AsyncIterable<unknown>, loose: LooseRows): AsyncGenerator<Page> {
  let due = 0;
  for await (const item of items) {
    const pages = pagesOfItem(item);
    if (loose.isEmpty) due = Date.now() + LOOSE_ROW_WAIT_MS;
    if (pages || loose.add(item) || Date.now() >= due) yield* [...loose.take(), ...(pages ?? [])];
  }
  yield* loose.take();
}

/**
 * Turns what a resource returns, bar an Observable, into pages. It pulls only when asked for a page, and ending the
 * iteration closes the source.
 */
export async function* toPages(pending: unknown, context: ReadContext): AsyncGenerator<Page> {
  // A Flow may be a thenable, and awaiting that would read it outside the pipeline.
  const data: unknown = isPageSource(pending) ? pending : await pending;
  if (isPageSource(data)) return yield* data[READ_PAGES](context);
  if (isArrow(data)) return yield* pagesOfItem(data) ?? [];
  if (typeof data === 'object' && data !== null) {
    if (Symbol.asyncIterator in data)
      return yield* pagesOfAsyncIterable(data as AsyncIterable<unknown>, new LooseRows(context.settings));
    if (Symbol.iterator in data)
      return yield* pagesOfIterable(data as Iterable<unknown>, new LooseRows(context.settings));
  }
  const found = data === undefined || data === null ? String(data) : `a single ${typeof data}`;
  throw new PipelineError(
    'INVALID_SOURCE',
    `Expected an array, an iterable, an Observable or a Flow of rows, but got ${found}. To load one row, put it in an array.`,
  );
}
