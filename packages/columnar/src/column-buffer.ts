import type { ColumnType, DataType } from '@millrace/core';

/** Bytes for each value. Booleans are bits, and the types without a width have offsets into `bytes`. */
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

const FIRST_CAPACITY = 256;
/** Past this length, one native call beats copying characters in JavaScript. */
const SHORT_TEXT = 48;
const NOTHING = new ArrayBuffer(0);

function grown(old: Uint8Array, byteLength: number): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(byteLength);
  bytes.set(old);
  return bytes;
}

/** Writes UTF-8 and gives where it ends, or -1 for text with a surrogate. */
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
      if (code >> 11 === 0x1b) return -1;
      bytes[to++] = 0xe0 | (code >> 12);
      bytes[to++] = 0x80 | ((code >> 6) & 0x3f);
    }
    bytes[to++] = 0x80 | (code & 0x3f);
  }
  return to;
}

/**
 * One column's values in Arrow's memory layout. Rows are set in rising order, and a row that is not set is null.
 * It is one class for all types so that the walk's call sites stay monomorphic.
 */
export class ColumnBuffer {
  readonly width: number;
  readonly isVariable: boolean;
  validity: Uint8Array = new Uint8Array(NOTHING);
  /** Fixed-width values, the bits of booleans, or the offsets of variable ones. */
  words: Int32Array = new Int32Array(NOTHING);
  bytes: Buffer = Buffer.from(NOTHING);
  byteLength = 0;
  private doubles: Float64Array = new Float64Array(NOTHING);
  private longs: BigInt64Array = new BigInt64Array(NOTHING);
  private capacity = 0;
  /** The rows whose end offset is written. */
  private filled = 0;

  constructor(readonly type: ColumnType) {
    this.width = WIDTHS[type.type];
    this.isVariable = this.width === 0 && type.type !== 'bool';
  }

  isValid(row: number): boolean {
    return row < this.capacity && (this.validity[row >> 3]! & (1 << (row & 7))) !== 0;
  }

  setBool(row: number, value: boolean): void {
    this.mark(row);
    if (value) this.words[row >> 5]! |= 1 << (row & 31);
    else this.words[row >> 5]! &= ~(1 << (row & 31));
  }

  setInt32(row: number, value: number): void {
    this.mark(row);
    this.words[row] = value;
  }

  /** A safe integer, stored as 64 bits without making a `bigint` of it. */
  setInteger(row: number, value: number): void {
    this.setHalves(row, value | 0, Math.floor(value / 2 ** 32));
  }

  setHalves(row: number, low: number, high: number): void {
    this.mark(row);
    this.words[row * 2] = low;
    this.words[row * 2 + 1] = high;
  }

  /** A 64-bit value, or a decimal's 128 bits. */
  setLong(row: number, value: bigint): void {
    this.mark(row);
    if (this.width === 8) {
      this.longs[row] = value;
    } else {
      this.longs[row * 2] = value;
      this.longs[row * 2 + 1] = value >> 64n;
    }
  }

  /** A decimal's 128 bits, from the four words at `from`. */
  setWords(row: number, source: ArrayLike<number>, from: number): void {
    this.mark(row);
    for (let word = 0; word < 4; word++) this.words[row * 4 + word] = source[from + word]!;
  }

  longAt(row: number): bigint {
    return this.longs[row]!;
  }

  setDouble(row: number, value: number): void {
    this.mark(row);
    this.doubles[row] = value;
  }

  /** Gives the bytes written, or -1 for text with half a surrogate pair, which UTF-8 cannot hold. */
  setText(row: number, text: string): number {
    const { length } = text;
    if (length <= SHORT_TEXT) {
      const end = writeShortText(text, this.reserve(length * 3), this.byteLength);
      if (end >= 0) return this.finishValue(row, end - this.byteLength);
    }
    if (!text.isWellFormed()) return -1;
    const room = length < 4096 ? length * 3 : Buffer.byteLength(text);
    return this.finishValue(row, this.reserve(room).write(text, this.byteLength, room));
  }

