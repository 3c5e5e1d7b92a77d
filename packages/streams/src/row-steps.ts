import { errorMessage, PipelineError, toRowsPage, type InternalReadContext, type RowsPage } from '@millrace/core';
import { orderedFlatMap } from './ordered.js';
import {
  canJoin,
  joinPages,
  readAbove,
  readForStep,
  pageLength,
  slicePage,
  type Read,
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
  read: Read,
  apply: RowFunction,
  combine: (page: RowsPage, results: unknown[], context: InternalReadContext) => RowsPage,
): Read {
  // A filter over files picks them, and does not read them.
  const above = step === '.map()' ? readForStep : readAbove;
  return (context) => {
    async function* each(given: UserPage, signal: AbortSignal): AsyncGenerator<RowsPage> {
      const page = toRowsPage(given);
      yield combine(page, await applyToRows(step, page, apply, signal), context);
    }
    return orderedFlatMap((signal) => above(read, context, signal), context.hints.parallelism, each, context.signal);
  };
}

export function mapRows(read: Read, change: RowFunction): Read {
  return rowStep('.map()', read, change, (page, rows) => ({ ...page, rows }));
}

export function filterRows(read: Read, keeps: RowFunction): Read {
  return rowStep('.filter()', read, keeps, (page, verdicts, { files }) => {
    const { rows, locate } = page;
    const kept: number[] = [];
    for (let index = 0; index < verdicts.length; index++) {
      if (verdicts[index]) kept.push(index);
      else files.loaded?.leaveOut(rows[index]);
    }
    return {
      ...page,
      rows: kept.map((index) => rows[index]),
      locate: locate && ((index): string => locate(kept[index]!)),
    };
  });
}

export function chunkRows(read: Read, size: number): Read {
  return async function* (context) {
    let held: RowsPage[] = [];
    let count = 0;
    const release = (): RowsPage => {
      const page = joinPages(held);
      held = [];
      count = 0;
      return page;
    };
    for await (const page of readAbove(read, context)) {
      if (count > 0 && (page.kind === 'arrow' || !canJoin(held[0]!, page))) yield release();
      // A page with no rows may still declare columns.
      if (pageLength(page) === 0 && count === 0) yield page;
      for (let start = 0; start < pageLength(page);) {
        const piece = slicePage(page, start, start + size - count);
        start += pageLength(piece);
        if (piece.kind === 'arrow') yield piece;
        else {
          held.push(piece);
          count += piece.rows.length;
          if (count === size) yield release();
        }
      }
    }
    if (count > 0) yield release();
  };
}

export function limitRows(read: Read, most: number): Read {
  return async function* (context) {
    let left = most;
    if (left === 0) return;
    for await (const page of scoped(context.signal, (signal) => readAbove(read, context, signal))) {
      yield slicePage(page, 0, left);
      left -= pageLength(page);
      if (left <= 0) return;
    }
  };
}
