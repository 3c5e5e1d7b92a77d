import { quoteName, quoteText } from '@millrace/columnar';
import type { TableData, Write } from '@millrace/core';
import type { Incoming } from './incoming.js';
import { match } from './matching.js';

/** Without key order and nulls. Normalizing rounds long fractions, so those are also taken as they are written. */
const contentOfJson = (json: string): string[] => [
  `json_normalize(json_strip_nulls(${json}))`,
  String.raw`list_sort(regexp_extract_all(CAST(${json} AS VARCHAR), '\d[\d.]{16,}'))`,
];

/**
 * A query for each row's `_mr_hash`, which covers its children. Stored rows are hashed anew in each load, so a
 * widened or added column is never taken for a change.
 */
function hashesOf(table: TableData, tables: readonly TableData[], rowsOf: (table: TableData) => string): string {
  const children = tables.filter(({ parent }) => parent === table.name);
  const values = [
    table.parent ? 'own._mr_list_idx' : '0',
    ...table.columns.flatMap(({ name, type }) => (type === 'json' ? contentOfJson(`own.${quoteName(name)}`) : `own.${quoteName(name)}`)),
    ...children.map((_, index) => `child${index}._mr_hash`),
  ];
  const joins = children.map((child, index) => {
    const items = `SELECT _mr_parent_id, bit_xor(_mr_hash) AS _mr_hash FROM (${hashesOf(child, tables, rowsOf)}) GROUP BY ALL`;
    return ` LEFT JOIN (${items}) AS child${index} ON child${index}._mr_parent_id = own._mr_id`;
  });
  // A sort key is one blob that differs whenever any value does.
  const hash = `md5_number(create_sort_key(${values.map((value) => `${value}, 'ASC NULLS LAST'`).join(', ')}))`;
  return `SELECT own.${table.parent ? '_mr_parent_id' : '_mr_id'}, ${hash} AS _mr_hash FROM ${rowsOf(table)} AS own${joins.join('')}`;
}

/** `scd2`: retires the versions that the load no longer has, and adds those that are new. */
export async function keepHistory(write: Write, incoming: Incoming, now: Date): Promise<void> {
  const { dataset } = incoming;
  const { tables, mergeKey } = write;
  const root = tables[0]!;
  const target = dataset.table(root.name);
  const active = `(FROM ${target} WHERE _mr_valid_to IS NULL)`;
  const { skipped, isMatched, prevails } = await match(write, incoming, active);

  const fresh = new Map<TableData, string>();
  for (const table of tables) fresh.set(table, await incoming.rowsOf(table));
  const activeRowsOf = (table: TableData): string => (table.parent ? `(FROM ${dataset.table(table.name)} WHERE _mr_root_id IN (SELECT _mr_id FROM ${active}))` : active);
  const before = await incoming.keep(hashesOf(root, tables, activeRowsOf));
  const after = await incoming.keep(`FROM (${hashesOf(root, tables, (table) => fresh.get(table)!)}) ANTI JOIN ${skipped} USING (_mr_id)`);

  // Never at or before a stored time, even if this machine's clock is behind the last one's.
  const latest = `max(greatest(_mr_valid_from, _mr_valid_to)) + INTERVAL 1 MICROSECOND`;
  const moment = `(FROM ${await incoming.keep(`SELECT greatest(CAST(${quoteText(now.toISOString())} AS TIMESTAMPTZ), ${latest}) FROM ${target}`)})`;
  const isGone = `_mr_id IN (SELECT _mr_id FROM ${before} ANTI JOIN ${after} USING (_mr_hash))`;
  await dataset.run(`UPDATE ${target} AS stored SET _mr_valid_to = ${moment} WHERE ${isGone} AND ${mergeKey.length > 0 ? isMatched : 'true'} AND NOT ${prevails}`);
  await dataset.run(`INSERT INTO ${skipped} SELECT _mr_id FROM ${after} WHERE _mr_hash IN (SELECT _mr_hash FROM ${before}) OR _mr_id NOT IN (SELECT max(_mr_id) FROM ${after} GROUP BY _mr_hash)`);
  for (const table of tables) await incoming.insert(table, skipped, table.parent ? {} : { _mr_valid_from: moment });
}
