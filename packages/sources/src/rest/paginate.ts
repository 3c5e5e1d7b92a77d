import { fractionForUserCode, type LongFraction, type ReadContext, type RowsPage } from '@millrace/core';
import { Scope } from '@millrace/streams';
import { CompletenessCheck } from './completeness.js';
import { bodyOf, isSuccess, quoteOf, textOfBody, type Answer } from './exchange.js';
import { membersOf, valueAt } from './json.js';
import { digestOf, pagerOf, type Fetched } from './paginators.js';
import { describe, failure, type Request } from './request.js';
import type { Transport } from './transport.js';
import type { PaginateOptions } from './types.js';

export interface Listing extends Pick<PaginateOptions, 'select' | 'paginator' | 'signal'> {
  readonly request: Request;
}

const LISTS_NAMED = 5;

function rowsIn(answer: Answer, body: unknown, select: Listing['select']): readonly unknown[] {
  const refuse = (problem: string): Error => failure('SOURCE_FAILED', answer.request, problem + quoteOf(answer));
  if (answer.status === 204) return [];
  if (body === undefined) throw refuse(`gave ${answer.status} with an empty body, where a list was expected.`);
  const found = typeof select === 'function' ? select(body) : select === undefined ? body : valueAt(body, select);
  if (found === null || Array.isArray(found)) return found ?? [];
  if (typeof select === 'function')
    throw refuse(
      'gave a response in which the "select" function found no list. It must give an array, or null for no rows.',
    );
  const lists = [...membersOf(body)].filter(([, value]) => Array.isArray(value)).map(([path]) => `'${path}'`);
  const withLists =
    lists.length > 0 ? `Give select: ${lists.slice(0, LISTS_NAMED).join(' or ')}.` : 'For a single object, use get().';
  const problem =
    select === undefined
      ? 'a response that is not a list'
      : `${found === undefined ? 'nothing' : 'no list'} at "${select}"`;
  throw refuse(
    `gave ${problem}. ${Array.isArray(body) ? 'The response is a list itself, so leave out "select".' : withLists}`,
  );
}

async function* walk(
  transport: Transport,
  listing: Listing,
  context: ReadContext,
  signal: AbortSignal,
): AsyncGenerator<RowsPage> {
  const { select, paginator } = listing;
  const pager = pagerOf(paginator, listing.request);
  // With `false` or a function, the user says where the list ends.
  const isUsersEnding = paginator === false || typeof paginator === 'function';
  const completeness = isUsersEnding ? undefined : new CompletenessCheck(listing.request, paginator);
  const keepsFractions = context.hints.isDirect && typeof select !== 'function' && typeof paginator !== 'function';
  const made = new Set<string>();
  for (let request: Request | undefined = pager.first; request;) {
    const identity = digestOf(`${request.url.href} ${textOfBody(request.body)}`);
    if (made.has(identity)) {
      const cure = 'If the API marks its last page with a flag, give the paginator that flag as "hasMore".';
      throw failure(
        'SOURCE_FAILED',
        request,
        `would be fetched a second time: page ${made.size} repeats an earlier cursor or link. ${cure}`,
      );
    }
    const isFirst = made.add(identity).size === 1;
    // A later page that is missing leaves a gap, whatever its status.
    const answer = await transport.send(isFirst ? request : { ...request, allowStatus: [] }, signal);
    if (!isSuccess(answer)) return;
    let hasLongFractions = false;
    const exact = bodyOf(answer, (fraction): LongFraction => ((hasLongFractions = true), fraction));
    const body = hasLongFractions && !keepsFractions ? bodyOf(answer, fractionForUserCode) : exact;
    const rows = rowsIn(answer, body, select);
    const page: Fetched = { request, answer, body: typeof paginator === 'function' ? body : exact, rows };
    // Before the rows go out, since the code that gets them may change them.
    request = pager.next(page);
    const incomplete = completeness?.inspect(page, request === undefined);
    const { method, url } = answer.request;
    if (rows.length > 0)
      yield { kind: 'rows', rows, locate: (index) => `${describe({ method, url })}, row ${index + 1}` };
    // After the rows, since a `.limit()` that they satisfy needs no others.
    if (incomplete) throw incomplete;
  }
}

/** Each page is fetched when it is asked for, and no sooner. */
export async function* pagesOf(transport: Transport, listing: Listing, context: ReadContext): AsyncGenerator<RowsPage> {
  const scope = new Scope(context.signal);
  const stop = (): void => scope.close(listing.signal?.reason);
  listing.signal?.throwIfAborted();
  listing.signal?.addEventListener('abort', stop);
  try {
    yield* walk(transport, listing, context, scope.signal);
  } finally {
    listing.signal?.removeEventListener('abort', stop);
    scope.detach();
  }
}
