import { membersOf } from './json.js';
import { nextLinkIn, type Fetched } from './paginators.js';

const POINTER =
  /^(?:odata)?(?:next(?:page)?(?:url|uri|link|href|cursor|token|offset|key)?|nextrecordsurl|continuation(?:token)?)$/;
/** Also sent with a last page, beside a flag that says so. */
const CURSOR = /^(?:(?:end)?cursor|after)$/;
const FLAG = /^(?:has)?(?:more(?:pages|results|items)?|next(?:page)?)$/;
const ROW_COUNT = /^(?:total(?:count|results|items|records|entries|elements|size)?|count)$/;
const PAGE_COUNT = /^(?:totalpages|pagecount|lastpage|pages)$/;

/** What in a first page says that there are others, if anything does. */
export function signOfMore({ answer: { headers }, body, rows }: Fetched): string | undefined {
  if (nextLinkIn(headers) !== undefined) return 'a Link header with rel="next"';
  const named = [
    ...[...membersOf(body)].map(([path, value]) => ({ where: `"${path}"`, key: path.split('.').at(-1)!, value })),
    ...[...headers]
      .filter(([name]) => name.startsWith('x-'))
      .map(([name, value]) => ({ where: `the header ${name}`, key: name.slice(2), value })),
  ].map((member) => ({ ...member, key: member.key.toLowerCase().replace(/[^a-z]/g, '') }));
  if (named.some(({ key, value }) => FLAG.test(key) && value === false)) return undefined;
  const shows = ({ key, value }: (typeof named)[number]): boolean => {
    if (POINTER.test(key) || FLAG.test(key) || CURSOR.test(key)) return Boolean(value) && value !== 'false';
    const count = typeof value === 'number' || typeof value === 'string' ? Number(value) : 0;
    return (
      Number.isInteger(count) && ((ROW_COUNT.test(key) && count > rows.length) || (PAGE_COUNT.test(key) && count > 1))
    );
  };
  return named.find(shows)?.where;
}
