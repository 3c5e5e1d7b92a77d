// Which values of a `hardDelete` column delete their row.
import { quoteName, quoteText } from '@millrace/columnar';
import { FALSE_MARKERS, type DataType, type Write } from '@millrace/core';
import { rootColumnType } from './columns.js';

const JSON_ZERO = '-?0([.]0+)?(e[-+]?[0-9]+)?';

/** A regular expression for the JSON texts that keep a row, in lower case. DuckDB, Postgres and ClickHouse read it alike. */
export const FALSE_JSON_PATTERN = `^[[:space:]]*(null|false|${JSON_ZERO}|"(${FALSE_MARKERS.join('|')})")[[:space:]]*$`;

/** The condition may be null where the value is. */
function deletesSql(column: string, type: DataType): string {
  switch (type) {
    case 'bool':
      return column;
    case 'bigint':
    case 'double':
    case 'decimal':
      return `${column} <> 0`;
    case 'text':
      return `lower(CAST(${column} AS VARCHAR)) NOT IN (${FALSE_MARKERS.map(quoteText).join(', ')})`;
    case 'json':
      return `NOT (lower(CAST(${column} AS VARCHAR)) ~ ${quoteText(FALSE_JSON_PATTERN)})`;
    case 'timestamp':
      return `${column} <> CAST('1970-01-01 00:00:00+00' AS TIMESTAMPTZ)`;
    case 'datetime':
      return `${column} <> CAST('1970-01-01 00:00:00' AS TIMESTAMP)`;
    case 'date':
      return `${column} <> CAST('1970-01-01' AS DATE)`;
    case 'time':
    case 'binary':
      return `${column} IS NOT NULL`;
  }
}

/** Whether an incoming root row is a delete marker. The condition is never null. */
export function isDeleteMarkerSql(write: Write): string {
  const tests = write.hardDelete.map((name) => `(${deletesSql(quoteName(name), rootColumnType(write, name))}) IS TRUE`);
  return tests.join(' OR ') || 'false';
}
