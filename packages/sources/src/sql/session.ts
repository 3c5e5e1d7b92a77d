// What each kind of database provides.
import type { ColumnType, NativeType, OpenTransactions, ReadContext, SourcePage } from '@millrace/connector';

/** How long a server gets to accept a connection. */
export const CONNECT_TIMEOUT_MS = 30_000;

/** A table, a view or a query, ready for a statement. */
export interface Relation {
  /** The table or view. A query has none. */
  readonly table?: { readonly schema: string | undefined; readonly name: string };
  /** The SQL that follows FROM. */
  readonly from: string;
  /** Gives the SQL for one of its columns. */
  column(name: string): string;
}

export type TableRelation = Required<Relation>;

/** A type that the catalog leaves open, such as a numeric without a precision. */
export interface OpenType {
  /** The SQL aggregates over the column that `resolve` needs. */
  readonly aggregates: readonly string[];
  /** Gives the type that holds every value, from the aggregates' results. */
  resolve(results: readonly number[]): ColumnType;
  /** Gives the type to read the column as, when it has a declared or stored type already. */
  fit(known: ColumnType): ColumnType;
}

/** SQL that a cursor's bounds can be compared with. A `loose` column may hold numbers or text. */
export interface Comparable {
  readonly sql: string;
  readonly as: 'number' | 'time' | 'text' | 'loose';
}

/**
 * SQL tests for a column's special values: those that its type does not hold, such as `infinity`, `NaN` and
 * `0000-00-00`. They load into a variant column, and count as null in a cursor.
 */
export interface SpecialValueTests {
  readonly all: string;
  /** Finds only the usual ones, but an index can answer it. */
  readonly usual: string;
}

/** How a column is read, as its database type decides. */
export interface ColumnReadPlan {
  /** Under `empty`, the values decide the type. */
  readonly type: ColumnType | { readonly type: 'empty' };
  /** The SQL for the value, in the form that the session decodes for `type`. */
  readonly select: string;
  readonly comparable?: Comparable;
  readonly special?: SpecialValueTests;
  readonly openType?: OpenType;
  /** Whether it is a decimal without a fraction, which user code sees as an integer. */
  readonly isInteger?: boolean;
  /** The database's own type, if a destination may keep it. */
  readonly keptType?: NativeType;
}

export interface SqlColumn extends ColumnReadPlan {
  readonly name: string;
  readonly isNotNull: boolean;
  /** The type as the catalog spells it. A query's columns may have none. */
  readonly nativeType?: string;
  /** What the catalog knows the column by, whatever its name. Only PostgreSQL has that. */
  readonly id?: string;
}

/** The parts of a SELECT statement. */
export interface SqlSelection {
  readonly relation: Relation;
  readonly columns: readonly SqlColumn[];
  readonly conditions: readonly string[];
  readonly order: readonly string[];
  readonly limit?: number;
}

/** A range of a table's rows. It is plain data, so that any process can read it. An absent bound is open. */
export interface KeyRange {
  /** An integer column, or `ctid`, a row's place on disk. */
  readonly column: string;
  /** Inclusive. */
  readonly from?: string;
  /** Exclusive. */
  readonly to?: string;
}

/** Where to look for rows that are written and not committed. */
export interface PendingRowSearch {
  readonly selection: SqlSelection;
  /** The cursor's column, with the SQL for its value and for its order. It is absent if the database has no such order. */
  readonly cursor: { readonly column: SqlColumn; readonly value: string; readonly sortedBy: string } | undefined;
  readonly isAscending: boolean;
  /** The SQL for the columns of the primary key, if there is one. */
  readonly key: readonly string[];
}

/** How a database spells the SQL that reading needs. */
export interface SourceDialect {
  quote(name: string): string;
  literal(text: string): string;
  /** Makes a literal for a column of this type, from a time in UTC such as `2025-03-09 08:15:00`. */
  timeLiteral(text: string, type: SqlColumn['type']): string;
  /** Makes text sort by its bytes, whatever its collation. */
  readonly sortAsBytes: (sql: string) => string;
  /** Makes text that spells a time sort by that time. */
  readonly sortAsTime: (sql: string) => string;
  /** Makes text that spells a number sort by that number. */
  readonly sortAsNumber: (sql: string) => string;
  /** Makes an integer of any size a signed one of 64 bits. */
  readonly toBigint: (sql: string) => string;
  /** Hashes text as `SummableKeys` says, where the server can. */
  readonly hashText?: (sql: string) => string;
  /** Gives the same column, read as another type. */
  retype(column: SqlColumn, type: ColumnType): SqlColumn;
  /** Makes a user's query fit to stand in brackets after FROM. */
  subquery?(query: string): string;
}

