import { checkOptions, isRecord, LongFraction, oneOf, rules, wholeNumber, type PipelineError } from '@millrace/core';
import { createHash } from 'node:crypto';
import { quoteOf, type Answer } from './exchange.js';
import { exactJson, valueAt, withValueAt } from './json.js';
import { checkVariant, NEXT_PAGE_RULES, type Variant } from './options.js';
import { failure, invalid, linkFrom, withParams, type Request } from './request.js';
import type { Paginator } from './types.js';

type Stated = Extract<Paginator, { type: string }>;
type Kind<Type extends Stated['type']> = Extract<Stated, { type: Type }>;

export interface Fetched {
  /** As it was made, before any redirect. */
  readonly request: Request;
  readonly answer: Answer;
  readonly body: unknown;
  readonly rows: readonly unknown[];
}

/** One walk through an endpoint's pages. */
export interface Pager {
  readonly first: Request;
  next(page: Fetched): Request | undefined;
}

const ENDING = { hasMore: rules.text };
const PLACED = { ...ENDING, in: oneOf('query', 'body'), param: rules.text };
const COUNTED = { ...PLACED, limit: wholeNumber(1), limitParam: rules.text, start: wholeNumber(0) };

const VARIANTS: Readonly<Record<Stated['type'], Variant>> = {
  'link-header': [ENDING, []],
  'next-url': [{ ...ENDING, path: rules.text }, []],
  cursor: [{ ...PLACED, path: rules.text }, ['path']],
  offset: [{ ...COUNTED, total: rules.text }, []],
  page: [{ ...COUNTED, totalPages: rules.text }, []],
};

export function checkPaginator(owner: string, paginator: Paginator<never> | false | undefined): void {
  if (typeof paginator === 'object') checkVariant(`${owner} paginator`, paginator, VARIANTS);
}

export const digestOf = (text: string): string => createHash('sha256').update(text).digest('base64');

const unfit = ({ answer }: Fetched, problem: string): PipelineError =>
  failure('SOURCE_FAILED', answer.request, `${problem}${quoteOf(answer)}`);

/** The target of the `Link` header's `rel="next"`. Commas and semicolons may stand inside a URL or in quotes. */
export function nextLinkIn(headers: Headers): string | undefined {
  for (const [, url, parameters] of (headers.get('link') ?? '').matchAll(/<([^<>]*)>((?:"(?:[^"\\]|\\.)*"|[^"<])*)/g)) {
    const rel = [...parameters!.matchAll(/;\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;,]*))/g)].find(
      ([, name]) => name!.toLowerCase() === 'rel',
    );
    if ((rel?.[2] ?? rel?.[3])?.toLowerCase().split(/\s+/).includes('next')) return url;
  }
  return undefined;
}

function linked(page: Fetched, link: string | undefined): Request | undefined {
  return link === undefined ? undefined : { ...page.request, url: linkFrom(page.answer.request, link) };
}

function placed(request: Request, where: 'query' | 'body' | undefined, values: Record<string, unknown>): Request {
  const { body, method } = request;
  const isForm = body instanceof URLSearchParams;
  if (where === 'query' || (where === undefined && !isRecord(body)))
    return { ...request, url: withParams(request.url, values) };
  if (isForm) return { ...request, body: withParams(new URL(`form:?${body.toString()}`), values).searchParams };
  if (method === 'GET' || (body !== undefined && !isRecord(body)))
    throw invalid(`paginate(): a paginator with in: 'body' needs a "body" that is an object.`);
  return {
    ...request,
    body: Object.entries(values).reduce<unknown>((object, [path, value]) => withValueAt(object, path, value), body),
  };
}

/** A link or a cursor. APIs mark the end by leaving it out, or with null, false or empty text. */
function pointerAt(page: Fetched, path: string, isCursor: boolean): unknown {
  const value = valueAt(page.body, path);
  if (value === undefined || value === null || value === false || value === '') return undefined;
  const isNumber = typeof value === 'number' || typeof value === 'bigint' || value instanceof LongFraction;
  if (typeof value === 'string' || (isCursor && isNumber)) return value;
  throw unfit(
    page,
    `gave something other than ${isCursor ? 'a cursor' : 'a link'} at "${path}". Check the paginator's "path".`,
  );
}

/** A next link that a standard defines, and so needs no paginator: RFC 8288's header, or OData's member. */
function standardNextLink({ answer, body }: Fetched): string | undefined {
  const links = [nextLinkIn(answer.headers), valueAt(body, '@odata.nextLink'), valueAt(body, 'odata.nextLink')];
  return links.find((link): link is string => typeof link === 'string' && link !== '');
}

