import { DuckDBLogicalType, DuckDBTypeId, type DuckDBDataChunk, type DuckDBType } from '@duckdb/node-api';
import bindings from '@duckdb/node-bindings';

interface ArrayType<Items> {
  new (buffer: ArrayBuffer, byteOffset: number, length: number): Items;
  readonly BYTES_PER_ELEMENT: number;
}

/** The items of each list in a vector lie in `items`, from `start` up to `start + length`. */
export interface ListVector {
  readonly items: RawVector;
  start(row: number): number;
  length(row: number): number;
}

// A string's slot holds its length in four bytes. The rest is the text if it fits, or else a prefix and an address.
const STRING_BYTES = 16;
const INLINE_STRING_BYTES = 12;
/** This is less than a page of memory, so the gap between two strings is always readable. */
const MAX_GAP_BYTES = 256;
/** The top bit of each byte in a word, which no ASCII character has. */
const HIGH_BITS = 0x80808080;
/** Short texts are decoded this many slots at a time. Whole vectors would take megabytes in a table of many columns. */
const RUN_SLOTS = 128;
const RUN_BYTES = RUN_SLOTS * STRING_BYTES;
/** How many texts of a vector are kept for reuse, and how long each may be. */
const RECENT_TEXTS = 32;
const MAX_RECENT_BYTES = 64;

/**
 * A DuckDB vector's own memory. The getters of `@duckdb/node-api` will not do for text and structs: they drop a leading
 * U+FEFF and a member named `__proto__`.
 */
export class RawVector {
  private readonly validity: Uint8Array | null;

  private constructor(
    /** The chunk owns the memory, so it must stay reachable for as long as the vector is read. */
    private readonly chunk: DuckDBDataChunk,
    readonly handle: bindings.Vector,
    readonly size: number,
  ) {
    this.validity = size === 0 ? null : bindings.vector_get_validity(handle, Math.ceil(size / 64) * 8);
  }

  static of(chunk: DuckDBDataChunk, column: number): RawVector {
    return new RawVector(chunk, bindings.data_chunk_get_vector(chunk.chunk, column), chunk.rowCount);
  }

  get type(): DuckDBType {
    return DuckDBLogicalType.create(bindings.vector_get_column_type(this.handle)).asType();
  }

  /** Whether the row is not null. */
  has(row: number): boolean {
    return !this.validity || (this.validity[row >> 3]! & (1 << (row & 7))) !== 0;
  }

  /** Views the values as a typed array, with `perRow` elements for each row. */
  view<Items>(Items: ArrayType<Items>, perRow: number = 1): Items {
    const bytes =
      this.size === 0
        ? new Uint8Array()
        : bindings.vector_get_data(this.handle, this.size * perRow * Items.BYTES_PER_ELEMENT);
    return new Items(bytes.buffer as ArrayBuffer, bytes.byteOffset, this.size * perRow);
  }

  /** Makes a getter for text or blobs. `take` is given DuckDB's own memory, and must copy what it keeps. */
  strings<Value>(take: (bytes: Buffer, start: number, end: number) => Value): (row: number) => Value {
    const words = this.view(Uint32Array, STRING_BYTES / 4);
    const slots = Buffer.from(words.buffer, words.byteOffset, words.byteLength);
    // The window is the memory that was last fetched for long strings. Its address is kept as two 32-bit halves.
    let window: Buffer = Buffer.alloc(0);
    let windowLow = 0;
    let windowHigh = 0;
    return (row) => {
      const length = words[row * 4]!;
      if (length <= INLINE_STRING_BYTES) return take(slots, row * STRING_BYTES + 4, row * STRING_BYTES + 4 + length);
      const low = words[row * 4 + 2]!;
      const high = words[row * 4 + 3]!;
      if (high !== windowHigh || low < windowLow || low + length > windowLow + window.length) {
        window = bindings.get_data_from_pointer(
          slots.buffer,
          slots.byteOffset + row * STRING_BYTES + 8,
          this.findRunEnd(words, row) - low,
        ) as Buffer;
        windowLow = low;
        windowHigh = high;
      }
      return take(window, low - windowLow, low - windowLow + length);
    };
  }

