// Fails a read whose paging ended while the API still showed more rows.
import { isRecord, type PipelineError } from '@millrace/core';
import { requestError } from './errors.js';
import { valueAt, walkMembers } from './json.js';
import type { BuiltInPaginator, FetchedPage } from './paginators.js';
import type { ApiRequest } from './request.js';
import { findSignOfMore, findTotal, toCount, type StatedTotal } from './signs-of-more.js';

const POSITION_PARAM = /^\$?(?:page|offset|skip|start(?:_?at)?|cursor|(?:starting_)?after|(?:page_?|skip)token)$/i;
const FIRST_POSITION = /^[01]?$/;

const ASK_FOR_LESS = 'If the API pages only so deep, ask for less at a time, such as one range of dates.';

/** A read that starts in the middle of a list gets fewer rows than the list's total. */
function startsMidList({ url, body }: ApiRequest, paginator: BuiltInPaginator | undefined): boolean {
  if (paginator?.type === 'page') return (paginator.start ?? 1) > 1;
  if (paginator?.type === 'offset') return false;
  const cursorParam = paginator?.type === 'cursor' ? paginator.param : undefined;
  return [...url.searchParams, ...walkMembers(body)].some(([name, value]) => {
    const isPosition = name === cursorParam || POSITION_PARAM.test(name);
    const isScalar = typeof value === 'string' || typeof value === 'number' || typeof value === 'bigint';
    return isPosition && isScalar && !FIRST_POSITION.test(String(value));
  });
}

/** Watches the pages of one read. `paginator` is undefined when the user named none. */
export class CompletenessCheck {
  private pageCount = 0;
  private rowCount = 0;
  private lowestTotal: StatedTotal | undefined;
  private highestTotal = 0;

  constructor(
    private readonly request: ApiRequest,
    private readonly paginator: BuiltInPaginator | undefined,
  ) {}

  /** Call for each page in turn. Gives the error to throw if the page shows that rows are missing. */
  inspect(page: FetchedPage, isLast: boolean): PipelineError | undefined {
    this.pageCount++;
    this.rowCount += page.rows.length;
    this.noteTotal(page);
    let problem = this.incompleteResults(page);
    if (isLast) problem ??= this.unreadPages(page) ?? this.missingPages(page) ?? this.missingRows();
    return problem === undefined ? undefined : requestError('SOURCE_FAILED', page.response.request, problem);
  }

  private noteTotal(page: FetchedPage): void {
    const path = this.paginator?.type === 'offset' ? this.paginator.total : undefined;
    const total =
      path === undefined ? findTotal(page) : { where: `"${path}"`, rows: toCount(valueAt(page.body, path)) };
    // Some APIs state a total on the first page only, or state 0 on an empty one.
    if (!total || total.rows === 0) return;
    if (!this.lowestTotal || total.rows < this.lowestTotal.rows) this.lowestTotal = total;
    this.highestTotal = Math.max(this.highestTotal, total.rows);
  }

  private incompleteResults({ body }: FetchedPage): string | undefined {
    if (!isRecord(body) || body['incomplete_results'] !== true) return undefined;
    return 'says with "incomplete_results" that rows are missing. Run again, or ask for less at a time.';
  }

  /** Finds a first page that points to a next one, which the paginator did not follow. */
  private unreadPages(page: FetchedPage): string | undefined {
    const { paginator } = this;
    // These paginators end on the API's own word: a flag, a total or an empty page.
    const hasOwnEnding = paginator?.hasMore !== undefined || paginator?.type === 'offset' || paginator?.type === 'page';
    if (this.pageCount > 1 || hasOwnEnding) return undefined;
    const sign = findSignOfMore(page, paginator !== undefined && startsMidList(this.request, paginator));
    if (sign === undefined) return undefined;
    const advice = paginator
      ? `the ${paginator.type} paginator found no next page. Check its options`
      : 'there is no paginator. Give paginate() a "paginator"';
    return (
      `seems to have more pages: the response has ${sign}, but ${advice}, ` +
      'or give paginator: false if that page is all.'
    );
  }

  /** Finds an empty page before the stated last one. The last may be empty, as when the list has just shrunk. */
  private missingPages({ body, rows }: FetchedPage): string | undefined {
    const { paginator } = this;
    if (paginator?.type !== 'page' || paginator.totalPages === undefined || rows.length > 0) return undefined;
    const pageNumber = Math.max(paginator.start ?? 1, 1) + this.pageCount - 1;
    const stated = toCount(valueAt(body, paginator.totalPages));
    if (stated <= pageNumber) return undefined;
    return (
      `gave an empty page, though "${paginator.totalPages}" states ${stated} pages. ${ASK_FOR_LESS} ` +
      'If that number is only an estimate, leave out "totalPages".'
    );
  }

  private missingRows(): string | undefined {
    const { paginator, lowestTotal } = this;
    if (!lowestTotal || startsMidList(this.request, paginator)) return undefined;
    // `unreadPages` has judged a single page that no paginator asked for.
    if (!paginator && this.pageCount === 1) return undefined;
    const skipped = paginator?.type === 'offset' ? (paginator.start ?? 0) : 0;
    // A list that changes during the read may give a few rows fewer than any total that it stated.
    const drift = this.highestTotal - lowestTotal.rows;
    if (skipped + this.rowCount + drift >= lowestTotal.rows) return undefined;
    return (
      `was the last page after ${this.rowCount} rows, though ${lowestTotal.where} states ${lowestTotal.rows}. ` +
      `${ASK_FOR_LESS} If that number is an estimate or counts something else, ` +
      'give a function as the "paginator", which decides alone where the list ends.'
    );
  }
}
