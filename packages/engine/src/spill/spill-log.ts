import { readSync, writeFileSync } from 'node:fs';
import type { SpillArea } from './spill-area.js';

/** A record starts at a multiple of this, so that 32 bits can address 32 GiB. */
const ALIGNMENT = 8;
/** The length of the record's text, and its link. */
const HEADER_BYTES = 8;
const READ_AHEAD_BYTES = 2048;
const NO_BYTES = Buffer.alloc(0);

/** No record has this address. */
export const NO_RECORD = 0;
export const FIRST_RECORD = 1;

export interface LogRecord {
  readonly text: string;
  /** The address of another record, or `NO_RECORD`. */
  readonly link: number;
  /** The address of the record after it. */
  readonly next: number;
}

const toAddress = (offset: number): number => FIRST_RECORD + Math.ceil(offset / ALIGNMENT);

/** Texts that are only ever added to. The latest are in memory, and the earlier ones in a file. */
export class SpillLog {
  private descriptor: number | undefined;
  private fileBytes = 0;
  private tail = NO_BYTES;
  private tailBytes = 0;
  /** The part of the file that was read last. */
  private window = NO_BYTES;
  private windowStart = 0;
  private windowBytes = 0;

  constructor(private readonly area: SpillArea) {}

  /** The address that the next record will get. */
  get end(): number {
    return toAddress(this.fileBytes + this.tailBytes);
  }

  /** Gives the record's address. The text must be well formed. */
  append(text: string, link: number = NO_RECORD): number {
    const textBytes = Buffer.byteLength(text);
    const bytes = Math.ceil((HEADER_BYTES + textBytes) / ALIGNMENT) * ALIGNMENT;
    if (this.tailBytes + bytes > this.tail.length) this.makeRoom(bytes);
    const { tail, tailBytes, end: address } = this;
    tail.writeUInt32LE(textBytes, tailBytes);
    tail.writeUInt32LE(link, tailBytes + 4);
    tail.write(text, tailBytes + HEADER_BYTES);
    this.tailBytes += bytes;
    return address;
  }

  read(address: number): LogRecord {
    const offset = (address - FIRST_RECORD) * ALIGNMENT;
    const isInTail = offset >= this.fileBytes;
    if (!isInTail) {
      this.load(offset, HEADER_BYTES);
      this.load(offset, HEADER_BYTES + this.window.readUInt32LE(offset - this.windowStart));
    }
    const bytes = isInTail ? this.tail : this.window;
    const start = offset - (isInTail ? this.fileBytes : this.windowStart);
    const length = HEADER_BYTES + bytes.readUInt32LE(start);
    return {
      text: bytes.toString('utf8', start + HEADER_BYTES, start + length),
      link: bytes.readUInt32LE(start + 4),
      next: toAddress(offset + length),
    };
  }

  /** Deletes the file. The log must not be used again. */
  discard(): void {
    if (this.descriptor !== undefined) this.area.remove(this.descriptor);
  }

  private makeRoom(bytes: number): void {
    if (this.tail.length >= this.area.bufferBytes) this.spill();
    if (this.tailBytes + bytes <= this.tail.length) return;
    const grown = Buffer.alloc(Math.max(2 * this.tail.length, this.tailBytes + bytes, 256));
    this.tail.copy(grown, 0, 0, this.tailBytes);
    this.tail = grown;
  }

  private spill(): void {
    const descriptor = this.area.reserve(this.descriptor, this.tailBytes);
    if (descriptor === undefined) return;
    this.descriptor = descriptor;
    writeFileSync(descriptor, this.tail.subarray(0, this.tailBytes));
    this.fileBytes += this.tailBytes;
    this.tailBytes = 0;
  }

  /** Makes the window hold these bytes of the file. */
  private load(offset: number, bytes: number): void {
    if (offset >= this.windowStart && offset + bytes <= this.windowStart + this.windowBytes) return;
    this.area.checkOpen();
    const wanted = Math.max(bytes, READ_AHEAD_BYTES);
    if (this.window.length < wanted) this.window = Buffer.alloc(wanted);
    this.windowStart = offset;
    this.windowBytes = readSync(this.descriptor ?? -1, this.window, 0, wanted, offset);
    if (this.windowBytes < bytes) throw new Error('A temporary file in the working folder has been cut short.');
  }
}