function countAt(page: Fetched, path: string): number {
  const value = valueAt(page.body, path);
  if ((typeof value === 'number' || typeof value === 'string') && /^\d+$/.test(String(value))) return Number(value);
  throw unfit(page, `gave no count at "${path}". Check the paginator.`);
}

function counting(paginator: Kind<'offset' | 'page'>, request: Request): Pager {
  const isOffset = paginator.type === 'offset';
  const { param = paginator.type, limitParam = isOffset ? 'limit' : 'per_page', limit, hasMore } = paginator;
  const total = isOffset ? paginator.total : paginator.totalPages;
  const given = request.url.searchParams.get(param) ?? valueAt(request.body, param);
  if (given !== undefined)
    throw invalid(
      `paginate(): the paginator sets "${param}" itself. Leave it out of the request, and give the paginator a "start".`,
    );
  const start = paginator.start ?? (isOffset ? 0 : 1);
  let position = start;
  let lastRows: string | undefined;
  const current = (): Request =>
    placed(request, paginator.in, { [param]: position, ...(limit && { [limitParam]: limit }) });
  return {
    first: current(),
    next(page) {
      // An API that says there is more may have filtered a whole page away.
      if (page.rows.length === 0 && (isOffset || hasMore === undefined)) return undefined;
      const rows = digestOf(exactJson(page.rows));
      if (rows === lastRows) {
        const cure = `Check the paginator's "param", give it "hasMore" or "${isOffset ? 'total' : 'totalPages'}", or give paginator: false if there is one page.`;
        throw failure(
          'SOURCE_FAILED',
          page.answer.request,
          `gave the same rows as the page before, so the API seems to ignore "${param}". ${cure}`,
        );
      }
      lastRows = rows;
      position += isOffset ? page.rows.length : 1;
      // Offsets may count from 1 too. If they do not, that costs a request, and no row.
      return total !== undefined && position - Math.min(start, 1) >= countAt(page, total) ? undefined : current();
    },
  };
}

function stated(paginator: Stated, first: Request): Pager {
  switch (paginator.type) {
    case 'link-header':
      return { first, next: (page) => linked(page, nextLinkIn(page.answer.headers)) };
    case 'next-url':
      return {
        first,
        next: (page) => linked(page, pointerAt(page, paginator.path ?? 'next', false) as string | undefined),
      };
    case 'cursor':
      return {
        first,
        next(page) {
          const cursor = pointerAt(page, paginator.path, true);
          return cursor === undefined
            ? undefined
            : placed(first, paginator.in, { [paginator.param ?? 'cursor']: cursor });
        },
      };
    default:
      return counting(paginator, first);
  }
}

function flagged({ first, ...pager }: Pager, path: string): Pager {
  return {
    first,
    next(page) {
      const flag = valueAt(page.body, path);
      if ([false, null, 0, 'false'].includes(flag as boolean) || (flag === undefined && page.rows.length === 0))
        return undefined;
      if (![true, 1, 'true'].includes(flag as boolean))
        throw unfit(page, `gave neither true nor false at "${path}". Check the paginator's "hasMore".`);
      const next = pager.next(page);
      if (!next)
        throw unfit(
          page,
          `says at "${path}" that there is more, but shows no way to the next page. Check the paginator.`,
        );
      return next;
    },
  };
}

function usersOwn(paginator: Exclude<Paginator, Stated>, first: Request): Pager {
  return {
    first,
    next({ request, answer, body, rows }) {
      const next = paginator({
        url: answer.request.url.href,
        status: answer.status,
        headers: answer.headers,
        body,
        rows,
      });
      if (next === undefined || next === null) return undefined;
      if (next instanceof Promise)
        throw invalid('paginate(): a paginator function must give the next request itself, not a promise.');
      checkOptions('The result of a paginator function', next, NEXT_PAGE_RULES);
      const url = withParams(
        next.url === undefined ? request.url : linkFrom(answer.request, next.url),
        next.params ?? {},
      );
      return { ...request, url, body: next.body ?? request.body };
    },
  };
}

export function pagerOf(paginator: Paginator | false | undefined, first: Request): Pager {
  if (paginator === false) return { first, next: () => undefined };
  if (paginator === undefined) return { first, next: (page) => linked(page, standardNextLink(page)) };
  if (typeof paginator === 'function') return usersOwn(paginator, first);
  const pager = stated(paginator, first);
  return paginator.hasMore === undefined ? pager : flagged(pager, paginator.hasMore);
}
