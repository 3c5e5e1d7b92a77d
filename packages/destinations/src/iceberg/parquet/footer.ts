// A Parquet file's footer. The numbers are the field ids of parquet.thrift.
import { errorMessage, PipelineError } from '@millrace/core';
import type { ByteRange } from '@millrace/storage';
import { binaryOf, integerOf, itemsOf, structOf, type Struct } from './thrift.js';

export const MAGIC = Buffer.from('PAR1');
/** Enough for most footers, and for the whole of a small file. */
const TAIL_BYTES = 2 ** 20;

export interface Bytes {
  readonly size: number;
  open(range: ByteRange): AsyncIterable<Buffer> | Iterable<Buffer>;
}

/** A column at the top of the file's schema. */
export interface FileColumn {
  readonly name: string;
  readonly fieldId: number | undefined;
  /** Its own schema element, then those below it. */
  readonly elements: readonly Buffer[];
  /** The places of its chunks in a row group. */
  readonly leaves: readonly number[];
}

export interface Chunk extends ByteRange {
  readonly metadata: Struct;
}

export interface RowGroup {
  readonly rows: number;
  /** Still encoded: see `chunkOf`. */
  chunks(): Buffer[];
}

export interface Footer {
  readonly fields: Struct;
  readonly columns: readonly FileColumn[];
  readonly rowGroups: readonly RowGroup[];
  /** The same file, which does not fetch again what was read with the footer. */
  readonly file: Bytes;
}

export function chunkOf(encoded: Buffer): Chunk {
  const metadata = structOf(structOf(encoded).get(3)!.bytes);
  // Some writers put 0 for the page that a chunk lacks.
  const start = Math.min(...[9, 11].map((id) => integerOf(metadata.get(id)) || Infinity));
  return { metadata, start, end: start + integerOf(metadata.get(7))! };
}

function columnsOf(elements: readonly Buffer[]): FileColumn[] {
  const columns: FileColumn[] = [];
  for (let at = 1, leaf = 0; at < elements.length;) {
    const [first, top, leaves] = [at, structOf(elements[at]!), [] as number[]];
    for (let left = 1; left > 0; left--) {
      const children = integerOf(structOf(elements[at++]!).get(5)) ?? 0;
      if (children === 0) leaves.push(leaf++);
      left += children;
    }
    columns.push({
      name: String(binaryOf(top.get(4))),
      fieldId: integerOf(top.get(9)),
      elements: elements.slice(first, at),
      leaves,
    });
  }
  return columns;
}

async function tailOf(file: Bytes, length: number): Promise<Buffer> {
  const parts: Buffer[] = [];
  for await (const part of file.open({ start: Math.max(0, file.size - length), end: file.size })) parts.push(part);
  return Buffer.concat(parts);
}

export async function readFooter(file: Bytes, location: string): Promise<Footer> {
  const unreadable = (reason: string): PipelineError =>
    new PipelineError(
      'DESTINATION_FAILED',
      `${location} cannot be read as Parquet (${reason}). Restore it, or roll its table back.`,
    );
  let tail = await tailOf(file, TAIL_BYTES);
  if (tail.length < 12 || !tail.subarray(-4).equals(MAGIC)) throw unreadable('it is cut short or encrypted');
  const length = tail.readUInt32LE(tail.length - 8) + 8;
  if (length > tail.length) tail = await tailOf(file, length);
  const from = file.size - tail.length;
  try {
    const fields = structOf(tail.subarray(-length));
    const rowGroups = itemsOf(fields.get(4)!)
      .map(structOf)
      .map((group): RowGroup => ({ rows: integerOf(group.get(3))!, chunks: () => itemsOf(group.get(1)!) }));
    const open: Bytes['open'] = (range) =>
      range.start >= from ? [tail.subarray(range.start - from, range.end - from)] : file.open(range);
    return { fields, rowGroups, columns: columnsOf(itemsOf(fields.get(2)!)), file: { size: file.size, open } };
  } catch (error) {
    throw unreadable(errorMessage(error));
  }
}
