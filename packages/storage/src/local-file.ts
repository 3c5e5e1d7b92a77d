import { errorMessage, PipelineError, systemErrorCode, type FileStamp } from '@millrace/core';
import { statSync, type Stats } from 'node:fs';
import { open, readFile, stat } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { setImmediate } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { noteRead } from './checksums.js';
import { fileChanged } from './failures.js';
import type { ByteRange, FileItem, Store, TraceCounter } from './storage.js';
import { createFileItem, clampRange, countFirstRead, type FileFacts } from './file-item.js';

const READ_BYTES = 1 << 20;
const CHECKS_PER_TURN = 100;

/** Stamps are kept beside their items, since `modifiedAt` rounds the time. Taking one counts as a read of the file. */
const stamps = new WeakMap<FileItem, () => FileStamp>();

export function unreadable(
  path: string,
  cause: unknown,
  advice: string = 'Check that this process may read it.',
): PipelineError {
  return new PipelineError('FILE_UNREADABLE', `Cannot read ${path} (${errorMessage(cause)}). ${advice}`, { cause });
}

function explainReadError(path: string, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  return systemErrorCode(error) === 'ENOENT' ? fileChanged(path, 'was moved or deleted') : unreadable(path, error);
}

function checkStamp({ path, size, modifiedMs }: FileStamp, now: Stats): void {
  if (now.size !== size || now.mtimeMs !== modifiedMs) throw fileChanged(path, 'changed');
}

/** Fails with `FILE_CHANGED` unless the file is as it was listed. For readers that hand a path to DuckDB. */
export async function checkUnchanged(stamp: FileStamp): Promise<void> {
  const stats = await stat(stamp.path).catch((error: unknown) => Promise.reject(explainReadError(stamp.path, error)));
  checkStamp(stamp, stats);
}

/** Checks many files synchronously, since a round trip through the thread pool costs several times the check itself. */
export async function checkAllUnchanged(stamps: Iterable<FileStamp>): Promise<void> {
  let count = 0;
  for (const stamp of stamps) {
    try {
      checkStamp(stamp, statSync(stamp.path));
    } catch (error) {
      throw explainReadError(stamp.path, error);
    }
    if (++count % CHECKS_PER_TURN === 0) await setImmediate();
  }
}

async function* readChunks(stamp: FileStamp, { start, end }: ByteRange): AsyncGenerator<Buffer> {
  const fail = (error: unknown): Promise<never> => Promise.reject(explainReadError(stamp.path, error));
  const handle = await open(stamp.path).catch(fail);
  try {
    if (start === end) checkStamp(stamp, await handle.stat());
    for (let offset = start; offset < end;) {
      const chunk = Buffer.allocUnsafe(Math.min(end - offset, READ_BYTES));
      const { bytesRead } = await handle.read({ buffer: chunk, position: offset }).catch(fail);
      // Check after every read, so that no byte of a newer version is ever handed on.
      checkStamp(stamp, await handle.stat().catch(fail));
      if (bytesRead === 0) throw fileChanged(stamp.path, 'was cut short');
      offset += bytesRead;
      yield chunk.subarray(0, bytesRead);
    }
  } finally {
    await handle.close();
  }
}

async function readWhole(stamp: FileStamp): Promise<Buffer> {
  const bytes = await readFile(stamp.path).catch((error: unknown) =>
    Promise.reject(explainReadError(stamp.path, error)),
  );
  await checkUnchanged(stamp);
  return bytes;
}

type FileStats = Pick<Stats, 'size' | 'mtime' | 'mtimeMs'>;

export function describeLocalFile(path: string, name: string, { size, mtime }: FileStats): FileFacts {
  return { url: pathToFileURL(path).href, name, size, modifiedAt: mtime };
}

export function localFile(store: Store, path: string, name: string, stats: FileStats, tally?: TraceCounter): FileItem {
  const { size, mtimeMs } = stats;
  const stamp = { path, size, modifiedMs: mtimeMs };
  const facts = describeLocalFile(path, name, stats);
  const countRead = countFirstRead(facts, tally);
  const startReading = (): FileStamp => {
    countRead();
    noteRead(file);
    return stamp;
  };
  const file: FileItem = createFileItem(store, facts, {
    open: (range) => Readable.from(readChunks(startReading(), clampRange(size, range)), { objectMode: false }),
    readBytes: () => readWhole(startReading()),
  });
  stamps.set(file, startReading);
  return file;
}

const beginnings = new WeakSet<FileItem>();

/** A file's first `size` bytes, as a file of their own. It has no path, so readers treat it as a remote one. */
export function beginningOfFile(file: FileItem, size: number): FileItem {
  const open: FileItem['open'] = (range) => file.open(clampRange(size, range));
  const beginning: FileItem = { ...file, size, open, readBytes: () => buffer(open()) };
  beginnings.add(beginning);
  return beginning;
}

/** Whether the file is on this machine's disk, so that `getFileStamp` applies. */
export const isLocal = (file: FileItem): boolean => file.url.startsWith('file:') && !beginnings.has(file);

/** The path, size and exact `mtimeMs` that a local file had when it was listed. */
export function getFileStamp(file: FileItem): FileStamp {
  const stamp = stamps.get(file)?.();
  if (stamp) return stamp;
  throw new PipelineError(
    'INVALID_SOURCE',
    'A reader needs the very file items that filesystem() yields. ' +
      'Filter them if you like, but do not copy or replace them.',
  );
}
