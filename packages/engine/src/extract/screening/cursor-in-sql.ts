// Applies a cursor to rows that are inside DuckDB. SQL settles most rows by their value alone. The few at the edges,
// which may have loaded before or must be remembered, are read into JavaScript, and `Cursor` sees them as usual.
import type { DuckDBConnection } from '@duckdb/node-api';
import { queryRows, quoteText } from '@millrace/columnar';
import type { Cursor } from '../../incremental/cursor.js';
import type { OrderedValue } from '../../incremental/ordered-value.js';
import type { BufferedColumn } from '../../normalize/schema/buffered-tables.js';
import { MICROS_PER_UNIT, type EpochUnit } from '../../normalize/values/convert.js';
import { valueAt } from '../../normalize/values/plain-values.js';
import { hasCalendar } from '../../normalize/values/value-limits.js';
import type { Part } from '../../packages/manifest.js';
import { partColumnSql, estimatePlainBytes, readPartSql } from '../../packages/part-sql.js';
import type { RootOutput, TablePart } from '../output/root-output.js';
import { Misfit } from '../routes/fast-path.js';

/** Gives the source's own rows with these numbers, in order. `query` gives the same numbers. */
export type ReadSourceRows = (
  numbers: readonly number[],
  query: string,
) => AsyncIterable<readonly unknown[]> | Iterable<readonly unknown[]>;

/** A key as a query gives it. A whole decimal comes as text. */
type QueriedKey = number | bigint | string | null;

/** What one pass over the rows finds. */
interface CursorStats {
  /** The number of rows whose value would make them bad rows. */
  readonly unusable: number;
  /** The number of rows that the cursor lets through, as far as their values tell. */
  readonly wanted: number;
  readonly beforeStart: number;
  readonly pastEnd: number;
  /** The furthest key that is not in the future, and the id of a row that has it. */
  readonly furthest: QueriedKey;
  readonly furthestId: number | null;
}

/** SQL's words for the order in which a cursor moves. */
const ORDER_WORDS = {
  asc: { behind: '<', atOrBehind: '<=', atOrAhead: '>=', furthest: 'max' },
  desc: { behind: '>', atOrBehind: '>=', atOrAhead: '<=', furthest: 'min' },
} as const;

/** SQL for the `key` that `OrderedValue` would give a column's value. */
function keySql({ kind, name, type }: BufferedColumn, unit: EpochUnit | undefined): string {
  const value = partColumnSql(name);
  if (kind === 'bigint' || kind === 'double') return value;
  if (kind === 'decimal') return type.scale === 0 ? value : `CAST(CAST(${value} AS VARCHAR) AS DOUBLE)`;
  if (!hasCalendar(kind)) throw new Misfit('cursor');
  return unit ? `epoch_us(${value}) // ${MICROS_PER_UNIT[unit]}` : `epoch_us(${value})`;
}

function keyLiteral(key: OrderedValue['key']): string {
  const isInteger = typeof key === 'bigint' || Number.isSafeInteger(key);
  return isInteger ? String(key) : `CAST(${quoteText(String(key))} AS DOUBLE)`;
}

function readKey(key: QueriedKey): number | bigint | undefined {
  return typeof key === 'string' ? BigInt(key) : (key ?? undefined);
}

/** The queries that a cursor needs of one part. */
class CursorQueries {
  /** The part's rows. */
  readonly from: string;
  /** A condition for the rows that the cursor lets through, as far as their values tell. */
  readonly isWanted: string;
  private readonly value: string;
  private readonly key: string;
  private readonly kind: OrderedValue['kind'];
  private readonly words: (typeof ORDER_WORDS)['asc' | 'desc'];
  private readonly isBeforeStart: string;
  private readonly isPastEnd: string;
  private readonly isInRange: string;
  private readonly isUnusable: string;

  /** Throws `Misfit` where SQL cannot compare the column as the cursor does. */
  constructor(
    private readonly cursor: Cursor,
    output: RootOutput,
    part: Part,
    private readonly connection: DuckDBConnection,
  ) {
    const { order, lowest } = cursor;
    const field = output.evolution.findRootField(order.path);
    const column = field?.column;
    if (!column || !part.columns.some(({ name }) => name === column.name)) throw new Misfit('cursor');
    const unit = field.declared?.unit;
    const key = keySql(column, unit);
    const kind = hasCalendar(column.kind) && !unit ? 'time' : 'number';
    if ([cursor.start, order.end, cursor.last].some((bound) => bound && bound.kind !== kind))
      throw new Misfit('cursor');

    const value = partColumnSql(column.name);
    this.from = readPartSql(output.files.folder, part);
    this.value = value;
    this.key = key;
    this.kind = kind;
    this.words = ORDER_WORDS[order.direction];
    this.isBeforeStart = lowest ? `${key} ${this.words.behind} ${keyLiteral(lowest.key)}` : 'false';
    this.isPastEnd = order.end ? `${key} ${this.words.atOrAhead} ${keyLiteral(order.end.key)}` : 'false';
    this.isInRange = `${value} IS NOT NULL AND NOT (${this.isBeforeStart}) AND NOT (${this.isPastEnd})`;
    this.isWanted = order.onNull === 'include' ? `(${this.isInRange} OR ${value} IS NULL)` : this.isInRange;
    const isBadNull = order.onNull === 'fail' ? `${value} IS NULL` : 'false';
    const isInfinite = column.kind === 'double' || kind === 'time' ? `NOT isfinite(${value})` : 'false';
    this.isUnusable = `${isBadNull} OR ${isInfinite}`;
  }

