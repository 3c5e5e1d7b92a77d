import { toRowsPage, type InternalReadContext, type Page } from '@millrace/core';
import type { Flow } from './flow.js';
import { readAbove, unsplit, type Read } from './pages.js';
import { scoped } from './scope.js';

/** Turns the pages of the step above, such as lists of files, into pages of rows. */
type ReadInputs<In> = (pages: AsyncIterable<readonly In[]>, context: InternalReadContext) => AsyncIterable<Page>;

/** A reader as `Flow.pipe` sees it. `Output` is the `Flow` that it gives. */
export interface ReaderStep<In, Output> {
  readonly kind: 'millrace.reader';
  /** Never set: it carries the types. */
  readonly '~types'?: (input: In) => Output;
  /** @internal */
  readonly read: ReadInputs<In>;
  /** @internal */
  readonly needsAllPages: boolean;
}

/**
 * A step for `Flow.pipe` that turns rows of `In`, such as files, into rows of `Out`. `OutPage` is what user code sees
 * as one of its pages: an array, or an Arrow `RecordBatch`.
 */
export interface Reader<In, Out, OutPage = Out[]> extends ReaderStep<In, Flow<Out, OutPage>> {}

/**
 * `read` gets the context of whatever reads from it, so it may yield `scan` and `jsonl` pages when that is direct.
 * A reader that `needsAllPages` keeps its source from being read in shards.
 */
export function defineReader<In, Out, OutPage = Out[]>(
  read: ReadInputs<In>,
  { needsAllPages = false }: { needsAllPages?: boolean } = {},
): Reader<In, Out, OutPage> {
  return { kind: 'millrace.reader', read, needsAllPages };
}

export const isReader = (step: unknown): step is Reader<unknown, unknown> =>
  typeof step === 'object' && step !== null && 'kind' in step && step.kind === 'millrace.reader';

export function pipeReader(read: Read, reader: Reader<unknown, unknown>): Read {
  async function* inputs(context: InternalReadContext): AsyncGenerator<readonly unknown[]> {
    for await (const page of scoped(context.signal, (signal) => readAbove(read, context, signal))) {
      const { rows } = toRowsPage(page);
      if (rows.length > 0) yield rows;
    }
  }
  const piped: Read = (context) => reader.read(inputs(context), context);
  return reader.needsAllPages ? unsplit(piped) : piped;
}
