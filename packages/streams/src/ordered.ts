import { Monitor, Queue } from './queue.js';
import { Scope } from './scope.js';

/** Results that one item may hold ready before its turn. */
const RESULTS_AHEAD = 4;

/** Items, or a way to open them under a signal that aborts as soon as no more are wanted. */
type Items<T> = Sequence<T> | ((signal: AbortSignal) => Sequence<T>);
type Sequence<T> = AsyncIterable<T> | Iterable<T>;
type Each<T, R> = (item: T, signal: AbortSignal) => AsyncIterable<R>;

/**
 * Runs `each` for up to `concurrency` items at once, and yields the results as running them one by one would: in
 * order, with an error in its turn. However the iteration ends, the signal given to `each` aborts and every
 * iterator has closed by then.
 *
 * `window` is how many items may be started and not yet consumed. Above `concurrency`, finished items wait for a
 * slow one without holding up the next.
 */
export function orderedFlatMap<T, R>(
  items: Items<T>,
  concurrency: number,
  each: Each<T, R>,
  signal: AbortSignal,
  window: number = concurrency,
): AsyncIterable<R> {
  const open = typeof items === 'function' ? items : (): Sequence<T> => items;
  return concurrency > 1 ? concurrently(open, concurrency, window, each, signal) : serially(open, each, signal);
}

async function* serially<T, R>(
  open: (signal: AbortSignal) => Sequence<T>,
  each: Each<T, R>,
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
  each: Each<T, R>,
  signal: AbortSignal,
): AsyncGenerator<R> {
  const scope = new Scope(signal);
  const monitor = new Monitor(scope.signal);
  const turns = new Queue<Queue<R>>(monitor);
  const running = new Set<Promise<void>>();
  let unconsumed = 0;
  let failed = false;

  async function run(item: T, results: Queue<R>): Promise<void> {
    try {
      for await (const result of each(item, scope.signal)) {
        results.next(result);
        await monitor.until(() => results.depth < RESULTS_AHEAD);
      }
      results.complete();
    } catch (error) {
      failed = true;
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
      turns.next(results);
      await monitor.until(() => !failed && running.size < concurrency && unconsumed < window);
    }
    turns.complete();
  }

  const feeding = feed().catch((error: unknown) => turns.error(error));
  try {
    for await (const results of turns) {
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
