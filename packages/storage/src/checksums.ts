// Checksums of files, which tell one that was only touched from one that has changed.
import { createHash, type Hash } from 'node:crypto';
import { Readable } from 'node:stream';
import type { ByteRange, FileItem } from './storage.js';

type Reads = Pick<FileItem, 'open' | 'readBytes'>;

/** What is known of a watched file's bytes. */
interface Watch {
  wasRead: boolean;
  checksum?: string;
}

/** A remote file that was read in ranges is downloaded again for its checksum only up to this size. */
const MAX_REDOWNLOAD_BYTES = 8 << 20;
/** A file up to this size is read in one call, which costs less than a stream. */
const SMALL_FILE_BYTES = 1 << 20;

const watches = new WeakMap<FileItem, Watch>();

const newHash = (): Hash => createHash('sha256');
/** 128 bits. It is stored in `_mr_seen`, so it must never change. */
const finish = (hash: Hash): string => hash.digest('base64url').slice(0, 22);

/** From now on, a reading of the whole file also gives its checksum, so that no second download is needed. */
export function watchReads(file: FileItem): void {
  watches.set(file, { wasRead: false });
}

export function noteRead(file: FileItem): void {
  const watch = watches.get(file);
  if (watch) watch.wasRead = true;
}

function hashing(stream: Readable, watch: Watch): Readable {
  async function* chunks(): AsyncGenerator<Uint8Array> {
    const hash = newHash();
    for await (const chunk of stream as AsyncIterable<Uint8Array>) {
      hash.update(chunk);
      yield chunk;
    }
    watch.checksum = finish(hash);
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

/** The same reads, which tell the file's watch if it has one. `file` gives the item that they belong to. */
export function watchable({ open, readBytes }: Reads, file: () => FileItem): Reads {
  return {
    open(range?: ByteRange): Readable {
      const watch = watches.get(file());
      if (!watch) return open(range);
      watch.wasRead = true;
      const isWhole = !range || (range.start === 0 && range.end >= file().size);
      return isWhole && watch.checksum === undefined ? hashing(open(range), watch) : open(range);
    },
    async readBytes(): Promise<Buffer> {
      const bytes = await readBytes();
      const watch = watches.get(file());
      if (watch) Object.assign(watch, { wasRead: true, checksum: watch.checksum ?? finish(newHash().update(bytes)) });
      return bytes;
    },
  };
}

/** Reads a file's first so many bytes. */
export async function checksum(file: FileItem, bytes: number): Promise<string> {
  if (bytes === file.size && bytes <= SMALL_FILE_BYTES) return finish(newHash().update(await file.readBytes()));
  const hash = newHash();
  for await (const chunk of file.open({ start: 0, end: bytes })) hash.update(chunk as Uint8Array);
  return finish(hash);
}

/** The checksum of a watched file, unless nothing has read it, or getting it would take a large download. */
export async function checksumIfRead(file: FileItem): Promise<string | undefined> {
  const watch = watches.get(file);
  if (!watch?.wasRead || watch.checksum !== undefined) return watch?.checksum;
  const isCheap = file.url.startsWith('file:') || file.size <= MAX_REDOWNLOAD_BYTES;
  return isCheap ? checksum(file, file.size) : undefined;
}
