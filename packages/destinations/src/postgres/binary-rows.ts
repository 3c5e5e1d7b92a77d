// Postgres's binary COPY, written a column at a time from DuckDB's vectors. No value becomes a JavaScript object, and the server parses none.
import type { DuckDBDataChunk } from '@duckdb/node-api';
import { RawVector } from '@millrace/columnar';
import type { FieldEncoder, Output } from './binary-fields.js';

/** The signature, no flags and no extension. */
const HEADER = Buffer.from('PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0', 'latin1');
const TRAILER = Buffer.from([0xff, 0xff]);
/** A block ends with the row that takes it past this. */
const BLOCK_BYTES = 2 ** 20;

/** Each row's bytes in the column, or -1 for null, which is how a field starts. It adds the fields to the rows' `sizes`. */
function measure(vector: RawVector, { width }: FieldEncoder, sizes: Int32Array): Int32Array {
  const lengths = new Int32Array(vector.size);
  // A string's slot starts with its length.
  const slots = width === undefined ? vector.view(Int32Array, 4) : undefined;
  for (let row = 0; row < lengths.length; row++) {
    const length = vector.has(row) ? (width ?? slots![row * 4]!) : -1;
    lengths[row] = length;
    sizes[row]! += 4 + Math.max(length, 0);
  }
  return lengths;
}

function* blocksOf(chunk: DuckDBDataChunk, encoders: readonly FieldEncoder[]): Generator<Buffer> {
  const { rowCount } = chunk;
  const output = {} as Output;
  const sizes = new Int32Array(rowCount).fill(2);
  const columns = encoders.map((encoder, index) => {
    const vector = RawVector.of(chunk, index);
    return { lengths: measure(vector, encoder, sizes), put: encoder.open(vector, output) };
  });
  /** Where each row's next field goes. */
  const places = new Int32Array(rowCount);
  for (let start = 0, end = 0; start < rowCount; start = end) {
    let size = 0;
    for (; end < rowCount && size < BLOCK_BYTES; size += sizes[end++]!) places[end] = size + 2;
    const bytes = (output.bytes = Buffer.allocUnsafeSlow(size));
    const view = (output.view = new DataView(bytes.buffer));
    for (let row = start; row < end; row++) view.setInt16(places[row]! - 2, columns.length);
    for (const { lengths, put } of columns) {
      for (let row = start; row < end; row++) {
        const at = places[row]!;
        const length = lengths[row]!;
        view.setInt32(at, length);
        if (length > 0) put(row, at + 4);
        places[row] = at + 4 + Math.max(length, 0);
      }
    }
    yield bytes;
  }
}

/** The chunks' columns are what the encoders select. */
export async function* binaryRows(
  chunks: AsyncIterable<DuckDBDataChunk>,
  encoders: readonly FieldEncoder[],
): AsyncGenerator<Buffer> {
  yield HEADER;
  for await (const chunk of chunks) yield* blocksOf(chunk, encoders);
  yield TRAILER;
}
