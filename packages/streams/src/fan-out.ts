import { Monitor, Queue } from './queue.js';
import { Scope } from './scope.js';

/** How many items may wait for one branch before the source pauses. */
const MAX_WAITING_ITEMS = 2;

/**
 * Reads `items` once and shows each to every branch, at the pace of the slowest. The first failure ends the items
 * of every branch. Settles once the source has closed and every branch has settled.
 */
export async function fanOut<T>(
  items: AsyncIterable<T>,
  branches: readonly ((items: AsyncIterable<T>) => Promise<void>)[],
  signal: AbortSignal,
): Promise<void> {
  const { connectable, Observable } = await import('rxjs');
  const scope = new Scope(signal);
  const monitor = new Monitor(scope.signal);
  const openQueues = new Set<Queue<T>>();
  const tasks: Promise<void>[] = [];
  const start = (task: Promise<void>): void => void tasks.push(task.catch((error: unknown) => scope.close(error)));

  async function pump(subscriber: Pick<Queue<T>, 'next' | 'complete'>): Promise<void> {
    for await (const item of items) {
      subscriber.next(item);
      await monitor.until(() => [...openQueues].every((queue) => queue.depth < MAX_WAITING_ITEMS));
    }
    subscriber.complete();
  }

  const shared = connectable(new Observable<T>((subscriber) => start(pump(subscriber))));
  for (const branch of branches) {
    const queue = new Queue<T>(monitor);
    const subscription = shared.subscribe(queue);
    openQueues.add(queue);
    start(
      branch(queue).then(() => {
        subscription.unsubscribe();
        openQueues.delete(queue);
        monitor.notify();
      }),
    );
  }
  // It connects last, so that no branch misses the first item.
  shared.connect();
  await Promise.all(tasks);
  try {
    scope.signal.throwIfAborted();
  } finally {
    scope.close();
  }
}
