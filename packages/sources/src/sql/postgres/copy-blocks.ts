// A binary COPY has a message for each row: a count and, for each value, its length (-1 for null) and its bytes.
// The first message starts with a header, and the last has the count -1.
import { formatBytes, PipelineError } from '@millrace/core';
import { MESSAGE_HEAD } from './copy-out.js';

const SIGNATURE_AND_FLAGS = 15;
const END = -1;

/** Whole rows. */
export interface Block {
  readonly bytes: Buffer;
  readonly view: DataView;
  readonly rows: number;
  /** Where each value's length is, row after row. */
  readonly cells: Int32Array;
}

class BlockCutter {
  hasEnded = false;
  private hasStarted = false;
  private cells = new Int32Array(1 << 14);

  constructor(private readonly width: number) {}

  /** The block lasts until the next call. `rest` is the start of a row. */
  cut(bytes: Buffer): { block: Block; rest: Buffer } {
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    const { width } = this;
    let start = 0;
    let rows = 0;
    while (start + MESSAGE_HEAD <= bytes.length) {
      const end = start + 1 + view.getUint32(start + 1);
      if (end > bytes.length) break;
      let at = start + MESSAGE_HEAD;
      if (!this.hasStarted) at += SIGNATURE_AND_FLAGS + 4 + view.getInt32(at + SIGNATURE_AND_FLAGS);
      this.hasStarted = true;
      start = end;
      if (at === end || (this.hasEnded = view.getInt16(at) === END)) continue;
      const cells = this.roomFor(++rows * width);
      at += 2;
      for (let cell = (rows - 1) * width; cell < rows * width; cell++) {
        cells[cell] = at;
        at += 4 + Math.max(0, view.getInt32(at));
      }
      if (at !== end) throw new Error('The server did not send one row in each message');
    }
    return { block: { bytes, view, rows, cells: this.cells }, rest: bytes.subarray(start) };
  }

  private roomFor(count: number): Int32Array {
    if (count <= this.cells.length) return this.cells;
    const cells = new Int32Array(count * 2);
    cells.set(this.cells);
    return (this.cells = cells);
  }
}

/** Cuts the stream into blocks of about `size` bytes. Each is good until the next is asked for. */
export async function* blocksOf(
  chunks: AsyncIterable<Buffer>,
  width: number,
  size: number,
  maxRowBytes: number,
): AsyncGenerator<Block> {
  const cutter = new BlockCutter(width);
  let buffer = Buffer.allocUnsafe(Math.min(size, 1 << 16));
  let held = 0;
  let wanted = size;
  for await (const chunk of chunks) {
    if (held + chunk.length > buffer.length)
      buffer = Buffer.concat([buffer.subarray(0, held)], Math.max(wanted + (1 << 17), held + chunk.length));
    held += chunk.copy(buffer, held);
    if (held < wanted) continue;
    const { block, rest } = cutter.cut(buffer.subarray(0, held));
    if (block.rows > 0) yield block;
    if (rest.length > maxRowBytes + width * 4 + 64) {
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `A row holds more than ${formatBytes(maxRowBytes)}. Leave out its large column, or raise "maxRowBytes".`,
      );
    }
    held = rest.copy(buffer);
    // A row that is larger than a block is looked at again only when it has doubled.
    wanted = Math.max(size, held * 2);
  }
  const { block } = cutter.cut(buffer.subarray(0, held));
  if (!cutter.hasEnded) throw new Error('The server ended its rows early');
  if (block.rows > 0) yield block;
}
