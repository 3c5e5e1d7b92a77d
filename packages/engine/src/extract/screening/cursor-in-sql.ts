// A cursor over rows that are inside DuckDB. SQL settles all but the rows at the edges, which `Cursor` sees as usual.
import type { DuckDBConnection } from '@duckdb/node-api';
import { queryRows, quoteText } from '@millrace/columnar';
import { Misfit } from '../routes/fast-path.js';
import type { TablePart, RootOutput } from '../output/root-output.js';
import { partColumnSql, estimatePlainBytes, readPartSql } from '../../packages/part-sql.js';
import { MICROS_PER_UNIT } from '../../normalize/values/convert.js';
import type { FieldNode } from '../../normalize/schema/buffered-tables.js';
import { valueAt } from '../../normalize/values/plain-values.js';
import type { Cursor } from '../../incremental/cursor.js';
import type { OrderedValue } from '../../incremental/ordered-value.js';

/** The source's own rows with these numbers, in order. `query` gives the same numbers. */
export type RowsAt = (
  numbers: readonly number[],
  query: string,
) => AsyncIterable<readonly unknown[]> | Iterable<readonly unknown[]>;

/** SQL for the cursor's key, as `Point` has it. */
function keyOf({ column, declared }: FieldNode): { sql: string; kind: OrderedValue['kind'] } {
  const { kind, name } = column!;
  const value = partColumnSql(name);
  if (kind === 'bigint' || kind === 'double') return { sql: value, kind: 'number' };
  if (kind === 'decimal')
    return { sql: column!.type.scale === 0 ? value : `CAST(CAST(${value} AS VARCHAR) AS DOUBLE)`, kind: 'number' };
  if (kind !== 'timestamp' && kind !== 'datetime' && kind !== 'date') throw new Misfit();
  return declared?.unit
    ? { sql: `epoch_us(${value}) // ${MICROS_PER_UNIT[declared.unit]}`, kind: 'number' }
    : { sql: `epoch_us(${value})`, kind: 'time' };
}

const literalOf = (key: unknown): string =>
  typeof key === 'bigint' || Number.isSafeInteger(key)
    ? `${key as number}`
    : `CAST(${quoteText(`${key as number}`)} AS DOUBLE)`;

interface CursorStats {
  readonly unusable: number;
  readonly wanted: number;
  readonly before: number;
  readonly past: number;
  /** The furthest key that is not in the future, and a row that has it. */
  readonly furthest: number | bigint | string | null;
  readonly furthestId: number | null;
}

/** The rows of a piece, and SQL for their cursor. */
interface CursorRows {
  readonly from: string;
  readonly value: string;
  readonly key: string;
  readonly kind: OrderedValue['kind'];
  /** Whether the cursor lets a row through, as far as its value tells. */
  readonly wanted: string;
}

/** Shows the cursor the rows that a condition picks, and gives the numbers of those that have loaded before. */
async function showRows(
  cursor: Cursor,
  { from }: CursorRows,
  condition: string,
  rowsAt: RowsAt,
  connection: DuckDBConnection,
): Promise<number[]> {
  const query = `SELECT _mr_id FROM ${from} WHERE ${condition}`;
  const numbers = (await queryRows<{ _mr_id: number }>(connection, `${query} ORDER BY 1`)).map(({ _mr_id }) => _mr_id);
  const repeats: number[] = [];
  let done = 0;
  for await (const rows of numbers.length > 0 ? rowsAt(numbers, query) : []) {
    const rowAt = (index: number): unknown => rows[index];
    const selection = cursor.select({
      start: 0,
      end: rows.length,
      valueAt: (index) => valueAt(rows[index], cursor.order.path),
      rowAt,
      reject(_, reason) {
        throw new Error(reason);
      },
    });
    cursor.advance(selection, rowAt);
    const kept = new Set(selection.indices);
    rows.forEach((_, index) => kept.has(index) || repeats.push(numbers[done + index]!));
    done += rows.length;
  }
  return repeats;
}

