import { PipelineError } from '@millrace/core';
import { CompressionError } from '../compression-error.js';
import {
  decode,
  decompress,
  detectCompression,
  findMarkedEncoding,
  isDecodingError,
  refuseOtherFormats,
  withHead,
} from '../text-content.js';
import { formatPosition, type JsonFile } from './block.js';

const UTF8_MARK_BYTES = 3;
const INFLATED_CHUNK_BYTES = 256 << 10;

async function* toUtf8(file: JsonFile, head: Buffer, chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  refuseOtherFormats(file.name, head);
  const encoding = await findMarkedEncoding(head);
  if (encoding && encoding !== 'utf-8') {
    for await (const text of decode(chunks, encoding)) yield Buffer.from(text);
    return;
  }
  let markBytes = encoding ? UTF8_MARK_BYTES : 0;
  for await (const chunk of chunks) {
    yield chunk.subarray(markBytes);
    markBytes = 0;
  }
}

function describeFailure(error: unknown): string | undefined {
  if (isDecodingError(error)) return 'the text is not the UTF-16 that its byte-order mark states';
  if (!(error instanceof CompressionError)) return undefined;
  return `the ${error.compression} data ${error.isCutShort ? 'is cut short' : `is damaged (${error.message})`}`;
}

/** Yields a file's content as UTF-8, without a byte-order mark. An error names the reader's `currentLine`. */
export async function* readContent(file: JsonFile, currentLine: () => number): AsyncGenerator<Buffer> {
  try {
    const content = withHead(file.open(), (head, whole) =>
      decompress(file.name, whole, detectCompression(head), INFLATED_CHUNK_BYTES),
    );
    yield* withHead(content, (head, whole) => toUtf8(file, head, whole));
  } catch (error) {
    const problem = describeFailure(error);
    if (!problem) throw error;
    const message = `${formatPosition(file, currentLine())} or later: ${problem}. Copy or export the file again.`;
    throw new PipelineError('FILE_UNREADABLE', message, { cause: error });
  }
}
