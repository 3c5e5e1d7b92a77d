// What the shared SQL needs from a database. It is written in what DuckDB and Postgres have in common.
import type { ColumnType, DataType, QueryParameter } from '@millrace/core';

/** A value in SQL, with the type of its column. */
export type Typed = readonly [sql: string, type: DataType];

/** Where databases differ. Values are SQL expressions. */
export interface Dialect {
  /** Spelt as the catalog spells it. */
  typeOf(type: ColumnType | 'uuid'): string;
  /** The schema of temporary tables. */
  readonly temporary: string;
  /** Gives one spelling to the names that the database takes for the same. */
  fold(name: string): string;
  /** In a form that has equality. If it is to be sorted, text then goes by its bytes. */
  comparable(value: Typed, isSorted: boolean): string;
  /** Equality under which null equals null, in a form that a hash join can use. */
  equalOrBothNull(left: string, right: string): string;
  /** An aggregate: the value that comes first in this order, nulls last. */
  first(value: string, order: 'asc' | 'desc'): string;
  /** Differs whenever any of the values does. In JSON, key order and null members make no difference. */
  hashOf(values: readonly Typed[]): string;
  /** An aggregate of distinct hashes, in which their order makes no difference. */
  hashOfAll(hash: string): string;
  /** A row for each string in the text of a JSON list. */
  itemsOf(list: string): string;
  /** Conditions that together cover the same rows, each to be run as a statement of its own. */
  anyOf(conditions: readonly string[]): string[];
  /** The statements that ready a temporary table, which may be empty, for further rows, if any are needed. */
  readyForInserts?(table: string): string;
  /** The statement that readies a filled temporary table for joins, if one is needed. */
  analyze?(table: string): string;
}

/** One connection. Parameters are `$1`, `$2`; without any, `run` takes several statements. */
export interface Session {
  readonly dialect: Dialect;
  run(sql: string, parameters?: readonly QueryParameter[]): Promise<void>;
  /** With values as `query` gives them. */
  select<Row>(sql: string, parameters?: readonly QueryParameter[]): Promise<Row[]>;
}

/** A session on one schema. */
export interface SqlDataset extends Session {
  readonly name: string;
  readonly qualifiedName: string;
  /** Makes the schema, unless it exists. */
  create(): Promise<void>;
  /** The table's name in full, quoted. */
  table(name: string): string;
  /** Folded, views too. Inside a commit it may tell what was there before. */
  tableNames(): Promise<Set<string>>;
  /** Types by the column's folded name. */
  columnTypes(table: string): Promise<Map<string, string>>;
}