/** A condition for the rows that the cursor must see: those that may have loaded before, and those that it will remember. */
async function edgeRows(
  cursor: Cursor,
  rows: CursorRows,
  survey: CursorStats,
  connection: DuckDBConnection,
): Promise<string> {
  const { from, value, key, kind, wanted } = rows;
  const { order, rules: tracking, doubtfulUpTo } = cursor;
  const [atOrBehind, atOrAhead, best] = order.sign > 0 ? ['<=', '>=', 'max'] : ['>=', '<=', 'min'];
  const furthestRow = `_mr_id = ${survey.furthestId ?? -1}`;
  if (!tracking.isResumed) return furthestRow;

  const expected = cursor.expectedPoints.filter((point) => point.kind === kind).map((point) => literalOf(point.key));
  const mayHaveLoaded = [
    furthestRow,
    expected.length > 0 && `${key} IN (${expected.join(', ')})`,
    doubtfulUpTo && `${key} ${atOrBehind} ${literalOf(doubtfulUpTo.key)}`,
    cursor.expectsNulls && `${value} IS NULL`,
  ].filter(Boolean);
  // Only a table with a transformer remembers the rows of a lag, and its rows never come this way.
  const reached = [survey.furthest, cursor.last?.key].filter((edge) => edge !== null && edge !== undefined);
  const edges = reached.map((edge) => literalOf(typeof edge === 'string' ? BigInt(edge) : edge));
  const toRemember = [
    `${value} IS NULL`,
    edges.map((edge) => `${key} ${atOrAhead} ${edge}`).join(' AND ') || 'true',
  ].join(' OR ');
  const [found] = await queryRows<{ count: number; nulls: number; furthestId: number | null }>(
    connection,
    `SELECT count(*) AS count, count(*) - count(${value}) AS nulls, arg_${best}(_mr_id, ${key}) AS "furthestId" FROM ${from} WHERE ${wanted} AND (${toRemember})`,
  );
  if (!found || cursor.hasRoomFor(found.count)) return `${wanted} AND (${[...mayHaveLoaded, toRemember].join(' OR ')})`;
  cursor.stopRemembering(found.nulls > 0);
  return `${wanted} AND (${[...mayHaveLoaded, `_mr_id = ${found.furthestId ?? -1}`].join(' OR ')})`;
}

/** Tells the cursor if the rows break `rowOrder`, among themselves or against the page before. */
async function checkOrder(
  cursor: Cursor,
  { from, value, key, kind }: CursorRows,
  connection: DuckDBConnection,
): Promise<void> {
  const earlier = cursor.previous?.kind === kind ? literalOf(cursor.previous.key) : 'NULL';
  const goesBack = `${key} ${cursor.order.rowOrder === 'asc' ? '<' : '>'} coalesce(lag(${key}) OVER (ORDER BY _mr_id), ${earlier})`;
  const ordered = `SELECT _mr_id, ${key} AS key, ${goesBack} AS goes_back FROM ${from} WHERE ${value} IS NOT NULL`;
  const [found] = await queryRows<{ isUnordered: boolean | null; last: number | bigint | string | null }>(
    connection,
    `SELECT bool_or(goes_back) AS "isUnordered", arg_max(key, _mr_id) AS last FROM (${ordered})`,
  );
  if (found?.isUnordered) cursor.noteDisorder();
  const last = typeof found?.last === 'string' ? BigInt(found.last) : found?.last;
  if (last !== null && last !== undefined) cursor.previous = { kind, key: last, value: last };
}

async function rewrite(
  output: RootOutput,
  pieces: readonly TablePart[],
  keep: string,
  connection: DuckDBConnection,
): Promise<TablePart[]> {
  const { files } = output;
  const kept: TablePart[] = [];
  for (const piece of pieces) {
    const filter = kept[0] ? `_mr_root_id IN (SELECT _mr_id FROM ${readPartSql(files.folder, kept[0].part)})` : keep;
    kept.push({
      ...piece,
      part: await files.copy(
        connection,
        piece.table.name,
        piece.part.columns,
        `FROM ${readPartSql(files.folder, piece.part)} WHERE ${filter}`,
      ),
    });
  }
  await files.discard(pieces.map(({ part }) => part));
  return kept;
}

