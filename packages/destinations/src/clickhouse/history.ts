// `scd2`, by the rules of ../sql/history.ts.
import type { TableData, Write } from '@millrace/core';
import { contentOfJson } from './json-content.js';
import { comparable } from './key-comparison.js';
import { match, type Marks } from './matching.js';
import { nameSql } from './sql.js';
import type { Workshop } from './workshop.js';

/** A table's rows, for a FROM clause. */
export type RowsOf = (table: TableData) => string;

/** A query for each row's `_mr_hash`, which covers its children. Stored rows are hashed anew in each load, so a widened or added column is no change. */
function hashesOf(
  table: TableData,
  tables: readonly TableData[],
  rowsOf: RowsOf,
  contentOf: (json: string) => string,
): string {
  const values = table.columns.map(({ name, type }) =>
    type === 'json' ? contentOf(nameSql(name)) : comparable(nameSql(name), type),
  );
  // A tuple prints its strings in quotes and its nulls as NULL, so two differ in print whenever they differ at all.
  const printed = `toString(tuple(${[table.parent ? '_mr_list_idx' : '0', ...values].join(', ')}))`;
  const own = `SELECT _mr_id, ${table.parent ? '_mr_parent_id, ' : ''}sipHash128(${printed}) AS _mr_own FROM ${rowsOf(table)}`;
  const children = tables.filter(({ parent }) => parent === table.name);
  const joins = children.map((child, index) => {
    const items = `SELECT _mr_parent_id AS _mr_owner${index}, sum(_mr_hash) AS _mr_items${index} FROM (${hashesOf(child, tables, rowsOf, contentOf)}) GROUP BY _mr_parent_id`;
    return ` ALL LEFT JOIN (${items}) AS child${index} ON _mr_owner${index} = _mr_id`;
  });
  const hash = `reinterpretAsUInt128(sipHash128(${['_mr_own', ...children.map((_, index) => `_mr_items${index}`)].join(', ')}))`;
  return `SELECT ${table.parent ? '_mr_parent_id' : '_mr_id'}, ${hash} AS _mr_hash FROM (${own}) AS own${joins.join('')}`;
}

/** Marks the new versions as `added` and those that retire as `removed`. Gives the moment of both, as SQL. */
export async function decideHistory(
  shop: Workshop,
  write: Write,
  marks: Marks,
  incoming: RowsOf,
  stored: RowsOf | undefined,
): Promise<string> {
  const { tables, mergeKey } = write;
  const root = tables[0]!;
  const active = stored && `(SELECT * FROM ${stored(root)} WHERE _mr_valid_to IS NULL)`;
  const { chosen, isReplaced, yields, isSpared } = await match(write, marks, incoming, active);
  // A row with the content of an incoming one has its keys too, so the rows that cannot retire need no hash.
  const atStake = `(SELECT * FROM ${active} WHERE ${mergeKey.length > 0 ? isReplaced : yields})`;
  const before: RowsOf | undefined =
    stored &&
    ((table) =>
      table.parent ? `(SELECT * FROM ${stored(table)} WHERE _mr_root_id IN (SELECT _mr_id FROM ${atStake}))` : atStake);

  const contentOf = await contentOfJson(shop, tables, before ? [incoming, before] : [incoming]);
  await marks.add('after', `(${hashesOf(root, tables, incoming, contentOf)}) WHERE _mr_id IN ${chosen}`, '_mr_hash');
  if (before) {
    await marks.add('before', `(${hashesOf(root, tables, before, contentOf)})`, '_mr_hash');
    const isGone = `_mr_hash NOT IN ${marks.of('after', '_mr_hash')}`;
    await marks.add('removed', `${marks.of('before', '*')} WHERE ${isGone} AND NOT ${isSpared}`);
  }
  await marks.add(
    'added',
    `${marks.of('after', '*')} WHERE _mr_hash NOT IN ${marks.of('before', '_mr_hash')} ORDER BY toUInt128(_mr_id) DESC LIMIT 1 BY _mr_hash`,
  );

  // Never at or before a stored time, even if this machine's clock is behind the last one's.
  const latest = ['_mr_valid_from', '_mr_valid_to'].map(
    (name) => `ifNull(toUnixTimestamp64Micro(max(${name})), 0) + 1`,
  );
  const now = shop.attempt.now.getTime() * 1000;
  const [found] = stored
    ? await shop.select<{ micros: string }>(
        `SELECT toString(greatest(toInt64(${now}), ${latest.join(', ')})) AS micros FROM ${stored(root)}`,
      )
    : [];
  return `fromUnixTimestamp64Micro(toInt64(${found?.micros ?? now}), 'UTC')`;
}
