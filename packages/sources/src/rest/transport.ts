// Gets a request answered: credentials, redirects, the rate limit and retries.
import type { PipelineError } from '@millrace/core';
import { STATUS_CODES } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { exchange, isSuccess, quoteOf, type Answer, type Credentials, type Limits, type NoAnswer } from './exchange.js';
import type { Pace } from './pace.js';
import { failure, linkFrom, type Request } from './request.js';

/** Adds credentials to requests. */
export interface SignIn {
  /** `expire` is there when other credentials can be had. Call it if these are refused. */
  apply(url: URL, signal: AbortSignal): Promise<Credentials & { readonly expire?: () => void }>;
  /** The URL without the credentials that the API may have copied into a link. */
  strip?(url: URL): URL;
}

export interface Policy extends Limits {
  readonly attempts: number;
  readonly delayMs: number;
  readonly maxWaitMs: number;
}

export interface Endpoint {
  /** The only one that is sent `headers` and credentials. */
  readonly origin: string;
  readonly headers: Headers;
  readonly signIn: SignIn;
  readonly pace: Pace;
}

type Outcome = (Answer | NoAnswer) & { readonly expire?: () => void };

const REDIRECTS = [301, 302, 303, 307, 308];
const MOST_REDIRECTS = 10;
/** More than one, since a token that was just fetched may expire while others use it. */
const MOST_RENEWALS = 3;
const LONGEST_BACKOFF_MS = 60_000;

/** The wait that a response asks for. A date counts from the response's own, since the clocks may differ. */
function askedWaitMs(headers: Headers): number | undefined {
  const after = headers.get('retry-after') ?? '';
  if (/^\d+(?:\.\d+)?$/.test(after)) return Number(after) * 1000;
  const reset =
    headers.get('x-ratelimit-remaining') === '0' ? /^\d{10}$/.exec(headers.get('x-ratelimit-reset') ?? '') : null;
  // Of HTTP's three forms of a date, one leaves out that it is GMT.
  const until = /\d:\d\d/.test(after) ? Date.parse(after.replace(/ \d{4}$/, '$& GMT')) : Number(reset?.[0]) * 1000;
  return Number.isNaN(until) ? undefined : Math.max(0, until - (Date.parse(headers.get('date') ?? '') || Date.now()));
}

/** Some APIs say "too many requests" with 403. */
const isThrottled = ({ status, headers }: Answer): boolean =>
  status === 429 || (status === 403 && askedWaitMs(headers) !== undefined);

function redirected(answer: Answer, location: string): Request {
  const { request, status } = answer;
  const becomesGet = status === 303 ? request.method !== 'HEAD' : status < 303 && request.method === 'POST';
  return { ...request, url: linkFrom(request, location), ...(becomesGet && { method: 'GET', body: undefined }) };
}

export class Transport {
  constructor(
    private readonly endpoint: Endpoint,
    private readonly policy: Policy,
  ) {}

  /** Resolves to a success or an allowed status. An abort rejects with the signal's reason. */
  async send(request: Request, signal: AbortSignal): Promise<Answer> {
    try {
      return await this.persist(request, signal);
    } catch (error) {
      signal.throwIfAborted();
      throw error;
    }
  }

  private async persist(request: Request, signal: AbortSignal): Promise<Answer> {
    for (let tries = 1, renewals = 0; ;) {
      const outcome = await this.follow(request, signal);
      if (
        'status' in outcome &&
        (isSuccess(outcome) || (request.allowStatus.includes(outcome.status) && !isThrottled(outcome)))
      )
        return outcome;
      if ('status' in outcome && outcome.status === 401 && outcome.expire && renewals++ < MOST_RENEWALS)
        outcome.expire();
      else await this.backOff(outcome, tries++, signal);
    }
  }