/** The pieces without the rows that the cursor rules out. Throws `Misfit`, before it changes anything, where SQL cannot tell. */
export async function applyCursorInSql(
  cursor: Cursor,
  output: RootOutput,
  pieces: readonly TablePart[],
  rowsAt: RowsAt,
  connection: DuckDBConnection,
): Promise<readonly TablePart[]> {
  const root = pieces[0]!.part;
  if (root.rows === 0) return pieces;
  const { order, lowest } = cursor;
  const slot = output.findRootField(order.path);
  if (!slot || !root.columns.some(({ name }) => name === slot.column!.name)) throw new Misfit();
  const { sql: key, kind } = keyOf(slot);
  if ([cursor.start, order.end, cursor.last].some((point) => point && point.kind !== kind)) throw new Misfit();
  const [behind, atOrAhead, best] = order.sign > 0 ? ['<', '>=', 'max'] : ['>', '<=', 'min'];
  const before = lowest ? `${key} ${behind} ${literalOf(lowest.key)}` : 'false';
  const past = order.end ? `${key} ${atOrAhead} ${literalOf(order.end.key)}` : 'false';
  const value = partColumnSql(slot.column!.name);
  const inRange = `${value} IS NOT NULL AND NOT (${before}) AND NOT (${past})`;
  const wanted = order.onNull === 'include' ? `(${inRange} OR ${value} IS NULL)` : inRange;
  const unusable = `${order.onNull === 'fail' ? `${value} IS NULL` : 'false'} OR ${slot.column!.kind === 'double' || kind === 'time' ? `NOT isfinite(${value})` : 'false'}`;
  const from = readPartSql(output.files.folder, root);
  const counts = Object.entries({ unusable, wanted, before, past }).map(
    ([name, test]) => `count(*) FILTER (${test}) AS "${name}"`,
  );
  const present = order.presentKey(kind);
  const movesCursor = present === undefined ? inRange : `${inRange} AND ${key} <= ${present}`;
  const furthest = `${best}(${key}) FILTER (${movesCursor}) AS furthest, arg_${best}(_mr_id, ${key}) FILTER (${movesCursor}) AS "furthestId"`;
  const survey = (
    await queryRows<CursorStats>(connection, `SELECT ${counts.join(', ')}, ${furthest} FROM ${from}`)
  )[0]!;
  if (survey.unusable > 0) throw new Misfit();

  const rows: CursorRows = { from, value, key, kind, wanted };
  if (order.rowOrder) await checkOrder(cursor, rows, connection);
  let repeats: number[] = [];
  if (survey.wanted > 0) {
    const edges = await edgeRows(cursor, rows, survey, connection);
    repeats = await cursor.apartFromOrder(() => showRows(cursor, rows, edges, rowsAt, connection));
  }
  if (survey.wanted > repeats.length) cursor.reach(undefined);
  for (const side of ['before', 'past'] as const) if (survey[side] > 0) cursor.noteOutside(side);

  if (survey.wanted - repeats.length === root.rows) return pieces;
  if (survey.wanted === repeats.length) {
    await output.files.discard(pieces.map(({ part }) => part));
    return [];
  }
  const isRepeat =
    repeats.length > 0
      ? `_mr_id IN (SELECT CAST(unnest(string_split('${repeats.join(',')}', ',')) AS BIGINT))`
      : 'false';
  const keep = `${wanted} AND NOT (${isRepeat})`;
  if (!('sql' in root)) return rewrite(output, pieces, keep, connection);
  const rowCount = survey.wanted - repeats.length;
  return [
    {
      ...pieces[0]!,
      part: {
        ...root,
        rows: rowCount,
        sql: `FROM ${from} WHERE ${keep}`,
        plainBytes: Math.ceil((estimatePlainBytes(root) * rowCount) / root.rows),
      },
    },
  ];
}
