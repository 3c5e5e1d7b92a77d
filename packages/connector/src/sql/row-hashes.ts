// Under `scd2`, a row has changed if its hash has. Stored rows are hashed anew in each load, so a widened or added
// column is never taken for a change.
import type { TableData, Write } from '@millrace/core';
import { rootTable } from './columns.js';
import type { SqlDialect, SqlValue } from './dialect.js';
import type { TableRows } from './table-rows.js';

/** A query for the `_mr_id` of each root row, and a `_mr_hash` that covers its columns and all its nested rows. */
export function rowHashesSql(dialect: SqlDialect, write: Write, rows: TableRows): string {
  /** For a nested table, the query has `_mr_parent_id` in place of `_mr_id`. */
  function hashTable(table: TableData): string {
    const children = write.tables.filter(({ parent }) => parent === table.name);
    const values: SqlValue[] = [
      [table.parent ? '_mr_row._mr_list_idx' : '0', 'bigint'],
      ...table.columns.map(({ name, type }): SqlValue => [`_mr_row.${dialect.quoteName(name)}`, type]),
      ...children.map((_, index): SqlValue => [`_mr_list${index}._mr_list_hash`, 'binary']),
    ];
    const joins = children.map(
      (child, index) =>
        ` LEFT JOIN (${hashLists(child)}) AS _mr_list${index} ON _mr_list${index}._mr_owner_id = _mr_row._mr_id`,
    );
    const id = table.parent ? '_mr_parent_id' : '_mr_id';
    return `SELECT ${id}, ${dialect.hash(values)} AS _mr_hash FROM ${rows(table)} AS _mr_row${joins.join('')}`;
  }

  /** One hash for all the rows of a nested table that have the same parent. */
  function hashLists(table: TableData): string {
    return `SELECT _mr_parent_id AS _mr_owner_id, ${dialect.combineHashes('item._mr_hash')} AS _mr_list_hash
      FROM (${hashTable(table)}) AS item GROUP BY _mr_parent_id`;
  }

  return hashTable(rootTable(write));
}
