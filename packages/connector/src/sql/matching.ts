// What `merge` and `scd2` share: which incoming rows count, and which stored rows they speak of. It changes only scratch tables.
import { quoteName } from '@millrace/columnar';
import type { KeySet, TableData, Write } from '@millrace/core';
import { isDeleteMarkerSql } from './delete-markers.js';
import { KeyComparison } from './key-comparison.js';
import { matchedColumns } from './key-sets.js';
import type { Scratch } from './scratch.js';

/** Where a write's rows are, each for a FROM clause that gives it an alias. All have the write's columns and types. */
export interface Sides {
  incoming(table: TableData): Promise<string>;
  /** Rows with at least the key's columns and `_mr_id`. */
  keySet(keySet: KeySet): Promise<string>;
  stored(table: TableData): string;
}

export interface Matching {
  /** A table with the `_mr_id` of the incoming root rows that are not to be inserted, nor their children. An id may repeat. */
  readonly skipped: string;
  /** For each key of the write, and each of its deletions: whether the row `stored` has an incoming or a deleted key. */
  readonly matches: readonly string[];
  /** Whether the row `stored` gives way, as it does unless it outranks the incoming rows with its primary key. */
  readonly yields: string;
  /** Where the write spares keys: a table with the `_mr_id` of the stored rows that stay for that reason. */
  readonly spared?: string;
}

/** The scratch tables that the steps of matching work on. */
interface Candidates {
  readonly scratch: Scratch;
  readonly comparison: KeyComparison;
  /** The `_mr_id` and the keys of the incoming root rows that may still replace stored ones. */
  readonly keys: string;
  /** As in `Matching`. */
  readonly skipped: string;
}

/** Leaves out the incoming rows `fresh` that meet the condition, so that they replace no stored row either. */
async function leaveOut({ scratch, keys, skipped }: Candidates, condition: string): Promise<void> {
  const rows = `${keys} AS fresh WHERE ${condition}`;
  await scratch.add(skipped, `SELECT _mr_id FROM ${rows}`);
  await scratch.session.run(`DELETE FROM ${rows}`);
}

/** Leaves out the incoming rows that came before a deletion of their key. Gives whether the row `stored` has a deleted key. */
async function applyDeletion(candidates: Candidates, key: readonly string[], rows: string): Promise<string> {
  const { scratch, comparison } = candidates;
  // One row for each key keeps the joins linear, however often a key repeats.
  const lastId = scratch.session.dialect.first('deletion._mr_id', 'desc');
  const latest = await scratch.keep(
    `SELECT ${comparison.namedValues('deletion', key)}, ${lastId} AS _mr_last_id FROM ${rows} AS deletion GROUP BY ${comparison.values('deletion', key)}`,
  );
  const pairs = `${candidates.keys} AS sent JOIN ${latest} AS deletion ON ${comparison.sameKey(key, 'sent', 'deletion')}`;
  const earlier = await scratch.keep(`SELECT sent._mr_id FROM ${pairs} WHERE sent._mr_id < deletion._mr_last_id`);
  await leaveOut(candidates, `fresh._mr_id IN (SELECT _mr_id FROM ${earlier})`);
  return comparison.hasKeyIn(latest, key, 'stored');
}

/** Skips all but the first in rank of the incoming rows with one primary key. */
async function skipDuplicates(candidates: Candidates, { primaryKey, dedupSort }: Write): Promise<void> {
  const { scratch, comparison, keys, skipped } = candidates;
  const key = primaryKey.map(quoteName).join(', ');
  const bySortColumn = dedupSort ? `fresh.${quoteName(dedupSort.column)} ${dedupSort.order} NULLS LAST, ` : '';
  // Sorting only the keys that repeat is much cheaper than sorting all.
  const repeated = `(SELECT ${key} FROM ${keys} GROUP BY ${key} HAVING count(*) > 1)`;
  const rows = `${keys} AS fresh JOIN ${repeated} AS repeated ON ${comparison.sameKey(primaryKey, 'fresh', 'repeated')}`;
  const rank = `row_number() OVER (PARTITION BY ${comparison.values('fresh', primaryKey)} ORDER BY ${bySortColumn}fresh._mr_id DESC)`;
  const ranked = `SELECT fresh._mr_id, ${rank} AS _mr_rank FROM ${rows}`;
  await scratch.add(skipped, `SELECT _mr_id FROM (${ranked}) AS ranked WHERE _mr_rank > 1`);
}

