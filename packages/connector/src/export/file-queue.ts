import { statSync } from 'node:fs';
import { rm } from 'node:fs/promises';

/** Hands finished files to their consumer, a few at a time, and deletes each afterwards. */
export class FileQueue {
  /** The size of the files that have not been deleted yet. */
  heldBytes = 0;
  private readonly waiting: (() => Promise<void>)[] = [];
  private readonly running = new Set<Promise<void>>();

  /** A consumer's failure aborts `controller`, and no file is handed over after an abort. */
  constructor(
    private readonly concurrency: number,
    private readonly controller: AbortController,
  ) {}

  add(path: string, consume: (bytes: number) => Promise<void>): void {
    const { size } = statSync(path);
    this.heldBytes += size;
    this.waiting.push(async () => {
      await consume(size);
      await rm(path, { force: true });
      this.heldBytes -= size;
    });
    this.startWaiting();
  }

  /** Waits until the files take no more than this many bytes. */
  async shrinkTo(bytes: number): Promise<void> {
    while (this.running.size > 0 && this.heldBytes > bytes) await Promise.race(this.running);
  }

  /** Waits until no consumer is running. */
  async drain(): Promise<void> {
    while (this.running.size > 0) await Promise.race(this.running);
  }

  private startWaiting(): void {
    while (this.running.size < this.concurrency && !this.controller.signal.aborted) {
      const start = this.waiting.shift();
      if (!start) return;
      const job: Promise<void> = start()
        .catch((error: unknown) => this.controller.abort(error))
        .finally(() => {
          this.running.delete(job);
          this.startWaiting();
        });
      this.running.add(job);
    }
  }
}
