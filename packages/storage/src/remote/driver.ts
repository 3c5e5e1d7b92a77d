import type { ByteRange } from '../storage.js';
import type { Attempt, Send } from './requests.js';

/** A key is a file's whole path in its bucket or on its server. */
export interface Entry {
  readonly key: string;
  readonly size: number;
  readonly modifiedAt: Date;
  /** Differs for other bytes under the same key: an ETag, a generation, or the size and time. */
  readonly version: string;
  /** Tells which call made the object. Only `stat` gives it. */
  readonly mark?: string;
}

export interface Listing {
  readonly files: readonly Entry[];
  /** Each ends in `/`. */
  readonly folders: readonly string[];
  /** Asks for the next page. */
  readonly token?: string;
}

export interface ListRequest {
  readonly prefix: string;
  /** All the files below, rather than those in one folder and the names of its subfolders. */
  readonly isFlat: boolean;
  readonly token: string | undefined;
}

/** `unmet` is a condition that did not hold: the file has changed, or it exists. */
export type Trouble = 'denied' | 'no-bucket' | 'absent' | 'unmet' | 'transient' | 'other';

export interface Upload {
  readonly size: number;
  /** From the start, on each call. */
  chunks(): AsyncIterable<Uint8Array>;
}

/** What is particular to one kind of store. A method that takes an `Attempt` tries once, and throws what its client throws. */
export interface Driver {
  /** Such as `bucket "sales"`, for messages. */
  readonly bucket: string;
  /** What to do when access is denied. */
  readonly signInCure: string;
  /** False for a file system, which lists a folder at a time. */
  readonly listsFlat: boolean;
  urlOf(key: string): string;
  /** The SDK's client for users, with its own retries. It stays usable until `work` ends. */
  withClient<Result>(work: (client: unknown) => Promise<Result>, send: Send): Promise<Result>;
  troubleOf(error: unknown): Trouble;
  list(request: ListRequest, attempt: Attempt): Promise<Listing>;
  stat(key: string, attempt: Attempt): Promise<Entry | undefined>;
  /** The stored bytes of that version and of no other. The range is not empty. */
  read(entry: Entry, range: ByteRange, attempt: Attempt): AsyncIterable<Uint8Array>;
  /** It leaves no file behind when it fails. */
  write(key: string, upload: Upload, send: Send): Promise<void>;
  create(key: string, bytes: Buffer, send: Send): Promise<boolean>;
  /** False when the store cannot copy this file by itself. */
  copy(from: Entry, to: string, send: Send): Promise<boolean>;
  delete(key: string, attempt: Attempt): Promise<void>;
  /** For a file system. False if the folder stays. */
  removeIfEmpty?(folder: string, attempt: Attempt): Promise<boolean>;
}

/** For drivers that find the trouble themselves. */
export class StoreError extends Error {
  constructor(
    readonly trouble: Trouble,
    message: string,
  ) {
    super(message);
  }
}

export function troubleOfStatus(status: number | undefined): Trouble {
  if (status === 401 || status === 403) return 'denied';
  if (status === 404 || status === 410) return 'absent';
  if (status === 412 || status === 416) return 'unmet';
  return [408, 429, 500, 502, 503, 504].includes(status ?? 0) ? 'transient' : 'other';
}

export const rangeHeader = ({ start, end }: ByteRange): string => `bytes=${start}-${end - 1}`;

/** Makes the value on first use, and again after a failure. */
export function lazily<Value>(make: () => Promise<Value>): () => Promise<Value> {
  let made: Promise<Value> | undefined;
  return () =>
    (made ??= make().catch((error: unknown) => {
      made = undefined;
      throw error;
    }));
}

/** For `catch`. */
export const unlessAbsent =
  (troubleOf: (error: unknown) => Trouble) =>
  (error: unknown): undefined => {
    if (troubleOf(error) !== 'absent') throw error;
  };
