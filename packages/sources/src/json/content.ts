import { errorMessage, PipelineError, systemErrorCode } from '@millrace/core';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { formatPosition, type JsonFile } from './block.js';

const GZIP_MARK = Buffer.from([0x1f, 0x8b]);
const BYTE_ORDER_MARK = Buffer.from('\uFEFF');
const INFLATED_CHUNK_BYTES = 256 << 10;

type ByteChunks = AsyncIterable<Buffer>;

/** Passes the chunks through `transform` if they start with `mark`, however finely they are cut. */
async function* transformIfMarked(
  chunks: ByteChunks,
  mark: Buffer,
  transform: (head: Buffer, rest: ByteChunks) => ByteChunks,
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
    yield* mark.equals(head.subarray(0, mark.length)) ? transform(head, rest) : prepend(head, rest);
  } finally {
    await iterator.return?.();
  }
}

async function* prepend(head: Buffer, rest: ByteChunks): AsyncGenerator<Buffer> {
  yield head;
  yield* rest;
}

function gunzip(head: Buffer, rest: ByteChunks): ByteChunks {
  // A failure on either side reaches whoever reads the result.
  return pipeline(
    Readable.from(prepend(head, rest), { objectMode: false }),
    createGunzip({ chunkSize: INFLATED_CHUNK_BYTES }),
    () => {},
  );
}

function dropByteOrderMark(head: Buffer, rest: ByteChunks): ByteChunks {
  return prepend(head.subarray(BYTE_ORDER_MARK.length), rest);
}

/** Yields a file's bytes, decompressed and without a byte-order mark. An error names the reader's `currentLine`. */
export async function* readContent(file: JsonFile, currentLine: () => number): AsyncGenerator<Buffer> {
  try {
    const decompressed = transformIfMarked(file.open(), GZIP_MARK, gunzip);
    yield* transformIfMarked(decompressed, BYTE_ORDER_MARK, dropByteOrderMark);
  } catch (error) {
    const code = systemErrorCode(error);
    if (!code?.startsWith('Z_')) throw error;
    const problem = code === 'Z_BUF_ERROR' ? 'is cut short' : `is damaged (${errorMessage(error)})`;
    const position = formatPosition(file, currentLine());
    const message = `${position} or later: the gzip data ${problem}. Copy or export the file again.`;
    throw new PipelineError('FILE_UNREADABLE', message, { cause: error });
  }
}
