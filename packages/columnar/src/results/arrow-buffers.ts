import type { DuckDBType } from '@duckdb/node-api';
import type { RawVector } from './vector.js';

/** Some rows of a vector, in the order that they take in an Arrow column. */
export interface VectorRows {
  readonly vector: RawVector;
  readonly rows: readonly number[];
}

export const countRows = (parts: readonly VectorRows[]): number =>
  parts.reduce((sum, { rows }) => sum + rows.length, 0);

/** Visits the rows that are not null. `visitorFor` is called once a part; `at` is the row's place in the column. */
function eachPresent(
  parts: readonly VectorRows[],
  visitorFor: (vector: RawVector) => (row: number, at: number) => void,
): void {
  let at = 0;
  for (const { vector, rows } of parts) {
    const visit = visitorFor(vector);
    for (let index = 0; index < rows.length; index++, at++) if (vector.has(rows[index]!)) visit(rows[index]!, at);
  }
}

const bitmapFor = (parts: readonly VectorRows[]): Uint8Array => new Uint8Array(Math.ceil(countRows(parts) / 64) * 8);

export function gatherValidity(parts: readonly VectorRows[]): {
  length: number;
  nullCount: number;
  nullBitmap: Uint8Array;
} {
  const length = countRows(parts);
  const nullBitmap = bitmapFor(parts);
  let nullCount = length;
  eachPresent(parts, () => (_row, at) => {
    nullBitmap[at >> 3]! |= 1 << (at & 7);
    nullCount--;
  });
  return { length, nullCount, nullBitmap };
}

export function gatherBits(parts: readonly VectorRows[]): Uint8Array {
  const bits = bitmapFor(parts);
  eachPresent(parts, (vector) => {
    const flags = vector.view(Uint8Array);
    return (row, at) => void (bits[at >> 3]! |= (flags[row] ? 1 : 0) << (at & 7));
  });
  return bits;
}

/** Copies values of `width` bytes into slots of `slotWidth`, extending the sign where those are wider. */
export function gatherFixed(parts: readonly VectorRows[], width: number, slotWidth: number = width): ArrayBuffer {
  const Words: new (buffer: ArrayBuffer, byteOffset: number, length: number) => Int8Array | Int16Array | Int32Array =
    width === 1 ? Int8Array : width === 2 ? Int16Array : Int32Array;
  const wordBytes = Math.min(width, 4);
  const [words, slotWords] = [width / wordBytes, slotWidth / wordBytes];
  const buffer = new ArrayBuffer(countRows(parts) * slotWidth);
  const slots = new Words(buffer, 0, buffer.byteLength / wordBytes);
  eachPresent(parts, (vector) => {
    const bytes = vector.view(Uint8Array, width);
    const values = new Words(bytes.buffer, bytes.byteOffset, vector.size * words);
    return (row, at) => {
      const sign = values[(row + 1) * words - 1]! >> 31;
      for (let word = 0; word < slotWords; word++)
        slots[at * slotWords + word] = word < words ? values[row * words + word]! : sign;
    };
  });
  return buffer;
}

/** A null has no end of its own, and takes the one before it. */
function closeGaps(offsets: Int32Array): Int32Array {
  for (let at = 1; at < offsets.length; at++) offsets[at] = Math.max(offsets[at]!, offsets[at - 1]!);
  return offsets;
}

const MAX_COLUMN_BYTES = 2 ** 31 - 1;

export type Append = (bytes: Buffer, start: number, end: number) => void;

/** Text or blobs. `writerFor` gives a function that hands one row's bytes to `append`. */
export function gatherBytes(
  parts: readonly VectorRows[],
  writerFor: (vector: RawVector, append: Append) => (row: number) => void,
): { valueOffsets: Int32Array; data: Uint8Array } {
  const offsets = new Int32Array(countRows(parts) + 1);
  let data = Buffer.alloc(offsets.length * 16);
  let used = 0;
  const append: Append = (bytes, start, end) => {
    const needed = used + end - start;
    if (needed > MAX_COLUMN_BYTES) throw new RangeError('A column of one Arrow batch cannot hold more than 2 GiB.');
    if (needed > data.length) {
      const larger = Buffer.alloc(Math.min(needed * 2, MAX_COLUMN_BYTES));
      larger.set(data);
      data = larger;
    }
    // A call to `copy` costs more than a short loop.
    if (end - start > 32) used += bytes.copy(data, used, start, end);
    else for (let at = start; at < end; at++) data[used++] = bytes[at]!;
  };
  eachPresent(parts, (vector) => {
    const write = writerFor(vector, append);
    return (row, at) => {
      write(row);
      offsets[at + 1] = used;
    };
  });
  return { valueOffsets: closeGaps(offsets), data: new Uint8Array(data.buffer, 0, used) };
}

/** The offsets of lists, and the parts that make up their items. */
export function gatherLists(
  parts: readonly VectorRows[],
  type: DuckDBType,
): { valueOffsets: Int32Array; items: VectorRows[] } {
  const offsets = new Int32Array(countRows(parts) + 1);
  const items: VectorRows[] = [];
  let used = 0;
  eachPresent(parts, (vector) => {
    const lists = vector.lists(type);
    const rows: number[] = [];
    items.push({ vector: lists.items, rows });
    return (row, at) => {
      for (let item = lists.start(row), end = item + lists.length(row); item < end; item++, used++) rows.push(item);
      offsets[at + 1] = used;
    };
  });
  return { valueOffsets: closeGaps(offsets), items };
}
