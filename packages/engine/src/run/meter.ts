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

  async time<Result>(total: 'sourceSeconds' | 'backpressureSeconds', work: () => Promise<Result>): Promise<Result> {
    const started = performance.now();
    try {
      return await work();
    } finally {
      this[total] += (performance.now() - started) / 1000;
    }
  }

  add(totals: 'columnBytes' | 'tallies', owner: string, name: string, amount: number): void {
    const own = this[totals].get(owner) ?? new Map<string, number>();
    this[totals].set(owner, own.set(name, (own.get(name) ?? 0) + amount));
  }
}
