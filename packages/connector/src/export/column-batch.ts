import type { ColumnType } from '@millrace/core';

/** One column of a batch, read in place. Except for `has` and `get`, ask only about rows that are not null. */
export interface ColumnVector {
  /** Millrace's row ids are `'uuid'`. */
  readonly type: ColumnType | 'uuid';
  /** Whether the row's value is not null. */
  has(row: number): boolean;
  /** Gives the row's value as `query` does, except that JSON stays the text that it is. */
  get(row: number): string | number | bigint | boolean | Uint8Array | null;
  /**
   * Gives the values of a fixed-width type side by side, in little-endian order, without copying them.
   *
   * - `bool`: one byte.
   * - `bigint` and `double`: 8 bytes.
   * - `date`: days since 1970, in 4 bytes.
   * - `time`: microseconds since midnight, in 8 bytes.
   * - `timestamp` and `datetime`: microseconds since 1970, in 8 bytes.
   *
   * Among dates and timestamps, the largest integer stands for infinity, and its negative for minus infinity.
   */
  fixedWidthBytes(): Uint8Array;
  /** Gives the number of bytes that `copyBytes` writes for the row. */
  byteLength(row: number): number;
  /**
   * Copies a value of any other type to an offset in `target`. `text` and `json` are UTF-8, `binary` is as it is, a
   * `decimal` is its digits in ASCII with the whole scale, and a `'uuid'` is 16 bytes in big-endian order.
   */
  readonly copyBytes: (row: number, target: DataView, offset: number) => void;
}

/** Up to a few thousand rows of a table. */
export interface ColumnBatch {
  readonly rowCount: number;
  /** The table's `columns` and then Millrace's own, in the order that `TableData` describes. */
  readonly columns: readonly ColumnVector[];
}
