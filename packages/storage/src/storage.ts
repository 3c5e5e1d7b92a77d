// The contracts of files and stores.
import type { InternalReadContext, ListedFile } from '@millrace/core';
import type { Readable } from 'node:stream';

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
  /**
   * Streams the bytes, or those from `start` up to but not including `end`. It fails with `FILE_CHANGED` if the file is
   * no longer as it was listed.
   */
  open(this: void, range?: ByteRange): Readable;
  /** Reads the whole file into memory, with the same check as `open`. */
  readBytes(this: void): Promise<Buffer>;
}

/** A listed file as JSON. */
export interface Listed {
  readonly name: string;
  readonly size: number;
  readonly modifiedMs: number;
  /** A remote store's version of the file. On disk it is the exact time, which `modifiedMs` rounds. */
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
  list(glob: string, signal?: AbortSignal, tally?: TraceCounter): AsyncIterable<FileItem>;
}

/** What lets a listing do less work, or stay within a budget. */
export interface ListingHints {
  /** Tells a file that is not needed. An item costs more than listing its file does, so the store need not make one. */
  readonly mayLeaveOut?: (file: ListedFile) => boolean;
  readonly memoryLimit?: number;
}

/** Bytes to write. A stream's `open` is called again for each attempt, and must give `size` bytes. */
export type Content = Uint8Array | string | { readonly size: number; open(): Readable };

/** A place that can be written too. Names are paths below it, taken literally; one that leaves it is refused. */
export interface Store extends Storage {
  list(glob: string, signal?: AbortSignal, tally?: TraceCounter, hints?: ListingHints): AsyncIterable<FileItem>;
  file(name: string, signal?: AbortSignal, tally?: TraceCounter): Promise<FileItem | undefined>;
  /** Rebuilds the item for a file that another process listed. Like any item, it can be read only as it was then. */
  recall(listed: Listed, tally?: TraceCounter): FileItem;
  /**
   * Every file below a folder, hidden ones too, in the order of `list`. The folder is `''` or ends in `/`.
   * On disk and SFTP that includes the files of writes that are under way or were killed: see `isUnfinished`.
   */
  filesIn(folder: string, signal?: AbortSignal): AsyncIterable<FileItem>;
  /**
   * The names of the folders directly in one, without a `/`, in the order of `list`. On disk and SFTP one may be empty.
   */
  folders(folder: string, signal?: AbortSignal): Promise<string[]>;
  /**
   * The file is durable once this resolves. Readers see the old file or the whole new one. Memory stays flat for a
   * stream.
   */
  write(name: string, content: Content, signal?: AbortSignal): Promise<void>;
  /**
   * Like `write`, but gives false and changes nothing if the file exists. Of several callers at once, one gets true.
   */
  create(name: string, content: Uint8Array | string, signal?: AbortSignal): Promise<boolean>;
  /** Copies within the store, and on the server where it can. Readers see the old file or the whole new one. */
  copy(from: string, to: string, signal?: AbortSignal): Promise<void>;
  /** A file that is not there is no error. */
  delete(names: readonly string[], signal?: AbortSignal, options?: DeleteOptions): Promise<void>;
  /** Lends the SDK's own client, signed in. Disk and HTTP have none. */
  withClient<Result>(work: (client: unknown) => Promise<Result>): Promise<Result>;
}

export interface DeleteOptions {
  /** As in a bucket, a folder goes with its last file, unless this is set. */
  readonly keepFolders?: boolean;
  /** Deletes many files with one request, where the store can. Their names must have no control characters. */
  readonly inBulk?: boolean;
}

/** Adds to one of the trace's counts. */
export type TraceCounter = InternalReadContext['tally'] | undefined;
