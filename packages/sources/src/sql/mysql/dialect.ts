// How MySQL and MariaDB spell the SQL that reading needs.
import type { SourceDialect } from '../session.js';

export const ALL_ROWS = '18446744073709551615';
const ZONE_PATTERN = `'[+-][0-9]{2}:[0-9]{2}$'`;

export const dialect: SourceDialect = {
  quote: (name) => `\`${name.replaceAll('`', '``')}\``,
  literal: (text) => `'${text.replace(/['\\]/g, '$&$&')}'`,
  timeLiteral: (text) => `TIMESTAMP '${text}'`,
  sortAsBytes: (sql) => `CAST(CONVERT(${sql} USING utf8mb4) AS BINARY)`,
  sortAsTime(sql) {
    const localTime = `CAST(REGEXP_REPLACE(REPLACE(${sql}, 'Z', ''), ${ZONE_PATTERN}, '') AS DATETIME(6))`;
    const offset = `IF(${sql} REGEXP ${ZONE_PATTERN}, RIGHT(${sql}, 6), '0:0')`;
    return `(${localTime} - INTERVAL ${offset} HOUR_MINUTE)`;
  },
  toBigint: (sql) => `CAST(${sql} AS SIGNED)`,
  hashText: (sql) => `CAST(CONV(LEFT(SHA2(CONVERT(${sql} USING utf8mb4), 256), 8), 16, 10) AS SIGNED)`,
  sortAsNumber: (sql) => `CAST(${sql} AS DECIMAL(65,20))`,
  retype: (column, type) => ({ ...column, type, openType: undefined, special: undefined }),
  // MariaDB ignores the ORDER BY of a subquery that has no LIMIT.
  subquery: (query) =>
    /\border\s+by\b/i.test(query) && !/\b(?:limit|fetch)\b/i.test(query) ? `${query}\nLIMIT ${ALL_ROWS}` : query,
};