  collectStats(): Promise<CursorStats> {
    const { key, isInRange, words } = this;
    const present = this.cursor.order.presentKey(this.kind);
    const movesCursor = present === undefined ? isInRange : `${isInRange} AND ${key} <= ${present}`;
    return this.aggregate<CursorStats>(`
      SELECT
        count(*) FILTER (${this.isUnusable}) AS unusable,
        count(*) FILTER (${this.isWanted}) AS wanted,
        count(*) FILTER (${this.isBeforeStart}) AS "beforeStart",
        count(*) FILTER (${this.isPastEnd}) AS "pastEnd",
        ${words.furthest}(${key}) FILTER (${movesCursor}) AS furthest,
        arg_${words.furthest}(_mr_id, ${key}) FILTER (${movesCursor}) AS "furthestId"
      FROM ${this.from}`);
  }

  /** Tells the cursor if the rows break `rowOrder`, among themselves or against the page before. */
  async checkOrder(): Promise<void> {
    const { cursor, key, kind } = this;
    const lastOfPageBefore = cursor.previous?.kind === kind ? keyLiteral(cursor.previous.key) : 'NULL';
    const previousKey = `coalesce(lag(${key}) OVER (ORDER BY _mr_id), ${lastOfPageBefore})`;
    const goesBack = `${key} ${cursor.order.rowOrder === 'asc' ? '<' : '>'} ${previousKey}`;
    const found = await this.aggregate<{ isUnordered: boolean | null; last: QueriedKey }>(`
      SELECT bool_or(goes_back) AS "isUnordered", arg_max(key, _mr_id) AS last
      FROM (SELECT _mr_id, ${key} AS key, ${goesBack} AS goes_back FROM ${this.from} WHERE ${this.value} IS NOT NULL)`);
    if (found.isUnordered) cursor.noteDisorder();
    const last = readKey(found.last);
    if (last !== undefined) cursor.previous = { kind, key: last, value: last };
  }

  /** Gives a condition for the rows that the cursor must see: those that it may have loaded, or will remember. */
  async findEdgeRows(stats: CursorStats): Promise<string> {
    const { cursor, key, value, words } = this;
    const isFurthest = `_mr_id = ${stats.furthestId ?? -1}`;
    if (!cursor.rules.isResumed) return isFurthest;

    // Only a table with a transformer remembers the rows of a lag, and its rows never come this way.
    const boundaries = [readKey(stats.furthest), cursor.last?.key].filter((boundary) => boundary !== undefined);
    const reachesBoundary = boundaries.map((boundary) => `${key} ${words.atOrAhead} ${keyLiteral(boundary)}`);
    const isToRemember = `${value} IS NULL OR ${reachesBoundary.join(' AND ') || 'true'}`;
    const toRemember = await this.aggregate<{ count: number; nulls: number; furthestId: number | null }>(`
      SELECT
        count(*) AS count,
        count(*) - count(${value}) AS nulls,
        arg_${words.furthest}(_mr_id, ${key}) AS "furthestId"
      FROM ${this.from} WHERE ${this.isWanted} AND (${isToRemember})`);

    const conditions = [isFurthest, ...this.mayHaveLoaded()];
    if (cursor.hasRoomFor(toRemember.count)) {
      conditions.push(isToRemember);
    } else {
      // The furthest of these rows tells the cursor up to which value rows have gone unremembered.
      cursor.stopRemembering(toRemember.nulls > 0);
      conditions.push(`_mr_id = ${toRemember.furthestId ?? -1}`);
    }
    return `${this.isWanted} AND (${conditions.join(' OR ')})`;
  }

