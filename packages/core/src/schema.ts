import { PipelineError } from './errors.js';
import type { ColumnType } from './types.js';

export interface ColumnSchema extends ColumnType {
  readonly name: string;
  /** It has held only nulls, so its first value still sets its type. */
  readonly untyped?: boolean;
  /** It has held an integer past 2^53, so it cannot widen to `double`. */
  readonly hasWideIntegers?: boolean;
}

/** Where the values of one source key go. A key can be a scalar in one row, an object or a list in another. */
export interface KeySchema {
  /** The key's part of column and table names. */
  readonly name: string;
  /** The ways in which the source has spelled the key, in the order first seen. */
  readonly spellings: readonly string[];
  readonly column?: string;
  /** The columns of values that did not fit `column`. */
  readonly variants?: readonly string[];
  /** The keys of its objects. */
  readonly keys?: readonly KeySchema[];
  /** The table of its lists' items. */
  readonly table?: string;
  /** Set by `millrace drop --column` when it removes the column or a variant. The table's next load clears it. */
  readonly wasDropped?: true;
}

export interface TableSchema {
  readonly name: string;
  /** The name of a nested table's parent. */
  readonly parent?: string;
  /** The table's columns, without the `_mr_` columns that every table has. */
  readonly columns: readonly ColumnSchema[];
  readonly keys: readonly KeySchema[];
}

/** A root table and then its nested tables, each after its parent. */
export interface Schema {
  readonly tables: readonly TableSchema[];
  /** The resources that have rows in these tables. Format version 1 has no such list. */
  readonly writers?: readonly TableWriter[];
  /** Whether the tables still have rows from format version 1, whose writers may be missing from the list. */
  readonly hasUnlistedWriters?: true;
}

export interface TableWriter {
  readonly pipeline: string;
  readonly source: string;
  readonly resource: string;
  /** The resource that it commits with: itself, or for a transformer the first of its ancestors. */
  readonly unit: string;
  /** What its rows have in `_mr_writer`. 0 stands for null, so a table with one writer needs no such column. */
  readonly mark: number;
}

export function rootTable({ tables: [root] }: Schema): TableSchema {
  if (!root) throw new Error('A schema has no root table.');
  return root;
}

export const rootTableName = (schema: Schema): string => rootTable(schema).name;

export const QUARANTINE_TABLE = '_mr_quarantine';

/** Under `deletes: 'mark'`, the time at which a row was found to be gone from its source. */
export const DELETED_AT_COLUMN = '_mr_deleted_at';

/** Refuses stored data that a later Millrace wrote. */
export function checkFormatVersion(what: string, found: number, supported: number): void {
  if (found <= supported) return;
  throw new PipelineError(
    'FORMAT_TOO_NEW',
    `${what} has format version ${found}, and this Millrace reads up to version ${supported}. Upgrade millrace.`,
  );
}
