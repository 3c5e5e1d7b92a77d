// Merge and history are stated once, in the files beside this one. A dialect supplies the spelling.
import { quoteName, quoteText } from '@millrace/columnar';
import type { ColumnType, DataType } from '@millrace/core';

/** A SQL expression, with the type of its column. Millrace's row ids are `'uuid'`. */
export type SqlValue = readonly [sql: string, type: DataType | 'uuid'];

/** One column of a key: its value in the row at hand, and in the rows that this row is looked up in. */
export interface KeyPair {
  readonly own: string;
  readonly other: string;
  /** Whether null equals null. Otherwise a null matches nothing. */
  readonly nullsMatch: boolean;
}

/** A search for the row at hand among other rows, by a key. */
export interface KeyLookup {
  /** The other rows, for a FROM clause, with their alias. */
  readonly from: string;
  readonly pairs: readonly KeyPair[];
}

/**
 * How one database spells the SQL that loads it. Values, tables and conditions are SQL text. Start from
 * `STANDARD_SQL`, add the four members that it lacks, and replace those that your database spells differently:
 *
 * ```ts
 * const dialect: SqlDialect = { ...STANDARD_SQL, typeName, temporaryTable, hash, combineHashes };
 * ```
 */
export interface SqlDialect {
  // Names and values

  /** A column's type, spelt as the catalog spells it. Any type that sorts as a UUID's text does can hold a `'uuid'`. */
  typeName(type: ColumnType | 'uuid'): string;
  quoteName(name: string): string;
  /** Gives one spelling to the names that the database takes for the same. */
  foldName(name: string): string;
  /** The placeholder for a statement's parameter, counted from 1. A statement may use one several times. */
  parameter(position: number): string;
  /** A constant that compares with a column of this type. A `datetime` or a `date` is the time as UTC has it. */
  timeLiteral(time: Date, type: 'timestamp' | 'datetime' | 'date'): string;
  /** The timestamp that comes some microseconds later. `count` is SQL for a whole number. */
  addMicroseconds(timestamp: string, count: string): string;
  /** Whether a text matches a regular expression, which is anchored at both ends and not yet quoted. */
  matchesPattern(text: string, pattern: string): string;
  /** A query with these text columns, and a row for each item of a JSON list whose items are lists of strings. */
  listRows(list: string, columns: readonly string[]): string;

  // Comparing rows

  /** The value in a form that has equality. With `isSorted` it has an order too, in which text goes by its bytes. */
  comparable(value: SqlValue, isSorted: boolean): string;
  /** Equality under which null equals null, in a form that a hash join can use. */
  equalOrBothNull(left: string, right: string): string;
  /** A term of ORDER BY that puts nulls last. */
  orderBy(value: string, order: 'asc' | 'desc'): string;
  /** An aggregate: the value that comes first in this order. It is null only if all values are. */
  first(value: string, order: 'asc' | 'desc'): string;
  /**
   * Whether the lookup finds a row. The condition may be null in place of false. `STANDARD_SQL` uses a correlated
   * EXISTS. If your database does not turn that into a join, take `lookUpWithIn`, or a merge will take quadratic time.
   */
  hasMatch(lookup: KeyLookup): string;
  /** Whether the lookup finds no row. The condition is never null. */
  hasNoMatch(lookup: KeyLookup): string;
  /** Conditions that together cover the rows that meet any of these. Each one is run as a statement of its own. */
  anyOf(conditions: readonly string[]): string[];
  /** A value that differs whenever any of these does. In JSON, key order and null members make no difference. */
  hash(values: readonly SqlValue[]): string;
  /** An aggregate of distinct hashes, in which their order makes no difference. `hash` gets it as `'binary'`. */
  combineHashes(hash: string): string;
  /** Set it if a join reads a whole table, while `hasMatch` would skip parts of it. Both are then used together. */
  readonly filtersBeforeJoin?: boolean;
  /** For a database whose tables get indexes: how those hold a key. Lookups of stored rows then compare that too. */
  readonly indexing?: {
    /** A short value that is equal whenever this comparable one is. It is `undefined` if that is short itself. */
    shorten(value: SqlValue): string | undefined;
    /** The form in which `equalOrBothNull` compares the value. */
    nullable(value: string): string;
  };

  // Tables

