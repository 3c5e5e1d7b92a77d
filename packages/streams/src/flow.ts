import {
  createStandaloneContext,
  deriveContext,
  PipelineError,
  READ_PAGES,
  rules,
  wholeNumber,
  type InternalReadContext,
  type OptionRule,
  type Page,
} from '@millrace/core';
import { readData } from './data.js';
import { toUserContents, readUpstream, withoutSharding, type ReadPages } from './pages.js';
import { pipeAll } from './pipe.js';
import { chunkRows, filterRows, limitRows, mapRows } from './row-steps.js';
import { scoped } from './scope.js';
import type { FlowTypes, PageOf, PipeStep, ResourceData, RowOf, StepOutput } from './types.js';

/** The `Flow` of some data, or of a step's output. */
export type FlowOf<Data> = Flow<RowOf<Data>, PageOf<Data>>;

function checkArgument(method: string, argument: unknown, rule: OptionRule): void {
  if (rule.accepts(argument)) return;
  const given = typeof argument === 'number' ? argument : typeof argument;
  throw new PipelineError('INVALID_OPTION', `${method} takes ${rule.expected}, not ${given}.`);
}

/**
 * Rows that move in pages, and only as fast as they are read. Each method gives a new `Flow`, and nothing runs until
 * one is loaded or iterated. `Batch` is the type of a page: an array, or an Arrow `RecordBatch` where the
 * source gives those.
 */
export class Flow<Row = unknown, Batch = Row[]> implements AsyncIterable<Batch> {
  /** Never set: it carries the types. */
  declare readonly '~flow': FlowTypes<Row, Batch>['~flow'];
  readonly #read: ReadPages;

  /** @internal */
  constructor(read: ReadPages) {
    this.#read = read;
  }

  /** Adds readers such as `readCsv()`, RxJS operators over pages, or async generator functions over pages. */
  pipe<A extends StepOutput>(a: PipeStep<Flow<Row, Batch>, A>): FlowOf<A>;
  pipe<A extends StepOutput, B extends StepOutput>(a: PipeStep<Flow<Row, Batch>, A>, b: PipeStep<A, B>): FlowOf<B>;
  pipe<A extends StepOutput, B extends StepOutput, C extends StepOutput>(
    a: PipeStep<Flow<Row, Batch>, A>,
    b: PipeStep<A, B>,
    c: PipeStep<B, C>,
  ): FlowOf<C>;
  pipe<A extends StepOutput, B extends StepOutput, C extends StepOutput, D extends StepOutput>(
    a: PipeStep<Flow<Row, Batch>, A>,
    b: PipeStep<A, B>,
    c: PipeStep<B, C>,
    d: PipeStep<C, D>,
  ): FlowOf<D>;
  pipe<A extends StepOutput, B extends StepOutput, C extends StepOutput, D extends StepOutput, E extends StepOutput>(
    a: PipeStep<Flow<Row, Batch>, A>,
    b: PipeStep<A, B>,
    c: PipeStep<B, C>,
    d: PipeStep<C, D>,
    e: PipeStep<D, E>,
  ): FlowOf<E>;
  pipe(...steps: readonly unknown[]): unknown {
    return new Flow(pipeAll(this.#read, steps));
  }

  /** Changes each row. A promise is awaited. */
  map<Out>(change: (row: Row) => Out): Flow<Awaited<Out>> {
    checkArgument('.map()', change, rules.callable);
    return new Flow(mapRows(this.#read, change as (row: unknown) => unknown));
  }

  /** Keeps the rows for which the function gives a truthy value. A promise is awaited. */
  filter<Kept extends Row>(keeps: (row: Row) => row is Kept): Flow<Kept>;
  filter(keeps: (row: Row) => unknown): Flow<Row>;
  filter(keeps: (row: Row) => unknown): Flow<Row> {
    checkArgument('.filter()', keeps, rules.callable);
    return new Flow(filterRows(this.#read, keeps as (row: unknown) => unknown));
  }

  /** Makes pages of this many rows. A page ends sooner where the rows or an Arrow batch end, or the types change. */
  chunk(rows: number): Flow<Row, Batch> {
    checkArgument('.chunk()', rows, wholeNumber(1));
    return new Flow(withoutSharding(chunkRows(this.#read, rows)));
  }

  /** Stops after this many rows, and closes the source. */
  limit(rows: number): Flow<Row, Batch> {
    checkArgument('.limit()', rows, wholeNumber(0));
    return new Flow(withoutSharding(limitRows(this.#read, rows)));
  }

  /**
   * Lets the earlier steps work on up to `extractParallelism` pages at once. The rows keep their order. An async
   * generator function is then called once for each page, or once for each file if it reads file items.
   */
  parallelize(): Flow<Row, Batch> {
    return new Flow((context) => {
      context.tally('parallelized', 1);
      return this.#read(deriveContext(context, { hints: { parallelism: context.settings.extractParallelism } }));
    });
  }

  /** @internal */
  [READ_PAGES](context: InternalReadContext): AsyncIterable<Page> {
    return this.#read(context);
  }

  /** Reads the pages outside a pipeline, with the default settings and those of the environment. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Batch, void, undefined> {
    const context = createStandaloneContext();
    const pages = scoped(context.signal, (signal) => readUpstream(this.#read, context, signal));
    yield* toUserContents(pages) as AsyncIterable<Batch>;
  }
}

/** Makes a `Flow` of a built-in source's pages. `read` is called anew for each reading. */
export function createFlow<Row, Batch = Row[]>(
  read: (context: InternalReadContext) => AsyncIterable<Page>,
): Flow<Row, Batch> {
  return new Flow(read);
}

/** Makes a `Flow` of anything that a resource may return. */
export function flow<Data extends ResourceData>(data: Data): FlowOf<Data> {
  // A promise that rejects before the first reading must fail that reading, not the process.
  if (data instanceof Promise) data.catch(() => undefined);
  return new Flow((context) => readData(data, context));
}
