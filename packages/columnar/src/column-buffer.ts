import type { ColumnType, DataType } from '@millrace/core';

/** The bytes that a value takes. It is 0 for booleans, which are bits, and for the types of variable width. */
const WIDTHS: Readonly<Record<DataType, number>> = {
  bool: 0,
  text: 0,
  json: 0,
  binary: 0,
  date: 4,
  bigint: 8,
  double: 8,
  timestamp: 8,
  datetime: 8,
  time: 8,
  decimal: 16,
};

/** The width of a boolean, in bytes. */
const BIT = 1 / 8;
const FIRST_CAPACITY = 256;
/** Past this length, one native call beats copying characters in JavaScript. */
const SHORT_TEXT = 48;
/** Past this length, text is measured before it is written, rather than given room for its worst case. */
const LONG_TEXT = 4096;
const EMPTY = new ArrayBuffer(0);

/** Copies bytes to the start of a larger array. */
function enlarge(old: Uint8Array, byteLength: number): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(byteLength);
  bytes.set(old);
  return bytes;
}

/** Writes text as UTF-8, and returns the offset after it. Returns -1 for text that has a surrogate. */
function writeShortText(text: string, bytes: Buffer, start: number): number {
  let to = start;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code < 0x80) {
      bytes[to++] = code;
      continue;
    }
    if (code < 0x800) {
      bytes[to++] = 0xc0 | (code >> 6);
    } else {
      const isSurrogate = code >> 11 === 0x1b;
      if (isSurrogate) return -1;
      bytes[to++] = 0xe0 | (code >> 12);
      bytes[to++] = 0x80 | ((code >> 6) & 0x3f);
    }
    bytes[to++] = 0x80 | (code & 0x3f);
  }
  return to;
}

/**
 * One column's values in Arrow's memory layout. Rows are set in rising order, and a row that is not set is null.
 * It is one class for all types so that the call sites in the row path stay monomorphic.
 */
export class ColumnBuffer {
  readonly width: number;
  /** Whether values differ in length, as text and bytes do. */
  readonly isVariable: boolean;
  /** One bit for each row, which is set unless the row is null. */
  validity: Uint8Array = new Uint8Array(EMPTY);
  /** Fixed-width values, the bits of booleans, or the offsets of variable-width values in `bytes`. */
  words: Int32Array = new Int32Array(EMPTY);
  /** The content of variable-width values, of which the first `byteLength` bytes are used. */
  bytes: Buffer = Buffer.from(EMPTY);
  byteLength = 0;
  // These two are other views of the memory of `words`.
  private doubles: Float64Array = new Float64Array(EMPTY);
  private longs: BigInt64Array = new BigInt64Array(EMPTY);
  private capacity = 0;
  /** How many rows have their end offset written. Nulls get theirs when a later row is set. */
  private offsetCount = 0;

  constructor(readonly type: ColumnType) {
    this.width = WIDTHS[type.type];
    this.isVariable = this.width === 0 && type.type !== 'bool';
  }

  isValid(row: number): boolean {
    return row < this.capacity && (this.validity[row >> 3]! & (1 << (row & 7))) !== 0;
  }

  setBool(row: number, value: boolean): void {
    this.markValid(row);
    if (value) this.words[row >> 5]! |= 1 << (row & 31);
    else this.words[row >> 5]! &= ~(1 << (row & 31));
  }

  setInt32(row: number, value: number): void {
    this.markValid(row);
    this.words[row] = value;
  }

  /** Stores a safe integer as 64 bits, without making a `bigint` of it. */
  setInteger(row: number, value: number): void {
    this.setHalves(row, value | 0, Math.floor(value / 2 ** 32));
  }

  /** Stores a 64-bit value from its low and high 32 bits. */
  setHalves(row: number, low: number, high: number): void {
    this.markValid(row);
    this.words[row * 2] = low;
    this.words[row * 2 + 1] = high;
  }

  /** Stores a 64-bit value, or a decimal's 128 bits. */
  setLong(row: number, value: bigint): void {
    this.markValid(row);
    if (this.width === 8) {
      this.longs[row] = value;
    } else {
      this.longs[row * 2] = value;
      this.longs[row * 2 + 1] = value >> 64n;
    }
  }

  /** Stores a decimal's 128 bits from the four words at `from`. */
  setWords(row: number, source: ArrayLike<number>, from: number): void {
    this.markValid(row);
    for (let word = 0; word < 4; word++) this.words[row * 4 + word] = source[from + word]!;
  }

  longAt(row: number): bigint {
    return this.longs[row]!;
  }

  setDouble(row: number, value: number): void {
    this.markValid(row);
    this.doubles[row] = value;
  }

