import { PipelineError } from '@millrace/core';
import { closeSync, createReadStream, openSync, readSync } from 'node:fs';
import type { Compression } from '../compression-error.js';
import {
  decode,
  decompress,
  findMarkedEncoding,
  isDecodingError,
  refuseOtherFormats,
  withHead,
} from '../text-content.js';
import { encodingError, unreadableError } from './errors.js';

/** A file whose text can be read. `url` names it in messages. */
export interface TextFile {
  readonly url: string;
  /** A path, or a way to stream the bytes as they are stored. */
  readonly source: string | ((signal: AbortSignal) => AsyncIterable<Buffer>);
  readonly compression: Compression | undefined;
}

/** Reads synchronously, because a round trip through the thread pool costs more than a tiny file does. */
export function readBytesAt(path: string, position: number, into: Buffer): Buffer {
  const descriptor = openSync(path, 'r');
  try {
    return into.subarray(0, readSync(descriptor, into, 0, into.length, position));
  } finally {
    closeSync(descriptor);
  }
}

const CHUNK_BYTES = 1 << 18;

/** Yields the file's bytes, decompressed, in small chunks. Reading a compressed file to its end verifies its checksum. */
export async function* readFileBytes(
  { url, source, compression }: TextFile,
  signal: AbortSignal,
  chunkBytes: number = CHUNK_BYTES,
): AsyncGenerator<Buffer> {
  try {
    const stored =
      typeof source === 'string' ? createReadStream(source, { signal, highWaterMark: chunkBytes }) : source(signal);
    for await (const bytes of decompress(url, stored, compression, chunkBytes)) {
      for (let at = 0; at < bytes.length; at += chunkBytes) yield bytes.subarray(at, at + chunkBytes);
    }
  } catch (cause) {
    signal.throwIfAborted();
    throw cause instanceof PipelineError ? cause : unreadableError(url, cause);
  }
}

/** Yields the file's text in chunks, without a byte-order mark. `onMark` is told the encoding that such a mark states. */
export function readFileText(
  file: TextFile,
  encoding: string | undefined,
  signal: AbortSignal,
  onMark?: (encoding: string) => void,
): AsyncGenerator<string> {
  return withHead(readFileBytes(file, signal, CHUNK_BYTES / 4), async function* (head, whole) {
    refuseOtherFormats(file.url, head);
    const marked = await findMarkedEncoding(head);
    if (marked) onMark?.(marked);
    try {
      yield* decode(whole, marked ?? encoding);
    } catch (cause) {
      throw isDecodingError(cause) ? encodingError(file.url, marked ?? encoding, cause) : cause;
    }
  });
}

/** Quotes a line for a message. */
export const excerpt = (text: string): string => JSON.stringify(text.length > 200 ? `${text.slice(0, 200)}…` : text);

export const LINE_BREAK = /\r\n|\n|\r/g;

export const countLineBreaks = (text: string): number => text.match(LINE_BREAK)?.length ?? 0;

/** Where the text after `count` lines starts, or its length when it has fewer. */
export function offsetAfterLines(text: string, count: number): number {
  const breaks = new RegExp(LINE_BREAK);
  for (let line = 0; line < count; line++) if (!breaks.test(text)) return text.length;
  return breaks.lastIndex;
}

/** Makes a function that takes a file's chunks of text in order, and leaves out the file's first `count` lines. */
export function createLineDropper(count: number): (chunk: string) => string {
  // The text so far, until it reaches past those lines.
  let above: string | undefined = '';
  return (chunk) => {
    if (above === undefined) return chunk;
    above += chunk;
    const rest = above.slice(offsetAfterLines(above, count));
    if (rest !== '') above = undefined;
    return rest;
  };
}
