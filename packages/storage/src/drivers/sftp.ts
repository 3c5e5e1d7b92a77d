import type { FileEntryWithStats, Stats } from 'ssh2';
import { forEachConcurrently } from '../concurrency.js';
import { encodePath, parentFolder } from '../names.js';
import { StoreError, ignoreAbsent, type StoreDriver, type RemoteEntry, type ListPage } from '../remote/driver.js';
import type { SftpServer } from './sftp-address.js';
import { sftpLink, type Ask, type Lease } from './sftp-link.js';
import { pathOf, PIECE_BYTES, PIECES_AT_ONCE, statsOf, classifyError, writingFiles, type Using } from './sftp-write.js';

const END_OF_FILE = 1;
const LINKS_AT_ONCE = 16;

const entryOf = (key: string, { size, mtime }: Stats): RemoteEntry => ({
  key,
  size,
  modifiedAt: new Date(mtime * 1000),
  version: `${size} ${mtime}`,
});

/** A batch at a time, so that a large folder is not taken for a stall. */
async function namesIn({ ask, discard }: Lease, folder: string): Promise<FileEntryWithStats[]> {
  const handle = await ask<Buffer>((sftp, done) => sftp.opendir(pathOf(folder), done)).catch(
    ignoreAbsent(classifyError),
  );
  if (!handle) return [];
  const names: FileEntryWithStats[] = [];
  try {
    for (;;) names.push(...(await ask<FileEntryWithStats[]>((sftp, done) => sftp.readdir(handle, done))));
  } catch (error) {
    if ((error as { code?: unknown }).code === END_OF_FILE) return names;
    throw error;
  } finally {
    discard(handle);
  }
}

/** A link to a folder that led here, or to one that holds such a folder. */
async function isLoop(ask: Ask, link: string): Promise<boolean> {
  const real = async (key: string): Promise<string> =>
    (await ask<string>((sftp, done) => sftp.realpath(pathOf(key), done))).replace(/\/?$/, '/');
  const target = await real(link);
  for (let folder = parentFolder(link); folder !== ''; folder = parentFolder(folder.slice(0, -1)))
    if ((await real(folder)).startsWith(target)) return true;
  return target === '/';
}

async function listFolder(lease: Lease, prefix: string): Promise<ListPage> {
  const { ask } = lease;
  const [files, folders]: [RemoteEntry[], string[]] = [[], []];
  const folder = parentFolder(prefix);
  await forEachConcurrently(await namesIn(lease, folder), LINKS_AT_ONCE, async ({ filename, attrs }) => {
    const key = folder + filename;
    if (!key.startsWith(prefix)) return;
    // A broken link counts as a file, so that it is reported if the glob wants it.
    const stats =
      (attrs.isSymbolicLink() &&
        (await statsOf(ask, key).catch((error: unknown) =>
          error instanceof StoreError ? Promise.reject(error) : undefined,
        ))) ||
      attrs;
    if (stats.isFile() || stats.isSymbolicLink()) files.push(entryOf(key, stats));
    else if (stats.isDirectory() && (stats === attrs || !(await isLoop(ask, key)))) folders.push(`${key}/`);
  });
  return { files, folders };
}

/** Fills the buffer, with several requests at once. A server may give fewer bytes than were asked for. */
async function readInto(ask: Ask, handle: Buffer, buffer: Buffer, position: number): Promise<void> {
  const readPiece = async (from: number, to: number): Promise<void> => {
    for (let at = from; at < to;) {
      const count = await ask<number>((sftp, done) => sftp.read(handle, buffer, at, to - at, position + at, done));
      if (!count) throw new StoreError('precondition', 'it was cut short');
      at += count;
    }
  };
  const pieces = Math.ceil(buffer.length / PIECE_BYTES);
  await Promise.all(
    Array.from({ length: pieces }, (_, index) =>
      readPiece(index * PIECE_BYTES, Math.min(buffer.length, (index + 1) * PIECE_BYTES)),
    ),
  );
}

export function sftpDriver(server: SftpServer): StoreDriver {
  const lease = sftpLink(server);
  const using: Using = async (attempt, work) => {
    const held = await lease(attempt);
    return work(held).finally(held.release);
  };
  return {
    bucket: server.origin,
    signInAdvice:
      'Check the user and the "password", "privateKey" or "agent" in "credentials", and that the user may go there.',
    listsFlat: false,
    formatUrl: (key) => `${server.origin}/${encodePath(key)}`,
    async withClient(work, send) {
      const { sftp, release } = await send(lease);
      // The socket alone would let the process exit in the middle of the work.
      const keepAlive = setInterval(() => {}, 2 ** 30);
      try {
        return await work(sftp);
      } finally {
        clearInterval(keepAlive);
        release();
      }
    },
    classifyError,
    list: ({ prefix }, attempt) => using(attempt, (held) => listFolder(held, prefix)),
    async stat(key, attempt) {
      const stats = await using(attempt, ({ ask }) => statsOf(ask, key));
      return stats?.isFile() ? entryOf(key, stats) : undefined;
    },
    async *read({ key, version }, { start, end }, attempt) {
      const { ask, discard, release } = await lease(attempt);
      let handle: Buffer | undefined;
      try {
        const opened = (handle = await ask<Buffer>((sftp, done) => sftp.open(pathOf(key), 'r', done)));
        for (let at = start; at < end;) {
          const block = Buffer.allocUnsafe(Math.min(end - at, PIECE_BYTES * PIECES_AT_ONCE));
          await readInto(ask, opened, block, at);
          // After every block, so that no byte of a newer version is handed on.
          if (entryOf(key, await ask<Stats>((sftp, done) => sftp.fstat(opened, done))).version !== version)
            throw new StoreError('precondition', 'another size or time');
          at += block.length;
          yield block;
        }
      } finally {
        if (handle) discard(handle);
        release();
      }
    },
    ...writingFiles(using),
    copy: async () => false,
    delete: (key, attempt) => using(attempt, ({ ask }) => ask((sftp, done) => sftp.unlink(pathOf(key), done))),
    removeIfEmpty: (folder, attempt) =>
      using(attempt, ({ ask }) =>
        ask((sftp, done) => sftp.rmdir(pathOf(folder), done)).then(
          () => true,
          () => false,
        ),
      ),
  };
}