  /** Returns the number of bytes written, or -1 for text with half a surrogate pair, which UTF-8 cannot hold. */
  setText(row: number, text: string): number {
    const { length } = text;
    if (length <= SHORT_TEXT) {
      const end = writeShortText(text, this.reserve(length * 3), this.byteLength);
      if (end >= 0) return this.finishValue(row, end - this.byteLength);
    }
    if (!text.isWellFormed()) return -1;
    const room = length < LONG_TEXT ? length * 3 : Buffer.byteLength(text);
    return this.finishValue(row, this.reserve(room).write(text, this.byteLength, room));
  }

  setBytes(row: number, source: Uint8Array, start: number = 0, end: number = source.length): number {
    const bytes = this.reserve(end - start);
    if (end - start > SHORT_TEXT) bytes.set(source.subarray(start, end), this.byteLength);
    else for (let from = start, to = this.byteLength; from < end; from++, to++) bytes[to] = source[from]!;
    return this.finishValue(row, end - start);
  }

  /** Copies `count` fixed-width values to the rows from `first` on. Then call `setNull` for those that are null. */
  setFixedRun(first: number, count: number, values: Uint8Array): void {
    this.markRunValid(first, count);
    new Uint8Array(this.words.buffer).set(values.subarray(0, count * this.width), first * this.width);
  }

  /** Like `setFixedRun`, but for text or bytes, given Arrow's offsets. A null must have no bytes. */
  setVariableRun(first: number, count: number, offsets: Int32Array, values: Uint8Array): void {
    const start = offsets[0]!;
    const end = offsets[count]!;
    this.markRunValid(first, count);
    this.reserve(end - start).set(values.subarray(start, end), this.byteLength);
    while (this.offsetCount < first) this.words[++this.offsetCount] = this.byteLength;
    const { words } = this;
    const shift = this.byteLength - start;
    for (let index = 1; index <= count; index++) words[first + index] = offsets[index]! + shift;
    this.offsetCount = first + count;
    this.byteLength += end - start;
  }

  setNull(row: number): void {
    this.validity[row >> 3]! &= ~(1 << (row & 7));
  }

  /** Forgets the rows from `rows` up to `end`. */
  truncate(rows: number, end: number): void {
    if (rows === 0) this.validity.fill(0);
    else for (let row = rows; row < Math.min(end, this.capacity); row++) this.setNull(row);
    if (this.offsetCount <= rows) return;
    this.offsetCount = rows;
    this.byteLength = this.words[rows]!;
  }

  /** Empties the buffer for the next page. It frees its memory if this page, of `rows` rows, used little of it. */
  clear(rows: number): void {
    if (this.bytes.length > Math.max(4096, this.byteLength * 4)) this.bytes = Buffer.from(EMPTY);
    this.truncate(0, rows);
    if (this.capacity <= Math.max(FIRST_CAPACITY, rows * 4)) return;
    this.validity = new Uint8Array(EMPTY);
    this.words = new Int32Array(EMPTY);
    this.capacity = 0;
    this.grow(0);
  }

  /** The bytes that the buffer's values take, if it has `rows` rows. */
  measureBytes(rows: number): number {
    return this.isVariable ? this.byteLength + rows * 4 : rows * (this.width || BIT);
  }

  private markValid(row: number): void {
    if (row >= this.capacity) this.grow(row);
    this.validity[row >> 3]! |= 1 << (row & 7);
  }

  private markRunValid(first: number, count: number): void {
    // The bits at either end are set one by one, and the whole bytes between them at once.
    let start = first;
    let end = first + count;
    while (start < end && end % 8 !== 0) this.markValid(--end);
    if (end > this.capacity) this.grow(end - 1);
    while (start < end && start % 8 !== 0) this.markValid(start++);
    this.validity.fill(0xff, start >> 3, end >> 3);
  }

  /** Makes room for `more` bytes of content. */
  private reserve(more: number): Buffer {
    const needed = this.byteLength + more;
    if (needed > this.bytes.length)
      this.bytes = Buffer.from(enlarge(this.bytes.subarray(0, this.byteLength), Math.ceil(needed * 1.5) + 1024).buffer);
    return this.bytes;
  }

  private finishValue(row: number, length: number): number {
    this.markValid(row);
    while (this.offsetCount < row) this.words[++this.offsetCount] = this.byteLength;
    this.byteLength += length;
    this.words[++this.offsetCount] = this.byteLength;
    return length;
  }

  /** Makes room for the rows up to and including `row`. */
  private grow(row: number): void {
    let capacity = this.capacity || FIRST_CAPACITY;
    while (capacity <= row) capacity *= 2;
    // The offsets need one more word than there are rows, and get two so that the 64-bit views fit.
    const byteLength = this.isVariable ? (capacity + 2) * 4 : capacity * (this.width || BIT);
    const { buffer } = enlarge(new Uint8Array(this.words.buffer), byteLength);
    this.words = new Int32Array(buffer);
    this.doubles = new Float64Array(buffer);
    this.longs = new BigInt64Array(buffer);
    this.validity = enlarge(this.validity, capacity / 8);
    this.capacity = capacity;
  }
}
