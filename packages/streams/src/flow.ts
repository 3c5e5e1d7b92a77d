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
import { contentsOf, readAbove, unsplit, type Read } from './pages.js';
import { pipeAll } from './pipe.js';
import { chunkRows, filterRows, limitRows, mapRows } from './row-steps.js';
import { scoped } from './scope.js';
import type { FlowOf, ResourceData, Step, StepOutput } from './types.js';

function check(method: string, argument: unknown, rule: OptionRule): void {
  if (rule.accepts(argument)) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `${method} takes ${rule.expected}, not ${typeof argument === 'number' ? argument : typeof argument}.`,
  );
}

/**
 * Rows that move in pages, and only as fast as they are read. Each method gives a new `Flow`, and nothing runs until
 * one is loaded or iterated. `Batch` is the type of a page: an array, or an Arrow `RecordBatch` where the source gives those.
 */
export class Flow<Row = unknown, Batch = Row[]> implements AsyncIterable<Batch> {
  readonly #read: Read;

  /** @internal */
  constructor(read: Read) {
    this.#read = read;
  }

  /** Adds readers such as `readCsv()`, RxJS operators over pages, or async generator functions over pages. */
  pipe<A extends StepOutput>(a: Step<Flow<Row, Batch>, A>): FlowOf<A>;
  pipe<A extends StepOutput, B extends StepOutput>(a: Step<Flow<Row, Batch>, A>, b: Step<A, B>): FlowOf<B>;
  pipe<A extends StepOutput, B extends StepOutput, C extends StepOutput>(
    a: Step<Flow<Row, Batch>, A>,
    b: Step<A, B>,
    c: Step<B, C>,
  ): FlowOf<C>;
  pipe<A extends StepOutput, B extends StepOutput, C extends StepOutput, D extends StepOutput>(
    a: Step<Flow<Row, Batch>, A>,
    b: Step<A, B>,
    c: Step<B, C>,
    d: Step<C, D>,
  ): FlowOf<D>;
  pipe<A extends StepOutput, B extends StepOutput, C extends StepOutput, D extends StepOutput, E extends StepOutput>(
    a: Step<Flow<Row, Batch>, A>,
    b: Step<A, B>,
    c: Step<B, C>,
    d: Step<C, D>,
    e: Step<D, E>,
  ): FlowOf<E>;
  pipe(...steps: readonly unknown[]): unknown {
    return new Flow(pipeAll(this.#read, steps));
  }

  /** Changes each row. A promise is awaited. */
  map<Out>(change: (row: Row) => Out): Flow<Awaited<Out>> {
    check('.map()', change, rules.callable);
    return new Flow(mapRows(this.#read, change as (row: unknown) => unknown));
  }

  /** Keeps the rows for which the function gives a truthy value. A promise is awaited. */
  filter<Kept extends Row>(keeps: (row: Row) => row is Kept): Flow<Kept>;
  filter(keeps: (row: Row) => unknown): Flow<Row>;
  filter(keeps: (row: Row) => unknown): Flow<Row> {
    check('.filter()', keeps, rules.callable);
    return new Flow(filterRows(this.#read, keeps as (row: unknown) => unknown));
  }

  /** Makes pages of this many rows. One is shorter at the end, where the column types change, and where an Arrow batch ends. */
  chunk(rows: number): Flow<Row, Batch> {
    check('.chunk()', rows, wholeNumber(1));
    return new Flow(unsplit(chunkRows(this.#read, rows)));
  }

  /** Stops after this many rows, and closes the source. */
  limit(rows: number): Flow<Row, Batch> {
    check('.limit()', rows, wholeNumber(0));
    return new Flow(unsplit(limitRows(this.#read, rows)));
  }

  /**
   * Lets the steps above work on up to `extractParallelism` pages at once. The rows keep their order. An async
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
    yield* contentsOf(
      scoped(context.signal, (signal) => readAbove(this.#read, context, signal)),
    ) as AsyncIterable<Batch>;
  }
}

/** A `Flow` over a source that makes its own pages. `read` is called anew for each reading. */
export function createFlow<Row, Batch = Row[]>(
  read: (context: InternalReadContext) => AsyncIterable<Page>,
): Flow<Row, Batch> {
  return new Flow(read);
}

/** A `Flow` over anything that a resource may return. */
export function flow<Data extends ResourceData>(data: Data): FlowOf<Data> {
  // A promise that rejects before the first reading must fail that reading, not the process.
  if (data instanceof Promise) data.catch(() => undefined);
  return new Flow((context) => readData(data, context));
}
