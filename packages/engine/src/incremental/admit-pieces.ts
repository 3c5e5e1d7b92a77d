// A cursor over rows that are inside DuckDB. SQL settles all but the rows at the edges, which `Cursor` sees as usual.
import type { DuckDBConnection } from '@duckdb/node-api';
import { queryRows, quoteText } from '@millrace/columnar';
import { Misfit } from '../extract/fast-path.js';
import type { Piece, RootOutput } from '../extract/root-output.js';
import { partColumnSql, plainBytesOf, readPartSql } from '../packages/part-sql.js';
import { MICROS_PER_UNIT } from '../schema/convert.js';
import type { Slot } from '../schema/layout.js';
import { valueAt } from '../schema/values.js';
import type { Cursor } from './cursor.js';
import type { Point } from './point.js';

/** The source's own rows with these numbers, in order. `query` gives the same numbers. */
export type RowsAt = (
  numbers: readonly number[],
  query: string,
) => AsyncIterable<readonly unknown[]> | Iterable<readonly unknown[]>;

/** SQL for the cursor's key, as `Point` has it. */
function keyOf({ column, declared }: Slot): { sql: string; kind: Point['kind'] } {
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

interface Survey {
  readonly unusable: number;
  readonly wanted: number;
  readonly before: number;
  readonly past: number;
  readonly furthest: number | bigint | string | null;
  readonly furthestId: number | null;
}

async function rewrite(
  output: RootOutput,
  pieces: readonly Piece[],
  keep: string,
  connection: DuckDBConnection,
): Promise<Piece[]> {
  const { files } = output;
  const kept: Piece[] = [];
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
export async function admitPieces(
  cursor: Cursor,
  output: RootOutput,
  pieces: readonly Piece[],
  rowsAt: RowsAt,
  connection: DuckDBConnection,
): Promise<readonly Piece[]> {
  const root = pieces[0]!.part;
  if (root.rows === 0) return pieces;
  const slot = output.rootSlotOf(cursor.path);
  if (!slot || !root.columns.some(({ name }) => name === slot.column!.name)) throw new Misfit();
  const { sql: key, kind } = keyOf(slot);
  if ([cursor.start, cursor.end, cursor.last].some((point) => point && point.kind !== kind)) throw new Misfit();
  const [behind, atOrAhead, best] = cursor.sign > 0 ? ['<', '>=', 'max'] : ['>', '<=', 'min'];
  const before = cursor.start ? `${key} ${behind} ${literalOf(cursor.start.key)}` : 'false';
  const past = cursor.end ? `${key} ${atOrAhead} ${literalOf(cursor.end.key)}` : 'false';
  const value = partColumnSql(slot.column!.name);
  const inRange = `${value} IS NOT NULL AND NOT (${before}) AND NOT (${past})`;
  const wanted = cursor.onNull === 'include' ? `(${inRange} OR ${value} IS NULL)` : inRange;
  const unusable = `${cursor.onNull === 'fail' ? `${value} IS NULL` : 'false'} OR ${slot.column!.kind === 'double' || kind === 'time' ? `NOT isfinite(${value})` : 'false'}`;
  const from = readPartSql(output.files.folder, root);
  const counts = Object.entries({ unusable, wanted, before, past }).map(
    ([name, test]) => `count(*) FILTER (${test}) AS "${name}"`,
  );
  const furthest = `${best}(${key}) FILTER (${inRange}) AS furthest, arg_${best}(_mr_id, ${key}) FILTER (${inRange}) AS "furthestId"`;
  const survey = (await queryRows<Survey>(connection, `SELECT ${counts.join(', ')}, ${furthest} FROM ${from}`))[0]!;
  if (survey.unusable > 0) throw new Misfit();

  if (cursor.rowOrder) {
    const goesBack = `${key} ${cursor.rowOrder === 'asc' ? '<' : '>'} lag(${key}) OVER (ORDER BY _mr_id)`;
    if (
      (await queryRows(connection, `SELECT 1 FROM ${from} WHERE ${value} IS NOT NULL QUALIFY ${goesBack} LIMIT 1`))
        .length > 0
    )
      cursor.warnOfDisorder();
  }

  const repeats: number[] = [];
  if (survey.furthest !== null) {
    const edges = [
      cursor.start?.key,
      typeof survey.furthest === 'string' ? BigInt(survey.furthest) : survey.furthest,
    ].filter((edge) => edge !== undefined);
    const query = cursor.remembersRows
      ? `SELECT _mr_id FROM ${from} WHERE ${key} IN (${edges.map(literalOf).join(', ')})`
      : `SELECT ${survey.furthestId} AS _mr_id`;
    const numbers = (await queryRows<{ _mr_id: number }>(connection, `${query} ORDER BY 1`)).map(
      ({ _mr_id }) => _mr_id,
    );
    let done = 0;
    for await (const rows of rowsAt(numbers, query)) {
      const reject = (_: number, reason: string): never => {
        throw new Error(reason);
      };
      const { indices, points } = cursor.select({
        count: rows.length,
        valueAt: (index) => valueAt(rows[index], cursor.path),
        rowAt: (index) => rows[index],
        reject,
      });
      cursor.advance(points, (index) => rows[indices[index]!]);
      const kept = new Set(indices);
      rows.forEach((_, index) => kept.has(index) || repeats.push(numbers[done + index]!));
      done += rows.length;
    }
  }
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
  const rows = survey.wanted - repeats.length;
  return [
    {
      ...pieces[0]!,
      part: {
        ...root,
        rows,
        sql: `FROM ${from} WHERE ${keep}`,
        plainBytes: Math.ceil((plainBytesOf(root) * rows) / root.rows),
      },
    },
  ];
}
