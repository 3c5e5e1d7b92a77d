// Encodes a column buffer as the body of one Parquet data page. Arrow's layout is so close that this is mostly copying.
import type { ColumnBuffer } from '../column-buffer.js';
import { MAX_VARINT_BYTES, writeVarint, writeZigzag } from './varint.js';

// DELTA_BINARY_PACKED stores deltas in blocks, and each block in miniblocks.
const BLOCK_VALUES = 128;
const MINIBLOCKS = 4;
const MINIBLOCK_VALUES = BLOCK_VALUES / MINIBLOCKS;
const MAX_DELTA_HEADER_BYTES = 32;
const MAX_BLOCK_BYTES = BLOCK_VALUES * 4 + 16;

/** The indexes 0, 1, 2 and so on, shared by the many columns that have no null. */
let allRows = new Int32Array(0);

/** The indexes of the rows that are not null. */
function findValidRows({ validity }: ColumnBuffer, rows: number): Int32Array {
  if (allRows.length < rows) allRows = Int32Array.from({ length: rows }, (_, row) => row);
  const end = Math.min(rows, validity.length * 8);
  let firstNull = 0;
  while (firstNull + 8 <= end && validity[firstNull >> 3] === 0xff) firstNull += 8;
  while (firstNull < end && (validity[firstNull >> 3]! >> (firstNull & 7)) & 1) firstNull++;
  if (firstNull === rows) return allRows.subarray(0, rows);
  const valid = allRows.slice(0, end);
  let count = firstNull;
  for (let row = firstNull; row < end; row++) {
    if ((validity[row >> 3]! >> (row & 7)) & 1) valid[count++] = row;
  }
  return valid.subarray(0, count);
}

/**
 * Definition levels say which rows are null. They are written as one run of the RLE hybrid encoding, behind its length:
 * a repeated level if all rows agree, and otherwise bit-packed levels, which are just Arrow's validity bitmap.
 */
function encodeDefinitionLevels(column: ColumnBuffer, rows: number, validCount: number): Buffer {
  const isUniform = validCount === rows || validCount === 0;
  const size = isUniform ? 1 : Math.ceil(rows / 8);
  const out = Buffer.alloc(4 + MAX_VARINT_BYTES + size);
  const start = writeVarint(out, 4, isUniform ? rows * 2 : size * 2 + 1);
  if (isUniform) out[start] = validCount > 0 ? 1 : 0;
  else out.set(column.validity.subarray(0, size), start);
  const end = start + size;
  out.writeInt32LE(end - 4);
  return out.subarray(0, end);
}

/**
 * Writes the lengths of variable-width values as DELTA_BINARY_PACKED. Widths are whole bytes, so no bits need shifting,
 * and compression takes up the slack.
 */
function encodeLengths(offsets: Int32Array, valid: Int32Array): Uint8Array {
  const lengths = new Int32Array(valid.length);
  for (let index = 0; index < valid.length; index++) {
    const row = valid[index]!;
    lengths[index] = offsets[row + 1]! - offsets[row]!;
  }
  const out = new Uint8Array(MAX_DELTA_HEADER_BYTES + Math.ceil(lengths.length / BLOCK_VALUES) * MAX_BLOCK_BYTES);
  let offset = writeVarint(out, 0, BLOCK_VALUES);
  offset = writeVarint(out, offset, MINIBLOCKS);
  offset = writeVarint(out, offset, lengths.length);
  offset = writeZigzag(out, offset, lengths[0] ?? 0);
  for (let first = 1; first < lengths.length; first += BLOCK_VALUES) {
    const end = Math.min(first + BLOCK_VALUES, lengths.length);
    let minDelta = lengths[first]! - lengths[first - 1]!;
    let maxDelta = minDelta;
    for (let index = first + 1; index < end; index++) {
      const delta = lengths[index]! - lengths[index - 1]!;
      if (delta < minDelta) minDelta = delta;
      if (delta > maxDelta) maxDelta = delta;
    }
    const width = Math.ceil((32 - Math.clz32(maxDelta - minDelta)) / 8);
    offset = writeZigzag(out, offset, minDelta);
    for (let miniblock = 0; miniblock < MINIBLOCKS; miniblock++) out[offset++] = width * 8;
    for (let index = first, target = offset; index < end; index++) {
      const excess = lengths[index]! - lengths[index - 1]! - minDelta;
      for (let byte = 0; byte < width; byte++) out[target++] = excess >>> (byte * 8);
    }
    // The last miniblock is padded to its full size.
    offset += Math.ceil((end - first) / MINIBLOCK_VALUES) * MINIBLOCK_VALUES * width;
  }
  return out.subarray(0, offset);
}

function encodeBooleans(bits: Int32Array, valid: Int32Array): Uint8Array {
  const out = new Uint8Array(Math.ceil(valid.length / 8));
  for (let index = 0; index < valid.length; index++) {
    const row = valid[index]!;
    const bit = (bits[row >> 5]! >> (row & 31)) & 1;
    out[index >> 3]! |= bit << (index & 7);
  }
  return out;
}

function encodeFixedWidth({ words, width }: ColumnBuffer, valid: Int32Array, rows: number): Uint8Array {
  // Parquet's decimals are big-endian, so their words and the bytes of each word are reversed.
  const isDecimal = width === 16;
  if (valid.length === rows && !isDecimal) return new Uint8Array(words.buffer, 0, rows * width);
  const wordCount = width / 4;
  const out = new Int32Array(valid.length * wordCount);
  for (let index = 0, target = 0; index < valid.length; index++) {
    const source = valid[index]! * wordCount;
    for (let word = 0; word < wordCount; word++) {
      out[target++] = words[source + (isDecimal ? wordCount - 1 - word : word)]!;
    }
  }
  return isDecimal ? Buffer.from(out.buffer).swap32() : new Uint8Array(out.buffer);
}

/** The page is a copy, so the column buffer can be filled again while the page is compressed. */
export function encodePage(column: ColumnBuffer, rows: number): Buffer {
  const valid = findValidRows(column, rows);
  const levels = encodeDefinitionLevels(column, rows, valid.length);
  if (column.isVariable) {
    const content = column.bytes.subarray(0, column.byteLength);
    return Buffer.concat([levels, encodeLengths(column.words, valid), content]);
  }
  const values = column.width === 0 ? encodeBooleans(column.words, valid) : encodeFixedWidth(column, valid, rows);
  return Buffer.concat([levels, values]);
}