/**
 * Leaves out the incoming rows that a stored row outranks, and gives `Matching.yields`. A row `stored` that meets one of
 * `exclusions` does not compete.
 */
async function skipOutranked(
  candidates: Candidates,
  { primaryKey, dedupSort }: Write,
  current: string,
  exclusions: readonly string[],
): Promise<string> {
  if (!dedupSort) return 'true';
  const { scratch, comparison, keys } = candidates;
  const key = primaryKey.map(quoteName).join(', ');
  const sort = comparison.value('stored', dedupSort.column);
  const best = scratch.session.dialect.first(quoteName(dedupSort.column), dedupSort.order);
  const rivals = `(SELECT ${key}, ${best} AS _mr_best FROM ${keys} GROUP BY ${key})`;
  const wins = `coalesce(${sort} ${dedupSort.order === 'desc' ? '>' : '<'} _mr_best, ${sort} IS NOT NULL)`;
  const pairs = `${current} AS stored JOIN ${rivals} AS rival ON ${comparison.sameKey(primaryKey, 'stored', 'rival')}`;
  const conditions = [wins, ...exclusions.map((isExcluded) => `NOT ${isExcluded}`)];
  const winners = await scratch.keep(
    `SELECT ${comparison.namedValues('stored', primaryKey)}, stored._mr_id FROM ${pairs} WHERE ${conditions.join(' AND ')}`,
  );
  await leaveOut(candidates, comparison.hasKeyIn(winners, primaryKey, 'fresh'));
  return `NOT EXISTS (SELECT 1 FROM ${winners} AS winner WHERE winner._mr_id = stored._mr_id)`;
}

/** `current` is the stored root rows that incoming ones compete with. */
export async function match(write: Write, scratch: Scratch, sides: Sides, current: string): Promise<Matching> {
  const { primaryKey, mergeKey, deletions = [] } = write;
  const comparison = new KeyComparison(write, scratch.session.dialect);
  const selected = [
    '_mr_id',
    comparison.namedValues('fresh', matchedColumns(write)),
    `${isDeleteMarkerSql(write)} AS _mr_deleted`,
  ].filter(Boolean);
  const keys = await scratch.keep(
    `SELECT ${selected.join(', ')} FROM ${await sides.incoming(write.tables[0]!)} AS fresh`,
  );
  const skipped = await scratch.keep(`SELECT _mr_id FROM ${keys} WHERE _mr_deleted`);
  const candidates: Candidates = { scratch, comparison, keys, skipped };

  const hasDeletedKey: string[] = [];
  for (const deletion of deletions)
    hasDeletedKey.push(await applyDeletion(candidates, deletion.key, await sides.keySet(deletion)));

  let yields = 'true';
  if (primaryKey.length > 0) {
    await skipDuplicates(candidates, write);
    yields = await skipOutranked(candidates, write, current, write.disposition === 'merge' ? hasDeletedKey : []);
  }

  const matchesBy = (...alternatives: (readonly string[])[]): string[] => [
    ...alternatives.filter((key) => key.length > 0).map((key) => comparison.hasKeyIn(keys, key, 'stored')),
    ...hasDeletedKey,
  ];
  const matching: Matching = { skipped, matches: matchesBy(primaryKey, mergeKey), yields };
  if (!write.spared) return matching;

  // An incoming primary key ends the sparing too, or that key would have two current versions.
  const conditions = [
    comparison.hasKeyIn(await sides.keySet(write.spared), write.spared.key, 'stored'),
    ...matchesBy(write.spared.key, primaryKey).map((isMatched) => `NOT ${isMatched}`),
  ];
  const spared = await scratch.keep(`SELECT _mr_id FROM ${current} AS stored WHERE ${conditions.join(' AND ')}`);
  return { ...matching, spared };
}
