// Which values of a `hardDelete` column delete their row, by the rules of ../sql/delete-markers.ts.
import { FALSE_MARKERS, type DataType, type Write } from '@millrace/core';
import { rootColumnType } from '@millrace/connector/sql/columns';
import { nameSql, textSql } from './sql.js';

const FALSE_JSON_PATTERN = `^[[:space:]]*(null|false|-?0([.]0+)?(e[-+]?[0-9]+)?|"(${FALSE_MARKERS.join('|')})")[[:space:]]*$`;

/** The condition may be null where the value is. */
function deletesSql(column: string, type: DataType): string {
  switch (type) {
    case 'bool':
    case 'bigint':
    case 'double':
    case 'decimal':
      return `${column} != 0`;
    case 'text':
      return `${column} IS NOT NULL AND lower(${column}) NOT IN (${FALSE_MARKERS.map(textSql).join(', ')})`;
    case 'json':
      return `NOT match(lower(${column}), ${textSql(FALSE_JSON_PATTERN)})`;
    case 'timestamp':
    case 'datetime':
      return `toUnixTimestamp64Micro(${column}) != 0`;
    case 'date':
      return `${column} != toDate32('1970-01-01')`;
    case 'time':
    case 'binary':
      return `${column} IS NOT NULL`;
  }
}

/** Whether an incoming root row is a delete marker. The condition is never null. */
export function isDeleteMarkerSql(write: Write): string {
  const tests = write.hardDelete.map(
    (name) => `ifNull(${deletesSql(nameSql(name), rootColumnType(write, name))}, false)`,
  );
  return tests.join(' OR ') || 'false';
}