  /** Waits for the next try, or throws if there is to be none. */
  private async backOff(outcome: Outcome, tries: number, signal: AbortSignal): Promise<void> {
    const { attempts, delayMs, maxWaitMs } = this.policy;
    const answer = 'status' in outcome ? outcome : undefined;
    const wasRefused = 'status' in outcome ? isThrottled(outcome) : !outcome.mayHaveArrived;
    const isPassing =
      'status' in outcome
        ? wasRefused || outcome.status === 408 || (outcome.status >= 500 && outcome.status !== 501)
        : outcome.isPassing;
    if (!isPassing || tries >= attempts) throw this.failureOf(outcome, tries);
    if (!wasRefused && !outcome.request.isIdempotent) {
      throw this.failureOf(
        outcome,
        tries,
        'It was not repeated, since the API may have acted on it. If that does no harm, give idempotent: true.',
      );
    }
    const asked = answer && askedWaitMs(answer.headers);
    if (asked !== undefined && asked > maxWaitMs) {
      throw this.failureOf(
        outcome,
        tries,
        `The API asks for a wait of ${Math.ceil(asked / 1000)} s. Run again later, or raise "maxWait" in "retry".`,
      );
    }
    const backoff =
      Math.min(delayMs * 2 ** (tries - 1), Math.max(delayMs, LONGEST_BACKOFF_MS)) * (0.5 + Math.random() / 2);
    const wait = asked || backoff;
    if (answer && wasRefused) this.endpoint.pace.pause(wait);
    await sleep(wait, undefined, { signal });
  }

  private async follow(first: Request, signal: AbortSignal): Promise<Outcome> {
    const { signIn, pace } = this.endpoint;
    for (let request = first, hops = 0; hops <= MOST_REDIRECTS; hops++) {
      const bare = { ...request, url: signIn.strip?.(request.url) ?? request.url };
      const outcome = await pace.run(() => this.once(bare, signal), signal);
      const location = 'status' in outcome && REDIRECTS.includes(outcome.status) && outcome.headers.get('location');
      if (!location || first.allowStatus.includes(outcome.status)) return outcome;
      request = redirected(outcome, location);
    }
    throw failure(
      'SOURCE_FAILED',
      first,
      `was redirected more than ${MOST_REDIRECTS} times. Check the path and the sign-in.`,
    );
  }

  private async once(request: Request, signal: AbortSignal): Promise<Outcome> {
    const { origin, headers, signIn } = this.endpoint;
    if (request.url.origin !== origin) {
      if (request.body === undefined)
        return exchange(request, { url: request.url, headers: new Headers() }, this.policy, signal);
      throw failure(
        'ACCESS_DENIED',
        request,
        `was not sent: a body may hold credentials, and so goes only to ${origin}. Make a client for the other origin.`,
      );
    }
    const { url, expire, ...signed } = await signIn.apply(request.url, signal);
    const all = new Headers(Object.fromEntries([...headers, ...signed.headers, ...request.headers]));
    return { ...(await exchange(request, { url, headers: all }, this.policy, signal)), expire };
  }

  private failureOf(outcome: Outcome, tries: number, advice?: string): PipelineError {
    const { request } = outcome;
    const ending = (cure: string | undefined): string =>
      `${tries > 1 ? ` on the last of ${tries} tries` : ''}.${cure ? ` ${cure}` : ''}`;
    if (!('status' in outcome))
      return failure('SOURCE_FAILED', request, outcome.problem + ending(advice), outcome.cause);
    const { status } = outcome;
    const isDenied = (status === 401 || status === 403) && !isThrottled(outcome);
    const { origin } = this.endpoint;
    const whenDenied =
      request.url.origin === origin
        ? 'Check "auth", and what it gives access to.'
        : `It was sent no credentials: they go only to ${origin}.`;
    const cure =
      advice ?? (isDenied ? whenDenied : isThrottled(outcome) ? 'Give the client a lower "rateLimit".' : undefined);
    return failure(
      isDenied ? 'ACCESS_DENIED' : 'SOURCE_FAILED',
      request,
      `gave ${status} ${STATUS_CODES[status] ?? ''}`.trim() + ending(cure) + quoteOf(outcome),
    );
  }
}
