// What the readers share for files that are not on this machine.
import { errorMessage, type ReadContext } from '@millrace/core';
import { isLocal, type ByteRange, type FileItem } from '@millrace/storage';
import { orderedFlatMap } from '@millrace/streams';
import { addAbortSignal } from 'node:stream';
import { buffer } from 'node:stream/consumers';

/** How messages name a file. */
export const labelOf = (file: FileItem): string => (isLocal(file) ? file.name : file.url);

/** A file on disk, with what messages call it. */
export interface Labelled {
  readonly path: string;
  readonly label: string;
}

/** The first line of DuckDB's message, which must not show a temporary path. */
export function complaintOf(error: unknown, files: readonly Labelled[]): string {
  const line = errorMessage(error).split('\n')[0]!;
  // The longest first, since one path may start another.
  const named = files.filter(({ path }) => line.includes(path)).sort((a, b) => b.path.length - a.path.length);
  return named.reduce((text, { path, label }) => text.replaceAll(path, () => label), line);
}

/** The file's bytes. An abort also ends a request that has stalled. */
export async function* chunksOf(file: FileItem, signal: AbortSignal, range?: ByteRange): AsyncGenerator<Buffer> {
  signal.throwIfAborted();
  try {
    yield* addAbortSignal(signal, file.open(range));
  } catch (error) {
    signal.throwIfAborted();
    throw error;
  }
}

export async function bytesIn(file: FileItem, signal: AbortSignal, range: ByteRange): Promise<Buffer> {
  return buffer(chunksOf(file, signal, range));
}

/** Works on as many items at once as `.parallelize()` allows, and gives the results in order. A slow item holds up no other. */
export function eachInParallel<Item, Result>(
  items: readonly Item[],
  { hints: { parallelism }, signal }: ReadContext,
  work: (item: Item, signal: AbortSignal) => Promise<Result>,
): AsyncIterable<Result> {
  async function* each(item: Item, own: AbortSignal): AsyncGenerator<Result> {
    yield await work(item, own);
  }
  return orderedFlatMap(items, parallelism, each, signal, Infinity);
}

interface WaveLimits<Item> {
  readonly items: number;
  /** Asked only once an item takes any. */
  bytes(): number | Promise<number>;
  bytesOf(item: Item): number;
}

/** Consecutive items that fit on disk together. One that is too large comes alone. Sizes decide, and never timing. */
export async function* wavesOf<Item>(
  items: AsyncIterable<Item> | Iterable<Item>,
  most: WaveLimits<Item>,
): AsyncGenerator<Item[]> {
  const wave: Item[] = [];
  let bytes = 0;
  for await (const item of items) {
    const size = most.bytesOf(item);
    if (wave.length === 0) bytes = 0;
    else if (bytes + size > 0 && bytes + size > (await most.bytes())) {
      yield wave.splice(0);
      bytes = 0;
    }
    bytes += size;
    if (wave.push(item) === most.items) yield wave.splice(0);
  }
  if (wave.length > 0) yield wave;
}
