// A column buffer as the body of one Parquet data page. Arrow's layout is close enough that this is mostly copying.
import type { ColumnBuffer } from '../column-buffer.js';
import { pushVarint, pushZigzag } from './thrift.js';

export const ENCODING = { plain: 0, rle: 3, deltaLengthByteArray: 6 } as const;

const DELTA_BLOCK = 128;
const MINIBLOCKS = 4;

/** 0, 1, 2 and so on, for the many columns that have no null. */
let allRows = new Int32Array(0);

/** The rows that are not null. */
function validRows({ validity }: ColumnBuffer, rows: number): Int32Array {
  if (allRows.length < rows) allRows = Int32Array.from({ length: rows }, (_, row) => row);
  const end = Math.min(rows, validity.length * 8);
  let first = 0;
  while (first + 8 <= end && validity[first >> 3] === 0xff) first += 8;
  while (first < end && (validity[first >> 3]! >> (first & 7)) & 1) first++;
  if (first === rows) return allRows.subarray(0, rows);
  const valid = allRows.slice(0, end);
  let count = first;
  for (let row = first; row < end; row++) if ((validity[row >> 3]! >> (row & 7)) & 1) valid[count++] = row;
  return valid.subarray(0, count);
}

/** One run of the RLE hybrid, behind its length. Bit-packed at width 1, the levels are Arrow's validity bitmap. */
function definitionLevels(column: ColumnBuffer, rows: number, present: number): Buffer {
  const isUniform = present === rows || present === 0;
  const size = isUniform ? 1 : Math.ceil(rows / 8);
  const header: number[] = [];
  pushVarint(header, isUniform ? rows * 2 : size * 2 + 1);
  const levels = Buffer.alloc(4 + header.length + size);
  levels.writeInt32LE(header.length + size);
  levels.set(header, 4);
  levels.set(isUniform ? [present ? 1 : 0] : column.validity.subarray(0, size), 4 + header.length);
  return levels;
}

/** DELTA_BINARY_PACKED with whole-byte widths: compression takes up the slack, and no bits need shifting. */
function packedLengths(offsets: Int32Array, valid: Int32Array): Uint8Array {
  const lengths = new Int32Array(valid.length);
  for (let index = 0; index < valid.length; index++)
    lengths[index] = offsets[valid[index]! + 1]! - offsets[valid[index]!]!;
  const out = new Uint8Array(32 + Math.ceil(lengths.length / DELTA_BLOCK) * (DELTA_BLOCK * 4 + 16));
  let head: number[] = [];
  for (const value of [DELTA_BLOCK, MINIBLOCKS, lengths.length]) pushVarint(head, value);
  pushZigzag(head, lengths[0] ?? 0);
  out.set(head);
  let at = head.length;
  for (let first = 1; first < lengths.length; first += DELTA_BLOCK) {
    const end = Math.min(first + DELTA_BLOCK, lengths.length);
    let least = lengths[first]! - lengths[first - 1]!;
    let most = least;
    for (let index = first + 1; index < end; index++) {
      const delta = lengths[index]! - lengths[index - 1]!;
      if (delta < least) least = delta;
      if (delta > most) most = delta;
    }
    const width = Math.ceil((32 - Math.clz32(most - least)) / 8);
    head = [];
    pushZigzag(head, least);
    for (let miniblock = 0; miniblock < MINIBLOCKS; miniblock++) head.push(width * 8);
    out.set(head, at);
    at += head.length;
    for (let index = first, to = at; index < end; index++) {
      for (let byte = 0; byte < width; byte++)
        out[to++] = (lengths[index]! - lengths[index - 1]! - least) >>> (byte * 8);
    }
    const perMiniblock = DELTA_BLOCK / MINIBLOCKS;
    at += Math.ceil((end - first) / perMiniblock) * perMiniblock * width;
  }
  return out.subarray(0, at);
}

function packedBooleans(bits: Int32Array, valid: Int32Array): Uint8Array {
  const out = new Uint8Array(Math.ceil(valid.length / 8));
  for (let index = 0; index < valid.length; index++)
    out[index >> 3]! |= ((bits[valid[index]! >> 5]! >> (valid[index]! & 31)) & 1) << (index & 7);
  return out;
}

function fixedValues({ words, width }: ColumnBuffer, valid: Int32Array, rows: number): Uint8Array {
  if (valid.length === rows && width < 16) return new Uint8Array(words.buffer, 0, rows * width);
  const size = width / 4;
  const out = new Int32Array(valid.length * size);
  // Parquet's decimals are big-endian.
  const isReversed = width === 16;
  for (let index = 0, to = 0; index < valid.length; index++) {
    for (let word = 0; word < size; word++)
      out[to++] = words[valid[index]! * size + (isReversed ? size - 1 - word : word)]!;
  }
  return isReversed ? Buffer.from(out.buffer).swap32() : new Uint8Array(out.buffer);
}

/** A copy, so the buffer can be filled again while this is compressed. */
export function encodePage(column: ColumnBuffer, rows: number): Buffer {
  const valid = validRows(column, rows);
  const levels = definitionLevels(column, rows, valid.length);
  if (column.isVariable)
    return Buffer.concat([levels, packedLengths(column.words, valid), column.bytes.subarray(0, column.byteLength)]);
  return Buffer.concat([
    levels,
    column.width === 0 ? packedBooleans(column.words, valid) : fixedValues(column, valid, rows),
  ]);
}
