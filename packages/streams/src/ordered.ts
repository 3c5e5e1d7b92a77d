import { Monitor, Queue } from './queue.js';
import { Scope } from './scope.js';

/** How many results one item may hold ready before its turn. */
const MAX_RESULTS_AHEAD = 4;

type Sequence<T> = AsyncIterable<T> | Iterable<T>;
type MapItem<T, R> = (item: T, signal: AbortSignal) => AsyncIterable<R>;

/**
 * Runs `each` for up to `concurrency` items at once, and yields the results as running them one by one would: in
 * order, with an error in its turn. However the iteration ends, the signal given to `each` aborts and every
 * iterator has closed by then.
 *
 * `items` may be a function, which opens them under a signal that aborts as soon as no more are wanted.
 *
 * `window` is how many items may be started and not yet consumed. Upstream `concurrency`, finished items wait for a
 * slow one without holding up the next.
 */
export function orderedFlatMap<T, R>(
  items: AsyncIterable<T> | Iterable<T> | ((signal: AbortSignal) => AsyncIterable<T> | Iterable<T>),
  concurrency: number,
  each: (item: T, signal: AbortSignal) => AsyncIterable<R>,
  signal: AbortSignal,
  window: number = concurrency,
): AsyncIterable<R> {
  const open = typeof items === 'function' ? items : (): Sequence<T> => items;
  return concurrency > 1 ? concurrently(open, concurrency, window, each, signal) : serially(open, each, signal);
}

async function* serially<T, R>(
  open: (signal: AbortSignal) => Sequence<T>,
  each: MapItem<T, R>,
  signal: AbortSignal,
): AsyncGenerator<R> {
  const scope = new Scope(signal);
  try {
    for await (const item of open(scope.signal)) {
      signal.throwIfAborted();
      for await (const result of each(item, scope.signal)) {
        yield result;
        signal.throwIfAborted();
      }
    }
  } finally {
    scope.close();
  }
}

async function* concurrently<T, R>(
  open: (signal: AbortSignal) => Sequence<T>,
  concurrency: number,
  window: number,
  each: MapItem<T, R>,
  signal: AbortSignal,
): AsyncGenerator<R> {
  const scope = new Scope(signal);
  const monitor = new Monitor(scope.signal);
  const resultQueues = new Queue<Queue<R>>(monitor);
  const running = new Set<Promise<void>>();
  let unconsumed = 0;
  let hasFailed = false;

  async function run(item: T, results: Queue<R>): Promise<void> {
    try {
      for await (const result of each(item, scope.signal)) {
        results.next(result);
        await monitor.until(() => results.depth < MAX_RESULTS_AHEAD);
      }
      results.complete();
    } catch (error) {
      hasFailed = true;
      results.error(error);
    }
  }

  async function feed(): Promise<void> {
    for await (const item of open(scope.signal)) {
      scope.signal.throwIfAborted();
      const results = new Queue<R>(monitor);
      const task = run(item, results).then(() => {
        running.delete(task);
        monitor.notify();
      });
      running.add(task);
      unconsumed++;
      resultQueues.next(results);
      await monitor.until(() => !hasFailed && running.size < concurrency && unconsumed < window);
    }
    resultQueues.complete();
  }

  const feeding = feed().catch((error: unknown) => resultQueues.error(error));
  try {
    for await (const results of resultQueues) {
      yield* results;
      unconsumed--;
      monitor.notify();
    }
  } finally {
    scope.close();
    await feeding;
    await Promise.all(running);
  }
}
