// Reads a page from any place in it, with buffers that many pages share. It throws a RangeError for damaged bytes.
import { lastAtOrBefore } from '@millrace/core';
import {
  ByteStream,
  checkSnappyLength,
  FileStream,
  SnappyStream,
  type RestartPoint,
  type StreamBuffers,
} from './byte-streams.js';
import type { StoredPage } from './stored-page.js';

export interface PageInFile extends StoredPage {
  readonly descriptor: number;
  readonly isPacked: boolean;
}

/** A stream that it gives lasts until the next one on the same buffers is opened. */
export class SeekablePage {
  private readonly restartPoints: RestartPoint[] = [];

  constructor(
    private readonly page: PageInFile,
    private readonly buffers: StreamBuffers,
  ) {}

  /** Read this stream through first, since that finds the restart points. */
  openFirst(): ByteStream {
    const { descriptor, unpackedBytes, isPacked } = this.page;
    const bytes = new FileStream(descriptor, this.page, this.buffers.packed);
    if (!isPacked) return bytes;
    checkSnappyLength(bytes, unpackedBytes);
    return new SnappyStream(bytes, unpackedBytes, this.buffers.unpacked, this.restartPoints);
  }

  /** The last point at or before an offset. */
  findRestartPoint(unpackedOffset: number): RestartPoint {
    const { page, restartPoints } = this;
    if (!page.isPacked) return { position: page.start + unpackedOffset, unpackedOffset };
    return lastAtOrBefore(restartPoints, (point) => point.unpackedOffset, unpackedOffset);
  }

  openAt({ position, unpackedOffset }: RestartPoint): ByteStream {
    const { descriptor, end, unpackedBytes, isPacked } = this.page;
    const bytes = new FileStream(descriptor, { start: position, end }, this.buffers.packed);
    return isPacked ? new SnappyStream(bytes, unpackedBytes - unpackedOffset, this.buffers.unpacked) : bytes;
  }
}

/** Holds only a small window of its page, and unpacks the page anew for the next. So thousands may be open at once. */
export class WindowStream extends ByteStream {
  private readonly page: SeekablePage;
  private readonly pageBytes: number;
  private position = 0;

  constructor(page: PageInFile, windowBytes: number, shared: StreamBuffers) {
    super(Buffer.allocUnsafe(Math.min(windowBytes, page.unpackedBytes)));
    this.pageBytes = page.unpackedBytes;
    this.page = new SeekablePage(page, shared);
    this.page.openFirst().skip(this.pageBytes);
  }

  protected fill(): void {
    const { page, position, buffer } = this;
    if (position === this.pageBytes) throw new RangeError('a page is cut short');
    const point = page.findRestartPoint(position);
    const stream = page.openAt(point);
    stream.skip(position - point.unpackedOffset);
    this.offset = 0;
    this.end = Math.min(buffer.length, this.pageBytes - position);
    stream.readInto(buffer, 0, this.end);
    this.position += this.end;
  }
}
