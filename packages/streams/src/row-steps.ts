import {
  errorMessage,
  PipelineError,
  toRowsPage,
  type InternalReadContext,
  type Page,
  type RowsPage,
} from '@millrace/core';
import { orderedFlatMap } from './ordered.js';
import {
  canJoin,
  joinPages,
  readEarlierSteps,
  readUpstream,
  readForStep,
  pageLength,
  slicePage,
  type ReadPages,
  type UserPage,
} from './pages.js';
import { findReadKeys } from './read-keys.js';
import { scoped } from './scope.js';
import { avoidSlowSpread } from './slow-spread.js';

type RowFunction = (row: unknown) => unknown;

/** V8 starts to learn from a function's values only once it has run for a while. */
const WARM_UP_CALLS = 50;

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
      if (results.length === WARM_UP_CALLS) avoidSlowSpread(row, results.at(-1), page.rows[WARM_UP_CALLS]);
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

function keepRows(page: RowsPage, results: readonly unknown[], { files }: InternalReadContext): RowsPage {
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
}

/** Offers a reader the keys that a filter reads. It may then give scans, whose other columns never become rows. */
async function* filterScans(
  read: ReadPages,
  keeps: RowFunction,
  keys: readonly string[],
  context: InternalReadContext,
): AsyncGenerator<Page> {
  const filterKeys = [...keys, ...(context.filterKeys ?? [])];
  const test = (page: RowsPage): Promise<unknown[]> => applyToRows('.filter()', page, keeps, context.signal);
  for await (const given of scoped(context.signal, (signal) => readEarlierSteps(read, context, signal, filterKeys))) {
    if (given.kind === 'scan') {
      const kept = await given.filter(keys, test);
      // A scan without rows would make its table, which a filter of whole rows does not.
      yield kept.rowCount > 0 ? kept : { kind: 'rows', rows: [], fields: kept.fields };
      continue;
    }
    for (const page of given.kind === 'jsonl' ? given.rows() : [toRowsPage(given)])
      yield keepRows(page, await test(page), context);
  }
}

export function filterRows(read: ReadPages, keeps: RowFunction): ReadPages {
  const keys = findReadKeys(keeps);
  const filterWholeRows = rowStep('.filter()', read, keeps, keepRows);
  return (context) => {
    const { isDirect, parallelism } = context.hints;
    // A scan's temporary files go when the next page is asked for, so scans cannot be worked on in parallel.
    const mayGiveScans = (isDirect || context.filterKeys !== undefined) && parallelism === 1;
    return keys && mayGiveScans ? filterScans(read, keeps, keys, context) : filterWholeRows(context);
  };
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
