import {
  listOf,
  oneOf,
  RESOURCE_RULES,
  rules,
  wholeNumber,
  type ResourceOptions,
  type OptionRule,
} from '@millrace/connector';

/** Which rows and columns to read. */
export interface SqlReadOptions {
  /** A condition in the database's own SQL, such as `"status <> 'draft'"`. It is sent as it is. */
  where?: string;
  /** Only these columns are selected. */
  includeColumns?: readonly string[];
  /** These columns are left out of the SELECT, so their values never leave the server. */
  excludeColumns?: readonly string[];
  /**
   * `'limited'` reads only names and types: no nullability, no look at the values, and the primary key only for a
   * merge. Default `'full'`.
   */
  reflectionLevel?: 'full' | 'limited';
  /** The most rows to read. With a cursor it is the next so many, and all that tie with the last of them. */
  limit?: number;
}

/** The options of one table of `sqlDatabase`. */
export interface SqlDatabaseTableOptions extends ResourceOptions, SqlReadOptions {}

interface DatabaseLocation {
  /** `postgres://user:password@host/database`, `mysql://…`, `mariadb://…` or `sqlite:path`. */
  url: string;
  /** Default: the connection's own. In MySQL a schema is a database. */
  schema?: string;
}

export type NamedTables = ReadonlyMap<string, SqlDatabaseTableOptions>;

export interface SqlDatabaseOptions extends DatabaseLocation {
  /** Its identity in state. Default: the database's name, followed by `.` and the `schema` if one is given. */
  name?: string;
  /** Tables and views, as a list or as a map from each name to its options. Default: every table, and no view. */
  tables?: readonly string[] | Readonly<Record<string, SqlDatabaseTableOptions>>;
  excludeTables?: readonly string[];
  /**
   * Reads the server's log: a snapshot in the first run, and from then on each insert, update and delete. In PostgreSQL
   * the pipeline makes a replication slot and a publication, unless they are named. It never alters a named publication.
   */
  changes?: boolean | { readonly slot?: string; readonly publication?: string };
  /** `'fail'` stops a table when its columns or key change. `defaults` and a table's own option win. */
  onSchemaChange?: ResourceOptions['onSchemaChange'];
  /** Options for all the tables. A table's own win, and its `excludeColumns` add to these. */
  defaults?: SqlDatabaseTableOptions;
}

/** A table or view by its name, or a SELECT in the database's own SQL. */
export type SqlTableOptions = DatabaseLocation &
  SqlReadOptions &
  ({ table: string; query?: never } | { query: string; table?: never });

export const reflectsFully = ({ reflectionLevel }: SqlReadOptions): boolean => reflectionLevel !== 'limited';

export const READ_RULES: Readonly<Record<keyof SqlReadOptions, OptionRule>> = {
  where: rules.text,
  includeColumns: listOf(rules.text),
  excludeColumns: listOf(rules.text),
  reflectionLevel: oneOf('full', 'limited'),
  limit: wholeNumber(0, Number.MAX_SAFE_INTEGER),
};

export const TABLE_RULES: Readonly<Record<string, OptionRule>> = { ...RESOURCE_RULES, ...READ_RULES };
