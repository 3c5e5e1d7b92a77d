// What each kind of database provides.
import type { ColumnType, SourcePage, ReadContext } from '@millrace/core';

/** How long a server gets to accept a connection. */
export const CONNECT_TIMEOUT_MS = 30_000;

/** A table, a view or a query, ready for a statement. */
export interface Relation {
  /** Absent for a query. */
  readonly table?: { readonly schema: string | undefined; readonly name: string };
  /** What follows FROM. */
  readonly from: string;
  /** SQL for one of its columns. */
  column(name: string): string;
}

/** A type that the catalog leaves open, such as a numeric without a precision. */
export interface OpenType {
  /** Aggregates over the column. */
  readonly measures: readonly string[];
  /** The type that holds every value, from what they gave. */
  settle(results: readonly number[]): ColumnType;
  /** The type to read it as for a column that has one already. */
  fit(known: ColumnType): ColumnType;
}

export interface SqlColumn {
  readonly name: string;
  /** `empty` leaves it to the values. */
  readonly type: ColumnType | { readonly type: 'empty' };
  /** SQL for its value in the form that the session decodes for `type`. */
  readonly select: string;
  readonly isNotNull: boolean;
  /** SQL that a cursor's bounds can be compared with. `loose` may hold numbers or text. */
  readonly comparable?: { readonly sql: string; readonly as: 'number' | 'time' | 'text' | 'loose' };
  /** A test for the values that its type does not hold. They go to a variant column, and are null in a cursor. */
  readonly unheld?: string;
  /** A test for the usual ones among them, which an index can answer. */
  readonly usualUnheld?: string;
  readonly open?: OpenType;
  /** A whole decimal that user code sees as an integer. */
  readonly isInteger?: boolean;
}

export interface Selection {
  readonly relation: Relation;
  readonly columns: readonly SqlColumn[];
  readonly conditions: readonly string[];
  readonly order: readonly string[];
  readonly limit?: number;
}

/** Plain data, so that any process can read one. An end that is absent is open. */
export interface KeyRange {
  /** An integer column, or `ctid`, a row's place on disk. */
  readonly column: string;
  /** Inclusive. */
  readonly from?: string;
  /** Exclusive. */
  readonly to?: string;
}

export interface Dialect {
  quote(name: string): string;
  literal(text: string): string;
  /** A literal for a column of this type, from a time in UTC such as `2025-03-09 08:15:00`. */
  moment(text: string, type: SqlColumn['type']): string;
  /** Text that sorts by its bytes, whatever its collation. */
  bytewise(sql: string): string;
  /** What sorts text that spells a time, or a number, by its value. */
  instantOf(sql: string): string;
  numberOf(sql: string): string;
  /** The same column, read as another type. */
  retype(column: SqlColumn, type: ColumnType): SqlColumn;
  /** A user's query, fit to stand in brackets after FROM. */
  subquery?(query: string): string;
}

export interface CatalogEntry {
  readonly name: string;
  /** False for what loads only when it is named: views, and partitions, whose rows come with their table's. */
  readonly isTable: boolean;
}

/** Narrows a relation's columns to those wanted, before any is looked at. */
export type ChooseColumns = (names: readonly string[]) => ReadonlySet<string>;

/** One connection. It ends at once when the signal that it was opened with aborts. */
export interface Session {
  readonly dialect: Dialect;
  list(schema: string | undefined): Promise<CatalogEntry[]>;
  /** Starts the snapshot that all later calls see. */
  begin(relation: Relation): Promise<void>;
  /** `undefined` if there is no such table. */
  describe(relation: Relation, choose: ChooseColumns, isFull: boolean): Promise<SqlColumn[] | undefined>;
  primaryKey(relation: Relation): Promise<string[]>;
  /** A few rows, as text or as numbers. */
  query(sql: string): Promise<unknown[][]>;
  read(selection: Selection, context: ReadContext, isFull: boolean): AsyncIterable<SourcePage>;
  /** Ranges of about this many rows that are, one after another, what `read` gives. `undefined` where there are no such ranges, or only one. */
  keyRanges?(selection: Selection, rows: number): Promise<KeyRange[] | undefined>;
  close(): Promise<void>;
}

export function tableRelation(dialect: Dialect, schema: string | undefined, name: string): Relation {
  const table = dialect.quote(name);
  return {
    table: { schema, name },
    from: schema === undefined ? table : `${dialect.quote(schema)}.${table}`,
    column: (column) => `${table}.${dialect.quote(column)}`,
  };
}

export function queryRelation(dialect: Dialect, query: string): Relation {
  const bare = query.trimEnd().replace(/;[ \t]*(?:--[^\n'"]*)?$/, '');
  // The line break ends any comment.
  return { from: `(${dialect.subquery?.(bare) ?? bare}\n) AS q`, column: (column) => `q.${dialect.quote(column)}` };
}

export function statementOf(
  { relation, columns, conditions, order, limit }: Selection,
  list: readonly string[] = columns.map(({ select }) => select),
): string {
  const clauses = [
    conditions.length > 0 && `WHERE ${conditions.join(' AND ')}`,
    order.length > 0 && `ORDER BY ${order.join(', ')}`,
    limit !== undefined && `LIMIT ${limit}`,
  ];
  return [`SELECT ${list.join(', ')} FROM ${relation.from}`, ...clauses.filter(Boolean)].join(' ');
}
