import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * When a client's requests may start. The API counts a request at some moment between its start and its answer, so
 * each holds its place from the start until `perMs` after the answer: no delay on the way can then exceed the limit.
 */
export class Pace {
  private readonly events = new EventEmitter().setMaxListeners(0);
  /** When each answered request gives up its place, the earliest first. */
  private readonly freeAt: number[] = [];
  private unanswered = 0;
  private pausedUntil = 0;

  constructor(
    private readonly requests: number = Infinity,
    private readonly perMs: number = 0,
  ) {}

  /** Holds back every request, as when the API has said that there were too many. */
  pause(milliseconds: number): void {
    this.pausedUntil = Math.max(this.pausedUntil, performance.now() + milliseconds);
  }

  async run<Result>(send: () => Promise<Result>, signal: AbortSignal): Promise<Result> {
    for (let wait = this.waitMs(); wait > 0; wait = this.waitMs()) {
      await (wait === Infinity
        ? once(this.events, 'answer', { signal })
        : sleep(Math.ceil(wait), undefined, { signal }));
    }
    signal.throwIfAborted();
    this.unanswered++;
    try {
      return await send();
    } finally {
      this.unanswered--;
      this.freeAt.push(performance.now() + this.perMs);
      this.events.emit('answer');
    }
  }

  private waitMs(): number {
    const now = performance.now();
    while ((this.freeAt[0] ?? Infinity) <= now) this.freeAt.shift();
    const isFull = this.unanswered + this.freeAt.length >= this.requests;
    return Math.max(this.pausedUntil, isFull ? (this.freeAt[0] ?? Infinity) : 0) - now;
  }
}
