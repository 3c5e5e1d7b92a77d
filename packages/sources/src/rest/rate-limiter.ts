import { sleep } from '@millrace/network';
import { EventEmitter, once } from 'node:events';

/**
 * Decides when a client's requests may start. The API counts a request at some moment between its start and its
 * response. So each request holds a slot from its start until `windowMs` after its response, and no delay on the way
 * can make the API see too many.
 */
export class RateLimiter {
  private readonly events = new EventEmitter().setMaxListeners(0);
  /** When each finished request gives up its slot, the earliest first. */
  private readonly releaseTimes: number[] = [];
  private inFlight = 0;
  private pausedUntil = 0;

  constructor(
    private readonly maxRequests: number = Infinity,
    private readonly windowMs: number = 0,
  ) {}

  /** Holds back every request, as when the API has said that there were too many. */
  pause(milliseconds: number): void {
    this.pausedUntil = Math.max(this.pausedUntil, performance.now() + milliseconds);
  }

  async run<Result>(send: () => Promise<Result>, signal: AbortSignal): Promise<Result> {
    for (let waitMs = this.msUntilFreeSlot(); waitMs > 0; waitMs = this.msUntilFreeSlot()) {
      if (waitMs === Infinity) await once(this.events, 'finished', { signal });
      else await sleep(Math.ceil(waitMs), signal);
    }
    signal.throwIfAborted();
    this.inFlight++;
    try {
      return await send();
    } finally {
      this.inFlight--;
      this.releaseTimes.push(performance.now() + this.windowMs);
      this.events.emit('finished');
    }
  }

  /** Infinite while every slot is held by a request in flight. */
  private msUntilFreeSlot(): number {
    const now = performance.now();
    while (this.nextRelease <= now) this.releaseTimes.shift();
    const isFull = this.inFlight + this.releaseTimes.length >= this.maxRequests;
    const freeAt = isFull ? this.nextRelease : now;
    return Math.max(this.pausedUntil, freeAt) - now;
  }

  private get nextRelease(): number {
    return this.releaseTimes[0] ?? Infinity;
  }
}