  /** Shows the cursor the rows that a condition picks, and gives the ids of those that have loaded before. */
  async findRepeats(condition: string, readSourceRows: ReadSourceRows): Promise<number[]> {
    const { cursor } = this;
    const query = `SELECT _mr_id FROM ${this.from} WHERE ${condition}`;
    const found = await queryRows<{ _mr_id: number }>(this.connection, `${query} ORDER BY 1`);
    const ids = found.map(({ _mr_id }) => _mr_id);
    if (ids.length === 0) return [];
    const repeats: number[] = [];
    let rowsSeen = 0;
    for await (const rows of readSourceRows(ids, query)) {
      const rowAt = (index: number): unknown => rows[index];
      const selection = cursor.select({
        start: 0,
        end: rows.length,
        valueAt: (index) => valueAt(rows[index], cursor.order.path),
        rowAt,
        // `collectStats` has found no bad value.
        reject(_, reason) {
          throw new Error(reason);
        },
      });
      cursor.advance(selection, rowAt);
      const selected = new Set(selection.indices);
      for (const [index, id] of ids.slice(rowsSeen, rowsSeen + rows.length).entries()) {
        if (!selected.has(index)) repeats.push(id);
      }
      rowsSeen += rows.length;
    }
    return repeats;
  }

  /** Conditions of which a row that has loaded before meets at least one. */
  private mayHaveLoaded(): string[] {
    const { cursor, key } = this;
    const { doubtfulUpTo } = cursor;
    const { values: expected, range } = cursor.findExpectedValues(this.kind);
    const conditions: string[] = [];
    if (expected.length > 0) conditions.push(`${key} IN (${expected.map((each) => keyLiteral(each.key)).join(', ')})`);
    if (range) conditions.push(`${key} BETWEEN ${keyLiteral(range[0].key)} AND ${keyLiteral(range[1].key)}`);
    if (doubtfulUpTo) conditions.push(`${key} ${this.words.atOrBehind} ${keyLiteral(doubtfulUpTo.key)}`);
    if (cursor.expectsNulls) conditions.push(`${this.value} IS NULL`);
    return conditions;
  }

  private async aggregate<Row>(sql: string): Promise<Row> {
    const [row] = await queryRows<Row>(this.connection, sql);
    if (!row) throw new Error('An aggregate query gave no row.');
    return row;
  }
}

/** Copies the root rows that meet a condition, with their nested rows, and removes the old files. */
async function rewriteParts(
  output: RootOutput,
  parts: readonly TablePart[],
  condition: string,
  connection: DuckDBConnection,
): Promise<TablePart[]> {
  const { files } = output;
  const rewritten: TablePart[] = [];
  for (const { table, part, ids } of parts) {
    const [root] = rewritten;
    const filter = root ? `_mr_root_id IN (SELECT _mr_id FROM ${readPartSql(files.folder, root.part)})` : condition;
    const sql = `FROM ${readPartSql(files.folder, part)} WHERE ${filter}`;
    rewritten.push({ table, ids, part: await files.copy(connection, table.name, part.columns, sql) });
  }
  await output.discardParts(parts);
  return rewritten;
}

/**
 * Gives the parts without the rows that the cursor rules out, and moves the cursor. Where SQL cannot tell, it throws
 * `Misfit` before it has changed anything.
 */
export async function applyCursorInSql(
  cursor: Cursor,
  output: RootOutput,
  parts: readonly TablePart[],
  readSourceRows: ReadSourceRows,
  connection: DuckDBConnection,
): Promise<readonly TablePart[]> {
  const [root] = parts;
  if (!root || root.part.rows === 0) return parts;
  const queries = new CursorQueries(cursor, output, root.part, connection);
  const stats = await queries.collectStats();
  if (stats.unusable > 0) throw new Misfit('cursor');

  if (cursor.order.rowOrder) await queries.checkOrder();
  let repeats: number[] = [];
  if (stats.wanted > 0) {
    const isEdgeRow = await queries.findEdgeRows(stats);
    repeats = await cursor.withoutOrderCheck(() => queries.findRepeats(isEdgeRow, readSourceRows));
  }
  const keptRows = stats.wanted - repeats.length;
  if (keptRows > 0) cursor.noteLoaded(undefined);
  if (stats.beforeStart > 0) cursor.noteOutside('before');
  if (stats.pastEnd > 0) cursor.noteOutside('past');

  if (keptRows === root.part.rows) return parts;
  if (keptRows === 0) {
    await output.discardParts(parts);
    return [];
  }
  // One long text parses far faster than a long list of numbers.
  const repeatedIds = `SELECT CAST(unnest(string_split('${repeats.join(',')}', ',')) AS BIGINT)`;
  const isKept = repeats.length > 0 ? `${queries.isWanted} AND NOT (_mr_id IN (${repeatedIds}))` : queries.isWanted;
  if (!('sql' in root.part)) return rewriteParts(output, parts, isKept, connection);
  // The part is a query over the user's files, so it only needs the condition.
  const plainBytes = Math.ceil((estimatePlainBytes(root.part) * keptRows) / root.part.rows);
  return [{ ...root, part: { ...root.part, rows: keptRows, sql: `FROM ${queries.from} WHERE ${isKept}`, plainBytes } }];
}
