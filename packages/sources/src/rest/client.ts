import { checkOptions, fractionForUserCode, type OptionRule } from '@millrace/core';
import { createFlow, type Flow } from '@millrace/streams';
import { createAuthenticator } from './auth.js';
import { invalidOption } from './errors.js';
import { checkClientOptions, GET_RULES, PAGINATE_RULES, REQUEST_RULES, toBytes, toMilliseconds } from './options.js';
import { readPages, type PagedRequest } from './paginate.js';
import { checkPaginator } from './paginators.js';
import { RateLimiter } from './rate-limiter.js';
import { buildHeaders, buildRequest } from './request.js';
import { parseBody } from './response.js';
import { Transport, type TransportSettings } from './transport.js';
import type { PaginateOptions, RequestOptions, RestClient, RestClientOptions, RestResponse } from './types.js';

function resolveSettings({ retry = {}, timeout = '60s', maxBodyBytes = '64Mi' }: RestClientOptions): TransportSettings {
  const { attempts = 5, delay = '1s', maxWait = '1h' } = retry === false ? { attempts: 1 } : retry;
  return {
    retry: { maxAttempts: attempts, firstDelayMs: toMilliseconds(delay), maxRetryAfterMs: toMilliseconds(maxWait) },
    limits: { timeoutMs: toMilliseconds(timeout), maxBodyBytes: toBytes(maxBodyBytes) },
  };
}

function createTransport(base: URL, options: RestClientOptions): Transport {
  const { headers, auth, rateLimit } = options;
  const settings = resolveSettings(options);
  const server = {
    origin: base.origin,
    headers: buildHeaders(headers),
    authenticator: createAuthenticator(auth, base, settings),
    rateLimiter: rateLimit
      ? new RateLimiter(rateLimit.requests, toMilliseconds(rateLimit.per ?? '1s'))
      : new RateLimiter(),
  };
  return new Transport(server, settings);
}

/**
 * A client for a JSON API, with sign-in, paging, retries and one rate limit for all its endpoints.
 *
 * @example
 * const api = restClient({ baseUrl, auth: { type: 'bearer', token: secret('TOKEN') } });
 * const orders = api.paginate('/orders', { paginator: { type: 'link-header' } });
 */
export function restClient(options: RestClientOptions): RestClient {
  checkClientOptions(options);
  checkPaginator('restClient()', options.paginator);
  const base = new URL(options.baseUrl);
  if (base.username || base.password)
    throw invalidOption(
      `restClient(): "baseUrl" may not hold credentials. Give auth: { type: 'basic', username, password }.`,
    );
  const transport = createTransport(base, options);

  async function sendOne<Body>(
    owner: string,
    allowed: Readonly<Record<string, OptionRule>>,
    path: string,
    given: RequestOptions,
  ): Promise<RestResponse<Body>> {
    checkOptions(owner, given, allowed);
    const signal = given.signal ?? new AbortController().signal;
    const response = await transport.send(buildRequest(base, path, given), signal);
    const { request, status, headers } = response;
    return { url: request.url.href, status, headers, body: parseBody(response, fractionForUserCode) as Body };
  }

  return {
    paginate<Row>(path: string, given: PaginateOptions<Row> = {}): Flow<Row> {
      checkOptions('paginate()', given, PAGINATE_RULES);
      checkPaginator('paginate()', given.paginator);
      const { select, signal, paginator = options.paginator, idempotent = true } = given;
      const request = buildRequest(base, path, { ...given, idempotent });
      const paged = { request, select, signal, paginator } as PagedRequest;
      return createFlow((context) => readPages(transport, paged, context));
    },
    get: async <Body>(path: string, given: RequestOptions = {}): Promise<Body> =>
      (await sendOne<Body>('get()', GET_RULES, path, given)).body,
    request: <Body>(path: string, given: RequestOptions = {}): Promise<RestResponse<Body>> =>
      sendOne('request()', REQUEST_RULES, path, given),
  };
}
