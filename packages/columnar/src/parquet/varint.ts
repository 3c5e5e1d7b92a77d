// Variable-length integers, which both Thrift and Parquet's own encodings use: seven bits a byte, lowest first.

/** The length of the longest varint, which holds 64 bits. */
export const MAX_VARINT_BYTES = 10;

/** Writes an integer that is not negative, and returns the offset after it. */
export function writeVarint(out: Uint8Array, offset: number, value: number): number {
  // Shifts would cut the value to 32 bits.
  for (; value >= 128; value = Math.floor(value / 128)) out[offset++] = (value % 128) | 128;
  out[offset] = value;
  return offset + 1;
}

/** Writes a signed integer, mapping 0, -1, 1, -2 to 0, 1, 2, 3, and returns the offset after it. */
export function writeZigzag(out: Uint8Array, offset: number, value: number): number {
  return writeVarint(out, offset, value < 0 ? -2 * value - 1 : 2 * value);
}
