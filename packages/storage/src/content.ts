import { PipelineError } from '@millrace/core';
import { addAbortSignal } from 'node:stream';
import type { Content } from './storage.js';

export const contentSize = (content: Content): number =>
  typeof content === 'string' || content instanceof Uint8Array ? Buffer.byteLength(content) : content.size;

const toBytes = (chunk: Uint8Array | string): Uint8Array => (typeof chunk === 'string' ? Buffer.from(chunk) : chunk);

/** Fails before it ends if a stream's size is not as promised, so that no store keeps a file that was cut short. */
export async function* contentChunks(content: Content, signal?: AbortSignal): AsyncGenerator<Uint8Array> {
  if (typeof content === 'string' || content instanceof Uint8Array) return yield toBytes(content);
  const stream = content.open();
  if (signal) addAbortSignal(signal, stream);
  let size = 0;
  for await (const given of stream as AsyncIterable<Uint8Array | string>) {
    const chunk = toBytes(given);
    size += chunk.length;
    if (size > content.size) break;
    yield chunk;
  }
  if (size === content.size) return;
  const actual = size > content.size ? 'more' : size;
  throw new PipelineError(
    'FILE_CHANGED',
    `A stream of ${content.size} bytes was to be written, but it gave ${actual}. Nothing was written.`,
  );
}

/** Regroups `size` bytes into parts of `partBytes`. The last may be shorter. */
export async function* splitIntoParts(
  chunks: AsyncIterable<Uint8Array>,
  size: number,
  partBytes: number,
): AsyncGenerator<Buffer> {
  let remaining = size;
  let part = Buffer.allocUnsafe(Math.min(remaining, partBytes));
  let filled = 0;
  for await (const chunk of chunks) {
    for (let offset = 0; offset < chunk.length;) {
      if (filled === part.length) {
        yield part;
        remaining -= filled;
        part = Buffer.allocUnsafe(Math.min(remaining, partBytes));
        filled = 0;
      }
      const piece = chunk.subarray(offset, offset + part.length - filled);
      part.set(piece, filled);
      filled += piece.length;
      offset += piece.length;
    }
  }
  yield part;
}

export async function joinChunks(chunks: AsyncIterable<Uint8Array>, size: number): Promise<Buffer> {
  const whole = Buffer.allocUnsafe(size);
  let filled = 0;
  for await (const chunk of chunks) {
    whole.set(chunk, filled);
    filled += chunk.length;
  }
  return whole;
}
