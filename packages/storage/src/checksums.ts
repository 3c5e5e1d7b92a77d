// Checksums of files, which tell one that was only touched from one that has changed.
import { createHash, type Hash } from 'node:crypto';
import { Readable } from 'node:stream';
import type { ByteRange, FileItem } from './storage.js';

type ReadMethods = Pick<FileItem, 'open' | 'readBytes'>;

/** What is known of a watched file's bytes. */
interface ReadState {
  wasRead: boolean;
  checksum?: string;
  onFirstRead?: () => void;
}

/** A file in a bucket or on SFTP that was read in ranges is downloaded again for its checksum only up to this size. */
const MAX_REDOWNLOAD_BYTES = 8 << 20;
/** A file up to this size is read in one call, which costs less than a stream. */
const SMALL_FILE_BYTES = 1 << 20;

const readStates = new WeakMap<FileItem, ReadState>();

const newHash = (): Hash => createHash('sha256');
/** A checksum has 128 bits. It is stored in `_mr_seen`, so its form must never change. */
const toChecksum = (hash: Hash): string => hash.digest('base64url').slice(0, 22);

/** From now on, a reading of the whole file also gives its checksum, so that no second download is needed. */
export function watchReads(file: FileItem): void {
  readStates.set(file, { wasRead: false });
}

export function noteRead(file: FileItem): void {
  const state = readStates.get(file);
  if (!state || state.wasRead) return;
  state.wasRead = true;
  state.onFirstRead?.();
}

/** Calls `listener` once something has begun to read a watched file, which may have happened already. */
export function whenRead(file: FileItem, listener: () => void): void {
  const state = readStates.get(file);
  if (state?.wasRead) listener();
  else if (state) state.onFirstRead = listener;
}

function hashWhileReading(stream: Readable, state: ReadState): Readable {
  async function* chunks(): AsyncGenerator<Uint8Array> {
    const hash = newHash();
    for await (const chunk of stream as AsyncIterable<Uint8Array>) {
      hash.update(chunk);
      yield chunk;
    }
    state.checksum = toChecksum(hash);
  }
  const hashed = Readable.from(chunks(), { objectMode: false });
  // The generator cannot be closed while it waits for the stream, so the stream must be ended first.
  const destroy = hashed._destroy.bind(hashed);
  hashed._destroy = (error, done): void => {
    stream.destroy();
    destroy(error, done);
  };
  return hashed;
}

/** Wraps a file's read methods, so that they note its checksum if it is watched. `file` gives their item. */
export function withChecksums({ open, readBytes }: ReadMethods, file: () => FileItem): ReadMethods {
  return {
    open(range?: ByteRange): Readable {
      const state = readStates.get(file());
      if (!state) return open(range);
      noteRead(file());
      const isWhole = !range || (range.start === 0 && range.end >= file().size);
      return isWhole && state.checksum === undefined ? hashWhileReading(open(range), state) : open(range);
    },
    async readBytes(): Promise<Buffer> {
      const bytes = await readBytes();
      const state = readStates.get(file());
      if (state) state.checksum ??= toChecksum(newHash().update(bytes));
      noteRead(file());
      return bytes;
    },
  };
}

/** Reads a file's first `bytes` bytes, and gives their checksum. */
export async function checksum(file: FileItem, bytes: number): Promise<string> {
  if (bytes === file.size && bytes <= SMALL_FILE_BYTES) return toChecksum(newHash().update(await file.readBytes()));
  const hash = newHash();
  for await (const chunk of file.open({ start: 0, end: bytes })) hash.update(chunk as Uint8Array);
  return toChecksum(hash);
}

/** The checksum of a watched file, unless nothing has read it, or getting it would take a large download. */
export async function checksumIfRead(file: FileItem): Promise<string | undefined> {
  const state = readStates.get(file);
  if (state?.checksum !== undefined) return state.checksum;
  if (!state?.wasRead) return undefined;
  const isCheap = file.url.startsWith('file:') || file.size <= MAX_REDOWNLOAD_BYTES;
  // A web server may give the same bytes another version next time, and only the checksum then shows that they loaded.
  const isOnWeb = /^https?:/.test(file.url);
  return isCheap || isOnWeb ? checksum(file, file.size) : undefined;
}
