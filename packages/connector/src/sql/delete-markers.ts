// Which values of a `hardDelete` column delete their row.
import { quoteText } from '@millrace/columnar';
import { FALSE_MARKERS, type DataType, type Write } from '@millrace/core';
import { rootColumnType } from './columns.js';
import type { SqlDialect } from './dialect.js';

const EPOCH = new Date(0);
const JSON_ZERO = '-?0([.]0+)?(e[-+]?[0-9]+)?';
/** The JSON texts that keep a row, in lower case. It uses only syntax that all regular expression engines share. */
const FALSE_JSON_PATTERN = String.raw`^\s*(null|false|${JSON_ZERO}|"(${FALSE_MARKERS.join('|')})")\s*$`;

/** Whether the column's value deletes its row. The condition may be null where the value is. */
function deletesSql(dialect: SqlDialect, column: string, type: DataType): string {
  const lowerCaseText = `lower(CAST(${column} AS ${dialect.typeName({ type: 'text' })}))`;
  // A database that stores this type as text may have several spellings of one value.
  const differsFrom = (constant: string): string =>
    `${dialect.comparable([column, type], true)} <> ${dialect.comparable([constant, type], true)}`;
  switch (type) {
    case 'bool':
      return column;
    case 'bigint':
    case 'double':
      return `${dialect.comparable([column, type], true)} <> 0`;
    case 'decimal':
      return differsFrom('0');
    case 'text':
      return `${lowerCaseText} NOT IN (${FALSE_MARKERS.map(quoteText).join(', ')})`;
    case 'json':
      return `NOT (${dialect.matchesPattern(lowerCaseText, FALSE_JSON_PATTERN)})`;
    case 'timestamp':
    case 'datetime':
    case 'date':
      return differsFrom(dialect.timeLiteral(EPOCH, type));
    case 'time':
    case 'binary':
      return 'true';
  }
}

/** Whether the incoming root row with this alias is a delete marker. The condition is never null. */
export function isDeleteMarkerSql(dialect: SqlDialect, write: Write, alias: string): string {
  const tests = write.hardDelete.map((name) => {
    const column = `${alias}.${dialect.quoteName(name)}`;
    return `(${column} IS NOT NULL AND ${deletesSql(dialect, column, rootColumnType(write, name))})`;
  });
  return tests.join(' OR ') || 'false';
}
