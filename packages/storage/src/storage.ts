import { FILE_DAY_TALLY, isRecord, PipelineError, type InternalReadContext } from '@millrace/core';
import type { Readable } from 'node:stream';
import { watchable } from './checksums.js';

/** The bytes from `start` up to but not including `end`. */
export interface ByteRange {
  readonly start: number;
  readonly end: number;
}

/** A file as it was when listed. Its functions are not enumerable, so a listing loads as a table. */
export interface FileItem {
  /** Where the file is, without credentials, such as `file:///data/visits/may.csv`. */
  readonly url: string;
  /** The path below `bucketUrl`, with `/` between folders. */
  readonly name: string;
  /** In bytes. */
  readonly size: number;
  readonly modifiedAt: Date;
  /** Streams the bytes, or those from `start` up to but not including `end`. It fails with `FILE_CHANGED` if the file is no longer as it was listed. */
  open(this: void, range?: ByteRange): Readable;
  /** Reads the whole file into memory, with the same check as `open`. */
  readBytes(this: void): Promise<Buffer>;
}

/** A listed file as JSON. */
export interface Listed {
  readonly name: string;
  readonly size: number;
  readonly modifiedMs: number;
  /** A remote store's own, or on disk the exact time, which `modifiedMs` rounds. */
  readonly version: string;
}

/** The files below one folder or bucket prefix. */
export interface Storage {
  /** The resolved location, without credentials, for messages. */
  readonly location: string;
  /**
   * The files whose names match, in the order of those names' UTF-8 bytes. It looks no further than it is pulled.
   * `tally` is told of the `foldersListed` and `namesListed` on the way, and of the files that are later read.
   * `signal` stops the listing only: a read stops when its stream is destroyed.
   */
  list(glob: string, signal?: AbortSignal, tally?: Tally): AsyncIterable<FileItem>;
}

/** Bytes to write. A stream's `open` is called again for each attempt, and must give `size` bytes. */
export type Content = Uint8Array | string | { readonly size: number; open(): Readable };

/** A place that can be written too. Names are paths below it, taken literally; one that leaves it is refused. */
export interface Store extends Storage {
  file(name: string, signal?: AbortSignal, tally?: Tally): Promise<FileItem | undefined>;
  /** A file that another process listed. Like any item, it can be read only as it was then. */
  recall(listed: Listed, tally?: Tally): FileItem;
  /**
   * Every file below a folder, hidden ones too, in the order of `list`. The folder is `''` or ends in `/`.
   * On disk and SFTP that includes the files of writes that are under way or were killed: see `isUnfinished`.
   */
  filesIn(folder: string, signal?: AbortSignal): AsyncIterable<FileItem>;
  /** The names of the folders directly in one, without a `/`, in the order of `list`. On disk and SFTP one may be empty. */
  folders(folder: string, signal?: AbortSignal): Promise<string[]>;
  /** Durable once it resolves. Readers see the old file or the whole new one. Memory stays flat for a stream. */
  write(name: string, content: Content, signal?: AbortSignal): Promise<void>;
  /** Like `write`, but gives false and changes nothing if the file exists. Of several callers at once, one gets true. */
  create(name: string, content: Uint8Array | string, signal?: AbortSignal): Promise<boolean>;
  /** Within the store, and without passing through this process where the store can do that. Like `write` for readers. */
  copy(from: string, to: string, signal?: AbortSignal): Promise<void>;
  /** A file that is not there is no error. As in a bucket, a folder goes with its last file, unless `keepFolders` is set. */
  delete(names: readonly string[], signal?: AbortSignal, options?: { readonly keepFolders?: boolean }): Promise<void>;
  /** Lends the SDK's own client, signed in. Disk and HTTP have none. */
  withClient<Result>(work: (client: unknown) => Promise<Result>): Promise<Result>;
}

export type FileFacts = Omit<FileItem, 'open' | 'readBytes'>;

export type Tally = InternalReadContext['tally'] | undefined;

const DAY_MS = 86_400_000;

/** By the day of its last change, which lets two traces be compared without either holding a list of files. */
function tallyRead({ size, modifiedAt }: FileFacts, tally: Tally): void {
  const day = Math.floor(modifiedAt.getTime() / DAY_MS);
  tally?.('filesRead', 1);
  tally?.('bytesRead', size);
  tally?.(`${FILE_DAY_TALLY.bytes}:${day}`, size);
  tally?.(`${FILE_DAY_TALLY.checksum}:${day}`, modifiedAt.getTime() - day * DAY_MS);
}

/** Gives a function to call whenever the file is read. It counts the first time. */
export function tallyOnce(facts: FileFacts, tally: Tally): () => void {
  let isRead = false;
  return () => {
    if (!isRead) tallyRead(facts, tally);
    isRead = true;
  };
}

/** A range may reach past the end of the file, as in `slice`. */
export function rangeWithin(size: number, { start, end }: ByteRange = { start: 0, end: size }): ByteRange {
  if (Number.isInteger(start) && start >= 0 && (Number.isInteger(end) || end === Infinity) && end >= start)
    return { start: Math.min(start, size), end: Math.min(end, size) };
  throw new PipelineError(
    'INVALID_OPTION',
    `open() takes { start, end }, whole numbers with 0 <= start <= end, not ${start} and ${end}.`,
  );
}

const origins = new WeakMap<FileItem, Store>();

export function fileItem(store: Store, facts: FileFacts, reads: Pick<FileItem, 'open' | 'readBytes'>): FileItem {
  const { open, readBytes } = watchable(reads, () => file);
  const file: FileItem = Object.defineProperties(
    { ...facts },
    { open: { value: open }, readBytes: { value: readBytes } },
  ) as FileItem;
  origins.set(file, store);
  return file;
}

/** The store that listed this very item. */
export const findStore = (file: FileItem): Store | undefined => origins.get(file);

export function isFileItem(value: unknown): value is FileItem {
  return isRecord(value) && typeof value['url'] === 'string' && typeof value['open'] === 'function';
}
