import { errorMessage, PipelineError, systemErrorCode } from '@millrace/core';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { positionOf, type JsonFile } from './block.js';

const GZIP_MARK = Buffer.from([0x1f, 0x8b]);
const BYTE_ORDER_MARK = Buffer.from('\uFEFF');
const INFLATED_CHUNK_BYTES = 256 << 10;

type Chunks = AsyncIterable<Buffer>;

/** Passes the chunks through `change` if they start with `mark`, however finely they are cut. */
async function* whenMarked(
  chunks: Chunks,
  mark: Buffer,
  change: (head: Buffer, rest: Chunks) => Chunks,
): AsyncGenerator<Buffer> {
  const iterator = chunks[Symbol.asyncIterator]();
  try {
    let head: Buffer = Buffer.alloc(0);
    while (head.length < mark.length) {
      const next = await iterator.next();
      if (next.done) break;
      head = head.length === 0 ? next.value : Buffer.concat([head, next.value]);
    }
    const rest = { [Symbol.asyncIterator]: () => iterator };
    yield* mark.equals(head.subarray(0, mark.length)) ? change(head, rest) : joined(head, rest);
  } finally {
    await iterator.return?.();
  }
}

async function* joined(head: Buffer, rest: Chunks): AsyncGenerator<Buffer> {
  yield head;
  yield* rest;
}

function inflated(head: Buffer, rest: Chunks): Chunks {
  // A failure on either side reaches whoever reads the result.
  return pipeline(
    Readable.from(joined(head, rest), { objectMode: false }),
    createGunzip({ chunkSize: INFLATED_CHUNK_BYTES }),
    () => {},
  );
}

/** A file's bytes, unzipped and without a byte-order mark. `line` tells how far the reader has come, for an error. */
export async function* contentOf(file: JsonFile, line: () => number): AsyncGenerator<Buffer> {
  try {
    yield* whenMarked(whenMarked(file.open(), GZIP_MARK, inflated), BYTE_ORDER_MARK, (head, rest) =>
      joined(head.subarray(BYTE_ORDER_MARK.length), rest),
    );
  } catch (error) {
    const code = systemErrorCode(error);
    if (!code?.startsWith('Z_')) throw error;
    const problem = code === 'Z_BUF_ERROR' ? 'is cut short' : `is damaged (${errorMessage(error)})`;
    const message = `${positionOf(file, line())} or later: the gzip data ${problem}. Copy or export the file again.`;
    throw new PipelineError('FILE_UNREADABLE', message, { cause: error });
  }
}
