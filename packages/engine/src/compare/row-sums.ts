// A row's digest is the sum of the hashes of its values. So values may be added in any order: a row at a time, or a
// column at a time. These hashes are never stored, and are made to notice accidents, not to resist an attacker.
import { viewBytes } from '@millrace/core';

const { imul } = Math;

const PRIME_1 = 0x9e3779b1;
const PRIME_2 = 0x85ebca77;
const PRIME_3 = 0xc2b2ae3d;
const WORD = 2 ** 32;

const floatBits = new Float64Array(1);
const floatWords = new Int32Array(floatBits.buffer);

const MAX_SHORT_TEXT = 256;
/** A UTF-16 unit takes up to three bytes. */
const shortText = Buffer.alloc(3 * MAX_SHORT_TEXT);
const shortTextView = viewBytes(shortText);

/** Makes one seed of two. */
export function mixSeeds(first: number, second: number): number {
  const mixed = imul(first ^ (first >>> 15), PRIME_2) + imul(second + 1, PRIME_1);
  return imul(mixed ^ (mixed >>> 13), PRIME_3);
}

/** A sum of 64 bits for each row of a page. A `seed` says which field a value belongs to. */
export class RowSums {
  /** Two words for each row. */
  readonly words: Int32Array;

  constructor(readonly length: number) {
    this.words = new Int32Array(2 * length);
  }

  low(row: number): number {
    return this.words[2 * row]!;
  }

  high(row: number): number {
    return this.words[2 * row + 1]!;
  }

  set(row: number, low: number, high: number): void {
    this.words[2 * row] = low;
    this.words[2 * row + 1] = high;
  }

  /** Adds a value of 64 bits. Each step can be undone, so two values of one field never get the same hash. */
  addWords(row: number, seed: number, low: number, high: number): void {
    let first = imul(low ^ seed, PRIME_1);
    first ^= first >>> 15;
    let second = imul(high + seed + first, PRIME_2);
    second ^= second >>> 13;
    first = imul(first + second, PRIME_3);
    first ^= first >>> 16;
    second = imul(second ^ first, PRIME_1);
    second ^= second >>> 15;
    first = imul(first + second, PRIME_2);
    this.set(row, this.low(row) + (first ^ (first >>> 16)), this.high(row) + second);
  }

  /** Adds an integer of up to 128 bits. A `number` must be a safe integer. */
  addInteger(row: number, seed: number, value: number | bigint): void {
    if (typeof value === 'number') return this.addWords(row, seed, value | 0, Math.floor(value / WORD) | 0);
    const word = (index: bigint): number => Number(BigInt.asIntN(32, value >> (32n * index)));
    this.addWideWords(row, seed, word(0n), word(1n), word(2n), word(3n));
  }

  /** Adds an integer given as four words, the lowest first. */
  addWideWords(row: number, seed: number, first: number, second: number, third: number, fourth: number): void {
    this.addWords(row, seed, first, second);
    const sign = second >> 31;
    if (third !== sign || fourth !== sign) this.addWords(row, ~seed, third, fourth);
  }

  /** All NaNs are one value, and so are the two zeros. */
  addDouble(row: number, seed: number, value: number): void {
    if (Number.isNaN(value)) return this.addWords(row, seed, -1, -1);
    floatBits[0] = value + 0;
    this.addWords(row, seed, floatWords[0]!, floatWords[1]!);
  }

  /** Adds the bytes from `start` up to `end`, four at a time. */
  addRange(row: number, seed: number, bytes: DataView, start: number, end: number): void {
    let low = end - start;
    let high = 0;
    let at = start;
    for (; at + 4 <= end; at += 4) {
      low = imul(low ^ bytes.getInt32(at, true), PRIME_1) ^ (high >>> 15);
      high = imul(high + low, PRIME_2);
    }
    let rest = 0;
    for (; at < end; at++) rest = (rest << 8) | bytes.getUint8(at);
    this.addWords(row, seed, imul(low, PRIME_3) ^ rest, high + rest);
  }

  addBytes(row: number, seed: number, bytes: Uint8Array): void {
    this.addRange(row, seed, viewBytes(bytes), 0, bytes.length);
  }

  /** Does what `addBytes` does with the text's UTF-8. Short ASCII needs no call to encode it. */
  addText(row: number, seed: number, text: string): void {
    const { length } = text;
    if (length > MAX_SHORT_TEXT) return this.addBytes(row, seed, Buffer.from(text));
    let at = 0;
    for (let code = 0; at < length && (code = text.charCodeAt(at)) < 128; at++) shortText[at] = code;
    this.addRange(row, seed, shortTextView, 0, at < length ? shortText.write(text) : length);
  }
}
