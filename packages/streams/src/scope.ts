import { setMaxListeners } from 'node:events';

/** The lifetime of some concurrent work. It ends with its parent's, or sooner. */
export class Scope {
  readonly #controller = new AbortController();
  readonly #parent: AbortSignal;
  readonly #onParentAbort = (): void => this.close(this.#parent.reason);
  readonly signal: AbortSignal = this.#controller.signal;

  constructor(parent: AbortSignal) {
    this.#parent = parent;
    // Every concurrent call listens, so many listeners are not a sign of a leak.
    setMaxListeners(0, this.signal);
    if (parent.aborted) this.#onParentAbort();
    else parent.addEventListener('abort', this.#onParentAbort);
  }

  /** Lets go of the parent, for work that has ended by itself. */
  detach(): void {
    this.#parent.removeEventListener('abort', this.#onParentAbort);
  }

  /** Aborts the signal. The first reason stays. */
  close(reason?: unknown): void {
    this.detach();
    this.#controller.abort(reason);
  }
}

/** Iterates under a signal that aborts when the consumer stops early, so that work started ahead of it ends too. */
export async function* scoped<T>(
  parent: AbortSignal,
  open: (signal: AbortSignal) => AsyncIterable<T>,
): AsyncGenerator<T> {
  const scope = new Scope(parent);
  try {
    for await (const item of open(scope.signal)) {
      let resumed = false;
      try {
        yield item;
        resumed = true;
      } finally {
        // The abort must come before the loop closes its iterator, since closing waits for that work.
        if (!resumed) scope.close();
      }
    }
  } finally {
    scope.close();
  }
}
