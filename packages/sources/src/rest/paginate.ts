import { fractionForUserCode, type LongFraction, type ReadContext, type RowsPage } from '@millrace/core';
import { describeRequest, isSuccessStatus } from '@millrace/network';
import { Scope } from '@millrace/streams';
import { CompletenessCheck } from './completeness.js';
import { requestError } from './errors.js';
import { valueAt, walkMembers } from './json.js';
import { createPager, hashText, type FetchedPage } from './paginators.js';
import { serializeBody, type ApiRequest } from './request.js';
import { parseBody, unexpectedResponse, type ApiResponse } from './response.js';
import type { Transport } from './transport.js';
import type { PaginateOptions } from './types.js';

/** The request for a list's first page, and how to go on from it. */
export interface PagedRequest extends Pick<PaginateOptions, 'select' | 'paginator' | 'signal'> {
  readonly request: ApiRequest;
}

const MAX_SUGGESTED_LISTS = 5;

function suggestSelect(body: unknown): string {
  if (Array.isArray(body)) return 'The response is a list itself, so leave out "select".';
  const lists = [...walkMembers(body)].filter(([, value]) => Array.isArray(value));
  if (lists.length === 0) return 'For a single object, use get().';
  const paths = lists.slice(0, MAX_SUGGESTED_LISTS).map(([path]) => `'${path}'`);
  return `Give select: ${paths.join(' or ')}.`;
}

function applySelect(body: unknown, select: PagedRequest['select']): unknown {
  if (select === undefined) return body;
  return typeof select === 'function' ? select(body) : valueAt(body, select);
}

function describeMissingList(body: unknown, select: PagedRequest['select'], selected: unknown): string {
  if (typeof select === 'function') {
    return 'gave a response in which the "select" function found no list. It must give an array, or null for no rows.';
  }
  if (select === undefined) return `gave a response that is not a list. ${suggestSelect(body)}`;
  return `gave ${selected === undefined ? 'nothing' : 'no list'} at "${select}". ${suggestSelect(body)}`;
}

function selectRows(response: ApiResponse, body: unknown, select: PagedRequest['select']): readonly unknown[] {
  if (response.status === 204) return [];
  if (body === undefined) {
    throw unexpectedResponse(response, `gave ${response.status} with an empty body, where a list was expected.`);
  }
  const selected = applySelect(body, select);
  if (selected === null) return [];
  if (Array.isArray(selected)) return selected;
  throw unexpectedResponse(response, describeMissingList(body, select, selected));
}

/** `isDirect` says that the engine is the next to see the rows. */
function parsePage(request: ApiRequest, response: ApiResponse, paged: PagedRequest, isDirect: boolean): FetchedPage {
  const { select, paginator } = paged;
  let hasLongFractions = false;
  const exactBody = parseBody(response, (fraction): LongFraction => {
    hasLongFractions = true;
    return fraction;
  });
  // Only the engine and the built-in paginators know a `LongFraction`. For user code, the body is parsed again.
  const reachesUserCode = !isDirect || typeof select === 'function' || typeof paginator === 'function';
  const body = hasLongFractions && reachesUserCode ? parseBody(response, fractionForUserCode) : exactBody;
  const rows = selectRows(response, body, select);
  return { request, response, body: typeof paginator === 'function' ? body : exactBody, rows };
}

/** Adds a request to those made so far, or fails if it is among them, since the paging would then never end. */
function recordRequest(made: Set<string>, request: ApiRequest): void {
  const identity = hashText(`${request.url.href} ${serializeBody(request.body)}`);
  if (made.has(identity)) {
    const problem = `would be fetched a second time: page ${made.size} repeats an earlier cursor or link.`;
    const advice = 'If the API marks its last page with a flag, give the paginator that flag as "hasMore".';
    throw requestError('SOURCE_FAILED', request, `${problem} ${advice}`);
  }
  made.add(identity);
}

async function* fetchPages(
  transport: Transport,
  paged: PagedRequest,
  context: ReadContext,
  signal: AbortSignal,
): AsyncGenerator<RowsPage> {
  const { paginator } = paged;
  const pager = createPager(paginator, paged.request);
  // With `false` or a function, the user says where the list ends.
  const userDecidesEnd = paginator === false || typeof paginator === 'function';
  const completeness = userDecidesEnd ? undefined : new CompletenessCheck(paged.request, paginator);
  const made = new Set<string>();
  let request: ApiRequest | undefined = pager.first;
  while (request) {
    recordRequest(made, request);
    // A later page that is missing leaves a gap, so `allowStatus` applies to the first only.
    const isFirst = made.size === 1;
    const response = await transport.send(isFirst ? request : { ...request, allowStatus: [] }, signal);
    if (!isSuccessStatus(response.status)) return;
    const page = parsePage(request, response, paged, context.hints.isDirect);

    // Look at the page before its rows go out, since the code that gets them may change them.
    request = pager.next(page);
    const incomplete = completeness?.inspect(page, request === undefined);

    const { method, url } = response.request;
    const locate = (index: number): string => `${describeRequest({ method, url })}, row ${index + 1}`;
    if (page.rows.length > 0) yield { kind: 'rows', rows: page.rows, locate };
    // Fail only after the rows, since a `.limit()` that they satisfy needs no others.
    if (incomplete) throw incomplete;
  }
}

/** Each page is fetched when it is asked for, and no sooner. */
export async function* readPages(
  transport: Transport,
  paged: PagedRequest,
  context: ReadContext,
): AsyncGenerator<RowsPage> {
  const scope = new Scope(context.signal);
  const stop = (): void => scope.close(paged.signal?.reason);
  paged.signal?.throwIfAborted();
  paged.signal?.addEventListener('abort', stop);
  try {
    yield* fetchPages(transport, paged, context, scope.signal);
  } finally {
    paged.signal?.removeEventListener('abort', stop);
    scope.detach();
  }
}
