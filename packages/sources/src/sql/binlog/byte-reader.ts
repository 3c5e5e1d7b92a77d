/** Reads an event's fields one after another. Numbers are little-endian. Reading past the end throws. */
export class ByteReader {
  constructor(
    readonly bytes: Buffer,
    public at: number = 0,
  ) {}

  get isAtEnd(): boolean {
    return this.at >= this.bytes.length;
  }

  integer(size: number): number {
    const value = this.bytes.readUIntLE(this.at, size);
    this.at += size;
    return value;
  }

  /** Reads what the protocol calls a length-encoded integer. */
  packedInteger(): number {
    const first = this.integer(1);
    if (first < 0xfc) return first;
    return first === 0xfe ? Number(this.take(8).readBigUInt64LE()) : this.integer(first === 0xfc ? 2 : 3);
  }

  skip(size: number): void {
    this.at += size;
    if (this.at > this.bytes.length) throw new Error('An event in the log is shorter than its content needs');
  }

  take(size: number): Buffer {
    this.skip(size);
    return this.bytes.subarray(this.at - size, this.at);
  }

  /** Reads bytes that follow their length. */
  packedBytes(): Buffer {
    return this.take(this.packedInteger());
  }

  rest(): Buffer {
    return this.take(this.bytes.length - this.at);
  }
}

export const bitmapSize = (bits: number): number => (bits + 7) >> 3;

export const hasBit = (bytes: Buffer, start: number, bit: number): boolean =>
  (bytes.readUInt8(start + (bit >> 3)) & (1 << (bit & 7))) !== 0;

/** Cuts records out of chunks. A record is copied only if it spans chunks, and then only once. */
export class RecordSplitter {
  private chunks: Buffer[] = [];
  private size = 0;
  private neededSize = 0;

  /** `measure` gives the size of the record whose header starts at that place, the header included. */
  constructor(
    private readonly headerSize: number,
    private readonly measure: (bytes: Buffer, start: number) => number,
  ) {}

  get isEmpty(): boolean {
    return this.size === 0;
  }

  push(chunk: Buffer): Buffer[] {
    this.chunks.push(chunk);
    this.size += chunk.length;
    if (this.size < this.neededSize) return [];
    const bytes = this.chunks.length === 1 ? chunk : Buffer.concat(this.chunks);
    const records: Buffer[] = [];
    let start = 0;
    for (;;) {
      const left = bytes.length - start;
      this.neededSize =
        left < this.headerSize ? this.headerSize : Math.max(this.headerSize, this.measure(bytes, start));
      if (left < this.neededSize) break;
      records.push(bytes.subarray(start, start + this.neededSize));
      start += this.neededSize;
    }
    this.size = bytes.length - start;
    this.chunks = this.size > 0 ? [bytes.subarray(start)] : [];
    return records;
  }
}
