// Turns the stored bytes of a text file into its content, for the CSV and JSON readers.
import { PipelineError, systemErrorCode } from '@millrace/core';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { CompressionError, type Compression } from './compression-error.js';

type ByteChunks = AsyncIterable<Buffer>;

/** The first bytes that show what a file is. */
const HEAD_BYTES = 512;

const UNPACK = 'Unpack it, or pack it with gzip, zstd or zip.';
const NOT_THE_DATA = 'It may be an error or sign-in page that was saved in place of the data. Fetch the file again.';

/** Formats that are not read as text, by how their bytes start when read as Latin-1. */
const OTHER_FORMATS: readonly (readonly [start: RegExp, name: string, advice: string])[] = [
  [
    /^(?:\xEF\xBB\xBF)?\s*<(?:!--|(?:!doctype\s+html|html|head|body|script|meta|title|h1|div|br|table)\b)/i,
    'an HTML page',
    NOT_THE_DATA,
  ],
  [/^(?:\xEF\xBB\xBF)?\s*<(?:\?xml|Error>)/, 'an XML document', NOT_THE_DATA],
  [/^BZh[1-9]1AY&SY/, 'a bzip2 file', UNPACK],
  [/^\xFD7zXZ\0/, 'an xz file', UNPACK],
  [/^7z\xBC\xAF/, 'a 7z archive', UNPACK],
  [/^Rar!\x1A/, 'a RAR archive', UNPACK],
  [/^\x04"M\x18/, 'an LZ4 file', UNPACK],
  [/^.{257}ustar[\0 ]/s, 'a tar archive', UNPACK],
  [/^PK\x03\x04/, 'a zip archive or a workbook', 'End the name of a zip with .zip. For a workbook, use readExcel().'],
  [/^\xD0\xCF\x11\xE0/, 'an .xls workbook', 'Save it as .xlsx, and use readExcel().'],
  [/^PAR1\x15/, 'a Parquet file', 'Use readParquet().'],
  [/^Obj\x01/, 'an Avro file', 'Convert it to Parquet or JSON Lines, or write a reader for it.'],
  [/^%PDF-/, 'a PDF document', 'Export the data as CSV.'],
];

export function detectCompression(head: Buffer): Compression | undefined {
  if (head[0] === 0x1f && head[1] === 0x8b) return 'gzip';
  // Some programs start with a frame that is to be skipped.
  return /^28b52ffd|^5.2a4d18/.test(head.toString('hex', 0, 4)) ? 'zstd' : undefined;
}

/** Gives the first bytes of a stream to `transform`, with the whole stream, however finely that is cut. */
export async function* withHead<Output>(
  chunks: ByteChunks,
  transform: (head: Buffer, whole: ByteChunks) => AsyncIterable<Output>,
): AsyncGenerator<Output> {
  const iterator = chunks[Symbol.asyncIterator]();
  let head: Buffer = Buffer.alloc(0);
  async function* whole(): AsyncGenerator<Buffer> {
    yield head;
    yield* { [Symbol.asyncIterator]: () => iterator };
  }
  try {
    while (head.length < HEAD_BYTES) {
      const next = await iterator.next();
      if (next.done) break;
      head = head.length === 0 ? next.value : Buffer.concat([head, next.value]);
    }
    yield* transform(head, whole());
  } finally {
    await iterator.return?.();
  }
}

async function* gunzip(chunks: ByteChunks, chunkSize: number): AsyncGenerator<Buffer> {
  try {
    // A failure of either stream reaches the reader through the last one.
    yield* pipeline(Readable.from(chunks, { objectMode: false }), createGunzip({ chunkSize }), () => undefined);
  } catch (error) {
    const code = systemErrorCode(error);
    throw code?.startsWith('Z_') ? new CompressionError('gzip', code === 'Z_BUF_ERROR', error) : error;
  }
}

async function* unzstd(name: string, chunks: ByteChunks): AsyncGenerator<Buffer> {
  const zstd = await import('./zstd.js');
  yield* zstd.unzstd(name, chunks);
}

/** Reading the result to its end verifies the checksums. `name` names the file in messages. */
export function decompress(
  name: string,
  chunks: ByteChunks,
  compression: Compression | undefined,
  chunkBytes: number,
): ByteChunks {
  if (!compression) return chunks;
  return compression === 'gzip' ? gunzip(chunks, chunkBytes) : unzstd(name, chunks);
}

/** Throws if the start of a file's content shows that it is not CSV or JSON. */
export function refuseOtherFormats(name: string, head: Buffer): void {
  const start = head.toString('latin1', 0, HEAD_BYTES);
  const [, format, advice] = OTHER_FORMATS.find(([pattern]) => pattern.test(start)) ?? [];
  if (format) throw new PipelineError('FILE_UNREADABLE', `${name} is ${format}. ${advice}`);
}

/** Gives the encoding that a byte-order mark states, which wins over any option. */
export async function findMarkedEncoding(head: Buffer): Promise<string | undefined> {
  // No mark starts with an ASCII byte, so most runs are spared the loading of the library.
  if ((head[0] ?? 0) < 0x80) return undefined;
  const { getBOMEncoding } = await import('@exodus/bytes/encoding-lite.js');
  return getBOMEncoding(head) ?? undefined;
}

/** Throws an error that `isDecodingError` knows, at bytes that are not of the encoding. It drops a byte-order mark. */
export async function* decode(chunks: ByteChunks, encoding: string | undefined): AsyncGenerator<string> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  for await (const bytes of chunks) yield decoder.decode(bytes, { stream: true });
  yield decoder.decode();
}

export const isDecodingError = (error: unknown): boolean =>
  systemErrorCode(error) === 'ERR_ENCODING_INVALID_ENCODED_DATA';
