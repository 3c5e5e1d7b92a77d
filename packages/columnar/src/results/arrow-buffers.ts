// Gathers rows of DuckDB vectors into the buffers of one Arrow column.
import type { DuckDBType } from '@duckdb/node-api';
import type { RawVector } from './vector.js';

/** Some rows of a vector, in the order that they take in an Arrow column. */
export interface VectorRows {
  readonly vector: RawVector;
  readonly rows: readonly number[];
}

export const countRows = (parts: readonly VectorRows[]): number =>
  parts.reduce((sum, { rows }) => sum + rows.length, 0);

/**
 * Visits the rows that are not null. `makeVisitor` is called once for each vector. Its visitor gets a row's index in
 * that vector, and in the Arrow column.
 */
function forEachValid(
  parts: readonly VectorRows[],
  makeVisitor: (vector: RawVector) => (row: number, target: number) => void,
): void {
  let target = 0;
  for (const { vector, rows } of parts) {
    const visit = makeVisitor(vector);
    for (let index = 0; index < rows.length; index++, target++) {
      const row = rows[index]!;
      if (vector.has(row)) visit(row, target);
    }
  }
}

const allocateBitmap = (parts: readonly VectorRows[]): Uint8Array =>
  new Uint8Array(Math.ceil(countRows(parts) / 64) * 8);

export function gatherValidity(parts: readonly VectorRows[]): {
  length: number;
  nullCount: number;
  nullBitmap: Uint8Array;
} {
  const length = countRows(parts);
  const nullBitmap = allocateBitmap(parts);
  let nullCount = length;
  forEachValid(parts, () => (_row, target) => {
    nullBitmap[target >> 3]! |= 1 << (target & 7);
    nullCount--;
  });
  return { length, nullCount, nullBitmap };
}

export function gatherBits(parts: readonly VectorRows[]): Uint8Array {
  const bits = allocateBitmap(parts);
  forEachValid(parts, (vector) => {
    const flags = vector.view(Uint8Array);
    return (row, target) => {
      if (flags[row]) bits[target >> 3]! |= 1 << (target & 7);
    };
  });
  return bits;
}

type WordArray = new (buffer: ArrayBuffer, byteOffset: number, length: number) => Int8Array | Int16Array | Int32Array;

/** Values are copied in words of up to four bytes. */
function pickWordArray(width: number): WordArray {
  if (width === 1) return Int8Array;
  return width === 2 ? Int16Array : Int32Array;
}

/** Copies values of `width` bytes into slots of `slotWidth`, extending the sign where those are wider. */
export function gatherFixed(parts: readonly VectorRows[], width: number, slotWidth: number = width): ArrayBuffer {
  const Words = pickWordArray(width);
  const wordBytes = Math.min(width, 4);
  const words = width / wordBytes;
  const slotWords = slotWidth / wordBytes;
  const buffer = new ArrayBuffer(countRows(parts) * slotWidth);
  const slots = new Words(buffer, 0, buffer.byteLength / wordBytes);
  forEachValid(parts, (vector) => {
    const bytes = vector.view(Uint8Array, width);
    const values = new Words(bytes.buffer, bytes.byteOffset, vector.size * words);
    return (row, target) => {
      const sign = values[(row + 1) * words - 1]! >> 31;
      for (let word = 0; word < slotWords; word++)
        slots[target * slotWords + word] = word < words ? values[row * words + word]! : sign;
    };
  });
  return buffer;
}

/** A null row was not visited, so it has no end offset yet. It takes that of the row before it. */
function fillNullOffsets(offsets: Int32Array): Int32Array {
  for (let row = 1; row < offsets.length; row++) offsets[row] = Math.max(offsets[row]!, offsets[row - 1]!);
  return offsets;
}

const MAX_COLUMN_BYTES = 2 ** 31 - 1;

export type AppendBytes = (bytes: Buffer, start: number, end: number) => void;

/** Gathers text or blobs. `makeWriter` returns a function that hands one row's bytes to `append`. */
export function gatherBytes(
  parts: readonly VectorRows[],
  makeWriter: (vector: RawVector, append: AppendBytes) => (row: number) => void,
): { valueOffsets: Int32Array; data: Uint8Array } {
  const offsets = new Int32Array(countRows(parts) + 1);
  let data = Buffer.alloc(offsets.length * 16);
  let used = 0;
  const append: AppendBytes = (bytes, start, end) => {
    const needed = used + end - start;
    if (needed > MAX_COLUMN_BYTES) throw new RangeError('A column of one Arrow batch cannot hold more than 2 GiB.');
    if (needed > data.length) {
      const larger = Buffer.alloc(Math.min(needed * 2, MAX_COLUMN_BYTES));
      larger.set(data);
      data = larger;
    }
    // A call to `copy` costs more than a short loop.
    if (end - start > 32) used += bytes.copy(data, used, start, end);
    else for (let index = start; index < end; index++) data[used++] = bytes[index]!;
  };
  forEachValid(parts, (vector) => {
    const write = makeWriter(vector, append);
    return (row, target) => {
      write(row);
      offsets[target + 1] = used;
    };
  });
  return { valueOffsets: fillNullOffsets(offsets), data: new Uint8Array(data.buffer, 0, used) };
}

/** Gathers the offsets of lists, and says which rows of which vectors are their items. */
export function gatherLists(
  parts: readonly VectorRows[],
  type: DuckDBType,
): { valueOffsets: Int32Array; items: VectorRows[] } {
  const offsets = new Int32Array(countRows(parts) + 1);
  const items: VectorRows[] = [];
  let used = 0;
  forEachValid(parts, (vector) => {
    const lists = vector.lists(type);
    const rows: number[] = [];
    items.push({ vector: lists.items, rows });
    return (row, target) => {
      const start = lists.start(row);
      const end = start + lists.length(row);
      for (let item = start; item < end; item++) rows.push(item);
      used += end - start;
      offsets[target + 1] = used;
    };
  });
  return { valueOffsets: fillNullOffsets(offsets), items };
}
