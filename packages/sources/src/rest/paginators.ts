// Turns each kind of paginator into a `Pager`, which gives the request for the next page.
import { checkOptions, isRecord, LongFraction, oneOf, rules, wholeNumber } from '@millrace/core';
import { stringifyExactJson } from '@millrace/network';
import { createHash } from 'node:crypto';
import { invalidOption, requestError } from './errors.js';
import { valueAt, withValueAt } from './json.js';
import { findNextLink } from './link-header.js';
import { checkVariant, NEXT_PAGE_RULES, type OptionVariant } from './options.js';
import { resolveNextLink, withParams, type ApiRequest } from './request.js';
import { unexpectedResponse, type ApiResponse } from './response.js';
import type { Paginator } from './types.js';

export type BuiltInPaginator = Extract<Paginator, { type: string }>;
type CountingPaginator = Extract<Paginator, { type: 'offset' | 'page' }>;
type CursorPaginator = Extract<Paginator, { type: 'cursor' }>;

export interface FetchedPage {
  /** The request as it was made, before any redirect. */
  readonly request: ApiRequest;
  readonly response: ApiResponse;
  readonly body: unknown;
  readonly rows: readonly unknown[];
}

/** One pass through an endpoint's pages. */
export interface Pager {
  readonly first: ApiRequest;
  /** Undefined after the last page. */
  next(page: FetchedPage): ApiRequest | undefined;
}

const COMMON_RULES = { hasMore: rules.text };
const PARAM_RULES = { ...COMMON_RULES, in: oneOf('query', 'body'), param: rules.text };
const COUNTING_RULES = { ...PARAM_RULES, limit: wholeNumber(1), limitParam: rules.text, start: wholeNumber(0) };

const PAGINATOR_VARIANTS: Readonly<Record<BuiltInPaginator['type'], OptionVariant>> = {
  'link-header': { rules: COMMON_RULES },
  'next-url': { rules: { ...COMMON_RULES, path: rules.text } },
  cursor: { rules: { ...PARAM_RULES, path: rules.text }, required: ['path'] },
  offset: { rules: { ...COUNTING_RULES, total: rules.text } },
  page: { rules: { ...COUNTING_RULES, totalPages: rules.text } },
};

/** What APIs give in place of a link or a cursor on their last page. */
const NO_NEXT_PAGE: readonly unknown[] = [undefined, null, false, ''];
const FALSE_FLAGS: readonly unknown[] = [false, null, 0, 'false'];
const TRUE_FLAGS: readonly unknown[] = [true, 1, 'true'];

export function checkPaginator(owner: string, paginator: Paginator<never> | false | undefined): void {
  if (typeof paginator === 'object') checkVariant(`${owner} paginator`, paginator, PAGINATOR_VARIANTS);
}

export const hashText = (text: string): string => createHash('sha256').update(text).digest('base64');

/** A copy of the request with the paginator's parameters in its query or its body. */
function withPageParams(
  request: ApiRequest,
  place: 'query' | 'body' | undefined,
  params: Record<string, unknown>,
): ApiRequest {
  const { body, method } = request;
  const goesInQuery = place === undefined ? !isRecord(body) : place === 'query';
  if (goesInQuery) return { ...request, url: withParams(request.url, params) };
  if (body instanceof URLSearchParams) {
    // A form is spelled as a query is.
    const asQuery = new URL(`form:?${body.toString()}`);
    return { ...request, body: withParams(asQuery, params).searchParams };
  }
  if (method === 'GET' || (body !== undefined && !isRecord(body))) {
    throw invalidOption(`paginate(): a paginator with in: 'body' needs a "body" that is an object.`);
  }
  let nextBody = body;
  for (const [path, value] of Object.entries(params)) nextBody = withValueAt(nextBody, path, value);
  return { ...request, body: nextBody };
}

function readLink({ response, body }: FetchedPage, path: string): string | undefined {
  const value = valueAt(body, path);
  if (NO_NEXT_PAGE.includes(value)) return undefined;
  if (typeof value === 'string') return value;
  throw unexpectedResponse(response, `gave something other than a link at "${path}". Check the paginator's "path".`);
}

function readCursor({ response, body }: FetchedPage, path: string): unknown {
  const value = valueAt(body, path);
  if (NO_NEXT_PAGE.includes(value)) return undefined;
  if (['string', 'number', 'bigint'].includes(typeof value) || value instanceof LongFraction) return value;
  throw unexpectedResponse(response, `gave something other than a cursor at "${path}". Check the paginator's "path".`);
}

function readCount({ response, body }: FetchedPage, path: string): number {
  const value = valueAt(body, path);
  if ((typeof value === 'number' || typeof value === 'string') && /^\d+$/.test(String(value))) return Number(value);
  throw unexpectedResponse(response, `gave no count at "${path}". Check the paginator.`);
}

/** A next link that a standard defines, and so needs no paginator: RFC 8288's header, or OData's member. */
function findStandardLink({ response, body }: FetchedPage): string | undefined {
  const links = [findNextLink(response.headers), valueAt(body, '@odata.nextLink'), valueAt(body, 'odata.nextLink')];
  return links.find((link): link is string => typeof link === 'string' && link !== '');
}