  /** The statements that give a stored column another type. Without `keepsValues`, its values do not matter. */
  changeColumnType(table: string, column: string, type: string, keepsValues: boolean, previousType: string): string[];
  /** The full name for a temporary table. `name` needs no quotes, and is not in use in this write. */
  temporaryTable(name: string): string;
  /** The statement that makes a temporary table of a query's rows. */
  createTemporary(table: string, query: string): string;
  /** Set it if deleting from a temporary table is slow. Unwanted rows are then filtered out of each read. */
  readonly avoidsDelete?: boolean;
  /** The statements that ready a temporary table, which may be empty, for further rows, if any are needed. */
  readyForInserts?(table: string): string;
  /** The statement that readies a filled temporary table for joins, if one is needed. */
  analyze?(table: string): string;
}

/** The condition that each pair is equal, for ON or WHERE. */
export function pairsEqual(dialect: SqlDialect, pairs: readonly KeyPair[]): string {
  return pairs
    .map(({ own, other, nullsMatch }) => (nullsMatch ? dialect.equalOrBothNull(other, own) : `${other} = ${own}`))
    .join(' AND ');
}

function existsSql(dialect: SqlDialect, { from, pairs }: KeyLookup): string {
  return `EXISTS (SELECT 1 FROM ${from} WHERE ${pairsEqual(dialect, pairs)})`;
}

/** The spelling that most databases share. Where the SQL standard has none in common use, it is that of Postgres. */
export const STANDARD_SQL: Omit<SqlDialect, 'typeName' | 'temporaryTable' | 'hash' | 'combineHashes'> = {
  quoteName,
  foldName: (name) => name,
  parameter: (position) => `$${position}`,
  timeLiteral(this: SqlDialect, time, type) {
    const instant = time.toISOString();
    const text = { timestamp: instant, datetime: instant.slice(0, -1), date: instant.slice(0, 10) }[type];
    return `CAST('${text}' AS ${this.typeName({ type })})`;
  },
  addMicroseconds: (timestamp, count) => `${timestamp} + (${count}) * INTERVAL '1 microsecond'`,
  matchesPattern: (text, pattern) => `${text} ~ ${quoteText(pattern)}`,
  listRows(list, columns) {
    const values = columns.map((column, index) => `item ->> ${index} AS ${column}`);
    return `SELECT ${values.join(', ')} FROM json_array_elements(${list}) AS item`;
  },

  comparable: ([sql]) => sql,
  equalOrBothNull: (left, right) => `${left} IS NOT DISTINCT FROM ${right}`,
  orderBy: (value, order) => `${value} ${order} NULLS LAST`,
  first: (value, order) => `${order === 'desc' ? 'max' : 'min'}(${value})`,
  hasMatch(this: SqlDialect, lookup) {
    return existsSql(this, lookup);
  },
  hasNoMatch(this: SqlDialect, lookup) {
    return `NOT ${existsSql(this, lookup)}`;
  },
  anyOf: (conditions) => [`(${conditions.map((condition) => `(${condition})`).join(' OR ')})`],

  changeColumnType: (table, column, type, keepsValues) => [
    `ALTER TABLE ${table} ALTER ${column} TYPE ${type}${keepsValues ? '' : ' USING NULL'}`,
  ],
  createTemporary: (table, query) => `CREATE TEMP TABLE ${table} AS ${query}`,
};

/**
 * Spells lookups with IN, for a database in which a correlated subquery is missing or slow, as in ClickHouse and
 * SQLite. Spread it into a dialect. `replaceNull` must give the value itself, or some constant in place of null.
 */
export function lookUpWithIn(replaceNull: (value: string) => string): Pick<SqlDialect, 'hasMatch' | 'hasNoMatch'> {
  // IN never matches a null, so a value that may be null is compared as a flag and a value that is not.
  const splitNullable = (value: string): string[] => [`${value} IS NULL`, replaceNull(value)];

  function hasMatch({ from, pairs }: KeyLookup): string {
    const listValues = (side: 'own' | 'other'): string =>
      pairs.flatMap((pair) => (pair.nullsMatch ? splitNullable(pair[side]) : pair[side])).join(', ');
    return `(${listValues('own')}) IN (SELECT ${listValues('other')} FROM ${from})`;
  }

  // NOT IN may be null, and SQLite would scan all the other rows to find out whether it is.
  return { hasMatch, hasNoMatch: (lookup) => `CASE WHEN ${hasMatch(lookup)} THEN false ELSE true END` };
}
