import { errorMessage, PipelineError, toRowsPage, type InternalReadContext, type RowsPage } from '@millrace/core';
import { orderedFlatMap } from './ordered.js';
import {
  canJoin,
  joinPages,
  readUpstream,
  readForStep,
  pageLength,
  slicePage,
  type ReadPages,
  type UserPage,
} from './pages.js';
import { scoped } from './scope.js';

type RowFunction = (row: unknown) => unknown;

const isThenable = (value: unknown): value is PromiseLike<unknown> =>
  typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';

async function applyToRows(step: string, page: RowsPage, apply: RowFunction, signal: AbortSignal): Promise<unknown[]> {
  const results: unknown[] = [];
  try {
    for (const row of page.rows) {
      const result = apply(row);
      if (isThenable(result)) {
        results.push(await result);
        signal.throwIfAborted();
      } else results.push(result);
    }
    return results;
  } catch (error) {
    if (signal.aborted || !page.locate || error instanceof PipelineError) throw error;
    throw new PipelineError(
      'SOURCE_FAILED',
      `The function given to ${step} failed at ${page.locate(results.length)}: ${errorMessage(error)}`,
      { cause: error },
    );
  }
}

function rowStep(
  step: string,
  read: ReadPages,
  apply: RowFunction,
  combine: (page: RowsPage, results: unknown[], context: InternalReadContext) => RowsPage,
): ReadPages {
  // A filter over files only picks them, so they need not be shared out or counted as read.
  const readInput = step === '.map()' ? readForStep : readUpstream;
  return (context) => {
    async function* each(given: UserPage, signal: AbortSignal): AsyncGenerator<RowsPage> {
      const page = toRowsPage(given);
      yield combine(page, await applyToRows(step, page, apply, signal), context);
    }
    return orderedFlatMap(
      (signal) => readInput(read, context, signal),
      context.hints.parallelism,
      each,
      context.signal,
    );
  };
}

export function mapRows(read: ReadPages, change: RowFunction): ReadPages {
  return rowStep('.map()', read, change, (page, rows) => ({ ...page, rows }));
}

export function filterRows(read: ReadPages, keeps: RowFunction): ReadPages {
  return rowStep('.filter()', read, keeps, (page, results, { files }) => {
    const { rows, locate } = page;
    const kept: number[] = [];
    for (let index = 0; index < results.length; index++) {
      if (results[index]) kept.push(index);
      else files.loaded?.leaveOut(rows[index]);
    }
    return {
      ...page,
      rows: kept.map((index) => rows[index]),
      locate: locate && ((index): string => locate(kept[index]!)),
    };
  });
}

export function chunkRows(read: ReadPages, size: number): ReadPages {
  return async function* (context) {
    let held: RowsPage[] = [];
    let count = 0;
    const release = (): RowsPage => {
      const page = joinPages(held);
      held = [];
      count = 0;
      return page;
    };
    for await (const page of readUpstream(read, context)) {
      const [firstHeld] = held;
      if (firstHeld && (page.kind === 'arrow' || !canJoin(firstHeld, page))) yield release();
      // A page with no rows may still declare columns.
      if (pageLength(page) === 0 && count === 0) yield page;
      for (let start = 0; start < pageLength(page);) {
        const slice = slicePage(page, start, start + size - count);
        start += pageLength(slice);
        if (slice.kind === 'arrow') yield slice;
        else {
          held.push(slice);
          count += slice.rows.length;
          if (count === size) yield release();
        }
      }
    }
    if (count > 0) yield release();
  };
}

export function limitRows(read: ReadPages, maxRows: number): ReadPages {
  return async function* (context) {
    let remaining = maxRows;
    if (remaining === 0) return;
    for await (const page of scoped(context.signal, (signal) => readUpstream(read, context, signal))) {
      yield slicePage(page, 0, remaining);
      remaining -= pageLength(page);
      if (remaining <= 0) return;
    }
  };
}
