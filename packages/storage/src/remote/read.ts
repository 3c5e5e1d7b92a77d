import { Readable } from 'node:stream';
import { changed } from '../failures.js';
import type { ByteRange } from '../storage.js';
import { StoreError, type Driver, type Entry } from './driver.js';
import type { Requests } from './requests.js';

/** Goes on from the last byte that it gave when a connection drops or stalls. Time spent waiting for the consumer is no stall. */
async function* resuming(
  driver: Driver,
  requests: Requests,
  entry: Entry,
  { start, end }: ByteRange,
  signal?: AbortSignal,
): AsyncGenerator<Uint8Array> {
  for (let at = start, failures = 0; at < end;) {
    const attempt = requests.attempt(signal);
    const chunks = driver.read(entry, { start: at, end }, attempt)[Symbol.asyncIterator]();
    let isOver = false;
    try {
      // To the very end, which lets the client use the connection again.
      for (let next; !(next = await attempt.watch(() => chunks.next())).done;) {
        at += next.value.length;
        if (at > end) throw new Error('the server sent more bytes than were asked for');
        failures = 0;
        yield next.value;
      }
      isOver = true;
      if (at < end) throw new StoreError('transient', 'the connection closed early');
    } catch (error) {
      await requests.recover(error, ++failures, signal);
    } finally {
      void chunks
        .return?.()
        .catch(() => {})
        .then(() => isOver || attempt.cancel());
    }
  }
}

/** The bytes of the version that was listed, or `FILE_CHANGED`. */
export async function* readEntry(
  driver: Driver,
  requests: Requests,
  entry: Entry,
  range: ByteRange,
  signal?: AbortSignal,
): AsyncGenerator<Uint8Array> {
  try {
    if (range.start < range.end) return yield* resuming(driver, requests, entry, range, signal);
    const now = await requests.sender(signal)((attempt) => driver.stat(entry.key, attempt));
    if (now?.version !== entry.version) throw new StoreError(now ? 'unmet' : 'absent', 'another version');
  } catch (error) {
    signal?.throwIfAborted();
    const trouble = requests.troubleOf(error);
    if (trouble === 'unmet' || trouble === 'absent')
      throw changed(driver.urlOf(entry.key), trouble === 'unmet' ? 'changed' : 'was replaced, moved or deleted');
    throw requests.explain(error, 'read', entry.key);
  }
}

/** Destroying the stream ends a request or a wait that is under way, which the generator alone would sit out. */
export function streamOf(read: (signal: AbortSignal) => AsyncIterable<Uint8Array>): Readable {
  const stop = new AbortController();
  const stream = Readable.from(read(stop.signal), { objectMode: false });
  const destroy = stream._destroy.bind(stream);
  stream._destroy = (error, done): void => {
    stop.abort(error ?? undefined);
    destroy(error, done);
  };
  return stream;
}
