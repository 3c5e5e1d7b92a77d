// What `merge` and `scd2` share: which incoming rows count, and which stored rows they speak of.
import { quoteName } from '@millrace/columnar';
import type { Write } from '@millrace/core';
import type { Incoming } from './incoming.js';

export interface Matching {
  /** A table with the `_mr_id` of the incoming rows that are not to be inserted. */
  readonly skipped: string;
  /** Whether the row `stored` has an incoming row's primary key or merge key. */
  readonly isMatched: string;
  /** Whether the row `stored` outranks the incoming rows with its primary key, and so stays. */
  readonly prevails: string;
}

const sameKey = (key: readonly string[], a: string, b: string): string => key.map((column) => `${a}.${quoteName(column)} = ${b}.${quoteName(column)}`).join(' AND ');

function isDeleted({ hardDelete, tables }: Write): string {
  const tests = hardDelete.map((name) => {
    const type = tables[0]!.columns.find((column) => column.name === name)!.type;
    // A text or JSON column holds `false` as its text.
    return type === 'bool' ? `${quoteName(name)} IS TRUE` : `coalesce(CAST(${quoteName(name)} AS VARCHAR) <> 'false', false)`;
  });
  return tests.join(' OR ') || 'false';
}

/** `current` is the stored rows that incoming ones compete with, for a FROM clause. */
export async function match(write: Write, incoming: Incoming, current: string): Promise<Matching> {
  const { primaryKey, mergeKey, dedupSort } = write;
  const { dataset } = incoming;
  const columns = [...new Set(['_mr_id', ...primaryKey, ...mergeKey, ...(dedupSort ? [dedupSort.column] : [])])].map(quoteName);
  const keys = await incoming.keep(`SELECT ${columns.join(', ')}, ${isDeleted(write)} AS _mr_deleted FROM ${await incoming.rowsOf(write.tables[0]!)}`);
  const skipped = await incoming.keep(`SELECT _mr_id FROM ${keys} WHERE _mr_deleted`);
  let prevails = 'false';
  if (primaryKey.length > 0) {
    const key = primaryKey.map(quoteName).join(', ');
    const order = `${dedupSort ? `${quoteName(dedupSort.column)} ${dedupSort.order} NULLS LAST, ` : ''}_mr_id DESC`;
    // Sorting only the keys that repeat is much cheaper than sorting all.
    const repeated = `${keys} SEMI JOIN (SELECT ${key} FROM ${keys} GROUP BY ALL HAVING count(*) > 1) USING (${key})`;
    await dataset.run(`INSERT INTO ${skipped} SELECT _mr_id FROM ${repeated} QUALIFY row_number() OVER (PARTITION BY ${key} ORDER BY ${order}) > 1`);
    if (dedupSort) {
      const sort = quoteName(dedupSort.column);
      const [best, outranks] = dedupSort.order === 'desc' ? ['max', '>'] : ['min', '<'];
      const rivals = `(SELECT ${key}, ${best}(${sort}) AS _mr_best FROM ${keys} GROUP BY ALL)`;
      const wins = `coalesce(stored.${sort} ${outranks} _mr_best, stored.${sort} IS NOT NULL)`;
      const winners = await incoming.keep(`SELECT ${primaryKey.map((name) => `stored.${quoteName(name)}`).join(', ')}, stored._mr_id FROM ${current} AS stored JOIN ${rivals} AS rival ON ${sameKey(primaryKey, 'stored', 'rival')} WHERE ${wins}`);
      const isBeaten = `EXISTS (FROM ${winners} AS winner WHERE ${sameKey(primaryKey, 'winner', 'fresh')})`;
      await dataset.run(`INSERT INTO ${skipped} SELECT _mr_id FROM ${keys} AS fresh WHERE ${isBeaten}; DELETE FROM ${keys} AS fresh WHERE ${isBeaten}`);
      prevails = `EXISTS (FROM ${winners} AS winner WHERE winner._mr_id = stored._mr_id)`;
    }
  }
  const matches = [primaryKey, mergeKey].filter((key) => key.length > 0).map((key) => `EXISTS (FROM ${keys} AS fresh WHERE ${sameKey(key, 'fresh', 'stored')})`);
  return { skipped, prevails, isMatched: `(${matches.join(' OR ') || 'false'})` };
}