  setBytes(row: number, source: Uint8Array, start: number = 0, end: number = source.length): number {
    const bytes = this.reserve(end - start);
    if (end - start > SHORT_TEXT) bytes.set(source.subarray(start, end), this.byteLength);
    else for (let from = start, to = this.byteLength; from < end;) bytes[to++] = source[from++]!;
    return this.finishValue(row, end - start);
  }

  /** Sets `count` rows from `first` to values that are laid out as ours are. Those that are null must be unset with `setNull`. */
  setFixedRun(first: number, count: number, values: Uint8Array): void {
    this.markRun(first, count);
    new Uint8Array(this.words.buffer).set(values.subarray(0, count * this.width), first * this.width);
  }

  /** The same for text or bytes, given Arrow's offsets. A null must have no bytes. */
  setVariableRun(first: number, count: number, offsets: Int32Array, values: Uint8Array): void {
    const [start, end] = [offsets[0]!, offsets[count]!];
    this.markRun(first, count);
    this.reserve(end - start).set(values.subarray(start, end), this.byteLength);
    while (this.filled < first) this.words[++this.filled] = this.byteLength;
    const { words } = this;
    for (let at = 1, shift = this.byteLength - start; at <= count; at++) words[first + at] = offsets[at]! + shift;
    this.filled = first + count;
    this.byteLength += end - start;
  }

  setNull(row: number): void {
    this.validity[row >> 3]! &= ~(1 << (row & 7));
  }

  /** Forgets the rows from `rows` up to `end`. */
  truncate(rows: number, end: number): void {
    if (rows === 0) this.validity.fill(0);
    else for (let row = rows; row < Math.min(end, this.capacity); row++) this.setNull(row);
    if (this.filled <= rows) return;
    this.filled = rows;
    this.byteLength = this.words[rows]!;
  }

  /** Empties it for the next page, and gives back its memory if this page, of `rows`, used little of it. */
  clear(rows: number): void {
    if (this.bytes.length > Math.max(4096, this.byteLength * 4)) this.bytes = Buffer.from(NOTHING);
    this.truncate(0, rows);
    if (this.capacity <= Math.max(FIRST_CAPACITY, rows * 4)) return;
    this.validity = new Uint8Array(NOTHING);
    this.words = new Int32Array(NOTHING);
    this.capacity = 0;
    this.grow(0);
  }

  /** What its first `rows` take. */
  measureBytes(rows: number): number {
    return this.isVariable ? this.byteLength + rows * 4 : rows * (this.width || 1 / 8);
  }

  private mark(row: number): void {
    if (row >= this.capacity) this.grow(row);
    this.validity[row >> 3]! |= 1 << (row & 7);
  }

  private markRun(first: number, count: number): void {
    let [start, end] = [first, first + count];
    while (start < end && end % 8 !== 0) this.mark(--end);
    if (end > this.capacity) this.grow(end - 1);
    while (start < end && start % 8 !== 0) this.mark(start++);
    this.validity.fill(0xff, start >> 3, end >> 3);
  }

  private reserve(more: number): Buffer {
    const needed = this.byteLength + more;
    if (needed > this.bytes.length)
      this.bytes = Buffer.from(grown(this.bytes.subarray(0, this.byteLength), Math.ceil(needed * 1.5) + 1024).buffer);
    return this.bytes;
  }

  private finishValue(row: number, length: number): number {
    this.mark(row);
    while (this.filled < row) this.words[++this.filled] = this.byteLength;
    this.words[++this.filled] = this.byteLength += length;
    return length;
  }

  private grow(row: number): void {
    let capacity = this.capacity || FIRST_CAPACITY;
    while (capacity <= row) capacity *= 2;
    const { buffer } = grown(
      new Uint8Array(this.words.buffer),
      this.isVariable ? (capacity + 2) * 4 : capacity * (this.width || 1 / 8),
    );
    this.words = new Int32Array(buffer);
    this.doubles = new Float64Array(buffer);
    this.longs = new BigInt64Array(buffer);
    this.validity = grown(this.validity, capacity / 8);
    this.capacity = capacity;
  }
}
