import { statSync } from 'node:fs';
import { rm } from 'node:fs/promises';

/** Hands finished files to their consumer, a few at a time, and deletes each afterwards. */
export class Handover {
  /** Of the files that have not been deleted yet. */
  heldBytes = 0;
  private readonly waiting: (() => Promise<void>)[] = [];
  private readonly running = new Set<Promise<void>>();

  /** A consumer's failure aborts `stopping`, and nothing starts once that has aborted. */
  constructor(
    private readonly workers: number,
    private readonly stopping: AbortController,
  ) {}

  add(path: string, consume: (bytes: number) => Promise<void>): void {
    const { size } = statSync(path);
    this.heldBytes += size;
    this.waiting.push(async () => {
      await consume(size);
      await rm(path, { force: true });
      this.heldBytes -= size;
    });
    this.startSome();
  }

  /** Waits until the files take no more than this. Without a size, it waits for them all. */
  async shrinkTo(bytes: number = -1): Promise<void> {
    while (this.running.size > 0 && this.heldBytes > bytes) await Promise.race(this.running);
  }

  private startSome(): void {
    while (this.running.size < this.workers && this.waiting.length > 0 && !this.stopping.signal.aborted) {
      const job: Promise<void> = this.waiting.shift()!()
        .catch((error: unknown) => this.stopping.abort(error))
        .finally(() => {
          this.running.delete(job);
          this.startSome();
        });
      this.running.add(job);
    }
  }
}
