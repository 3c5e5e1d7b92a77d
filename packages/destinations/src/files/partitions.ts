import { quoteName } from '@millrace/columnar';
import { firstFreeName, type PartitionField, type TableData } from '@millrace/core';

const TIME_PATTERNS = { year: '%Y', month: '%Y-%m', day: '%Y-%m-%d', hour: '%Y-%m-%d-%H' } as const;

/** One level of Hive-style folders, which are named `name=value`. */
export interface PartitionLevel {
  readonly name: string;
  /** SQL for a row's value. */
  readonly sql: string;
}

export function planPartition({ column, transform, buckets }: PartitionField, { columns }: TableData): PartitionLevel {
  const type = columns.find(({ name }) => name === column)?.type;
  const value = type === 'binary' ? `hex(${quoteName(column)})` : quoteName(column);
  if (transform === 'identity') return { name: column, sql: value };
  // The name must differ from every column's, or a reader would take the folder's value in place of that column's.
  const isTaken = (candidate: string): boolean =>
    columns.some((other) => other.name.toLowerCase() === candidate.toLowerCase());
  const name = firstFreeName(`${column}_${transform}`, isTaken);
  // Buckets use MD5, because DuckDB's own hash may change between its releases.
  if (transform === 'bucket')
    return { name, sql: `CAST('0x' || left(md5(CAST(${value} AS VARCHAR)), 8) AS BIGINT) % ${buckets}` };
  const utcTime = type === 'timestamp' ? `make_timestamp(epoch_us(${value}))` : value;
  return { name, sql: `strftime(${utcTime}, '${TIME_PATTERNS[transform]}')` };
}
