import { StoreError } from './errors.js';

/** One attempt at a request. Its signal aborts on a stall, and when the caller gives up. */
export class RequestAttempt {
  readonly #controller = new AbortController();
  readonly signal: AbortSignal = this.#controller.signal;
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly stallMs: number,
    private readonly caller?: AbortSignal,
  ) {}

  /** Waits for one step of the request. It rejects when the signal aborts, even if the client ignores the signal. */
  async watch<Result>(step: () => Promise<Result>): Promise<Result> {
    this.caller?.throwIfAborted();
    const onCallerAbort = (): void => this.#controller.abort(this.caller?.reason);
    let onAbort = (): void => {};
    this.#timer = setTimeout(
      () => this.#controller.abort(new StoreError('transient', `no answer for ${Math.round(this.stallMs / 1000)} s`)),
      this.stallMs,
    );
    this.caller?.addEventListener('abort', onCallerAbort);
    try {
      return await new Promise<Result>((resolve, reject) => {
        onAbort = (): void => reject(this.signal.reason);
        this.signal.addEventListener('abort', onAbort);
        step().then(resolve, reject);
      });
    } finally {
      clearTimeout(this.#timer);
      this.#timer = undefined;
      this.caller?.removeEventListener('abort', onCallerAbort);
      this.signal.removeEventListener('abort', onAbort);
    }
  }

  /** Ends what the client may still be doing for this attempt. */
  cancel(): void {
    this.#controller.abort();
  }

  /** Restarts the stall timer. A long step calls it whenever it makes progress. */
  touch(): void {
    this.#timer?.refresh();
  }
}

export interface SendOptions {
  /** The size of what the request sends or copies, which earns it more time. */
  readonly bytes?: number;
  /** The request tidies up after a failure. It runs even if the caller has given up, but gets little time. */
  readonly isCleanUp?: boolean;
}

/** Runs a request, again after each transient failure. */
export type SendRequest = <Result>(
  request: (attempt: RequestAttempt) => Promise<Result>,
  options?: SendOptions,
) => Promise<Result>;
