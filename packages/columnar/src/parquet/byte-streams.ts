// A page may be a hundred megabytes, so these read one a little at a time. They throw a RangeError for damaged bytes.
import { readSync } from 'node:fs';
import type { FileRange } from './footer.js';

const READ_BYTES = 16 << 10;
/** How far back Snappy's compressors refer. */
const WINDOW_BYTES = 64 << 10;
const MAX_COPY_BYTES = 64;

/** About the memory that one page's streams hold. */
export const STREAM_BYTES = 2 * READ_BYTES + WINDOW_BYTES;

/** Memory for a page's streams, which one page after another may use. */
export interface StreamBuffers {
  readonly packed: Buffer;
  readonly unpacked: Buffer;
}

/** `pageBytes` is the most that a page has, packed or not. */
export const allocateStreamBuffers = (pageBytes = Infinity): StreamBuffers => ({
  packed: Buffer.allocUnsafe(Math.min(pageBytes, READ_BYTES)),
  unpacked: Buffer.allocUnsafe(Math.min(pageBytes, WINDOW_BYTES + READ_BYTES) + MAX_COPY_BYTES),
});

/** Bytes that are read once, in order. */
export abstract class ByteStream {
  /** The unread bytes of `buffer` are those from `offset` up to `end`. */
  protected offset = 0;
  protected end = 0;

  constructor(protected readonly buffer: Buffer) {}

  /** Adds at least one unread byte, once there is none. */
  protected abstract fill(): void;

  readByte(): number {
    if (this.offset === this.end) this.fill();
    return this.buffer[this.offset++]!;
  }

  /** Reads an unsigned number with its lowest byte first. */
  readNumber(length: number): number {
    let value = 0;
    for (let index = 0, scale = 1; index < length; index++, scale *= 256) value += this.readByte() * scale;
    return value;
  }

  readInto(target: Buffer, start: number, length: number): void {
    for (let to = start; to < start + length;) {
      if (this.offset === this.end) this.fill();
      const count = Math.min(start + length - to, this.end - this.offset);
      // For a few bytes, a loop beats a native call.
      if (count > MAX_COPY_BYTES) this.buffer.copy(target, to, this.offset, this.offset + count);
      else for (let index = 0; index < count; index++) target[to + index] = this.buffer[this.offset + index]!;
      this.offset += count;
      to += count;
    }
  }

  skip(length: number): void {
    for (let left = length; left > 0;) {
      if (this.offset === this.end) this.fill();
      const count = Math.min(left, this.end - this.offset);
      this.offset += count;
      left -= count;
    }
  }

  readBytes(length: number): Buffer {
    const bytes = Buffer.allocUnsafe(length);
    this.readInto(bytes, 0, length);
    return bytes;
  }
}

export class FileStream extends ByteStream {
  private position: number;

  constructor(
    private readonly descriptor: number,
    private readonly range: FileRange,
    buffer: Buffer,
  ) {
    super(buffer);
    this.position = range.start;
  }

  /** Where in the file the next byte is. */
  get nextPosition(): number {
    return this.position - (this.end - this.offset);
  }

  protected fill(): void {
    const wanted = Math.min(this.buffer.length, this.range.end - this.position);
    this.offset = 0;
    this.end = readSync(this.descriptor, this.buffer, 0, wanted, this.position);
    this.position += this.end;
    if (this.end === 0) throw new RangeError('a page is cut short');
  }
}

/** A place in a page from which it can be unpacked without what came before. */
export interface RestartPoint {
  /** Its position in the file. */
  readonly position: number;
  readonly unpackedOffset: number;
}

/** Reads the length that starts Snappy's raw format. */
export function checkSnappyLength(source: ByteStream, unpackedBytes: number): void {
  let length = 0;
  for (let byte = 128, scale = 1; byte >= 128; scale *= 128) {
    byte = source.readByte();
    length += (byte & 127) * scale;
  }
  if (length !== unpackedBytes) throw new RangeError('a page has the wrong length');
}

/** Unpacks Snappy's elements, which each give new bytes or repeat earlier ones. */
export class SnappyStream extends ByteStream {
  /** The bytes that the current literal has still to give. */
  private literalLeft = 0;
  /** The bytes that have been dropped from the start of `buffer`. */
  private droppedBytes = 0;

