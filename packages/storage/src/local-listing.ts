import { systemErrorCode } from '@millrace/core';
import type { Dirent, Stats } from 'node:fs';
import { readdir, realpath, stat } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { everythingIn, type FileGlob } from './glob.js';
import { localFile, unreadable } from './local-file.js';
import type { FileItem, Store, Tally } from './storage.js';

/** Files whose size and time are fetched together. */
const STATS_AT_ONCE = 64;

interface Entry {
  /** A folder's name ends in `/`, which also sorts it where its files belong. */
  readonly name: string;
  /** It must be there: it is a link, or a name that is not UTF-8, and not a file that was deleted a moment ago. */
  readonly isOdd: boolean;
}

export const isAbsent = (error: unknown): boolean => ['ENOENT', 'ENOTDIR'].includes(systemErrorCode(error) ?? '');

async function isFolder(entry: Dirent, path: string): Promise<boolean> {
  // A broken link counts as a file, so that it is reported if the glob wants it.
  return entry.isSymbolicLink()
    ? stat(path).then(
        (target) => target.isDirectory(),
        () => false,
      )
    : entry.isDirectory();
}

async function wantedEntries(root: string, folder: string, glob: FileGlob, tally: Tally): Promise<Entry[]> {
  const wanted: (Entry & { order: Buffer })[] = [];
  const entries = await readdir(join(root, folder), { withFileTypes: true });
  tally?.('foldersListed', 1);
  tally?.('namesListed', entries.length);
  for (const entry of entries) {
    const path = folder + entry.name;
    const name = (await isFolder(entry, join(root, path))) ? `${path}/` : path;
    if (name === path ? !glob.matches(path) : !glob.mayMatchBelow(path)) continue;
    wanted.push({ name, isOdd: entry.isSymbolicLink() || path.includes('\uFFFD'), order: Buffer.from(name) });
  }
  return wanted.sort((a, b) => Buffer.compare(a.order, b.order));
}

export async function foldersIn(root: string, folder: string): Promise<string[]> {
  const entries = await wantedEntries(root, folder, { ...everythingIn(folder), matches: () => false }, undefined).catch(
    (error: unknown) => {
      if (isAbsent(error)) return [];
      throw unreadable(join(root, folder), error);
    },
  );
  return entries.map(({ name }) => name.slice(folder.length, -1));
}

async function statsOf(path: string, { isOdd }: Entry): Promise<Stats | undefined> {
  try {
    return await stat(path);
  } catch (error) {
    if (isAbsent(error) && !isOdd) return undefined;
    throw unreadable(
      path,
      error,
      isOdd ? 'If it is a broken link, or its name is not UTF-8, mend it or leave it out of "fileGlob".' : undefined,
    );
  }
}

/** `above` holds the real paths of the folders that led here: a link to one of them, or to a folder that holds one, is a loop. */
export async function* walk(
  store: Store,
  folder: string,
  glob: FileGlob,
  above: readonly string[],
  signal?: AbortSignal,
  tally?: Tally,
): AsyncGenerator<FileItem> {
  const root = store.location;
  let real: string;
  let entries: Entry[];
  try {
    real = await realpath(join(root, folder));
    if (above.some((path) => join(path, sep).startsWith(join(real, sep)))) return;
    entries = await wantedEntries(root, folder, glob, tally);
  } catch (error) {
    if (isAbsent(error)) return;
    throw unreadable(join(root, folder), error);
  }
  for (let from = 0; from < entries.length; from += STATS_AT_ONCE) {
    signal?.throwIfAborted();
    const some = entries.slice(from, from + STATS_AT_ONCE);
    const found = await Promise.all(some.map((entry) => statsOf(join(root, entry.name), entry)));
    for (const [index, { name }] of some.entries()) {
      const stats = found[index];
      if (name.endsWith('/')) yield* walk(store, name, glob, [...above, real], signal, tally);
      else if (stats?.isFile()) yield localFile(store, join(root, name), name, stats, tally);
    }
  }
}
