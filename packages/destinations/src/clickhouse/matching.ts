// What `merge` and `scd2` share: which incoming rows count, and which stored rows they speak of. The rules are those of
// ../sql/matching.ts, put as sets of ids, since ClickHouse cannot be relied on for correlated subqueries.
import type { DataType, Write } from '@millrace/core';
import { nameSql } from './sql.js';
import type { Workshop } from './workshop.js';

type Mark = 'winner' | 'beaten' | 'before' | 'after' | 'added' | 'removed';

/** Sets of root rows, by id. */
export class Marks {
  private constructor(
    private readonly shop: Workshop,
    private readonly table: string,
  ) {}

  static async create(shop: Workshop): Promise<Marks> {
    return new Marks(
      shop,
      await shop.scratch(
        'marks',
        '(_mr_mark LowCardinality(String), _mr_id UUID, _mr_hash UInt128) ENGINE = MergeTree ORDER BY _mr_mark',
      ),
    );
  }

  /** `rows` follows FROM. */
  add(mark: Mark, rows: string, hash: string = '0'): Promise<void> {
    return this.shop.fill(this.table, `SELECT '${mark}', _mr_id, ${hash} FROM ${rows}`);
  }

  /** A subquery. */
  of(mark: Mark, columns: string = '_mr_id'): string {
    return `(SELECT ${columns} FROM ${this.table} WHERE _mr_mark = '${mark}')`;
  }

  async has(mark: Mark): Promise<boolean> {
    return (await this.shop.select(`SELECT 1 FROM ${this.of(mark)} LIMIT 1`)).length > 0;
  }
}

export interface Matching {
  /** A subquery for the `_mr_id` of the incoming rows that count. */
  readonly chosen: string;
  /** Whether a stored row has an incoming row's primary key or merge key, and does not outrank it. */
  readonly isReplaced: string;
  /** Whether a stored row gives way, as it does unless it outranks the incoming rows with its primary key. */
  readonly yields: string;
}

/** A value that compares as in DuckDB, where -0 is 0, and NaN equals itself and is above all numbers. */
export function comparable(value: string, type: DataType): string {
  if (type !== 'double') return value;
  const size = `reinterpretAsInt64(abs(${value}))`;
  return `multiIf(isNaN(${value}), toInt64(9223372036854775807), ${value} < 0, -${size}, ${size})`;
}

/** `incoming` and `current` are root rows, for a FROM clause. There is no `current` when no stored row stays. */
export async function match(
  write: Write,
  marks: Marks,
  incoming: string,
  current: string | undefined,
): Promise<Matching> {
  const { primaryKey, mergeKey, dedupSort, hardDelete } = write;
  const typeOf = (name: string): DataType =>
    write.tables[0]!.columns.find((column) => column.name === name)?.type ?? 'text';
  const valueOf = (name: string): string => comparable(nameSql(name), typeOf(name));
  const listOf = (key: readonly string[]): string => key.map(valueOf).join(', ');
  const hasKeyIn = (key: readonly string[], rows: string): string =>
    `(${listOf(key)}) IN (SELECT ${listOf(key)} FROM ${rows})`;

  let [fresh, yields] = [incoming, 'true'];
  if (current && dedupSort && primaryKey.length > 0) {
    const sort = valueOf(dedupSort.column);
    const [best, outranks] = dedupSort.order === 'desc' ? ['max', '>'] : ['min', '<'];
    const keys = primaryKey.map((_, index) => `_mr_key${index}`);
    const keyed = primaryKey.map((name, index) => `${valueOf(name)} AS ${keys[index]}`).join(', ');
    const contested = `${current} WHERE ${hasKeyIn(primaryKey, incoming)}`;
    const rivals = `(SELECT ${keyed}, ${best}(${sort}) AS _mr_best FROM ${incoming} GROUP BY ${keys.join(', ')})`;
    const pairs = `(SELECT _mr_id, ${keyed}, ${sort} AS _mr_rank FROM ${contested}) AS stored ALL INNER JOIN ${rivals} AS rival USING (${keys.join(', ')})`;
    await marks.add('winner', `${pairs} WHERE coalesce(_mr_rank ${outranks} _mr_best, _mr_rank IS NOT NULL)`);
    await marks.add(
      'beaten',
      `${incoming} WHERE ${hasKeyIn(primaryKey, `${contested} AND _mr_id IN ${marks.of('winner')}`)}`,
    );
    fresh = `(SELECT * FROM ${incoming} WHERE _mr_id NOT IN ${marks.of('beaten')})`;
    yields = `_mr_id NOT IN ${marks.of('winner')}`;
  }

  // A text or JSON column holds `false` as its text, and a boolean prints so.
  const isDeleted =
    hardDelete.map((name) => `ifNull(toString(${nameSql(name)}) != 'false', false)`).join(' OR ') || 'false';
  // UUIDs sort by their second half, and numbers as they are written.
  const order = [
    listOf(primaryKey),
    dedupSort && `${valueOf(dedupSort.column)} ${dedupSort.order} NULLS LAST`,
    'toUInt128(_mr_id) DESC',
  ]
    .filter(Boolean)
    .join(', ');
  const firstOfKey = primaryKey.length > 0 ? ` ORDER BY ${order} LIMIT 1 BY ${listOf(primaryKey)}` : '';
  const matches = [primaryKey, mergeKey].filter((key) => key.length > 0).map((key) => hasKeyIn(key, fresh));
  return {
    chosen: `(SELECT _mr_id FROM (SELECT _mr_id, ${isDeleted} AS _mr_deleted FROM ${fresh}${firstOfKey}) WHERE NOT _mr_deleted)`,
    isReplaced: `(${matches.join(' OR ') || 'false'}) AND ${yields}`,
    yields,
  };
}
