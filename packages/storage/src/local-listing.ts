import { systemErrorCode } from '@millrace/core';
import type { Dirent, Stats } from 'node:fs';
import { readdir, realpath, stat } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { everythingIn, type FileGlob } from './glob.js';
import { localFile, unreadable } from './local-file.js';
import type { FileItem, Store, TraceCounter } from './storage.js';

/** The number of files whose size and time are fetched together. */
const STATS_AT_ONCE = 64;

interface FolderEntry {
  /** A folder's name ends in `/`, which also sorts it where its files belong. */
  readonly name: string;
  /**
   * True for a link, and for a name that is not UTF-8. If `stat` cannot find such an entry, that is an error, where any
   * other entry was just deleted.
   */
  readonly mustExist: boolean;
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
): Promise<FolderEntry[]> {
  const wanted: (FolderEntry & { order: Buffer })[] = [];
  const entries = await readdir(join(root, folder), { withFileTypes: true });
  tally?.('foldersListed', 1);
  tally?.('namesListed', entries.length);
  for (const entry of entries) {
    const path = folder + entry.name;
    const isSubfolder = await isFolder(entry, join(root, path));
    const isWanted = isSubfolder ? glob.mayMatchBelow(path) : glob.matches(path);
    if (!isWanted) continue;
    const name = isSubfolder ? `${path}/` : path;
    wanted.push({ name, mustExist: entry.isSymbolicLink() || path.includes('\uFFFD'), order: Buffer.from(name) });
  }
  return wanted.sort((a, b) => Buffer.compare(a.order, b.order));
}

export async function listLocalFolders(root: string, folder: string): Promise<string[]> {
  const foldersOnly = { ...everythingIn(folder), matches: () => false };
  try {
    const entries = await listWantedEntries(root, folder, foldersOnly, undefined);
    return entries.map(({ name }) => name.slice(folder.length, -1));
  } catch (error) {
    if (isAbsent(error)) return [];
    throw unreadable(join(root, folder), error);
  }
}

async function statEntry(path: string, { mustExist }: FolderEntry): Promise<Stats | undefined> {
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
  let entries: FolderEntry[];
  try {
    realPath = await realpath(join(root, folder));
    if (ancestors.some((path) => join(path, sep).startsWith(join(realPath, sep)))) return;
    entries = await listWantedEntries(root, folder, glob, tally);
  } catch (error) {
    if (isAbsent(error)) return;
    throw unreadable(join(root, folder), error);
  }
  for (let start = 0; start < entries.length; start += STATS_AT_ONCE) {
    signal?.throwIfAborted();
    const batch = entries.slice(start, start + STATS_AT_ONCE);
    const found = await Promise.all(batch.map((entry) => statEntry(join(root, entry.name), entry)));
    for (const [index, { name }] of batch.entries()) {
      const stats = found[index];
      if (name.endsWith('/')) yield* walkLocalFiles(store, name, glob, [...ancestors, realPath], signal, tally);
      else if (stats?.isFile()) yield localFile(store, join(root, name), name, stats, tally);
    }
  }
}
