// A block of binary COPY into Arrow's buffers, a column at a time. No row is ever built.
import { formatDecimal, formatMoment, MICROS_PER_DAY, type ColumnType } from '@millrace/core';
import type { ColumnData } from '../batches.js';
import type { Block } from './copy-blocks.js';

/** What to do with the values that a column's type does not hold. They are null in its buffers. */
export interface Leftovers {
  /** One that stands for no number or time at all, such as `infinity`. */
  unheld(row: number, value: string | number): void;
  /** A true value, as text. */
  misfit(row: number, text: string): void;
}

/** PostgreSQL counts from 2000. */
const EPOCH_DAYS = 10_957;
const EPOCH_HIGH = Math.floor((EPOCH_DAYS * MICROS_PER_DAY) / 2 ** 32);
const EPOCH_LOW = (EPOCH_DAYS * MICROS_PER_DAY) % 2 ** 32;
const [MOST, LEAST] = [2 ** 31 - 1, -(2 ** 31)];
/** Past this length, one native call beats copying bytes in JavaScript. */
const SHORT_VALUE = 64;
const NEGATIVE = 0x4000;
/** By a numeric's sign. They are numbers and not text, which a cursor would sort above every numeral. */
const NOT_NUMBERS = new Map([
  [0xc000, NaN],
  [0xd000, Infinity],
  [0xf000, -Infinity],
]);
const POWERS_OF_TEN = Array.from({ length: 16 }, (_, power) => Number(`1e${power}`));

/** Shared by all columns, since each is decoded in one go, and new buffers make the collector run. */
let scratch = new Int32Array(0);

/** The values of one column. */
class Values {
  nullCount = 0;
  readonly nullBitmap: Uint8Array;
  /** Where each value's bytes start, or -1 for null. */
  readonly starts: Int32Array;
  readonly byteLength: number;

  constructor({ view, rows, cells }: Block, column: number, width: number) {
    this.nullBitmap = new Uint8Array(Math.ceil(rows / 64) * 8).fill(255);
    if (scratch.length < rows) scratch = new Int32Array(rows);
    const starts = (this.starts = scratch.subarray(0, rows));
    let byteLength = 0;
    for (let row = 0; row < rows; row++) {
      const at = cells[row * width + column]!;
      const length = view.getInt32(at);
      starts[row] = length < 0 ? -1 : at + 4;
      if (length < 0) this.setNull(row);
      else byteLength += length;
    }
    this.byteLength = byteLength;
  }

  setNull(row: number): void {
    this.nullBitmap[row >> 3]! &= ~(1 << (row & 7));
    this.nullCount++;
  }
}

type Buffers = Pick<ColumnData, 'data' | 'valueOffsets'>;

function bools(view: DataView, { starts }: Values): Buffers {
  const data = new Uint8Array(Math.ceil(starts.length / 64) * 8);
  for (let row = 0; row < starts.length; row++)
    if (starts[row]! >= 0) data[row >> 3]! |= view.getUint8(starts[row]!) << (row & 7);
  return { data };
}

function integers(view: DataView, { starts }: Values): Buffers {
  const words = new Int32Array(starts.length * 2);
  for (let row = 0; row < starts.length; row++) {
    const at = starts[row]!;
    if (at < 0) continue;
    const length = view.getInt32(at - 4);
    const low = length === 2 ? view.getInt16(at) : view.getInt32(at + length - 4);
    words[row * 2] = low;
    words[row * 2 + 1] = length === 8 ? view.getInt32(at) : low >> 31;
  }
  return { data: new BigInt64Array(words.buffer) };
}

function doubles(view: DataView, { starts }: Values): Buffers {
  const data = new Float64Array(starts.length);
  for (let row = 0; row < starts.length; row++) {
    const at = starts[row]!;
    if (at >= 0) data[row] = view.getInt32(at - 4) === 4 ? view.getFloat32(at) : view.getFloat64(at);
  }
  return { data };
}

function dates(view: DataView, values: Values, leftovers: Leftovers): Buffers {
  const { starts } = values;
  const data = new Int32Array(starts.length);
  for (let row = 0; row < starts.length; row++) {
    if (starts[row]! < 0) continue;
    const days = view.getInt32(starts[row]!);
    if (days !== MOST && days !== LEAST) data[row] = days + EPOCH_DAYS;
    else {
      values.setNull(row);
      leftovers.unheld(row, days < 0 ? '-infinity' : 'infinity');
    }
  }
  return { data };
}

/** The text of a time that is infinite, or that 64 bits cannot count from 1970. */
function farTimeText(microsFrom2000: bigint, type: 'timestamp' | 'datetime'): string {
  if (microsFrom2000 === 2n ** 63n - 1n) return 'infinity';
  if (microsFrom2000 === -(2n ** 63n)) return '-infinity';
  return formatMoment(microsFrom2000 + BigInt(EPOCH_DAYS * MICROS_PER_DAY), type);
}

function moments(view: DataView, values: Values, type: 'timestamp' | 'datetime', leftovers: Leftovers): Buffers {
  const { starts } = values;
  const words = new Int32Array(starts.length * 2);
  for (let row = 0; row < starts.length; row++) {
    const at = starts[row]!;
    if (at < 0) continue;
    const high = view.getInt32(at);
    if (high === LEAST || high >= MOST - EPOCH_HIGH - 1) {
      values.setNull(row);
      leftovers.unheld(row, farTimeText(view.getBigInt64(at), type));
      continue;
    }
    const low = view.getUint32(at + 4) + EPOCH_LOW;
    words[row * 2] = low;
    words[row * 2 + 1] = high + EPOCH_HIGH + (low >= 2 ** 32 ? 1 : 0);
  }
  return { data: new BigInt64Array(words.buffer) };
}

