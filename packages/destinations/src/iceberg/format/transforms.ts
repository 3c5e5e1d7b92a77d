// Iceberg's partition transforms as DuckDB SQL, for a connection whose time zone is UTC.
import { bindSql, hashHexSql, hashLongSql, wordSql } from './murmur3.js';
import { getStorageKind, parseDecimalType, rawValueSql } from './values.js';

const MICROS_PER_HOUR = 3_600_000_000;
const MICROS_PER_DAY = 24 * MICROS_PER_HOUR;

const unscaledSql = (decimal: string): string => `CAST(replace(CAST(${decimal} AS VARCHAR), '.', '') AS HUGEINT)`;

/** SQL for a decimal's unscaled digits in the fewest bytes of two's complement, as hex. */
function decimalHexSql(decimal: string): string {
  const byteCount = 'strlen(bin(CASE WHEN _mr_n < 0 THEN ~_mr_n ELSE _mr_n END)) // 8 + 1';
  return bindSql('_mr_n', unscaledSql(decimal), `right(lpad(hex(_mr_n), 32, '0'), 2 * (${byteCount}))`);
}

/** SQL for the spec's hash of a value, as an unsigned integer. */
export function hashSql(type: string, sql: string): string {
  switch (getStorageKind(type)) {
    case 'int':
    case 'long':
      return hashLongSql(rawValueSql(type, sql));
    case 'decimal':
      return hashHexSql(decimalHexSql(sql));
    case 'string':
      return hashHexSql(`hex(encode(${sql}))`);
    default:
      return hashHexSql(rawValueSql(type, sql));
  }
}

function bucketSql(type: string, sql: string, bucketCount: number): string {
  const bucket = `(${hashSql(type, sql)} & ${wordSql(0x7fffffff)}) % ${wordSql(bucketCount)}`;
  return `CASE WHEN ${sql} IS NOT NULL THEN ${bucket} END`;
}

function truncateSql(type: string, sql: string, width: number): string {
  const roundDown = (number: string): string => `${number} - (${number} % ${width} + ${width}) % ${width}`;
  const scale = parseDecimalType(type)?.scale;
  if (scale !== undefined)
    return `CAST(CAST(${roundDown(unscaledSql(sql))} AS VARCHAR) || 'e-${scale}' AS DECIMAL(38, ${scale}))`;
  if (type === 'string') return `left(${sql}, ${width})`;
  return getStorageKind(type) === 'bytes' ? `left(hex(${sql}), ${2 * width})` : roundDown(sql);
}

/** SQL for the whole periods since 1970. Division rounds toward zero, but a time before 1970 must round down. */
function countPeriodsSql(time: string, micros: number): string {
  return `(epoch_us(${time}) // ${micros} - CAST(epoch_us(${time}) % ${micros} < 0 AS INTEGER))`;
}

/** The Iceberg type of a transform's result. */
export function getResultType(transform: string, sourceType: string): string {
  if (transform === 'day') return 'date';
  return /^(year|month|hour|bucket)/.test(transform) ? 'int' : sourceType;
}

/** SQL for a transform's result, in the form that `parseValue` reads. Returns `undefined` for an unknown transform. */
export function transformSql(transform: string, type: string, sql: string): string | undefined {
  // Two transforms have a parameter, as in `bucket[16]`.
  const [, name = transform, parameter] = /^(\w+)\[(\d+)\]$/.exec(transform) ?? [];
  const utcTime = type === 'timestamptz' ? `make_timestamp(epoch_us(${sql}))` : sql;
  switch (name) {
    case 'identity':
      return rawValueSql(type, sql);
    case 'year':
      return `year(${utcTime}) - 1970`;
    case 'month':
      return `(year(${utcTime}) - 1970) * 12 + month(${utcTime}) - 1`;
    case 'day':
      return type === 'date' ? rawValueSql(type, sql) : countPeriodsSql(sql, MICROS_PER_DAY);
    case 'hour':
      return countPeriodsSql(sql, MICROS_PER_HOUR);
    case 'bucket':
      return bucketSql(type, sql, Number(parameter));
    case 'truncate':
      return truncateSql(type, sql, Number(parameter));
    case 'void':
      return 'NULL';
    default:
      return undefined;
  }
}
