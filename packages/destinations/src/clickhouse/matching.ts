// What `merge` and `scd2` share: which incoming rows count, and which stored rows they speak of. The rules are those of
// ../sql/matching.ts, put as sets of ids, since ClickHouse cannot be relied on for correlated subqueries.
import type { TableData, Write } from '@millrace/core';
import { isDeleteMarkerSql } from './delete-markers.js';
import { KeyComparison } from './key-comparison.js';
import type { Workshop } from './workshop.js';

type Mark =
  /** An incoming row that came before a deletion of its key. */
  | 'withdrawn'
  /** A stored row with a deleted key. */
  | 'deleted'
  /** A stored row with a spared key. */
  | 'spared'
  /** A stored row with a spared key, of which the load speaks all the same. */
  | 'superseded'
  | 'winner'
  | 'beaten'
  | 'before'
  | 'after'
  | 'added'
  | 'removed';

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
  /** Whether a stored row has a deleted key or an incoming row's primary key or merge key, and does not outrank that row. */
  readonly isReplaced: string;
  /** Whether a stored row gives way, as it does unless it outranks the incoming rows with its primary key. */
  readonly yields: string;
  /** Whether a stored row stays because the write spares its key. It needs only the row's `_mr_id`. */
  readonly isSpared: string;
}

/** Marks the incoming rows that came before a deletion of their key as `withdrawn`. */
function markWithdrawn(
  marks: Marks,
  comparison: KeyComparison,
  key: readonly string[],
  incoming: string,
  deleted: string,
): Promise<void> {
  const values = comparison.aliasedValues(key);
  const aliases = comparison.aliases(key);
  // UUIDs sort by their second half, and numbers as they are written.
  const latest = `(SELECT ${values}, max(toUInt128(_mr_id)) AS _mr_last_id FROM ${deleted} GROUP BY ${aliases})`;
  const pairs = `(SELECT _mr_id, ${values} FROM ${incoming}) AS sent ALL INNER JOIN ${latest} AS deletion USING (${aliases})`;
  return marks.add('withdrawn', `${pairs} WHERE toUInt128(_mr_id) < _mr_last_id`);
}

/** Marks the stored rows that outrank the incoming rows with their primary key as `winner`, and those as `beaten`. */
async function markOutranked(
  marks: Marks,
  comparison: KeyComparison,
  primaryKey: readonly string[],
  dedupSort: NonNullable<Write['dedupSort']>,
  incoming: string,
  current: string,
): Promise<void> {
  const sort = comparison.value(dedupSort.column);
  const [best, outranks] = dedupSort.order === 'desc' ? ['max', '>'] : ['min', '<'];
  const values = comparison.aliasedValues(primaryKey);
  const aliases = comparison.aliases(primaryKey);
  const contested = `${current} WHERE ${comparison.hasKeyIn(primaryKey, incoming)}`;
  const rivals = `(SELECT ${values}, ${best}(${sort}) AS _mr_best FROM ${incoming} GROUP BY ${aliases})`;
  const pairs = `(SELECT _mr_id, ${values}, ${sort} AS _mr_rank FROM ${contested}) AS stored ALL INNER JOIN ${rivals} AS rival USING (${aliases})`;
  await marks.add('winner', `${pairs} WHERE coalesce(_mr_rank ${outranks} _mr_best, _mr_rank IS NOT NULL)`);
  const winners = `${contested} AND _mr_id IN ${marks.of('winner')}`;
  await marks.add('beaten', `${incoming} WHERE ${comparison.hasKeyIn(primaryKey, winners)}`);
}

/** `Matching.chosen`: the first in rank of the rows with each primary key, unless it is a delete marker. */
function chosenSql(write: Write, comparison: KeyComparison, rows: string): string {
  const { primaryKey, dedupSort } = write;
  let candidates = `SELECT _mr_id, ${isDeleteMarkerSql(write)} AS _mr_deleted FROM ${rows}`;
  if (primaryKey.length > 0) {
    const key = comparison.values(primaryKey);
    const bySortColumn = dedupSort ? `${comparison.value(dedupSort.column)} ${dedupSort.order} NULLS LAST, ` : '';
    // LIMIT BY takes nulls for equal, so the keys that match nothing go around it.
    const matchesNothing = comparison.matchesNothing(primaryKey);
    const firstOfKey = `${candidates} WHERE NOT ${matchesNothing} ORDER BY ${key}, ${bySortColumn}toUInt128(_mr_id) DESC LIMIT 1 BY ${key}`;
    candidates = `(${firstOfKey}) UNION ALL (${candidates} WHERE ${matchesNothing})`;
  }
  return `(SELECT _mr_id FROM (${candidates}) WHERE NOT _mr_deleted)`;
}

/**
 * `incoming` gives the rows of the root table and of the key sets, and `current` is the stored root rows, all for a FROM
 * clause. There is no `current` when no stored row stays.
 */
export async function match(
  write: Write,
  marks: Marks,
  incoming: (table: TableData) => string,
  current: string | undefined,
): Promise<Matching> {
  const { primaryKey, mergeKey, dedupSort, deletions = [], spared } = write;
  const comparison = new KeyComparison(write);
  const without = (mark: Mark, rows: string): string => `(SELECT * FROM ${rows} WHERE _mr_id NOT IN ${marks.of(mark)})`;
  let fresh = incoming(write.tables[0]!);

  for (const { key, table } of deletions) {
    await markWithdrawn(marks, comparison, key, fresh, incoming(table));
    if (current) await marks.add('deleted', `${current} WHERE ${comparison.hasKeyIn(key, incoming(table))}`);
  }
  const hasDeletions = deletions.length > 0;
  if (hasDeletions) fresh = without('withdrawn', fresh);

  let yields = 'true';
  if (current && dedupSort && primaryKey.length > 0) {
    const competing = hasDeletions && write.disposition === 'merge' ? without('deleted', current) : current;
    await markOutranked(marks, comparison, primaryKey, dedupSort, fresh, competing);
    fresh = without('beaten', fresh);
    yields = `_mr_id NOT IN ${marks.of('winner')}`;
  }

  const isMatchedBy = (...alternatives: (readonly string[])[]): string => {
    const tests = alternatives.filter((key) => key.length > 0).map((key) => comparison.hasKeyIn(key, fresh));
    if (hasDeletions) tests.push(`_mr_id IN ${marks.of('deleted')}`);
    return `(${tests.join(' OR ') || 'false'})`;
  };

  let isSpared = 'false';
  if (current && spared) {
    const rows = `${current} WHERE ${comparison.hasKeyIn(spared.key, incoming(spared.table))}`;
    await marks.add('spared', rows);
    await marks.add('superseded', `${rows} AND ${isMatchedBy(spared.key, primaryKey)}`);
    isSpared = `(_mr_id IN ${marks.of('spared')} AND _mr_id NOT IN ${marks.of('superseded')})`;
  }

  return {
    chosen: chosenSql(write, comparison, fresh),
    isReplaced: `${isMatchedBy(primaryKey, mergeKey)} AND ${yields}`,
    yields,
    isSpared,
  };
}
