import { errorMessage, PipelineError, renameWhenFree, systemErrorCode } from '@millrace/core';
import { constants } from 'node:fs';
import { copyFile, link, mkdir, open, rm, rmdir, stat, unlink, writeFile, type FileHandle } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { forEachConcurrently } from './concurrency.js';
import { contentChunks } from './content.js';
import { noClient, nothingToCopy } from './failures.js';
import { compileGlob, everythingIn } from './glob.js';
import { localFile, unreadable } from './local-file.js';
import { listLocalFolders, isAbsent, walkLocalFiles } from './local-listing.js';
import { checkFolder, checkName, parentFolder, unfinishedName } from './names.js';
import type { Content, Store } from './storage.js';

const DELETES_AT_ONCE = 16;
const MAX_FOLDER_ATTEMPTS = 10;

function unwritable(path: string, cause: unknown): unknown {
  if (cause instanceof PipelineError) return cause;
  const failure = `Cannot write ${path} (${errorMessage(cause)}).`;
  const code = systemErrorCode(cause) ?? '';
  if (['ENOSPC', 'EDQUOT'].includes(code))
    return new PipelineError('DISK_FULL', `${failure} Free some space there.`, { cause });
  if (['EACCES', 'EROFS'].includes(code))
    return new PipelineError('ACCESS_DENIED', `${failure} Check that this process may write there.`, { cause });
  const advice = errorMessage(cause).includes(', link ')
    ? 'The file system must support hard links.'
    : 'Check that "bucketUrl" is a folder that this process may write.';
  return new PipelineError('DESTINATION_FAILED', `${failure} ${advice}`, { cause });
}

async function syncFolder(path: string): Promise<void> {
  // Windows cannot open a folder.
  if (process.platform === 'win32') return;
  const handle = await open(path);
  await handle.sync().finally(() => handle.close());
}

/** Makes a folder with its missing parents, and syncs the folder that holds each new one. */
async function makeFolders(path: string): Promise<void> {
  const topmostCreated = await mkdir(path, { recursive: true });
  if (!topmostCreated) return;
  for (let folder = path; folder.length >= topmostCreated.length; folder = dirname(folder)) {
    await syncFolder(dirname(folder));
  }
}

/** Creates a file. Its folders are made as needed, and again if a `delete` has just removed them for being empty. */
async function openNew(path: string): Promise<FileHandle> {
  for (let attempt = 0; ; attempt++) {
    try {
      if (attempt > 0) await makeFolders(dirname(path));
      return await open(path, 'wx');
    } catch (error) {
      if (systemErrorCode(error) !== 'ENOENT' || attempt === MAX_FOLDER_ATTEMPTS) throw error;
    }
  }
}

/** Unlike a rename, a link fails if the name is taken. */
async function linkIfFree(unfinished: string, path: string): Promise<boolean> {
  try {
    await link(unfinished, path);
    return true;
  } catch (error) {
    if (systemErrorCode(error) !== 'EEXIST') throw error;
    // NFS sends a request again when its answer is lost, and then meets its own link.
    return (await stat(unfinished)).nlink > 1;
  }
}

type FillFile = (handle: FileHandle, unfinished: string) => Promise<void>;

/** Fills a hidden file, and gives it its name once it is whole and on the disk. */
async function publish<Result>(
  path: string,
  fill: FillFile,
  moveIntoPlace: (unfinished: string, path: string) => Promise<Result>,
  signal?: AbortSignal,
): Promise<Result> {
  const unfinished = join(dirname(path), unfinishedName());
  try {
    const handle = await openNew(unfinished);
    await fill(handle, unfinished)
      .then(() => handle.sync())
      .finally(() => handle.close());
    signal?.throwIfAborted();
    const result = await moveIntoPlace(unfinished, path);
    await syncFolder(dirname(path)).catch((error: unknown) => (isAbsent(error) ? undefined : Promise.reject(error)));
    return result;
  } catch (error) {
    signal?.throwIfAborted();
    throw unwritable(path, error);
  } finally {
    await rm(unfinished, { force: true }).catch(() => {});
  }
}

export function localStore(root: string): Store {
  const toPath = (name: string): string => join(root, checkName(name));
  const fillWith =
    (content: Content, signal?: AbortSignal): FillFile =>
    (handle) =>
      writeFile(handle, contentChunks(content, signal), { signal });

  /** As in a bucket, a folder lasts no longer than its files. */
  async function removeIfEmpty(folder: string): Promise<void> {
    // A folder that is already absent counts as removed.
    const isGone = folder !== '' && (await rmdir(join(root, folder)).then(() => true, isAbsent));
    if (isGone) await removeIfEmpty(parentFolder(folder.slice(0, -1)));
    else await syncFolder(join(root, folder)).catch(() => {});
  }

  const store: Store = {
    location: root,
    list(pattern, signal, tally, hints) {
      const glob = compileGlob(pattern);
      return walkLocalFiles(store, glob.prefix, glob, [], signal, tally, hints);
    },
    filesIn: (folder, signal) => walkLocalFiles(store, checkFolder(folder), everythingIn(folder), [], signal),
    folders: async (folder) => listLocalFolders(root, checkFolder(folder)),
    async file(name, _signal, tally) {
      const path = toPath(name);
      const stats = await stat(path).catch((error: unknown) =>
        isAbsent(error) ? undefined : Promise.reject(unreadable(path, error)),
      );
      return stats?.isFile() ? localFile(store, path, name, stats, tally) : undefined;
    },
    recall: ({ name, size, modifiedMs, version }, tally) =>
      localFile(store, toPath(name), name, { size, mtime: new Date(modifiedMs), mtimeMs: Number(version) }, tally),
    write: async (name, content, signal) => publish(toPath(name), fillWith(content, signal), renameWhenFree, signal),
    create: async (name, content, signal) => publish(toPath(name), fillWith(content, signal), linkIfFree, signal),
    async copy(from, to, signal) {
      if (!(await store.file(from))) throw nothingToCopy(toPath(from));
      await publish(
        toPath(to),
        (_handle, unfinished) => copyFile(toPath(from), unfinished, constants.COPYFILE_FICLONE),
        renameWhenFree,
        signal,
      );
    },
    async delete(names, signal, { keepFolders } = {}) {
      await forEachConcurrently(names.map(toPath), DELETES_AT_ONCE, async (path) => {
        signal?.throwIfAborted();
        await unlink(path).catch((error: unknown) =>
          isAbsent(error) ? undefined : Promise.reject(unwritable(path, error)),
        );
      });
      if (keepFolders) return;
      for (const folder of new Set(names.map(parentFolder))) await removeIfEmpty(folder);
    },
    withClient: async () => Promise.reject(noClient(root)),
  };
  return store;
}