function times(view: DataView, values: Values, leftovers: Leftovers): Buffers {
  const { starts } = values;
  for (let row = 0; row < starts.length; row++) {
    const at = starts[row]!;
    if (at < 0 || view.getInt32(at) * 2 ** 32 + view.getUint32(at + 4) < MICROS_PER_DAY) continue;
    values.setNull(row);
    leftovers.misfit(row, '24:00:00');
  }
  return integers(view, values);
}

/** A numeric is a count of digits, the power of the first, a sign and a scale, and then its digits in base 10,000. This gives it times 10^scale. */
function longNumeric(view: DataView, at: number, scale: number): bigint | undefined {
  const count = view.getUint16(at);
  let digits = 0n;
  for (let digit = 0; digit < count; digit++) digits = digits * 10_000n + BigInt(view.getUint16(at + 8 + digit * 2));
  if (view.getUint16(at + 4) === NEGATIVE) digits = -digits;
  const shift = (view.getInt16(at + 2) + 1 - count) * 4 + scale;
  const factor = 10n ** BigInt(Math.abs(shift));
  return shift >= 0 ? digits * factor : digits % factor === 0n ? digits / factor : undefined;
}

function decimals(
  view: DataView,
  values: Values,
  { precision = 0, scale = 0 }: ColumnType,
  leftovers: Leftovers,
): Buffers {
  const { starts } = values;
  const words = new Uint32Array(starts.length * 4);
  const longs = new BigInt64Array(words.buffer);
  const longLimit = 10n ** BigInt(precision);
  const shortLimit = Math.min(Number(longLimit), Number.MAX_SAFE_INTEGER);
  for (let row = 0; row < starts.length; row++) {
    const at = starts[row]!;
    if (at < 0) continue;
    const count = view.getUint16(at);
    const sign = view.getUint16(at + 4);
    if (sign > NEGATIVE) {
      values.setNull(row);
      leftovers.unheld(row, NOT_NUMBERS.get(sign)!);
      continue;
    }
    // Most values are exact in a double, which spares making a bigint.
    let digits = 0;
    for (let digit = 0; digit < count; digit++) digits = digits * 10_000 + view.getUint16(at + 8 + digit * 2);
    const shift = (view.getInt16(at + 2) + 1 - count) * 4 + scale;
    const factor = POWERS_OF_TEN[Math.abs(shift)] ?? NaN;
    const size = shift >= 0 ? digits * factor : digits / factor;
    if (
      digits <= Number.MAX_SAFE_INTEGER &&
      size < shortLimit &&
      (shift >= 0 || Math.floor(size) * factor === digits)
    ) {
      const value = sign === NEGATIVE ? -size : size;
      words[row * 4] = value;
      words[row * 4 + 1] = Math.floor(value / 2 ** 32);
      if (value < 0) words[row * 4 + 2] = words[row * 4 + 3] = -1;
      continue;
    }
    const value = longNumeric(view, at, scale);
    if (value !== undefined && value < longLimit && value > -longLimit) {
      longs[row * 2] = value;
      longs[row * 2 + 1] = value >> 64n;
    } else {
      const ownScale = view.getUint16(at + 6);
      values.setNull(row);
      leftovers.misfit(row, formatDecimal(longNumeric(view, at, ownScale)!, ownScale));
    }
  }
  return { data: words };
}

function strings({ bytes, view }: Block, { starts, byteLength }: Values): Buffers {
  // With room to copy four bytes at a time past the end of the last value.
  const data = new Uint8Array(byteLength + 3);
  const target = new DataView(data.buffer);
  const valueOffsets = new Int32Array(starts.length + 1);
  let end = 0;
  for (let row = 0; row < starts.length; row++) {
    const at = starts[row]!;
    const length = at < 0 ? 0 : view.getInt32(at - 4);
    if (length > SHORT_VALUE || at + length + 3 > bytes.length) data.set(bytes.subarray(at, at + length), end);
    else for (let done = 0; done < length; done += 4) target.setInt32(end + done, view.getInt32(at + done, true), true);
    valueOffsets[row + 1] = end += length;
  }
  return { data: data.subarray(0, byteLength), valueOffsets };
}

function buffersOf(block: Block, values: Values, type: ColumnType, leftovers: Leftovers): Buffers {
  switch (type.type) {
    case 'bool':
      return bools(block.view, values);
    case 'bigint':
      return integers(block.view, values);
    case 'double':
      return doubles(block.view, values);
    case 'decimal':
      return decimals(block.view, values, type, leftovers);
    case 'date':
      return dates(block.view, values, leftovers);
    case 'time':
      return times(block.view, values, leftovers);
    case 'datetime':
    case 'timestamp':
      return moments(block.view, values, type.type, leftovers);
    case 'text':
    case 'json':
    case 'binary':
      return strings(block, values);
  }
}

export function decodeColumn(
  block: Block,
  column: number,
  width: number,
  type: ColumnType,
  leftovers: Leftovers,
): ColumnData {
  const values = new Values(block, column, width);
  const buffers = buffersOf(block, values, type, leftovers);
  return { ...buffers, nullCount: values.nullCount, ...(values.nullCount > 0 && { nullBitmap: values.nullBitmap }) };
}
