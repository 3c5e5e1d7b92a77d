import { toRowsPage, type InternalReadContext, type Page } from '@millrace/core';
import { readUpstream, withoutSharding, type ReadPages } from './pages.js';
import { scoped } from './scope.js';

/** Turns the pages of the step before it, such as lists of files, into pages of rows. */
export type ReadInputs<In> = (pages: AsyncIterable<readonly In[]>, context: InternalReadContext) => AsyncIterable<Page>;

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

export const isReader = (step: unknown): step is ReaderStep<unknown, unknown> =>
  typeof step === 'object' && step !== null && 'kind' in step && step.kind === 'millrace.reader';

export function pipeReader(read: ReadPages, reader: ReaderStep<unknown, unknown>): ReadPages {
  async function* inputs(context: InternalReadContext): AsyncGenerator<readonly unknown[]> {
    for await (const page of scoped(context.signal, (signal) => readUpstream(read, context, signal))) {
      const { rows } = toRowsPage(page);
      if (rows.length > 0) yield rows;
    }
  }
  const piped: ReadPages = (context) => reader.read(inputs(context), context);
  return reader.needsAllPages ? withoutSharding(piped) : piped;
}
