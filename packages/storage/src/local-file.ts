import { messageOf, PipelineError, systemCodeOf, type FileStamp } from '@millrace/core';
import type { Stats } from 'node:fs';
import { open, readFile, stat } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { pathToFileURL } from 'node:url';
import { fileItem, tallyRead, type FileItem, type Tally } from './storage.js';

const READ_BYTES = 1 << 20;

// Kept beside the item, since `modifiedAt` rounds the time to milliseconds.
const stamps = new WeakMap<FileItem, () => FileStamp>();

export function unreadable(path: string, cause: unknown, cure: string = 'Check that this process may read it.'): PipelineError {
  return new PipelineError('FILE_UNREADABLE', `Cannot read ${path} (${messageOf(cause)}). ${cure}`, { cause });
}

function changed(path: string, how: string): PipelineError {
  return new PipelineError('FILE_CHANGED', `${path} ${how} after it was listed. Run again once nothing is writing to it.`);
}

function failureOf(path: string, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  return systemCodeOf(error) === 'ENOENT' ? changed(path, 'was moved or deleted') : unreadable(path, error);
}

function compare({ path, size, modifiedMs }: FileStamp, now: Stats): void {
  if (now.size !== size || now.mtimeMs !== modifiedMs) throw changed(path, 'changed');
}

/** Fails with `FILE_CHANGED` unless the file is as it was listed. For readers that hand a path to DuckDB. */
export async function checkUnchanged(stamp: FileStamp): Promise<void> {
  compare(stamp, await stat(stamp.path).catch((error: unknown) => Promise.reject(failureOf(stamp.path, error))));
}

async function* chunksOf(stamp: FileStamp): AsyncGenerator<Buffer> {
  const fail = (error: unknown): Promise<never> => Promise.reject(failureOf(stamp.path, error));
  const handle = await open(stamp.path).catch(fail);
  try {
    if (stamp.size === 0) compare(stamp, await handle.stat());
    for (let left = stamp.size; left > 0; ) {
      const { buffer, bytesRead } = await handle.read(Buffer.allocUnsafe(Math.min(left, READ_BYTES))).catch(fail);
      // After every read, so that no byte of a newer version is ever handed on.
      compare(stamp, await handle.stat().catch(fail));
      if (bytesRead === 0) throw changed(stamp.path, 'was cut short');
      left -= bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    await handle.close();
  }
}

async function bytesOf(stamp: FileStamp): Promise<Buffer> {
  const bytes = await readFile(stamp.path).catch((error: unknown) => Promise.reject(failureOf(stamp.path, error)));
  await checkUnchanged(stamp);
  return bytes;
}

export function localFile(path: string, name: string, { size, mtime, mtimeMs }: Stats, tally?: Tally): FileItem {
  const stamp = { path, size, modifiedMs: mtimeMs };
  let isRead = false;
  const forReading = (): FileStamp => {
    if (!isRead) tallyRead(file, tally);
    isRead = true;
    return stamp;
  };
  const file = fileItem(
    { url: pathToFileURL(path).href, name, size, modifiedAt: mtime },
    { open: () => Readable.from(chunksOf(forReading()), { objectMode: false }), readBytes: () => bytesOf(forReading()) },
  );
  stamps.set(file, forReading);
  return file;
}

/** The path, size and exact `mtimeMs` that a local file had when it was listed. */
export function stampOf(file: FileItem): FileStamp {
  const stamp = stamps.get(file)?.();
  if (stamp) return stamp;
  throw new PipelineError('INVALID_SOURCE', 'A reader needs the very file items that filesystem() yields. Filter them if you like, but do not copy or replace them.');
}
