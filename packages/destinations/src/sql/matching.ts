// What `merge` and `scd2` share: which incoming rows count, and which stored rows they speak of. It changes only scratch tables.
import { quoteName } from '@millrace/columnar';
import type { DataType, TableData, Write } from '@millrace/core';
import type { Scratch } from './scratch.js';

/** Where a write's rows are, each for a FROM clause that gives it an alias. Both have the write's columns and types. */
export interface Sides {
  incoming(table: TableData): Promise<string>;
  stored(table: TableData): string;
}

export interface Matching {
  /** A table with the `_mr_id` of the incoming root rows that are not to be inserted, nor their children. An id may repeat. */
  readonly skipped: string;
  /** For each key of the write: whether the row `stored` has an incoming row's. */
  readonly matches: readonly string[];
  /** Whether the row `stored` gives way, as it does unless it outranks the incoming rows with its primary key. */
  readonly yields: string;
}

const typeOf = ({ tables }: Write, name: string): DataType =>
  tables[0]!.columns.find((column) => column.name === name)?.type ?? 'text';

function isDeleted(write: Write): string {
  const testOf = (name: string): string => {
    const [column, type] = [quoteName(name), typeOf(write, name)];
    // A text or JSON column holds `false` as its text.
    if (type === 'text' || type === 'json') return `coalesce(CAST(${column} AS VARCHAR) <> 'false', false)`;
    return `${column} IS ${type === 'bool' ? 'TRUE' : 'NOT NULL'}`;
  };
  return write.hardDelete.map(testOf).join(' OR ') || 'false';
}

/** `current` is the stored root rows that incoming ones compete with. */
export async function match(write: Write, scratch: Scratch, sides: Sides, current: string): Promise<Matching> {
  const { primaryKey, mergeKey, dedupSort } = write;
  const { dialect } = scratch.session;
  const valueOf = (row: string, name: string): string =>
    dialect.comparable([`${row}.${quoteName(name)}`, typeOf(write, name)], name === dedupSort?.column);
  const valuesOf = (row: string, names: readonly string[]): string =>
    names.map((name) => `${valueOf(row, name)} AS ${quoteName(name)}`).join(', ');
  const sameKey = (key: readonly string[], a: string, b: string): string =>
    key.map((name) => `${valueOf(a, name)} = ${valueOf(b, name)}`).join(' AND ');

  const columns = [...new Set([...primaryKey, ...mergeKey, ...(dedupSort ? [dedupSort.column] : [])])];
  const selected = ['_mr_id', valuesOf('fresh', columns), `${isDeleted(write)} AS _mr_deleted`].filter(Boolean);
  const keys = await scratch.keep(
    `SELECT ${selected.join(', ')} FROM ${await sides.incoming(write.tables[0]!)} AS fresh`,
  );
  const skipped = await scratch.keep(`SELECT _mr_id FROM ${keys} WHERE _mr_deleted`);
  let yields = 'true';
  if (primaryKey.length > 0) {
    const key = primaryKey.map(quoteName).join(', ');
    const order = `${dedupSort ? `${quoteName(dedupSort.column)} ${dedupSort.order} NULLS LAST, ` : ''}_mr_id DESC`;
    // Sorting only the keys that repeat is much cheaper than sorting all.
    const repeated = `${keys} JOIN (SELECT ${key} FROM ${keys} GROUP BY ${key} HAVING count(*) > 1) AS repeated USING (${key})`;
    const ranked = `SELECT _mr_id, row_number() OVER (PARTITION BY ${key} ORDER BY ${order}) AS _mr_rank FROM ${repeated}`;
    await scratch.add(skipped, `SELECT _mr_id FROM (${ranked}) AS ranked WHERE _mr_rank > 1`);
    if (dedupSort) {
      const sort = valueOf('stored', dedupSort.column);
      const rivals = `(SELECT ${key}, ${dialect.first(quoteName(dedupSort.column), dedupSort.order)} AS _mr_best FROM ${keys} GROUP BY ${key})`;
      const wins = `coalesce(${sort} ${dedupSort.order === 'desc' ? '>' : '<'} _mr_best, ${sort} IS NOT NULL)`;
      const pairs = `${current} AS stored JOIN ${rivals} AS rival ON ${sameKey(primaryKey, 'stored', 'rival')}`;
      const winners = await scratch.keep(
        `SELECT ${valuesOf('stored', primaryKey)}, stored._mr_id FROM ${pairs} WHERE ${wins}`,
      );
      const beaten = `${keys} AS fresh WHERE EXISTS (SELECT 1 FROM ${winners} AS winner WHERE ${sameKey(primaryKey, 'winner', 'fresh')})`;
      await scratch.add(skipped, `SELECT _mr_id FROM ${beaten}`);
      await scratch.session.run(`DELETE FROM ${beaten}`);
      yields = `NOT EXISTS (SELECT 1 FROM ${winners} AS winner WHERE winner._mr_id = stored._mr_id)`;
    }
  }
  const matches = [primaryKey, mergeKey]
    .filter((key) => key.length > 0)
    .map((key) => `EXISTS (SELECT 1 FROM ${keys} AS fresh WHERE ${sameKey(key, 'fresh', 'stored')})`);
  return { skipped, matches, yields };
}
