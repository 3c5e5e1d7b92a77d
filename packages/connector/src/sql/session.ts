// What the shared SQL needs from a connection to a database.
import type { QueryParameter, Write } from '@millrace/core';
import type { SqlDialect } from './dialect.js';

/** One connection. Parameters are marked as `dialect.parameter` says. */
export interface SqlSession {
  readonly dialect: SqlDialect;
  /** Without parameters, `sql` may be several statements. */
  run(sql: string, parameters?: readonly QueryParameter[]): Promise<void>;
  /** Gives a query's rows, with values as a pipeline's `query` gives them. */
  select<Row>(sql: string, parameters?: readonly QueryParameter[]): Promise<Row[]>;
  /** Like `select`, for a large result: hands over about `pageRows` rows at a time. It is not called in a transaction. */
  selectInPages?<Row>(
    sql: string,
    parameters: readonly QueryParameter[],
    pageRows: number,
    take: (rows: Row[]) => void,
  ): Promise<void>;
}

/** A session on one dataset, which in most databases is a schema. */
export interface SqlDataset extends SqlSession {
  readonly name: string;
  /** Makes the schema, unless it exists. */
  create(): Promise<void>;
  /** The table's name in full, quoted. */
  table(name: string): string;
  /**
   * The folded names of the tables and views. Inside a commit it may tell what was there before. With `only`, the
   * others may be left out.
   */
  tableNames(only?: readonly string[]): Promise<Set<string>>;
  /** The types of a table's columns as `dialect.typeName` spells them, by the column's folded name. */
  columnTypes(table: string): Promise<Map<string, string>>;

  /** Calls `alter`, which gives these columns of the table other types, with whatever is in its way set aside. */
  aroundRetype?(table: string, columns: readonly string[], alter: () => Promise<void>): Promise<void>;
  /** The database's own type for a new column of the write's root table, if it has a closer one than the dialect's. */
  chooseNativeType?(write: Write, column: string): string | undefined;
  /** Makes those of the indexes that are missing. It is called once a write's rows are in. */
  ensureIndexes?(indexes: readonly WantedIndex[]): Promise<void>;
  /** Readies these tables for DELETE and UPDATE, in a database that may refuse them otherwise. */
  allowDeletes?(tables: readonly string[]): Promise<void>;
}

/** An index by which later loads would find the stored rows that they change. */
export interface WantedIndex {
  readonly table: string;
  /** The SQL for each of its keys, as the loads' statements spell it. */
  readonly expressions: readonly string[];
  /** If it is given, a plain index that starts with these columns serves as well. */
  readonly columns?: readonly string[];
  /** Where the key is one text column whose values seldom repeat, its name. A hash index on that serves too. */
  readonly distinctText?: string;
}
