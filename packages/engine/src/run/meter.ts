import type { TraceFallback } from '@millrace/core';

/** Running totals that the stages add to as they work, and that the trace is made from. */
export class Meter {
  /** Spent waiting for a source to give a page. */
  sourceSeconds = 0;
  /** For which a source was held back: by transformers, by flushes, or by the storage budget. */
  backpressureSeconds = 0;
  /** What the destination spent on each table's rows. */
  readonly loadSeconds = new Map<string, number>();
  /** By table and column, before compression. Only for rows that pass through column buffers. */
  readonly columnBytes = new Map<string, Map<string, number>>();
  /** By resource: what its readers counted with `InternalReadContext.tally`. */
  readonly tallies = new Map<string, Map<string, number>>();
  /** By resource: the pages that a fast path handed to the row path. */
  readonly fallbacks = new Map<string, TraceFallback[]>();

  async time<Result>(total: 'sourceSeconds' | 'backpressureSeconds', work: () => Promise<Result>): Promise<Result> {
    const started = performance.now();
    try {
      return await work();
    } finally {
      this[total] += (performance.now() - started) / 1000;
    }
  }

  add(totals: 'columnBytes' | 'tallies', owner: string, name: string, amount: number): void {
    const amounts = this[totals].get(owner) ?? new Map<string, number>();
    amounts.set(name, (amounts.get(name) ?? 0) + amount);
    this[totals].set(owner, amounts);
  }

  countFallback(resource: string, { route, reason }: Omit<TraceFallback, 'pages'>): void {
    const fallbacks = this.fallbacks.get(resource) ?? [];
    const known = fallbacks.find((each) => each.route === route && each.reason === reason);
    if (known) known.pages++;
    else this.fallbacks.set(resource, [...fallbacks, { route, reason, pages: 1 }]);
  }
}