export interface CatalogEntry {
  readonly name: string;
  /** False for what loads only when it is named: views, and partitions, whose rows come with their table's. */
  readonly isTable: boolean;
}

/** Narrows a relation's columns to those wanted, before any is looked at. */
export type ChooseColumns = (names: readonly string[]) => ReadonlySet<string>;

/**
 * One connection. It ends at once when the signal that it was opened with aborts. `reflectsFully` is false under
 * `reflectionLevel: 'limited'`.
 */
export interface DatabaseSession {
  readonly dialect: SourceDialect;
  listTables(schema: string | undefined): Promise<CatalogEntry[]>;
  /** A database that commits in the order of its writes, as SQLite does, has no need of it. */
  findOpenTransactions?(relation: Relation): Promise<OpenTransactions>;
  /** Whether a transaction of unknown age may have written rows, which `findPendingValues` must then look for. */
  mayHavePendingRows?(): Promise<boolean>;
  findPendingValues?(search: PendingRowSearch): Promise<(string | null)[]>;
  /** Gives the cure for an error of this session, if it knows one. */
  advise?(error: unknown): string | undefined;
  /** Starts the snapshot that all later calls see. */
  begin(relation: Relation): Promise<void>;
  /** Gives the chosen columns, or `undefined` if there is no such table. */
  describe(relation: Relation, choose: ChooseColumns, reflectsFully: boolean): Promise<SqlColumn[] | undefined>;
  primaryKey(relation: TableRelation): Promise<string[]>;
  /** Gives a `TableDescription.revision`. PostgreSQL, whose columns have ids, needs none. */
  findRevision?(relation: TableRelation): Promise<string | undefined>;
  /** Runs a query of a few rows. Their values are text or numbers. */
  query(sql: string): Promise<unknown[][]>;
  read(selection: SqlSelection, context: ReadContext, reflectsFully: boolean): AsyncIterable<SourcePage>;
  /**
   * Splits a selection into ranges of about this many rows. One after another, they give what `read` gives. The result
   * is `undefined` where there would be fewer than two.
   */
  keyRanges?(selection: SqlSelection, rows: number): Promise<KeyRange[] | undefined>;
  close(): Promise<void>;
}

export const isTableRelation = (relation: Relation): relation is TableRelation => relation.table !== undefined;

export function tableRelation(dialect: SourceDialect, schema: string | undefined, name: string): TableRelation {
  const table = dialect.quote(name);
  return {
    table: { schema, name },
    from: schema === undefined ? table : `${dialect.quote(schema)}.${table}`,
    column: (column) => `${table}.${dialect.quote(column)}`,
  };
}

const CLOSING_SEMICOLON = /;[ \t]*(?:--[^\n'"]*)?$/;

export function queryRelation(dialect: SourceDialect, query: string): Relation {
  const bare = query.trimEnd().replace(CLOSING_SEMICOLON, '');
  // The line break ends any comment.
  return { from: `(${dialect.subquery?.(bare) ?? bare}\n) AS q`, column: (column) => `q.${dialect.quote(column)}` };
}

export function withConditions(selection: SqlSelection, conditions: readonly string[]): SqlSelection {
  return { ...selection, conditions: [...selection.conditions, ...conditions] };
}

/** Writes a selection's SELECT statement. `expressions` take the place of its columns. */
export function buildSelect(
  { relation, columns, conditions, order, limit }: SqlSelection,
  expressions: readonly string[] = columns.map(({ select }) => select),
): string {
  const clauses = [`SELECT ${expressions.join(', ')} FROM ${relation.from}`];
  if (conditions.length > 0) clauses.push(`WHERE ${conditions.join(' AND ')}`);
  if (order.length > 0) clauses.push(`ORDER BY ${order.join(', ')}`);
  if (limit !== undefined) clauses.push(`LIMIT ${limit}`);
  return clauses.join(' ');
}

/** Gives a decimal's digits, which every decimal type from a catalog states. */
export function decimalDigits({ precision, scale }: ColumnType): { precision: number; scale: number } {
  if (precision === undefined || scale === undefined) throw new Error('A decimal has no precision or no scale');
  return { precision, scale };
}

/** Gives the first row of a result that must have one, as an aggregate's does. */
export function firstRow<Value>([row]: readonly Value[][]): Value[] {
  if (!row) throw new Error('The server gave no row for a query that must have one');
  return row;
}
