import type { Flow } from './flow.js';
import type { ReaderStep, ReadInputs } from './reader.js';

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
