import { quoteName, quoteText } from '@millrace/columnar';
import type { TableData, Write } from '@millrace/core';
import { match, type Sides } from './matching.js';
import type { Scratch } from './scratch.js';
import type { Dialect, Typed } from './session.js';

export interface HistoryDecision {
  /** As in `Matching`. The other incoming rows are new versions. */
  readonly skipped: string;
  /** The root row `stored` retires if it meets any of these. DuckDB's dialect gives exactly one. */
  readonly retired: readonly string[];
  /** A scalar subquery: the new `_mr_valid_from`, and the `_mr_valid_to` of what retires. */
  readonly moment: string;
}

/**
 * A query for each row's `_mr_hash`, which covers its children. Stored rows are hashed anew in each load, so a
 * widened or added column is never taken for a change.
 */
function hashesOf(
  dialect: Dialect,
  table: TableData,
  tables: readonly TableData[],
  rowsOf: (table: TableData) => string,
): string {
  const children = tables.filter(({ parent }) => parent === table.name);
  const values: Typed[] = [
    [table.parent ? 'own._mr_list_idx' : '0', 'bigint'],
    ...table.columns.map(({ name, type }): Typed => [`own.${quoteName(name)}`, type]),
    ...children.map((_, index): Typed => [`child${index}._mr_hash`, 'binary']),
  ];
  const joins = children.map((child, index) => {
    const items = `SELECT _mr_parent_id, ${dialect.hashOfAll('item._mr_hash')} AS _mr_hash FROM (${hashesOf(dialect, child, tables, rowsOf)}) AS item GROUP BY _mr_parent_id`;
    return ` LEFT JOIN (${items}) AS child${index} ON child${index}._mr_parent_id = own._mr_id`;
  });
  return `SELECT own.${table.parent ? '_mr_parent_id' : '_mr_id'}, ${dialect.hashOf(values)} AS _mr_hash FROM ${rowsOf(table)} AS own${joins.join('')}`;
}

/** `scd2`: the versions that the load no longer has retire, and those that are new are added. */
export async function decideHistory(write: Write, scratch: Scratch, sides: Sides, now: Date): Promise<HistoryDecision> {
  const { dialect } = scratch.session;
  const { tables, mergeKey } = write;
  const root = tables[0]!;
  const active = `(SELECT * FROM ${sides.stored(root)} AS version WHERE _mr_valid_to IS NULL)`;
  const { skipped, matches, yields, spared } = await match(write, scratch, sides, active);

  const fresh = new Map<TableData, string>();
  for (const table of tables) fresh.set(table, await sides.incoming(table));
  const activeRowsOf = (table: TableData): string =>
    table.parent
      ? `(SELECT * FROM ${sides.stored(table)} AS nested WHERE _mr_root_id IN (SELECT _mr_id FROM ${active} AS root))`
      : active;
  const lacks = (table: string, column: string): string =>
    `NOT EXISTS (SELECT 1 FROM ${table} AS other WHERE other.${column} = hashed.${column})`;
  const before = await scratch.keep(hashesOf(dialect, root, tables, activeRowsOf));
  const after = await scratch.keep(
    `SELECT * FROM (${hashesOf(dialect, root, tables, (table) => fresh.get(table)!)}) AS hashed WHERE ${lacks(skipped, '_mr_id')}`,
  );
  const newest = `(SELECT ${dialect.first('_mr_id', 'desc')} AS _mr_id FROM ${after} AS hashed WHERE ${lacks(before, '_mr_hash')} GROUP BY _mr_hash)`;
  await scratch.add(
    skipped,
    `SELECT _mr_id FROM ${after} AS hashed WHERE ${lacks(await scratch.keep(newest), '_mr_id')}`,
  );

  // Never at or before a stored time, even if this machine's clock is behind the last one's.
  const latest = `max(greatest(_mr_valid_from, _mr_valid_to)) + INTERVAL '1 microsecond'`;
  const moments = await scratch.keep(
    `SELECT greatest(CAST(${quoteText(now.toISOString())} AS TIMESTAMPTZ), ${latest}) AS moment FROM ${sides.stored(root)} AS version`,
  );
  const mayRetire = spared ? `${lacks(after, '_mr_hash')} AND ${lacks(spared, '_mr_id')}` : lacks(after, '_mr_hash');
  const isGone = `stored._mr_id IN (SELECT _mr_id FROM ${before} AS hashed WHERE ${mayRetire})`;
  const retired = (mergeKey.length > 0 ? dialect.anyOf(matches) : ['true']).map(
    (isMatched) => `${isGone} AND ${isMatched} AND ${yields}`,
  );
  return { skipped, retired, moment: `(SELECT moment FROM ${moments})` };
}
