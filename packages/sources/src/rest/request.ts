// Builds requests from the user's paths and values, and words their failures.
import { hideSecret, LongFraction, PipelineError, redact, redactDeep, type ErrorCode } from '@millrace/core';
import type { RequestOptions } from './types.js';

/** A request without the client's credentials, which are added as it is sent. */
export interface Request {
  readonly method: string;
  readonly url: URL;
  readonly headers: Headers;
  readonly body: unknown;
  readonly isIdempotent: boolean;
  readonly allowStatus: readonly number[];
}

const SECRET_HEADER = /authorization|cookie|secret|password|signature|(?:api|access|subscription).?key|token$|auth$/i;
const SECRET_PARAM = /secret|password|api.?key|(?:access|auth|api|private).?token/i;
/** These hold ordinary values too often to be hidden in every message. */
const PERHAPS_SECRET_PARAM = /^(?:key|token|auth|sig)$|signature|credential|security.?token/i;
const EXCERPT_LENGTH = 300;

const hidden = new Set<string>();

/** `hideSecret`, at no cost for a value that every request repeats. */
export function hide(name: string, value: string): void {
  if (!hidden.has(value)) hideSecret(name, value.trim());
  hidden.add(value);
}

export const invalid = (message: string): PipelineError => new PipelineError('INVALID_OPTION', redact(message));

export function headersOf(given: Readonly<Record<string, string>> = {}): Headers {
  const headers = new Headers();
  for (const [name, value] of Object.entries(given)) {
    // The credentials without their scheme, such as `Bearer`, are what an API quotes.
    if (SECRET_HEADER.test(name)) hide(name, value.replace(/^\w+ +/, ''));
    try {
      headers.set(name, value);
    } catch {
      // Not as a cause: it quotes the value.
      throw invalid(
        `restClient(): the header ${JSON.stringify(name)} has a character that HTTP does not allow there, such as a line break.`,
      );
    }
  }
  return headers;
}

function textOf(name: string, value: unknown): string {
  if (value instanceof LongFraction) return value.text;
  if (value instanceof Date && !Number.isNaN(value.getTime())) return value.toISOString();
  if (
    typeof value === 'string'
      ? value.isWellFormed()
      : typeof value === 'bigint' || typeof value === 'boolean' || Number.isFinite(value)
  )
    return String(value);
  throw invalid(`restClient(): the parameter "${name}" must be a string, a number, a boolean or a valid Date.`);
}

/** A copy of the URL with these parameters set. The others keep their spelling, which a signed link depends on. */
export function withParams(url: URL, params: Readonly<Record<string, unknown>>): URL {
  const kept = url.search
    .slice(1)
    .split('&')
    .filter((pair) => pair !== '' && !Object.hasOwn(params, [...new URLSearchParams(pair).keys()][0] ?? ''));
  const added = Object.entries(params).flatMap(([name, value]) =>
    [value ?? []].flat().map((each) => `${encodeURIComponent(name)}=${encodeURIComponent(textOf(name, each))}`),
  );
  return Object.assign(new URL(url), { search: [...kept, ...added].join('&') });
}

function filledIn(path: string, values: RequestOptions['pathParams'] = {}): string {
  const missing = (name: string): never => {
    throw invalid(`restClient(): "pathParams" has no value for {${name}} in ${path}.`);
  };
  // Braces in a query are the API's own, unless a value is given for them.
  const queryAt = `${path}?`.indexOf('?');
  return path.replace(/\{(\w+)\}/g, (whole, name: string, at: number) => {
    if (!Object.hasOwn(values, name)) return at > queryAt ? whole : missing(name);
    return encodeURIComponent(textOf(name, values[name] ?? missing(name))) || missing(name);
  });
}

export function urlOf(base: URL, path: string, { pathParams, params = {} }: RequestOptions = {}): URL {
  if (typeof path !== 'string') throw invalid("restClient(): a request takes a path first, such as '/orders'.");
  const filled = filledIn(path, pathParams);
  // No spelling of these stays a name: URLs resolve `%2E%2E` too.
  if (/(?:^|[/\\])(?:\.|%2e){1,2}(?:[/\\]|$)/i.test(filled.split('?')[0]!))
    throw invalid(`restClient(): the path ${filled} has "." or ".." as a segment, which would lead elsewhere.`);
  if (filled.includes('#'))
    throw invalid(
      `restClient(): the path ${filled} has a "#", and what follows it would not be sent. Give values through "pathParams" or "params".`,
    );
  const isWhole = /^https?:\/\//i.test(filled);
  const below = /^(?:\?|$)/.test(filled)
    ? base.pathname + filled
    : `${base.pathname.replace(/\/$/, '')}/${filled.replace(/^\//, '')}`;
  if (isWhole && !URL.canParse(filled)) throw invalid('restClient(): the path starts as a URL does, but is not one.');
  const given = new URL(isWhole ? filled : base.origin + below);
  if (given.username || given.password)
    throw invalid('restClient(): a URL may not hold a user name or a password. Give them as "auth".');
  const inherited = isWhole ? [] : [...base.searchParams].filter(([name]) => !given.searchParams.has(name));
  const url = withParams(given, { ...Object.fromEntries(inherited), ...params });
  for (const [name, value] of url.searchParams) if (SECRET_PARAM.test(name)) hide(name, value);
  return url;
}

export function requestOf(base: URL, path: string, options: RequestOptions): Request {
  const {
    body,
    method = body === undefined ? 'GET' : 'POST',
    idempotent = method !== 'POST' && method !== 'PATCH',
    allowStatus = [],
  } = options;
  if (body !== undefined && (method === 'GET' || method === 'HEAD'))
    throw invalid(`restClient(): a ${method} request has no body. Give "params", or method: 'POST'.`);
  return {
    method,
    url: urlOf(base, path, options),
    headers: headersOf(options.headers),
    body,
    isIdempotent: idempotent,
    allowStatus,
  };
}

/** Such as `GET https://api.example.com/orders?page=2`, with no secret. */
export function describe({ method, url }: Pick<Request, 'method' | 'url'>): string {
  const query = url.search.replace(/([^?&=]+)=[^&]*/g, (pair, name: string) =>
    SECRET_PARAM.test(name) || PERHAPS_SECRET_PARAM.test(name) ? `${name}=[secret]` : pair,
  );
  return redact(`${method} ${url.origin}${url.pathname}${query}`);
}

/** The start of a body, on one line. Secrets go before it is cut, also where JSON has escaped their slashes. */
export function excerptOf(text: string): string {
  const line = redact(text.replaceAll('\\/', '/'))
    .slice(0, EXCERPT_LENGTH * 10)
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .trim();
  return line.length > EXCERPT_LENGTH ? `${line.slice(0, EXCERPT_LENGTH).toWellFormed()}…` : line;
}

/** `problem` goes on from the request, as in `gave 500`. It is redacted here, since a client also works outside a pipeline. */
export function failure(
  code: ErrorCode,
  request: Pick<Request, 'method' | 'url'>,
  problem: string,
  cause?: unknown,
): PipelineError {
  redactDeep(cause);
  return new PipelineError(code, `${describe(request)} ${redact(problem)}`, { cause });
}

/** Where a link or a redirect leads. */
export function linkFrom(request: Pick<Request, 'method' | 'url'>, link: string): URL {
  const url = URL.canParse(link, request.url.href) ? new URL(link, request.url) : undefined;
  if (!url || !/^https?:$/.test(url.protocol))
    throw failure('SOURCE_FAILED', request, `links to "${excerptOf(link)}", which is not an HTTP URL.`);
  return Object.assign(url, { username: '', password: '', hash: '' });
}
