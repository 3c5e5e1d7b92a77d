// What the shared SQL needs from a connection to a database.
import type { QueryParameter } from '@millrace/core';
import type { SqlDialect } from './dialect.js';

/** One connection. Parameters are marked as `dialect.parameter` says. */
export interface SqlSession {
  readonly dialect: SqlDialect;
  /** Without parameters, `sql` may be several statements. */
  run(sql: string, parameters?: readonly QueryParameter[]): Promise<void>;
  /** Gives a query's rows, with values as a pipeline's `query` gives them. */
  select<Row>(sql: string, parameters?: readonly QueryParameter[]): Promise<Row[]>;
}

/** A session on one dataset, which in most databases is a schema. */
export interface SqlDataset extends SqlSession {
  readonly name: string;
  /** Makes the schema, unless it exists. */
  create(): Promise<void>;
  /** The table's name in full, quoted. */
  table(name: string): string;
  /** The folded names of the tables and views. Inside a commit it may tell what was there before. */
  tableNames(): Promise<Set<string>>;
  /** The types of a table's columns as `dialect.typeName` spells them, by the column's folded name. */
  columnTypes(table: string): Promise<Map<string, string>>;
}
