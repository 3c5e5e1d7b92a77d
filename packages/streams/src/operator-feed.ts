import { PipelineError, type InternalReadContext } from '@millrace/core';
import { getHeapStatistics } from 'node:v8';
import type { Observable, Subscriber, Subscription } from 'rxjs';
import { HiddenWork } from './hidden-work.js';
import type { Provenance } from './provenance.js';
import { toUserContents, readUpstream, type ReadPages, type UserPage } from './pages.js';
import { Backlog } from './backlog.js';
import { Monitor } from './queue.js';
import { Scope } from './scope.js';

/** How many pages the operators get before they must finish the asynchronous work that those started. */
const PAGES_BETWEEN_WAITS = 16;
/** How many pages may wait for the reader before the input pauses. */
const MAX_READY_PAGES = 2;
const STALL_MINUTES = 10;
const MAX_HEAP_SHARE = 0.75;

const ADVICE =
  'Move that work into a @transformer or an async generator function, which are given pages only as they ask for them.';

/** Pushes pages into a chain of RxJS operators no faster than they, and whoever reads their output, can take them. */
export class OperatorFeed {
  readonly #read: ReadPages;
  readonly #context: InternalReadContext;
  readonly #provenance: Provenance;
  readonly #scope: Scope;
  readonly #monitor: Monitor;
  readonly #backlog: Backlog;
  readonly #work = new HiddenWork();
  readonly #pumps: Promise<void>[] = [];
  #output: Subscription | undefined;
  #isDraining = false;

  constructor(read: ReadPages, context: InternalReadContext, provenance: Provenance) {
    this.#read = read;
    this.#context = context;
    this.#provenance = provenance;
    this.#scope = new Scope(context.signal);
    this.#monitor = new Monitor(this.#scope.signal);
    this.#backlog = new Backlog(this.#monitor, context, (page) => provenance.label(page));
  }

  /** The subscribe function of the Observable that the first operator gets. */
  readonly subscribe = (subscriber: Subscriber<unknown>): void => {
    if (!this.#isDraining)
      throw new PipelineError(
        'INVALID_SOURCE',
        'A step of .pipe() that subscribes to its pages must return an Observable.',
      );
    const scope = new Scope(this.#scope.signal);
    subscriber.add(() => scope.close());
    this.#work.watchInput(subscriber);
    const report = (error: unknown): void => {
      if (!scope.signal.aborted) subscriber.error(error);
    };
    this.#pumps.push(this.#pump(subscriber, scope.signal).catch(report));
  };

  /** Reads the pages of the last operator's Observable. */
  async *drain(output: Observable<unknown>): AsyncGenerator<UserPage> {
    this.#isDraining = true;
    this.#output = await this.#backlog.collect(output);
    this.#work.watchOutput(this.#output);
    this.#monitor.notify();
    yield* this.#backlog;
  }

  /** Resolves once the earlier steps have closed. */
  async close(): Promise<void> {
    this.#output?.unsubscribe();
    this.#scope.close();
    await Promise.all(this.#pumps);
  }

  async #pump(subscriber: Subscriber<unknown>, signal: AbortSignal): Promise<void> {
    await this.#monitor.until(() => this.#output !== undefined);
    if (subscriber.closed) return;
    this.#work.begin();
    let pushed = 0;
    const pages = this.#provenance.watch(readUpstream(this.#read, this.#context, signal));
    for await (const content of toUserContents(pages)) {
      this.#backlog.endPage();
      subscriber.next(content);
      if (subscriber.closed) return;
      this.#checkHeap();
      pushed++;
      if (pushed % PAGES_BETWEEN_WAITS === 0) await this.#untilIdle();
      await this.#monitor.until(() => this.#backlog.depth < MAX_READY_PAGES);
      if (subscriber.closed) return;
    }
    subscriber.complete();
  }

  /** Waits for the operators' asynchronous work to end. It fails if they neither finish nor emit for a long time. */
  async #untilIdle(): Promise<void> {
    for (;;) {
      let outcome: 'done' | 'stalled' | undefined;
      const settle = (how: typeof outcome): void => {
        outcome ??= how;
        this.#monitor.notify();
      };
      const cancel = this.#work.afterCurrent(() => settle('done'));
      if (!cancel) return;
      const emitted = this.#backlog.emitted;
      const timer = setTimeout(() => settle('stalled'), STALL_MINUTES * 60_000);
      try {
        await this.#monitor.until(() => outcome !== undefined);
      } finally {
        clearTimeout(timer);
        cancel();
      }
      if (outcome === 'stalled' && this.#backlog.emitted === emitted) {
        this.#fail(
          `An RxJS operator has held ${PAGES_BETWEEN_WAITS} pages for ${STALL_MINUTES} minutes ` +
            'without emitting or finishing its work.',
        );
      }
    }
  }

  // `toArray`, `zip` and hand-written operators can keep pages with no work under way.
  #checkHeap(): void {
    const heap = getHeapStatistics();
    if (heap.used_heap_size > heap.heap_size_limit * MAX_HEAP_SHARE)
      this.#fail('Memory is nearly full, and an RxJS operator may be keeping the pages that it is given.');
  }

  // The error goes through the scope, where `catchError` and `retry` cannot take it for an error of the source.
  #fail(problem: string): never {
    const error = new PipelineError('BACKPRESSURE', `${problem} ${ADVICE}`);
    this.#scope.close(error);
    throw error;
  }
}