  /** Compressors pack each window by itself. With `restartPoints`, the stream adds those that prove to be so. */
  constructor(
    private readonly source: FileStream,
    private unpackedLeft: number,
    buffer: Buffer,
    private readonly restartPoints?: RestartPoint[],
  ) {
    super(buffer);
  }

  protected fill(): void {
    const { buffer } = this;
    if (this.unpackedLeft === 0) throw new RangeError('a page is cut short');
    if (this.end > WINDOW_BYTES) {
      buffer.copyWithin(0, this.end - WINDOW_BYTES, this.end);
      this.droppedBytes += this.end - WINDOW_BYTES;
      this.offset = this.end = WINDOW_BYTES;
    }
    const stop = Math.min(buffer.length - MAX_COPY_BYTES, this.end + this.unpackedLeft);
    while (this.end < stop) {
      if (this.literalLeft === 0) this.readElement();
      const count = Math.min(this.literalLeft, stop - this.end);
      if (count <= 0) continue;
      this.source.readInto(buffer, this.end, count);
      this.end += count;
      this.literalLeft -= count;
    }
    this.unpackedLeft -= this.end - this.offset;
    if (this.literalLeft > this.unpackedLeft) throw new RangeError('a page has the wrong length');
  }

  /** An element's first byte has its kind in the low two bits, and most of its length in the others. */
  private readElement(): void {
    const { source } = this;
    const unpackedOffset = this.droppedBytes + this.end;
    if (unpackedOffset % WINDOW_BYTES === 0)
      this.restartPoints?.push({ position: source.nextPosition, unpackedOffset });
    const tag = source.readByte();
    const kind = tag & 3;
    const size = tag >> 2;
    if (kind === 0) this.literalLeft = 1 + (size < 60 ? size : source.readNumber(size - 59));
    else if (kind === 1) this.repeat(4 + (size & 7), ((size >> 3) << 8) | source.readByte());
    else this.repeat(size + 1, source.readNumber(kind === 2 ? 2 : 4));
  }

  /** The bytes may overlap their own copy, so they go one by one. */
  private repeat(length: number, distance: number): void {
    const { buffer, end } = this;
    if (distance === 0 || distance > end) throw new RangeError('a page refers too far back');
    const from = this.droppedBytes + end - distance;
    while ((this.restartPoints?.at(-1)?.unpackedOffset ?? 0) > from) this.restartPoints?.pop();
    for (let to = end; to < end + length; to++) buffer[to] = buffer[to - distance]!;
    this.end += length;
  }
}

/** Decodes Parquet's hybrid of repeated and bit-packed runs, in which levels and dictionary indexes are stored. */
export class RunDecoder {
  private offset = 0;
  private runLeft = 0;
  /** The value of a repeated run, or -1 in a bit-packed one. */
  private repeated = -1;
  private bitPosition = 0;

  constructor(
    private readonly bytes: Buffer,
    private readonly bitWidth: number,
  ) {}

  next(): number {
    if (this.bitWidth === 0) return 0;
    while (this.runLeft === 0) this.startRun();
    this.runLeft--;
    if (this.repeated >= 0) return this.repeated;
    let value = 0;
    for (let bit = 0; bit < this.bitWidth; bit++, this.bitPosition++) {
      const byte = this.bytes[Math.floor(this.bitPosition / 8)];
      if (byte === undefined) throw new RangeError('a run is cut short');
      value |= ((byte >> (this.bitPosition & 7)) & 1) << bit;
    }
    return value >>> 0;
  }

  private startRun(): void {
    let header = 0;
    for (let byte = 128, scale = 1; byte >= 128; scale *= 128) {
      byte = this.bytes.readUInt8(this.offset++);
      header += (byte & 127) * scale;
    }
    const count = Math.floor(header / 2);
    const isPacked = header % 2 === 1;
    const length = isPacked ? count * this.bitWidth : Math.ceil(this.bitWidth / 8);
    this.runLeft = isPacked ? count * 8 : count;
    this.repeated = isPacked ? -1 : this.bytes.readUIntLE(this.offset, length);
    this.bitPosition = this.offset * 8;
    this.offset += length;
  }
}
