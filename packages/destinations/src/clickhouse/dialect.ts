import { lookUpWithIn, STANDARD_SQL, type SqlDialect, type SqlValue } from '@millrace/connector';
import { nameSql, textSql } from './sql.js';
import { typeSql } from './types.js';

const MAX_INT64 = 2n ** 63n - 1n;

function comparable([sql, type]: SqlValue): string {
  // ClickHouse sorts UUIDs by their second half.
  if (type === 'uuid') return `toUInt128(${sql})`;
  if (type !== 'double') return sql;
  // As an integer, a double compares as in DuckDB: -0 is 0, and NaN equals itself and is above all numbers.
  const magnitude = `reinterpretAsInt64(abs(${sql}))`;
  return `multiIf(isNaN(${sql}), toInt64(${MAX_INT64}), ${sql} < 0, -${magnitude}, ${magnitude})`;
}

const replaceNull = (value: string): string => `ifNull(${value}, defaultValueOfArgumentType(assumeNotNull(${value})))`;

/**
 * The spelling for deciding a merge or a history. Tables are changed through drafts and records are kept in the
 * journal, so the members for those jobs are never called. The server has no temporary tables that last from one HTTP
 * request to the next, so `newTable` must name an ordinary table that will be dropped later.
 */
export function clickHouseDialect(newTable: () => string): SqlDialect {
  return {
    ...STANDARD_SQL,
    typeName: typeSql,
    quoteName: nameSql,
    timeLiteral(time, type) {
      const text = time.toISOString().replace('T', ' ').replace('Z', '');
      return type === 'date' ? `toDate32('${text.slice(0, 10)}')` : `toDateTime64('${text}', 6, 'UTC')`;
    },
    addMicroseconds: (timestamp, count) => `addMicroseconds(${timestamp}, ${count})`,
    matchesPattern: (text, pattern) => `match(${text}, ${textSql(pattern)})`,

    comparable,
    // ClickHouse cannot be relied on for correlated subqueries.
    ...lookUpWithIn(replaceNull),
    equalOrBothNull: (left, right) =>
      `isNull(${left}) = isNull(${right}) AND ${replaceNull(left)} = ${replaceNull(right)}`,
    // A tuple prints its strings in quotes and its nulls as NULL, so two differ in print whenever they differ at all.
    // JSON is hashed as text here, unless `prepareJsonHashing` has stepped in.
    hash: (values) => `reinterpretAsUInt128(sipHash128(toString(tuple(${values.map(comparable).join(', ')}))))`,
    combineHashes: (hash) => `sum(${hash})`,
    // IN uses a table's sorting key, and a join does not.
    filtersBeforeJoin: true,

    temporaryTable: newTable,
    createTemporary: (table, query) => `CREATE TABLE ${table} ENGINE = MergeTree ORDER BY tuple() AS ${query}`,
    avoidsDelete: true,
  };
}
