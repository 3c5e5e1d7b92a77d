import { formatBytes, PipelineError, systemErrorCode } from '@millrace/core';
import { stat as statWithCallback, type Dirent, type Stats } from 'node:fs';
import { opendir, realpath } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { promisify } from 'node:util';
import { everythingIn, type FileGlob } from './glob.js';
import { describeLocalFile, localFile, unreadable } from './local-file.js';
import { SortedNames } from './sorted-names.js';
import type { FileItem, ListingHints, Store, TraceCounter } from './storage.js';

/** The `stat` of `node:fs/promises` allocates a buffer for each call, which costs more than the call itself. */
const stat = promisify(statWithCallback);

/** The number of files whose size and time are fetched together. */
const STATS_AT_ONCE = 64;

/** How many names are fetched from a folder at a time. */
const NAMES_AT_ONCE = 1024;

/**
 * Ends the name of a link, or one that is not UTF-8. If `stat` cannot find such an entry, that is an error, where any
 * other entry was just deleted. No name has this character, and it sorts first.
 */
const MUST_EXIST = '\0';
/** The share of `memoryLimit` that one folder's names may take. */
const NAMES_SHARE = 1 / 8;

const toEntryName = (marked: string): string => (marked.endsWith(MUST_EXIST) ? marked.slice(0, -1) : marked);

function tooManyNames(path: string, memoryLimit: number): PipelineError {
  return new PipelineError(
    'LIMIT_EXCEEDED',
    `The names in ${path} do not fit a "memoryLimit" of ${formatBytes(memoryLimit)}. ` +
      'Raise that, narrow "fileGlob", or move the files into subfolders.',
  );
}

export const isAbsent = (error: unknown): boolean => ['ENOENT', 'ENOTDIR'].includes(systemErrorCode(error) ?? '');

async function isFolder(entry: Dirent, path: string): Promise<boolean> {
  if (!entry.isSymbolicLink()) return entry.isDirectory();
  // A broken link counts as a file, so that it is reported if the glob wants it.
  const target = await stat(path).catch(() => undefined);
  return target?.isDirectory() ?? false;
}

/** A folder's name ends in `/`, which also sorts it where its files belong. */
async function listWantedEntries(
  root: string,
  folder: string,
  glob: FileGlob,
  tally: TraceCounter,
  memoryLimit: number = Infinity,
): Promise<SortedNames> {
  const names = new SortedNames();
  let count = 0;
  for await (const entry of await opendir(join(root, folder), { bufferSize: NAMES_AT_ONCE })) {
    count++;
    const path = folder + entry.name;
    const isSubfolder = await isFolder(entry, join(root, path));
    const isWanted = isSubfolder ? glob.mayMatchBelow(path) : glob.matches(path);
    if (!isWanted) continue;
    const name = isSubfolder ? `${entry.name}/` : entry.name;
    names.add(entry.isSymbolicLink() || path.includes('\uFFFD') ? name + MUST_EXIST : name);
    if (names.packedBytes > memoryLimit * NAMES_SHARE) throw tooManyNames(join(root, folder), memoryLimit);
  }
  tally?.('foldersListed', 1);
  tally?.('namesListed', count);
  return names;
}

export async function listLocalFolders(root: string, folder: string): Promise<string[]> {
  const foldersOnly = { ...everythingIn(folder), matches: () => false };
  try {
    const names = await listWantedEntries(root, folder, foldersOnly, undefined);
    return Array.from(names, (marked) => toEntryName(marked).slice(0, -1));
  } catch (error) {
    if (isAbsent(error)) return [];
    throw unreadable(join(root, folder), error);
  }
}

async function statEntry(path: string, mustExist: boolean): Promise<Stats | undefined> {
  try {
    return await stat(path);
  } catch (error) {
    if (mustExist) {
      const advice = 'If it is a broken link, or its name is not UTF-8, mend it or leave it out of "fileGlob".';
      throw unreadable(path, error, advice);
    }
    if (isAbsent(error)) return undefined;
    throw unreadable(path, error);
  }
}

function* inBatches(names: Iterable<string>): Generator<string[]> {
  const batch: string[] = [];
  for (const name of names) if (batch.push(name) === STATS_AT_ONCE) yield batch.splice(0);
  yield batch;
}

/**
 * `ancestors` holds the real paths of the folders that led here.
 * A link to one of them, or to a folder that holds one, is a loop.
 */
export async function* walkLocalFiles(
  store: Store,
  folder: string,
  glob: FileGlob,
  ancestors: readonly string[],
  signal?: AbortSignal,
  tally?: TraceCounter,
  hints: ListingHints = {},
): AsyncGenerator<FileItem> {
  const root = store.location;
  let realPath: string;
  let names: SortedNames;
  try {
    realPath = await realpath(join(root, folder));
    if (ancestors.some((path) => join(path, sep).startsWith(join(realPath, sep)))) return;
    names = await listWantedEntries(root, folder, glob, tally, hints.memoryLimit);
  } catch (error) {
    if (error instanceof PipelineError) throw error;
    if (isAbsent(error)) return;
    throw unreadable(join(root, folder), error);
  }
  for (const batch of inBatches(names)) {
    signal?.throwIfAborted();
    const found = await Promise.all(
      batch.map((marked) => statEntry(join(root, folder + toEntryName(marked)), marked.endsWith(MUST_EXIST))),
    );
    for (const [index, marked] of batch.entries()) {
      const name = folder + toEntryName(marked);
      const stats = found[index];
      if (name.endsWith('/')) {
        yield* walkLocalFiles(store, name, glob, [...ancestors, realPath], signal, tally, hints);
      } else if (stats?.isFile()) {
        const path = join(root, name);
        if (!hints.mayLeaveOut?.(describeLocalFile(path, name, stats)))
          yield localFile(store, path, name, stats, tally);
      }
    }
  }
}
