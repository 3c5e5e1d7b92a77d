/**
 * Lets tasks sleep until something has changed, or until an abort. Give it a `Scope`'s signal, since it never removes
 * its listener.
 */
export class Monitor {
  readonly #signal: AbortSignal;
  #sleepers: (() => void)[] = [];

  constructor(signal: AbortSignal) {
    this.#signal = signal;
    signal.addEventListener('abort', () => this.notify(), { once: true });
  }

  notify(): void {
    if (this.#sleepers.length === 0) return;
    const sleepers = this.#sleepers;
    this.#sleepers = [];
    for (const wake of sleepers) wake();
  }

  /** Rejects with the signal's reason after an abort, even if the condition holds. */
  async until(holds: () => boolean): Promise<void> {
    while (!this.#signal.aborted && !holds()) await new Promise<void>((wake) => this.#sleepers.push(wake));
    this.#signal.throwIfAborted();
  }
}

/** Items on their way to one consumer. It has no limit, so the producer must watch `depth`. */
export class Queue<T> implements AsyncIterable<T> {
  readonly #monitor: Monitor;
  // It is two stacks, because `shift` is slow on the long backlog of a source that cannot wait.
  #incoming: T[] = [];
  #outgoing: T[] = [];
  #ending: { error: unknown } | 'complete' | undefined;

  constructor(monitor: Monitor) {
    this.#monitor = monitor;
  }

  get depth(): number {
    return this.#incoming.length + this.#outgoing.length;
  }

  next(item: T): void {
    this.#incoming.push(item);
    this.#monitor.notify();
  }

  /** The consumer gets the error after the items before it. */
  error(error: unknown): void {
    this.#ending ??= { error };
    this.#monitor.notify();
  }

  complete(): void {
    this.#ending ??= 'complete';
    this.#monitor.notify();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<T> {
    for (;;) {
      await this.#monitor.until(() => this.depth > 0 || this.#ending !== undefined);
      if (this.depth === 0) break;
      if (this.#outgoing.length === 0) {
        const emptied = this.#outgoing;
        this.#outgoing = this.#incoming.reverse();
        this.#incoming = emptied;
      }
      const item = this.#outgoing.pop()!;
      this.#monitor.notify();
      yield item;
    }
    if (typeof this.#ending === 'object') throw this.#ending.error;
  }
}
