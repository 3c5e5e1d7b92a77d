import { errorMessage, PipelineError, systemErrorCode } from '@millrace/core';
import { closeSync, createReadStream, openSync, readSync } from 'node:fs';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';

/** A listed file. `url` names it in messages. */
export interface TextFile {
  readonly url: string;
  /** A path, or a way to stream the bytes as they are stored. */
  readonly source: string | ((signal: AbortSignal) => AsyncIterable<Buffer>);
  readonly isGzip: boolean;
}

export function unreadable(url: string, cause: unknown): PipelineError {
  const code = systemErrorCode(cause);
  if (code === 'ENOENT')
    return new PipelineError('FILE_CHANGED', `${url} was removed after it was listed. Run again.`, { cause });
  const problem = code?.startsWith('Z_')
    ? `is not a whole gzip file (${errorMessage(cause)}). Replace it with a complete copy.`
    : `cannot be read: ${errorMessage(cause)}`;
  return new PipelineError('FILE_UNREADABLE', `${url} ${problem}`, { cause });
}

/** Synchronous, because a round trip through the thread pool costs more than a tiny file does. */
export function readBytesAt(path: string, position: number, into: Buffer): Buffer {
  const descriptor = openSync(path, 'r');
  try {
    return into.subarray(0, readSync(descriptor, into, 0, into.length, position));
  } finally {
    closeSync(descriptor);
  }
}

const PIECE_BYTES = 1 << 18;

/** The file's bytes in pieces of at most 256 KiB. Reading to the end verifies a gzip file's length and checksum. */
export async function* bytesOf(
  { url, source, isGzip }: TextFile,
  signal: AbortSignal,
  pieceBytes: number = PIECE_BYTES,
): AsyncGenerator<Buffer> {
  try {
    const stored =
      typeof source === 'string' ? createReadStream(source, { signal, highWaterMark: pieceBytes }) : source(signal);
    // A failure of either stream reaches the reader through the last one.
    for await (const bytes of isGzip
      ? pipeline(Readable.from(stored, { objectMode: false }), createGunzip({ chunkSize: pieceBytes }), () => undefined)
      : stored) {
      for (let at = 0; at < bytes.length; at += pieceBytes) yield (bytes as Buffer).subarray(at, at + pieceBytes);
    }
  } catch (cause) {
    signal.throwIfAborted();
    throw cause instanceof PipelineError ? cause : unreadable(url, cause);
  }
}

export function undecodable(url: string, encoding: string | undefined, cause?: unknown): PipelineError {
  const advice = `Set the "encoding" option of readCsv() to the file's own, such as 'windows-1252' or 'utf-16le', or save the file as UTF-8 CSV.`;
  return new PipelineError('FILE_UNREADABLE', `${url} is not ${encoding ?? 'UTF-8'} text. ${advice}`, { cause });
}

/** The file's text in pieces, without a byte-order mark. */
export async function* textOf(
  file: TextFile,
  encoding: string | undefined,
  signal: AbortSignal,
): AsyncGenerator<string> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  try {
    for await (const bytes of bytesOf(file, signal, PIECE_BYTES / 4)) yield decoder.decode(bytes, { stream: true });
    yield decoder.decode();
  } catch (cause) {
    throw systemErrorCode(cause) === 'ERR_ENCODING_INVALID_ENCODED_DATA'
      ? undecodable(file.url, encoding, cause)
      : cause;
  }
}

export const LINE_BREAK = /\r\n|\n|\r/g;

/** Where the text after `count` lines starts, or its length when it has fewer. */
export function offsetAfterLines(text: string, count: number): number {
  const breaks = new RegExp(LINE_BREAK);
  for (let line = 0; line < count; line++) if (!breaks.test(text)) return text.length;
  return breaks.lastIndex;
}

/** Passes on a file's pieces of text without their first `count` lines. */
export function lineDropper(count: number): (piece: string) => string {
  let above: string | undefined = '';
  return (piece) => {
    if (above === undefined) return piece;
    above += piece;
    const rest = above.slice(offsetAfterLines(above, count));
    if (rest !== '') above = undefined;
    return rest;
  };
}
