import {
  deriveContext,
  pageLength,
  type ArrowPage,
  type InternalReadContext,
  type Page,
  type RowsPage,
} from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';

/** Starts one reading of a source and the steps that follow it so far. */
export type ReadPages = (context: InternalReadContext) => AsyncIterable<Page>;

/** The kinds of page that user code can be shown. */
export type UserPage = RowsPage | ArrowPage;

/** Turns the pages that are meant for DuckDB into rows, and passes on the others. */
export async function* userPages(pages: AsyncIterable<Page>): AsyncGenerator<UserPage> {
  for await (const page of pages) {
    if (page.kind === 'rows' || page.kind === 'arrow') yield page;
    else yield* page.rows();
  }
}

/** Keeps a source from being read in shards. A step needs this if its result depends on more than one page. */
export const withoutSharding =
  (read: ReadPages): ReadPages =>
  (context) =>
    read({ ...context, sharding: { phase: 'off' } });

/** Reads the steps before one that looks at rows. They lose the hints that only hold for the last step. */
export async function* readEarlierSteps(
  read: ReadPages,
  context: InternalReadContext,
  signal: AbortSignal,
  filterKeys?: readonly string[],
): AsyncGenerator<Page> {
  let hasEnded = false;
  const upstream = deriveContext(context, {
    signal,
    filterKeys,
    hints: { isDirect: false, cursor: undefined, comparison: undefined },
    report: { describe: (table) => context.report.describe({ ...table, isTransformed: true }) },
  });
  try {
    yield* read(upstream);
    hasEnded = true;
  } finally {
    if (!hasEnded) context.report.stoppedEarly();
  }
}

/** Like `readEarlierSteps`, with each page in a form that user code can be shown. */
export function readUpstream(
  read: ReadPages,
  context: InternalReadContext,
  signal: AbortSignal = context.signal,
): AsyncGenerator<UserPage> {
  return userPages(readEarlierSteps(read, context, signal));
}

function holdsFiles(page: UserPage): boolean {
  const first = page.kind === 'rows' ? (page.rows[0] as { readBytes?: unknown } | null | undefined) : undefined;
  return typeof first?.readBytes === 'function';
}

/**
 * Reads the earlier steps, for a step that runs the user's code, and tells the trace what that code is given. Work is
 * shared out by pages, so under `.parallelize()` each file becomes a page: twenty files would otherwise be one task.
 */
export async function* readForStep(
  read: ReadPages,
  context: InternalReadContext,
  signal: AbortSignal,
): AsyncGenerator<UserPage> {
  for await (const page of readUpstream(read, context, signal)) {
    const areFiles = holdsFiles(page);
    const tasks =
      areFiles && context.hints.parallelism > 1
        ? Array.from({ length: pageLength(page) }, (_, index) => slicePage(page, index, index + 1))
        : [page];
    context.tally(areFiles ? 'stepFilePages' : 'stepPages', tasks.length);
    context.tally(areFiles ? 'stepFiles' : 'stepRows', pageLength(page));
    yield* tasks;
  }
}

export { pageLength };

/** Gives a page as user code sees it. The array is a copy, which that code may sort or empty. */
export const toUserContent = (page: UserPage): unknown[] | RecordBatch =>
  page.kind === 'rows' ? page.rows.slice() : page.batch;

/** Gives the pages that have rows, as user code sees them. */
export async function* toUserContents(
  pages: AsyncIterable<UserPage> | Iterable<UserPage>,
): AsyncGenerator<unknown[] | RecordBatch> {
  for await (const page of pages) if (pageLength(page) > 0) yield toUserContent(page);
}

export function slicePage(page: UserPage, start: number, end: number): UserPage {
  if (start === 0 && end >= pageLength(page)) return page;
  if (page.kind === 'arrow')
    return { kind: 'arrow', batch: page.batch.slice(start, Math.min(end, page.batch.numRows)) };
  const { locate } = page;
  return { ...page, rows: page.rows.slice(start, end), locate: locate && ((index): string => locate(start + index)) };
}

/** Whether two pages can become one without a row losing its types or its position. */
export function canJoin(a: RowsPage, b: RowsPage): boolean {
  return !a.locate === !b.locate && (a.fields === b.fields || JSON.stringify(a.fields) === JSON.stringify(b.fields));
}

/** Makes one page from several that pass `canJoin`. No pages make an empty one. */
export function joinPages(pages: readonly RowsPage[]): RowsPage {
  const [first] = pages;
  if (!first) return { kind: 'rows', rows: [] };
  if (pages.length === 1) return first;
  const rows: unknown[] = [];
  for (const page of pages) for (const row of page.rows) rows.push(row);
  const locate = (index: number): string => {
    let start = 0;
    for (const page of pages) {
      if (page.locate && index < start + page.rows.length) return page.locate(index - start);
      start += page.rows.length;
    }
    throw new RangeError(`The page has no row ${index}.`);
  };
  return { ...first, rows, locate: first.locate && locate };
}
