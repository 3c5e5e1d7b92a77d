import { errorMessage, PipelineError, redact, systemErrorCode } from '@millrace/core';
import { setTimeout as sleep } from 'node:timers/promises';
import { asTransient } from '../failures.js';
import { StoreError, type Driver, type Trouble } from './driver.js';

export interface Patience {
  /** Failures in a row after which a request is given up. */
  readonly tries: number;
  /** It doubles with each failure. */
  readonly firstWaitMs: number;
  /** Silence that counts as a failure. */
  readonly stallMs: number;
}

export const PATIENCE: Patience = { tries: 7, firstWaitMs: 200, stallMs: 60_000 };

/** A request whose progress cannot be seen is allowed a millisecond more for this many bytes. */
const SLOWEST_BYTES_PER_MS = 32;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const NETWORK_CODES =
  /^(?:ECONN\w+|EPIPE|ETIMEDOUT|EAI_AGAIN|E(?:HOST|NET)(?:UNREACH|DOWN)|ERR_STREAM_PREMATURE_CLOSE|ERR_SOCKET_CONNECTION_TIMEOUT)$/;

/** One try at a request. Its signal fires on a stall, and when the caller gives up. */
export class Attempt {
  readonly #stop = new AbortController();
  readonly signal: AbortSignal = this.#stop.signal;
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly stallMs: number,
    private readonly caller?: AbortSignal,
  ) {}

  /** Waits for one step, no longer than the signal allows, whether or not the client heeds it. */
  async watch<Result>(step: () => Promise<Result>): Promise<Result> {
    this.caller?.throwIfAborted();
    const giveUp = (): void => this.#stop.abort(this.caller?.reason);
    let stopped = (): void => {};
    this.#timer = setTimeout(
      () => this.#stop.abort(new StoreError('transient', `no answer for ${Math.round(this.stallMs / 1000)} s`)),
      this.stallMs,
    );
    this.caller?.addEventListener('abort', giveUp);
    try {
      return await new Promise<Result>((resolve, reject) => {
        stopped = (): void => reject(this.signal.reason);
        this.signal.addEventListener('abort', stopped);
        step().then(resolve, reject);
      });
    } finally {
      clearTimeout(this.#timer);
      this.#timer = undefined;
      this.caller?.removeEventListener('abort', giveUp);
      this.signal.removeEventListener('abort', stopped);
    }
  }

  /** Ends what the client may still be doing for it. */
  cancel(): void {
    this.#stop.abort();
  }

  /** A long step has made progress. */
  touch(): void {
    this.#timer?.refresh();
  }
}

export interface SendOptions {
  /** What the request carries, which earns it more time. */
  readonly bytes?: number;
  /** It tidies up after a failure: it runs though the caller gave up, and is not worth waiting for. */
  readonly isCleanUp?: boolean;
}

/** Runs a request, again after each transient failure. */
export type Send = <Result>(request: (attempt: Attempt) => Promise<Result>, options?: SendOptions) => Promise<Result>;

export type Verb = 'list' | 'read' | 'write' | 'delete';

export const isNetworkFailure = (error: unknown): boolean =>
  error instanceof Error && (NETWORK_CODES.test(systemErrorCode(error) ?? '') || isNetworkFailure(error.cause));

/** Retries, time limits and messages, the same for every driver. */
export class Requests {
  constructor(
    private readonly driver: Driver,
    private readonly patience: Patience,
  ) {}

  troubleOf(error: unknown): Trouble {
    if (error instanceof StoreError) return error.trouble;
    if (error instanceof PipelineError || !(error instanceof Error)) return 'other';
    return isNetworkFailure(error) ? 'transient' : this.driver.troubleOf(error);
  }

  attempt(signal?: AbortSignal, bytes: number = 0): Attempt {
    return new Attempt(Math.min(this.patience.stallMs + bytes / SLOWEST_BYTES_PER_MS, LONGEST_TIMER_MS), signal);
  }

  /** Waits before the next try, or throws the error if there is to be none. */
  async recover(error: unknown, failures: number, signal?: AbortSignal): Promise<void> {
    if (failures >= this.patience.tries || this.troubleOf(error) !== 'transient') throw error;
    await sleep(this.patience.firstWaitMs * 2 ** (failures - 1) * (0.5 + Math.random()), undefined, { signal });
  }

  sender(signal?: AbortSignal): Send {
    return async (request, { bytes, isCleanUp } = {}) => {
      for (let failures = 1; ; failures++) {
        const attempt = this.attempt(isCleanUp ? AbortSignal.timeout(this.patience.stallMs / 10) : signal, bytes);
        try {
          return await attempt.watch(() => request(attempt));
        } catch (error) {
          if (isCleanUp && failures > 1) throw error;
          await this.recover(error, failures, isCleanUp ? undefined : signal);
        }
      }
    };
  }

  explain(error: unknown, verb: Verb, key: string): PipelineError {
    if (error instanceof PipelineError) return error;
    const code = systemErrorCode(error);
    // A client's own error holds the request, and with it tokens that Millrace never saw and so cannot hide.
    const cause = Object.assign(
      new Error(redact(errorMessage(error).split('\n')[0]!.slice(0, 300) || (code ?? 'no reason given'))),
      code && { code },
    );
    const failure = `Cannot ${verb} ${this.driver.urlOf(key)} (${cause.message.replace(/\.$/, '')}).`;
    const trouble = this.troubleOf(error);
    if (trouble === 'denied')
      return new PipelineError('ACCESS_DENIED', `${failure} ${this.driver.signInCure}`, { cause });
    if (trouble === 'no-bucket')
      return new PipelineError(
        'INVALID_OPTION',
        `${failure} There is no ${this.driver.bucket}. Create it, or correct "bucketUrl".`,
        { cause },
      );
    const kind = verb === 'list' || verb === 'read' ? 'FILE_UNREADABLE' : 'DESTINATION_FAILED';
    if (trouble !== 'transient')
      return new PipelineError(kind, `${failure} Check "bucketUrl" and "credentials".`, { cause });
    return asTransient(
      new PipelineError(
        kind,
        `${failure} It was tried ${this.patience.tries} times. Check the address and the network, and run again.`,
        { cause },
      ),
    );
  }
}
