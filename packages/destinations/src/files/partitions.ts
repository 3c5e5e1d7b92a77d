import { quoteName } from '@millrace/columnar';
import { firstFreeName, type PartitionField, type TableData } from '@millrace/core';

const TIME_PATTERNS = { year: '%Y', month: '%Y-%m', day: '%Y-%m-%d', hour: '%Y-%m-%d-%H' } as const;

export interface Partition {
  /** What stands before `=` in the folder's name. */
  readonly name: string;
  readonly sql: string;
}

export function planPartition({ column, transform, buckets }: PartitionField, { columns }: TableData): Partition {
  const type = columns.find(({ name }) => name === column)?.type;
  const value = type === 'binary' ? `hex(${quoteName(column)})` : quoteName(column);
  if (transform === 'identity') return { name: column, sql: value };
  // A reader would take the folder's value in place of a column of the same name.
  const name = firstFreeName(`${column}_${transform}`, (candidate) =>
    columns.some((each) => each.name.toLowerCase() === candidate.toLowerCase()),
  );
  // DuckDB's own hash may change between its releases.
  if (transform === 'bucket')
    return { name, sql: `CAST('0x' || left(md5(CAST(${value} AS VARCHAR)), 8) AS BIGINT) % ${buckets}` };
  return {
    name,
    sql: `strftime(${type === 'timestamp' ? `make_timestamp(epoch_us(${value}))` : value}, '${TIME_PATTERNS[transform]}')`,
  };
}
