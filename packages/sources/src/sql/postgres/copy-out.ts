import { Readable, type Duplex } from 'node:stream';
import type { Connection } from 'pg';

/** A message starts with its kind and its length. */
export const MESSAGE_HEADER_BYTES = 5;
const COPY_DATA = 0x64;

/**
 * A query for pg that gives the CopyData messages as they came, with their headers, and leaves every other message to
 * pg. Each row is a message, and pg and pg-copy-streams would both make objects for each.
 */
export class CopyOut extends Readable {
  private socket: Duplex | undefined;
  private driverListener: (bytes: Buffer) => void = () => {};
  /** The start of a header that a chunk cut in two. */
  private partialHeader: Buffer = Buffer.alloc(0);
  /** The bytes of the current message that are still to come. */
  private remainingBytes = 0;
  private isInCopyData = false;
  private hasEnded = false;

  constructor(private readonly text: string) {
    // In object mode, the chunks that wait are not copied into one.
    super({ objectMode: true, highWaterMark: 4 });
  }

  submit(wire: Connection): void {
    const socket = wire.stream;
    this.socket = socket;
    this.driverListener = socket.listeners('data')[0] as (bytes: Buffer) => void;
    socket.off('data', this.driverListener).on('data', this.routeChunk);
    wire.query(this.text);
  }

  handleCommandComplete(): void {}

  handleReadyForQuery(): void {
    this.hasEnded = true;
    this.push(null);
  }

  handleError(error: Error): void {
    this.hasEnded = true;
    this.destroy(error);
  }

  override _read(): void {
    this.socket?.resume();
  }

  /** Splits a chunk into runs of CopyData messages, which are pushed, and runs of other messages, which go to pg. */
  private readonly routeChunk = (chunk: Buffer): void => {
    const bytes = this.partialHeader.length > 0 ? Buffer.concat([this.partialHeader, chunk]) : chunk;
    let start = 0;
    let at = this.remainingBytes;
    for (; at + MESSAGE_HEADER_BYTES <= bytes.length; at += 1 + bytes.readUInt32BE(at + 1)) {
      const isCopyData = bytes[at] === COPY_DATA;
      if (isCopyData === this.isInCopyData) continue;
      this.forward(bytes.subarray(start, at));
      this.isInCopyData = isCopyData;
      start = at;
    }
    const end = Math.min(at, bytes.length);
    this.forward(bytes.subarray(start, end));
    this.partialHeader = bytes.subarray(end);
    this.remainingBytes = at - end;
    if (!this.hasEnded) return;
    this.forward(this.partialHeader);
    this.socket?.off('data', this.routeChunk).on('data', this.driverListener).resume();
  };

  private forward(bytes: Buffer): void {
    if (bytes.length === 0) return;
    if (!this.isInCopyData) this.driverListener(bytes);
    else if (!this.push(bytes)) this.socket?.pause();
  }
}
