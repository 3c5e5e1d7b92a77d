// Shows the files inside a zip to a reader as if they had been listed. They are read as remote files are, as streams.
import { errorMessage, PipelineError, type ReadContext } from '@millrace/core';
import { isLocal, type ByteRange, type FileItem } from '@millrace/storage';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import type { Entry } from 'yauzl';
import { openZip, RangeReader, readEntry } from './zip.js';

/** File extensions, in groups. A zip's files of the first group that it has any of are read. */
export type MemberExtensions = readonly (readonly string[])[];

const MAX_LISTED_NAMES = 5;
const MEMBER_WINDOW_BYTES = 4096;
/** Folders, hidden files, and what macOS adds to a zip. */
const NOT_CONTENT = /\/$|(?:^|\/)(?:\.[^/]*$|__MACOSX\/)/;

/** A member's zip, and its place among the members that are read. */
interface ZipPlace {
  readonly zip: FileItem;
  readonly index: number;
}

const zipPlaces = new WeakMap<FileItem, ZipPlace>();

export const findZip = (file: FileItem): ZipPlace | undefined => zipPlaces.get(file);

/** The URL that `filesystem()` listed. Incremental files are known by it, so `fileColumn` must hold it too. */
export const getListedUrl = (file: FileItem): string => (findZip(file)?.zip ?? file).url;

/** Whether a file can be opened by a path. A zip's member cannot. */
export const isOnDisk = (file: FileItem): boolean => !zipPlaces.has(file) && isLocal(file);

function damagedError({ url }: FileItem, cause: unknown): PipelineError {
  if (cause instanceof PipelineError) return cause;
  const message = `${url} is not a whole zip archive (${errorMessage(cause)}). Replace it with a complete copy.`;
  return new PipelineError('FILE_UNREADABLE', message, { cause });
}

function listNames(entries: readonly Entry[]): string {
  const names = entries.slice(0, MAX_LISTED_NAMES).map(({ fileName }) => JSON.stringify(fileName));
  return names.join(', ') + (entries.length > MAX_LISTED_NAMES ? ' and more' : '');
}

function pickMembers(file: FileItem, entries: readonly Entry[], extensions: MemberExtensions): Entry[] {
  for (const group of extensions) {
    const pattern = new RegExp(String.raw`\.(?:${group.join('|')})(?:\.gz|\.zst)?$`, 'i');
    const members = entries.filter(({ fileName }) => pattern.test(fileName));
    if (members.length > 0) return members.sort((a, b) => Buffer.from(a.fileName).compare(Buffer.from(b.fileName)));
  }
  const found = entries.length > 0 ? `only ${listNames(entries)}` : 'no files';
  const wanted = extensions.flat().join(', .');
  throw new PipelineError(
    'FILE_UNREADABLE',
    `${file.url} has ${found}. This reader takes those that end in .${wanted}.`,
  );
}

async function* sliceBytes(chunks: AsyncIterable<Buffer>, { start, end }: ByteRange): AsyncGenerator<Buffer> {
  let at = 0;
  for await (const chunk of chunks) {
    if (at >= end) return;
    if (at + chunk.length > start) yield chunk.subarray(Math.max(0, start - at), end - at);
    at += chunk.length;
  }
}

export async function listMembers(
  file: FileItem,
  extensions: MemberExtensions,
  context: ReadContext,
): Promise<FileItem[]> {
  // A reader may keep the members of thousands of zips, so none is held in memory.
  const bytes = new RangeReader(file, context, MEMBER_WINDOW_BYTES);
  const zip = await openZip(file, bytes);
  const entries: Entry[] = [];
  for await (const entry of zip.eachEntry()) if (!NOT_CONTENT.test(entry.fileName)) entries.push(entry);
  bytes.release();
  const members = pickMembers(file, entries, extensions);
  const picked = new Set(members);
  const others = entries.filter((entry) => !picked.has(entry));
  if (others.length > 0)
    context.report.warn(`A zip has files of other kinds, which were not read: ${listNames(others)}.`);

  return members.map((entry, index) => {
    const url = `${file.url}/${entry.fileName}`;
    if (!entry.canDecodeFileData())
      throw new PipelineError('FILE_UNREADABLE', `${url} is encrypted, or not packed with Deflate. Unpack the zip.`);
    async function* read(): AsyncGenerator<Buffer> {
      try {
        yield* readEntry(zip, bytes, entry);
      } catch (error) {
        throw damagedError(file, error);
      } finally {
        bytes.release();
      }
    }
    const open = (range?: ByteRange): Readable =>
      Readable.from(range ? sliceBytes(read(), range) : read(), { objectMode: false });
    const { modifiedAt } = file;
    const name = `${file.name}/${entry.fileName}`;
    const member = { url, name, size: entry.uncompressedSize, modifiedAt, open, readBytes: () => buffer(open()) };
    zipPlaces.set(member, { zip: file, index });
    return member;
  });
}

/** Passes files on, with the members of each `.zip` in its place, in the byte order of their paths. */
export async function* unpackZips(
  files: AsyncIterable<FileItem>,
  extensions: MemberExtensions,
  context: ReadContext,
): AsyncGenerator<FileItem> {
  for await (const file of files) {
    if (!/\.zip$/i.test(file.name)) {
      yield file;
      continue;
    }
    yield* await listMembers(file, extensions, context).catch((error: unknown) => {
      context.signal.throwIfAborted();
      throw damagedError(file, error);
    });
  }
}
