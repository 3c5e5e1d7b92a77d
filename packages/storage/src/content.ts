import { PipelineError } from '@millrace/core';
import { addAbortSignal } from 'node:stream';
import type { Content } from './storage.js';

export const contentSize = (content: Content): number =>
  typeof content === 'string' || content instanceof Uint8Array ? Buffer.byteLength(content) : content.size;

/** It fails before it ends unless a stream gives the bytes that it promised, so that no store keeps a file cut short. */
export async function* contentChunks(content: Content, signal?: AbortSignal): AsyncGenerator<Uint8Array> {
  if (typeof content === 'string' || content instanceof Uint8Array)
    return yield typeof content === 'string' ? Buffer.from(content) : content;
  let size = 0;
  for await (const given of (signal ? addAbortSignal(signal, content.open()) : content.open()) as AsyncIterable<
    Uint8Array | string
  >) {
    const chunk = typeof given === 'string' ? Buffer.from(given) : given;
    size += chunk.length;
    if (size > content.size) break;
    yield chunk;
  }
  if (size === content.size) return;
  throw new PipelineError(
    'FILE_CHANGED',
    `A stream of ${content.size} bytes was to be written, but it gave ${size > content.size ? 'more' : size}. Nothing was written.`,
  );
}

/** Pieces of `partBytes`, and a last one that may be shorter. */
export async function* splitIntoParts(
  chunks: AsyncIterable<Uint8Array>,
  size: number,
  partBytes: number,
): AsyncGenerator<Buffer> {
  let left = size;
  let part = Buffer.allocUnsafe(Math.min(left, partBytes));
  let filled = 0;
  for await (const chunk of chunks) {
    for (let at = 0; at < chunk.length;) {
      if (filled === part.length) {
        yield part;
        left -= filled;
        [part, filled] = [Buffer.allocUnsafe(Math.min(left, partBytes)), 0];
      }
      const piece = chunk.subarray(at, at + part.length - filled);
      part.set(piece, filled);
      filled += piece.length;
      at += piece.length;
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
