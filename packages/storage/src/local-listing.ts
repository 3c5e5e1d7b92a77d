import { systemErrorCode } from '@millrace/core';
import { stat as statWithCallback, type Dirent, type Stats } from 'node:fs';
import { opendir, realpath } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { promisify } from 'node:util';
import { everythingIn, type FileGlob } from './glob.js';
import { localFile, unreadable } from './local-file.js';
import type { FileItem, Store, TraceCounter } from './storage.js';

/** The `stat` of `node:fs/promises` allocates a buffer for each call, which costs more than the call itself. */
const stat = promisify(statWithCallback);

/** The number of files whose size and time are fetched together. */
const STATS_AT_ONCE = 64;

/** How many names are fetched from a folder at a time. */
const NAMES_AT_ONCE = 1024;
const SURROGATE = /[\uD800-\uDFFF]/;

/** What a folder holds. It may be millions of files, so nothing but its name is kept for each. */
interface FolderEntries {
  /** In the order of their bytes. A folder's name ends in `/`, which also sorts it where its files belong. */
  readonly names: readonly string[];
  /**
   * The links, and the names that are not UTF-8. If `stat` cannot find such an entry, that is an error, where any other
   * entry was just deleted.
   */
  readonly mustExist: ReadonlySet<string>;
}

export const isAbsent = (error: unknown): boolean => ['ENOENT', 'ENOTDIR'].includes(systemErrorCode(error) ?? '');

async function isFolder(entry: Dirent, path: string): Promise<boolean> {
  if (!entry.isSymbolicLink()) return entry.isDirectory();
  // A broken link counts as a file, so that it is reported if the glob wants it.
  const target = await stat(path).catch(() => undefined);
  return target?.isDirectory() ?? false;
}

async function listWantedEntries(
  root: string,
  folder: string,
  glob: FileGlob,
  tally: TraceCounter,
): Promise<FolderEntries> {
  const names: string[] = [];
  const mustExist = new Set<string>();
  let count = 0;
  for await (const entry of await opendir(join(root, folder), { bufferSize: NAMES_AT_ONCE })) {
    count++;
    const path = folder + entry.name;
    const isSubfolder = await isFolder(entry, join(root, path));
    const isWanted = isSubfolder ? glob.mayMatchBelow(path) : glob.matches(path);
    if (!isWanted) continue;
    const name = isSubfolder ? `${entry.name}/` : entry.name;
    names.push(name);
    if (entry.isSymbolicLink() || path.includes('\uFFFD')) mustExist.add(name);
  }
  tally?.('foldersListed', 1);
  tally?.('namesListed', count);
  // JavaScript's own order is that of the bytes, except for characters that it holds as two halves.
  const hasSurrogates = names.some((name) => SURROGATE.test(name));
  names.sort(hasSurrogates ? (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)) : undefined);
  return { names, mustExist };
}

export async function listLocalFolders(root: string, folder: string): Promise<string[]> {
  const foldersOnly = { ...everythingIn(folder), matches: () => false };
  try {
    const { names } = await listWantedEntries(root, folder, foldersOnly, undefined);
    return names.map((name) => name.slice(0, -1));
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
): AsyncGenerator<FileItem> {
  const root = store.location;
  let realPath: string;
  let entries: FolderEntries;
  try {
    realPath = await realpath(join(root, folder));
    if (ancestors.some((path) => join(path, sep).startsWith(join(realPath, sep)))) return;
    entries = await listWantedEntries(root, folder, glob, tally);
  } catch (error) {
    if (isAbsent(error)) return;
    throw unreadable(join(root, folder), error);
  }
  const { names, mustExist } = entries;
  for (let start = 0; start < names.length; start += STATS_AT_ONCE) {
    signal?.throwIfAborted();
    const batch = names.slice(start, start + STATS_AT_ONCE);
    const found = await Promise.all(batch.map((entry) => statEntry(join(root, folder + entry), mustExist.has(entry))));
    for (const [index, entry] of batch.entries()) {
      const name = folder + entry;
      const stats = found[index];
      if (name.endsWith('/')) yield* walkLocalFiles(store, name, glob, [...ancestors, realPath], signal, tally);
      else if (stats?.isFile()) yield localFile(store, join(root, name), name, stats, tally);
    }
  }
}
