// Finds what a response says about rows that it does not hold.
import { walkMembers } from './json.js';
import { findNextLink } from './link-header.js';
import type { FetchedPage } from './paginators.js';

/** A member of a response's body, or one of its `X-` headers. */
interface ResponseField {
  /** Its place, for a message. */
  readonly where: string;
  /** Its own name in lower case, with only the letters. */
  readonly key: string;
  readonly value: unknown;
  /** Whether it stands where APIs describe the list itself: at the top, or under a name such as `meta`. */
  readonly describesList: boolean;
}

export interface StatedTotal {
  readonly where: string;
  readonly rows: number;
}

const NEXT_PAGE = 'next(?:page)?(?:url|uri|link|href|cursor|token|offset|key|start)?';
const POINTER = new RegExp(`^(?:odata)?(?:${NEXT_PAGE}|nextrecordsurl|continuation(?:token)?)$`);
/** APIs also send these with a last page, beside a flag that says that it is the last. */
const CURSOR = /^(?:(?:end|after)?cursor|after)$/;
const MORE_FLAG = /^(?:has)?(?:more(?:pages|results|items)?|next(?:page)?)$/;
const LAST_FLAG = /^(?:(?:is)?last(?:page)?|endofstream)$/;
const ROW_COUNT = /^(?:total(?:count|results|items|records|entries|elements|size)?|(?:odata)?count)$/;
const PAGE_COUNT = /^(?:totalpages|pagecount|lastpage|pages)$/;
const LIST_METADATA = /^(?:@odata|_?meta(?:data)?|pag(?:e|ing|ination|e_?info))\./i;

const keepLetters = (name: string): string => name.toLowerCase().replace(/[^a-z]/g, '');

function listFields({ response, body }: FetchedPage): ResponseField[] {
  const members = [...walkMembers(body)].map(([path, value]) => ({
    where: `"${path}"`,
    key: keepLetters(path.slice(path.lastIndexOf('.') + 1)),
    value,
    describesList: !path.includes('.') || LIST_METADATA.test(path),
  }));
  const headers = [...response.headers]
    .filter(([name]) => name.startsWith('x-'))
    .map(([name, value]) => ({
      where: `the header ${name}`,
      key: keepLetters(name.slice(2)),
      value,
      describesList: true,
    }));
  return [...members, ...headers];
}

/** Zero for a value that is no count. */
export function toCount(value: unknown): number {
  const count = typeof value === 'number' || typeof value === 'string' ? Number(value) : 0;
  return Number.isInteger(count) ? count : 0;
}

/** A link may be an object such as `{ href: null }`, which leads nowhere. */
function isSet(value: unknown): boolean {
  if (typeof value === 'object' && value !== null) return Object.values(value).some(Boolean);
  return Boolean(value) && value !== 'false';
}

function marksLastPage({ key, value }: ResponseField): boolean {
  return (MORE_FLAG.test(key) && value === false) || (LAST_FLAG.test(key) && value === true);
}

function showsMore({ key, value, describesList }: ResponseField, rowCount: number): boolean {
  if (POINTER.test(key) || MORE_FLAG.test(key) || CURSOR.test(key)) return isSet(value);
  // A numeric offset only repeats the request. Any other is a token for the next page.
  if (key === 'offset') return describesList && typeof value === 'string' && Number.isNaN(Number(value));
  if (ROW_COUNT.test(key)) return toCount(value) > rowCount;
  return PAGE_COUNT.test(key) && toCount(value) > 1;
}

/** Names the header or member of a first page that says that there are more, if any does. */
export function findSignOfMore(page: FetchedPage, isMidList: boolean): string | undefined {
  if (findNextLink(page.response.headers) !== undefined) return 'a Link header with rel="next"';
  const fields = listFields(page);
  if (fields.some(marksLastPage)) return undefined;
  // In the middle of a list, counts include the earlier pages, and a cursor may only repeat the request.
  const relevant = isMidList ? fields.filter(({ key }) => POINTER.test(key) || MORE_FLAG.test(key)) : fields;
  return relevant.find((field) => showsMore(field, page.rows.length))?.where;
}

/** The number of rows that a page states for the whole list. Of several counts, that is the largest. */
export function findTotal(page: FetchedPage): StatedTotal | undefined {
  return listFields(page)
    .filter(({ key, describesList }) => describesList && ROW_COUNT.test(key))
    .map(({ where, value }) => ({ where, rows: toCount(value) }))
    .sort((a, b) => b.rows - a.rows)[0];
}
