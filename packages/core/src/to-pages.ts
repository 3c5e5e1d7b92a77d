import type { RecordBatch, Table } from 'apache-arrow';
import { PipelineError } from './errors.js';
import { isPageSource, READ_PAGES, type ArrowPage, type Page, type ReadContext, type RowsPage } from './page.js';

/** Single rows travel together in pages of at most this many. */
const LOOSE_ROWS = 1000;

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

function* pagesOfIterable(items: Iterable<unknown>, limit: number): Generator<Page> {
  let rows: unknown[] = [];
  for (const item of items) {
    const pages = pagesOfItem(item);
    if (!pages && rows.push(item) < limit) continue;
    if (rows.length > 0) yield { kind: 'rows', rows };
    rows = [];
    if (pages) yield* pages;
  }
  if (rows.length > 0) yield { kind: 'rows', rows };
}

/** How long single rows wait for company, so that a slow producer's rows still reach its transformers. */
const LOOSE_ROW_WAIT_MS = 50;

async function* pagesOfAsyncIterable(items: AsyncIterable<unknown>, limit: number): AsyncGenerator<Page> {
  let rows: unknown[] = [];
  let due = 0;
  for await (const item of items) {
    const pages = pagesOfItem(item);
    if (!pages) {
      if (rows.length === 0) due = Date.now() + LOOSE_ROW_WAIT_MS;
      if (rows.push(item) < limit && Date.now() < due) continue;
    }
    if (rows.length > 0) yield { kind: 'rows', rows };
    rows = [];
    if (pages) yield* pages;
  }
  if (rows.length > 0) yield { kind: 'rows', rows };
}

/**
 * Turns what a resource returns, bar an Observable, into pages. It pulls only when asked for a page, and ending the
 * iteration closes the source.
 */
export async function* toPages(pending: unknown, context: ReadContext): AsyncGenerator<Page> {
  const data: unknown = await pending;
  const limit = Math.min(LOOSE_ROWS, context.settings.pageSize);
  if (isPageSource(data)) return yield* data[READ_PAGES](context);
  if (isArrow(data)) return yield* pagesOfItem(data) ?? [];
  if (typeof data === 'object' && data !== null) {
    if (Symbol.asyncIterator in data) return yield* pagesOfAsyncIterable(data as AsyncIterable<unknown>, limit);
    if (Symbol.iterator in data) return yield* pagesOfIterable(data as Iterable<unknown>, limit);
  }
  const found = data === undefined || data === null ? String(data) : `a single ${typeof data}`;
  throw new PipelineError('INVALID_SOURCE', `Expected an array, an iterable, an Observable or a Flow of rows, but got ${found}. To load one row, put it in an array.`);
}
