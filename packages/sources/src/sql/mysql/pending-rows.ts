// MySQL shows open transactions only to a privileged user, but lets anyone read rows that are not committed. Such a row
// is in a "dirty" reading, and not in the snapshot. Checksums rule out nearly all rows without sending them.
import { boundCondition } from '../cursor-bounds.js';
import { buildSelect, withConditions, type DatabaseSession, type PendingRowSearch } from '../session.js';

const BUCKETS = 65_536;
/** The rows that are compared at a time, which are held in memory. */
const ROWS_PER_ROUND = 100_000;
/** Each round may scan the table. After these, it is cheaper for the next run to read the rows again. */
const MAX_ROUNDS = 10;

type Reader = Pick<DatabaseSession, 'query' | 'dialect'>;

/** The sums of the rows' checksums, and of their squares. */
interface Bucket {
  readonly count: number;
  readonly sum: bigint;
  readonly squares: bigint;
}

const NO_ROWS: Bucket = { count: 0, sum: 0n, squares: 0n };

function mayHaveGained(before: Bucket, now: Bucket): boolean {
  const lostCount = before.count - now.count;
  const lostSum = before.sum - now.sum;
  // The squares differ by the square of the sum only if one row has gone, or none, and no other has come.
  const isOnlyLoss = (lostCount === 0 || lostCount === 1) && before.squares - now.squares === lostSum ** 2n;
  return !isOnlyLoss || (lostCount === 0 && lostSum !== 0n);
}

/** Splits the buckets that may have gained a row into lists of about `ROWS_PER_ROUND` rows. */
function planRounds(before: ReadonlyMap<string, Bucket>, now: ReadonlyMap<string, Bucket>): string[][] {
  const rounds: string[][] = [];
  let rows = Infinity;
  for (const [id, bucket] of now) {
    if (!mayHaveGained(before.get(id) ?? NO_ROWS, bucket)) continue;
    if (rows >= ROWS_PER_ROUND) {
      rounds.push([]);
      rows = 0;
    }
    rounds.at(-1)?.push(id);
    rows += bucket.count;
  }
  return rounds;
}

/** Leaves out the rows past the snapshot's furthest, which the next run reads anyway. */
async function limitToSnapshot(search: PendingRowSearch, snapshot: Reader): Promise<PendingRowSearch | undefined> {
  const { selection, cursor, isAscending } = search;
  if (!cursor) return search;
  const order = [`${cursor.sortedBy} ${isAscending ? 'DESC' : 'ASC'}`];
  const [[furthest] = []] = await snapshot.query(buildSelect({ ...selection, order, limit: 1 }, [cursor.value]));
  if (typeof furthest !== 'string') return undefined;
  const side = { isAbove: !isAscending, isInclusive: true };
  const bound = boundCondition(cursor.column, furthest, side, snapshot.dialect);
  return bound ? { ...search, selection: withConditions(selection, [bound]) } : search;
}

/** Gives what `OpenTransactions.pendingValues` takes. `dirty` must read rows that are not committed. */
export async function compareWithDirtyRead(
  given: PendingRowSearch,
  snapshot: Reader,
  dirty: Reader,
): Promise<(string | null)[]> {
  const search = await limitToSnapshot(given, snapshot);
  if (!search) return [];
  const { selection, cursor, key, isAscending } = search;
  const parts = cursor ? [cursor.value, ...key] : selection.columns.map(({ select }) => select);
  const identity = `CONCAT_WS(',', ${parts.map((sql) => `CAST(${sql} AS BINARY)`).join(', ')})`;
  const checksum = `CRC32(${identity})`;

  async function sumUp(reader: Reader): Promise<Map<string, Bucket>> {
    const sums = [`${checksum} % ${BUCKETS}`, 'count(*)', `sum(${checksum})`, `sum(${checksum} * ${checksum})`];
    const rows = (await reader.query(`${buildSelect(selection, sums)} GROUP BY 1`)) as string[][];
    const toBucket = ([count, sum = '', squares = '']: string[]): Bucket => ({
      count: Number(count),
      sum: BigInt(sum),
      squares: BigInt(squares),
    });
    return new Map(rows.map(([id = '', ...values]) => [id, toBucket(values)]));
  }

  /** Gives each distinct row of some buckets as its hash, its count and its cursor's value, in the cursor's order. */
  async function listRows(reader: Reader, buckets: readonly string[]): Promise<(string | null)[][]> {
    const inBuckets = withConditions(selection, [`${checksum} % ${BUCKETS} IN (${buckets.join()})`]);
    const value = cursor ? `min(${cursor.value})` : 'NULL';
    const select = buildSelect(inBuckets, [`LEFT(SHA2(${identity}, 256), 16)`, 'count(*)', value]);
    const order = cursor ? ` ORDER BY min(${cursor.sortedBy}) ${isAscending ? 'ASC' : 'DESC'}` : '';
    return (await reader.query(`${select} GROUP BY 1${order}`)) as (string | null)[][];
  }

  const [before, now] = await Promise.all([sumUp(snapshot), sumUp(dirty)]);
  const rounds = planRounds(before, now);
  if (rounds.length > MAX_ROUNDS) return [null];
  const values: (string | null)[] = [];
  for (const buckets of rounds) {
    const counts = new Map((await listRows(snapshot, buckets)).map(([hash, count]) => [hash, Number(count)]));
    const first = (await listRows(dirty, buckets)).find(([hash, count]) => Number(count) > (counts.get(hash) ?? 0));
    if (first) values.push(first[2] ?? null);
  }
  return values;
}