  /**
   * Makes a getter for text. Decoding is a native call, so it is spared for short ASCII, and for a value that an earlier
   * row has just had. Equal slots mean equal text, whether they hold it or its address.
   */
  texts(): (row: number) => string {
    const words = this.view(Int32Array, STRING_BYTES / 4);
    const decode = this.strings((bytes, start, end) => bytes.toString('utf8', start, end));
    const recentSlots = new Int32Array(RECENT_TEXTS);
    const recentTexts: (string | undefined)[] = Array.from({ length: Math.min(RECENT_TEXTS, this.size) });
    const slots = Buffer.from(words.buffer, words.byteOffset, words.byteLength);
    let run = { index: -1, text: '' };
    return (row) => {
      const at = row * 4;
      const [length, first, second, third] = [words[at]!, words[at + 1]!, words[at + 2]!, words[at + 3]!];
      if (length <= INLINE_STRING_BYTES && ((first | second | third) & HIGH_BITS) === 0) {
        const index = Math.floor(row / RUN_SLOTS);
        if (run.index !== index)
          run = { index, text: slots.toString('latin1', index * RUN_BYTES, (index + 1) * RUN_BYTES) };
        const start = (row % RUN_SLOTS) * STRING_BYTES + 4;
        return run.text.slice(start, start + length);
      }
      if (length > MAX_RECENT_BYTES) return decode(row);
      const place = (Math.imul(first ^ second ^ third, 0x9e3779b1) >>> 24) % recentTexts.length;
      const recent = recentTexts[place];
      const other = recentSlots[place]!;
      const isSame =
        words[other] === length &&
        words[other + 1] === first &&
        words[other + 2] === second &&
        words[other + 3] === third;
      if (recent !== undefined && isSame) return recent;
      recentSlots[place] = at;
      return (recentTexts[place] = decode(row));
    };
  }

  /** Adds the length of each row's text or blob to that row's place in `sums`. */
  addStringLengths(sums: Float64Array): void {
    const words = this.view(Uint32Array, STRING_BYTES / 4);
    for (let row = 0; row < this.size; row++) if (this.has(row)) sums[row]! += words[row * 4]!;
  }

  /** Finds the end of the long strings that lie side by side from this row on, for one native call to fetch. */
  private findRunEnd(words: Uint32Array, first: number): number {
    let end = words[first * 4 + 2]! + words[first * 4]!;
    for (let row = first + 1; row < this.size; row++) {
      if (!this.has(row) || words[row * 4]! <= INLINE_STRING_BYTES) continue;
      const gap = words[row * 4 + 2]! - end;
      if (words[row * 4 + 3] !== words[first * 4 + 3] || gap < 0 || gap > MAX_GAP_BYTES) break;
      end += gap + words[row * 4]!;
    }
    return end;
  }

  member(index: number): RawVector {
    return new RawVector(this.chunk, bindings.struct_vector_get_child(this.handle, index), this.size);
  }

  /** Reads a list, a fixed-size array or a map. A map's items are structs of a key and a value. */
  lists(type: DuckDBType): ListVector {
    if (type.typeId === DuckDBTypeId.ARRAY) {
      const items = new RawVector(this.chunk, bindings.array_vector_get_child(this.handle), this.size * type.length);
      return { items, start: (row) => row * type.length, length: () => type.length };
    }
    const entries = this.view(BigUint64Array, 2);
    const items = new RawVector(
      this.chunk,
      bindings.list_vector_get_child(this.handle),
      bindings.list_vector_get_size(this.handle),
    );
    return { items, start: (row) => Number(entries[row * 2]), length: (row) => Number(entries[row * 2 + 1]) };
  }
}
