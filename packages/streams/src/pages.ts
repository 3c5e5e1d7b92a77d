import {
  deriveContext,
  pageLength,
  type ArrowPage,
  type InternalReadContext,
  type Page,
  type RowsPage,
} from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';

export type Read = (context: InternalReadContext) => AsyncIterable<Page>;

/** The kinds of page that user code can be shown. */
export type UserPage = RowsPage | ArrowPage;

export async function* userPages(pages: AsyncIterable<Page>): AsyncGenerator<UserPage> {
  for await (const page of pages) {
    if (page.kind === 'rows' || page.kind === 'arrow') yield page;
    else yield* page.rows();
  }
}

/** For a step whose result depends on more than one page, so that the source above it cannot be read in shards. */
export const unsplit =
  (read: Read): Read =>
  (context) =>
    read({ ...context, sharding: { phase: 'off' } });

/** Reads the steps above one that looks at rows. */
export async function* readAbove(
  read: Read,
  context: InternalReadContext,
  signal: AbortSignal = context.signal,
): AsyncGenerator<UserPage> {
  let hasEnded = false;
  try {
    yield* userPages(read(deriveContext(context, { signal, hints: { isDirect: false, cursor: undefined } })));
    hasEnded = true;
  } finally {
    if (!hasEnded) context.report.stoppedEarly();
  }
}

/**
 * Reads the steps above one that runs the user's code, and tells the trace what that code is given. Workers share
 * pages, so below `.parallelize()` each file is a page: twenty files would otherwise be work for one.
 */
export async function* readForStep(
  read: Read,
  context: InternalReadContext,
  signal: AbortSignal,
): AsyncGenerator<UserPage> {
  for await (const page of readAbove(read, context, signal)) {
    const first = page.kind === 'rows' ? (page.rows[0] as { readBytes?: unknown } | null | undefined) : undefined;
    const areFiles = typeof first?.readBytes === 'function';
    const shares =
      areFiles && context.hints.parallelism > 1
        ? Array.from({ length: pageLength(page) }, (_, at) => slicePage(page, at, at + 1))
        : [page];
    context.tally(areFiles ? 'stepFilePages' : 'stepPages', shares.length);
    context.tally(areFiles ? 'stepFiles' : 'stepRows', pageLength(page));
    yield* shares;
  }
}

export { pageLength };

/** A page as user code sees it. The array is a copy, which that code may sort or empty. */
export const contentOf = (page: UserPage): unknown[] | RecordBatch =>
  page.kind === 'rows' ? page.rows.slice() : page.batch;

/** The contents of the pages that have rows. */
export async function* contentsOf(
  pages: AsyncIterable<UserPage> | Iterable<UserPage>,
): AsyncGenerator<unknown[] | RecordBatch> {
  for await (const page of pages) if (pageLength(page) > 0) yield contentOf(page);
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

/** One page from one or more, of which `canJoin` holds. */
export function joinPages(pages: readonly RowsPage[]): RowsPage {
  const first = pages[0]!;
  if (pages.length === 1) return first;
  const rows: unknown[] = [];
  for (const page of pages) for (const row of page.rows) rows.push(row);
  const locate = (index: number): string => {
    let part = 0;
    while (index >= pages[part]!.rows.length) index -= pages[part++]!.rows.length;
    return pages[part]!.locate!(index);
  };
  return { ...first, rows, locate: first.locate && locate };
}
