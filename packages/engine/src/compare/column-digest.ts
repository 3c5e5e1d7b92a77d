// Hashes an Arrow column straight from its buffers, to the same result as `value-digest.ts` gives value by value.
import { ARROW, getArrowType, holdsJson, isValidAt, viewBytes, type ColumnType } from '@millrace/core';
import type { Data, Field } from 'apache-arrow';
import type { RowSums } from './row-sums.js';
import type { ValueRules } from './value-digest.js';

const MICROSECONDS = 2;
const DAYS = 0;
const HALF_PRECISION = 0;

type Layout = 'int64' | 'int128' | 'number' | 'double' | 'bits' | 'bytes';

/** Says how to read the buffers, if they hold the values in the very unit of the column's type. */
function findLayout(field: Field, { type, scale }: ColumnType): Layout | undefined {
  const arrow = getArrowType(field);
  const only = (fits: boolean, layout: Layout): Layout | undefined => (fits ? layout : undefined);
  switch (arrow.typeId) {
    case ARROW.int:
      return arrow.bitWidth === 64
        ? only(type === 'bigint' && arrow.isSigned, 'int64')
        : only(type === 'bigint', 'number');
    case ARROW.float:
      return only(type === 'double' && arrow.precision !== HALF_PRECISION, 'double');
    case ARROW.decimal:
      return only(type === 'decimal' && arrow.scale === scale && arrow.bitWidth === 128, 'int128');
    case ARROW.date:
      return only(type === 'date' && arrow.unit === DAYS, 'number');
    case ARROW.time:
      return only(type === 'time' && arrow.unit === MICROSECONDS, 'int64');
    case ARROW.timestamp:
      return only(type === (arrow.timezone ? 'timestamp' : 'datetime') && arrow.unit === MICROSECONDS, 'int64');
    case ARROW.bool:
      return only(type === 'bool', 'bits');
    case ARROW.utf8:
      return only(type === 'text' && !holdsJson(field), 'bytes');
    case ARROW.binary:
      return only(type === 'binary', 'bytes');
    default:
      return undefined;
  }
}

const viewWords = ({ buffer, byteOffset, byteLength }: ArrayBufferView): Int32Array =>
  new Int32Array(buffer, byteOffset, byteLength / 4);

/** Each has its own loop over the rows that are not null, so that the compiler makes each fast. */
const ADDERS: Readonly<Record<Layout, (sums: RowSums, seed: number, data: Data, rows: Int32Array) => void>> = {
  number(sums, seed, { values }, rows) {
    for (const row of rows) sums.addInteger(row, seed, (values as Int32Array)[row]!);
  },
  double(sums, seed, { values }, rows) {
    for (const row of rows) sums.addDouble(row, seed, (values as Float64Array)[row]!);
  },
  bits(sums, seed, { values, offset }, rows) {
    for (const row of rows) {
      const at = offset + row;
      sums.addWords(row, seed, ((values as Uint8Array)[at >> 3]! >> (at & 7)) & 1, 0);
    }
  },
  bytes(sums, seed, { values, valueOffsets }, rows) {
    const bytes = viewBytes(values as Uint8Array);
    const offsets = valueOffsets as Int32Array;
    for (const row of rows) sums.addRange(row, seed, bytes, offsets[row]!, offsets[row + 1]!);
  },
  int64(sums, seed, { values }, rows) {
    const words = viewWords(values as BigInt64Array);
    for (const row of rows) sums.addWords(row, seed, words[2 * row]!, words[2 * row + 1]!);
  },
  int128(sums, seed, { values }, rows) {
    const words = viewWords(values as Uint32Array);
    for (const row of rows) {
      const at = 4 * row;
      sums.addWideWords(row, seed, words[at]!, words[at + 1]!, words[at + 2]!, words[at + 3]!);
    }
  },
};

function listValidRows(data: Data, length: number): Int32Array {
  const rows = new Int32Array(length);
  const hasNulls = data.nullCount > 0;
  let count = 0;
  for (let row = 0; row < length; row++) if (!hasNulls || isValidAt(data, row)) rows[count++] = row;
  return rows.subarray(0, count);
}

/** Gives false, having added nothing, for a column that must be read value by value. */
export function addColumn(sums: RowSums, { seed, type }: ValueRules, field: Field, data: Data): boolean {
  const layout = type && findLayout(field, type);
  if (!layout) return false;
  const rows = listValidRows(data, sums.length);
  if (rows.length > 0) ADDERS[layout](sums, seed, data, rows);
  return true;
}
