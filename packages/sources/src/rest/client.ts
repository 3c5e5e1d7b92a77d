import { checkOptions, fractionForUserCode, parseBytes, type OptionRule } from '@millrace/core';
import { createFlow, type Flow } from '@millrace/streams';
import { signInOf } from './auth.js';
import { bodyOf } from './exchange.js';
import { checkClientOptions, GET_RULES, millisecondsOf, PAGINATE_RULES, REQUEST_RULES } from './options.js';
import { Pace } from './pace.js';
import { pagesOf, type Listing } from './paginate.js';
import { checkPaginator } from './paginators.js';
import { headersOf, invalid, requestOf } from './request.js';
import { Transport, type Policy } from './transport.js';
import type { PaginateOptions, RequestOptions, RestClient, RestClientOptions, RestResponse } from './types.js';

function policyOf({ retry, timeout = '60s', maxBodyBytes = '64Mi' }: RestClientOptions): Policy {
  const { attempts = 5, delay = '1s', maxWait = '1h' } = retry === false ? { attempts: 1 } : (retry ?? {});
  return {
    attempts,
    delayMs: millisecondsOf(delay),
    maxWaitMs: millisecondsOf(maxWait),
    timeoutMs: millisecondsOf(timeout),
    maxBodyBytes: parseBytes(maxBodyBytes)!,
  };
}

/**
 * A client for a JSON API, with sign-in, paging, retries and one rate limit for all its endpoints.
 *
 * @example restClient({ baseUrl, auth: { type: 'bearer', token: secret('TOKEN') }, paginator: { type: 'link-header' } }).paginate('/orders')
 */
export function restClient(options: RestClientOptions): RestClient {
  checkClientOptions(options);
  checkPaginator('restClient()', options.paginator);
  const base = new URL(options.baseUrl);
  if (base.username || base.password)
    throw invalid(
      `restClient(): "baseUrl" may not hold credentials. Give auth: { type: 'basic', username, password }.`,
    );
  const policy = policyOf(options);
  const { rateLimit } = options;
  const pace = rateLimit ? new Pace(rateLimit.requests, millisecondsOf(rateLimit.per ?? '1s')) : new Pace();
  const transport = new Transport(
    { origin: base.origin, headers: headersOf(options.headers), signIn: signInOf(options.auth, base, policy), pace },
    policy,
  );

  async function single<Body>(
    owner: string,
    allowed: Readonly<Record<string, OptionRule>>,
    path: string,
    given: RequestOptions,
  ): Promise<RestResponse<Body>> {
    checkOptions(owner, given, allowed);
    const answer = await transport.send(requestOf(base, path, given), given.signal ?? new AbortController().signal);
    return {
      url: answer.request.url.href,
      status: answer.status,
      headers: answer.headers,
      body: bodyOf(answer, fractionForUserCode) as Body,
    };
  }

  return {
    paginate<Row>(path: string, given: PaginateOptions<Row> = {}): Flow<Row> {
      checkOptions('paginate()', given, PAGINATE_RULES);
      checkPaginator('paginate()', given.paginator);
      const { select, signal, paginator = options.paginator, idempotent = true } = given;
      const listing = {
        request: requestOf(base, path, { ...given, idempotent }),
        select,
        signal,
        paginator,
      } as Listing;
      return createFlow((context) => pagesOf(transport, listing, context));
    },
    get: async <Body>(path: string, given: RequestOptions = {}): Promise<Body> =>
      (await single<Body>('get()', GET_RULES, path, given)).body,
    request: <Body>(path: string, given: RequestOptions = {}): Promise<RestResponse<Body>> =>
      single('request()', REQUEST_RULES, path, given),
  };
}