function linkPager(first: ApiRequest, findLink: (page: FetchedPage) => string | undefined): Pager {
  return {
    first,
    next(page) {
      const link = findLink(page);
      return link === undefined ? undefined : { ...page.request, url: resolveNextLink(page.response.request, link) };
    },
  };
}

function cursorPager(first: ApiRequest, paginator: CursorPaginator): Pager {
  const { path, param = 'cursor' } = paginator;
  return {
    first,
    next(page) {
      const cursor = readCursor(page, path);
      return cursor === undefined ? undefined : withPageParams(first, paginator.in, { [param]: cursor });
    },
  };
}

/** Counts rows for an `offset` paginator, and pages for a `page` paginator. */
function countingPager(request: ApiRequest, paginator: CountingPaginator): Pager {
  const isOffset = paginator.type === 'offset';
  const { param = paginator.type, limitParam = isOffset ? 'limit' : 'per_page', limit, hasMore } = paginator;
  const totalPath = isOffset ? paginator.total : paginator.totalPages;
  if (request.url.searchParams.has(param) || valueAt(request.body, param) !== undefined) {
    throw invalidOption(
      `paginate(): the paginator sets "${param}" itself. ` +
        'Leave it out of the request, and give the paginator a "start".',
    );
  }
  const start = paginator.start ?? (isOffset ? 0 : 1);
  let position = start;
  let previousRowsHash: string | undefined;

  const requestAtPosition = (): ApiRequest =>
    withPageParams(request, paginator.in, { [param]: position, ...(limit && { [limitParam]: limit }) });

  function refuseRepeatedRows({ response, rows }: FetchedPage): void {
    const rowsHash = hashText(stringifyExactJson(rows));
    if (rowsHash === previousRowsHash) {
      const problem = `gave the same rows as the page before, so the API seems to ignore "${param}".`;
      const advice =
        `Check the paginator's "param", give it "hasMore" or "${isOffset ? 'total' : 'totalPages'}", ` +
        'or give paginator: false if there is one page.';
      throw requestError('SOURCE_FAILED', response.request, `${problem} ${advice}`);
    }
    previousRowsHash = rowsHash;
  }

  return {
    first: requestAtPosition(),
    next(page) {
      // An empty page is the last, unless a "hasMore" flag decides: the API may have filtered a whole page away.
      if (page.rows.length === 0 && (isOffset || hasMore === undefined)) return undefined;
      refuseRepeatedRows(page);
      position += isOffset ? page.rows.length : 1;
      // After a start above 0, positions are taken to count from 1. If they do not, that costs a request, and no row.
      const covered = position - Math.min(start, 1);
      const hasReachedTotal = totalPath !== undefined && covered >= readCount(page, totalPath);
      return hasReachedTotal ? undefined : requestAtPosition();
    },
  };
}

function builtInPager(first: ApiRequest, paginator: BuiltInPaginator): Pager {
  switch (paginator.type) {
    case 'link-header':
      return linkPager(first, (page) => findNextLink(page.response.headers));
    case 'next-url':
      return linkPager(first, (page) => readLink(page, paginator.path ?? 'next'));
    case 'cursor':
      return cursorPager(first, paginator);
    default:
      return countingPager(first, paginator);
  }
}

/** Lets the flag at `path` decide where the list ends. */
function withMoreFlag(pager: Pager, path: string): Pager {
  return {
    first: pager.first,
    next(page) {
      const { response, body, rows } = page;
      const flag = valueAt(body, path);
      if (FALSE_FLAGS.includes(flag) || (flag === undefined && rows.length === 0)) return undefined;
      if (!TRUE_FLAGS.includes(flag)) {
        throw unexpectedResponse(
          response,
          `gave neither true nor false at "${path}". Check the paginator's "hasMore".`,
        );
      }
      const next = pager.next(page);
      if (next) return next;
      const problem = `says at "${path}" that there is more, but shows no way to the next page. Check the paginator.`;
      throw unexpectedResponse(response, problem);
    },
  };
}

function functionPager(first: ApiRequest, paginator: Exclude<Paginator, BuiltInPaginator>): Pager {
  return {
    first,
    next({ request, response, body, rows }) {
      const { status, headers } = response;
      const next = paginator({ url: response.request.url.href, status, headers, body, rows });
      if (next === undefined || next === null) return undefined;
      if (next instanceof Promise) {
        throw invalidOption('paginate(): a paginator function must give the next request itself, not a promise.');
      }
      checkOptions('The result of a paginator function', next, NEXT_PAGE_RULES);
      const url = next.url === undefined ? request.url : resolveNextLink(response.request, next.url);
      return { ...request, url: withParams(url, next.params ?? {}), body: next.body ?? request.body };
    },
  };
}

export function createPager(paginator: Paginator | false | undefined, first: ApiRequest): Pager {
  if (paginator === false) return { first, next: () => undefined };
  if (paginator === undefined) return linkPager(first, findStandardLink);
  if (typeof paginator === 'function') return functionPager(first, paginator);
  const pager = builtInPager(first, paginator);
  return paginator.hasMore === undefined ? pager : withMoreFlag(pager, paginator.hasMore);
}
