// A binary COPY has a message for each row: a count and, for each value, its length (-1 for null) and its bytes.
// The first message starts with a header, and the last has the count -1.
import { formatBytes, PipelineError } from '@millrace/connector';
import { MESSAGE_HEADER_BYTES } from './copy-out.js';

const SIGNATURE_AND_FLAGS = 15;
const END_MARKER = -1;

/** Some whole rows of a COPY. */
export interface CopyBlock {
  readonly bytes: Buffer;
  readonly view: DataView;
  readonly rows: number;
  /** The offset of each value's length, row after row. */
  readonly cells: Int32Array;
}

class CopyBlockSplitter {
  hasEnded = false;
  private hasStarted = false;
  private cells = new Int32Array(1 << 14);

  constructor(private readonly columnCount: number) {}

  /** Finds the whole rows in the bytes. The block is valid until the next call, and `rest` is the start of a row. */
  split(bytes: Buffer): { block: CopyBlock; rest: Buffer } {
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    const { columnCount } = this;
    let start = 0;
    let rows = 0;
    while (start + MESSAGE_HEADER_BYTES <= bytes.length) {
      const end = start + 1 + view.getUint32(start + 1);
      if (end > bytes.length) break;
      let at = start + MESSAGE_HEADER_BYTES;
      if (!this.hasStarted) at += SIGNATURE_AND_FLAGS + 4 + view.getInt32(at + SIGNATURE_AND_FLAGS);
      this.hasStarted = true;
      start = end;
      if (at === end) continue;
      this.hasEnded = view.getInt16(at) === END_MARKER;
      if (this.hasEnded) continue;
      rows++;
      const cells = this.reserveCells(rows * columnCount);
      at += 2;
      for (let cell = (rows - 1) * columnCount; cell < rows * columnCount; cell++) {
        cells[cell] = at;
        at += 4 + Math.max(0, view.getInt32(at));
      }
      if (at !== end) throw new Error('The server did not send one row in each message');
    }
    return { block: { bytes, view, rows, cells: this.cells }, rest: bytes.subarray(start) };
  }

  private reserveCells(count: number): Int32Array {
    if (count <= this.cells.length) return this.cells;
    const cells = new Int32Array(count * 2);
    cells.set(this.cells);
    this.cells = cells;
    return cells;
  }
}

/** Splits the stream into blocks of about `size` bytes. Each is valid until the next is asked for. */
export async function* splitIntoBlocks(
  chunks: AsyncIterable<Buffer>,
  columnCount: number,
  size: number,
  maxRowBytes: number,
): AsyncGenerator<CopyBlock> {
  const splitter = new CopyBlockSplitter(columnCount);
  let buffer = Buffer.allocUnsafe(Math.min(size, 1 << 16));
  let buffered = 0;
  let splitAt = size;
  for await (const chunk of chunks) {
    if (buffered + chunk.length > buffer.length)
      buffer = Buffer.concat([buffer.subarray(0, buffered)], Math.max(splitAt + (1 << 17), buffered + chunk.length));
    buffered += chunk.copy(buffer, buffered);
    if (buffered < splitAt) continue;
    const { block, rest } = splitter.split(buffer.subarray(0, buffered));
    if (block.rows > 0) yield block;
    if (rest.length > maxRowBytes + columnCount * 4 + 64) {
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `A row holds more than ${formatBytes(maxRowBytes)}. Leave out its large column, or raise "maxRowBytes".`,
      );
    }
    buffered = rest.copy(buffer);
    // A row that is larger than a block is looked at again only when it has doubled.
    splitAt = Math.max(size, buffered * 2);
  }
  const { block } = splitter.split(buffer.subarray(0, buffered));
  if (!splitter.hasEnded) throw new Error('The server ended its rows early');
  if (block.rows > 0) yield block;
}
