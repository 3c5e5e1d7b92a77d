import { toRowsPage, type Page, type InternalReadContext } from '@millrace/core';
import type { Flow } from './flow.js';
import { readAbove, unsplit, type Read } from './pages.js';
import { scoped } from './scope.js';

const READER: unique symbol = Symbol.for('millrace.reader');
const NEEDS_ALL_PAGES: unique symbol = Symbol.for('millrace.needsAllPages');

export interface ReaderStep<In, Output> {
  readonly [READER]: (pages: AsyncIterable<readonly In[]>, context: InternalReadContext) => AsyncIterable<Page>;
  readonly [NEEDS_ALL_PAGES]?: boolean;
  /** Never set: it carries the type. */
  readonly '~output'?: Output;
}

/**
 * A step for `Flow.pipe` that turns rows of `In`, such as files, into rows of `Out`. `OutPage` is what user code sees
 * as one of its pages: an array, or an Arrow `RecordBatch`.
 */
export interface Reader<In, Out, OutPage = Out[]> extends ReaderStep<In, Flow<Out, OutPage>> {}

/**
 * `read` gets the context of whatever reads from it, so it may yield `scan` and `jsonl` pages when that is `direct`.
 * A reader that `needsAllPages` keeps its source from being read in shards.
 */
export function defineReader<In, Out, OutPage = Out[]>(
  read: (pages: AsyncIterable<readonly In[]>, context: InternalReadContext) => AsyncIterable<Page>,
  { needsAllPages = false }: { needsAllPages?: boolean } = {},
): Reader<In, Out, OutPage> {
  return { [READER]: read, [NEEDS_ALL_PAGES]: needsAllPages };
}

export const isReader = (step: unknown): step is Reader<unknown, unknown> =>
  typeof step === 'object' && step !== null && READER in step;

export function pipeReader(read: Read, reader: Reader<unknown, unknown>): Read {
  async function* inputs(context: InternalReadContext): AsyncGenerator<readonly unknown[]> {
    for await (const page of scoped(context.signal, (signal) => readAbove(read, context, signal))) {
      const { rows } = toRowsPage(page);
      if (rows.length > 0) yield rows;
    }
  }
  const piped: Read = (context) => reader[READER](inputs(context), context);
  return reader[NEEDS_ALL_PAGES] ? unsplit(piped) : piped;
}
