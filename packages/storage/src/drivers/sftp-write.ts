import type { Stats } from 'ssh2';
import { forEachConcurrently } from '../concurrency.js';
import { contentChunks, splitIntoParts } from '../content.js';
import { parentFolder, unfinishedName } from '../names.js';
import { ignoreAbsent, type StoreDriver, type StoreErrorKind, type UploadBody } from '../remote/driver.js';
import type { RequestAttempt, SendRequest } from '../remote/requests.js';
import type { Ask, Lease } from './sftp-link.js';

/** Requests of this size go out side by side, which hides the round trips. */
export const PIECE_BYTES = 128 << 10;
export const PIECES_AT_ONCE = 8;
const FOLDER_TRIES = 5;
const STATUSES: Record<number, StoreErrorKind> = { 2: 'absent', 3: 'denied' };

export type Using = <Result>(attempt: RequestAttempt, work: (lease: Lease) => Promise<Result>) => Promise<Result>;

export const classifyError = (error: unknown): StoreErrorKind => STATUSES[(error as { code: number }).code] ?? 'other';
export const pathOf = (key: string): string => (key.startsWith('~/') ? `.${key.slice(1)}` : `/${key}`);
export const statsOf = (ask: Ask, key: string): Promise<Stats | undefined> =>
  ask<Stats>((sftp, done) => sftp.stat(pathOf(key), done)).catch(ignoreAbsent(classifyError));

/** ssh2 throws so when the server does not offer one of OpenSSH's extensions. */
const isUnoffered = (error: unknown): boolean => error instanceof Error && error.message.includes('does not support');

async function makeFolder(ask: Ask, folder: string): Promise<void> {
  const key = folder.slice(0, -1);
  if (key === '' || key === '~' || (await statsOf(ask, key))) return;
  await makeFolder(ask, parentFolder(key));
  // Another writer may have been quicker. If it is still missing, opening the file says so.
  await ask((sftp, done) => sftp.mkdir(pathOf(key), done)).catch((error: unknown) =>
    classifyError(error) === 'denied' ? Promise.reject(error) : undefined,
  );
}

async function openNew(ask: Ask, key: string): Promise<Buffer> {
  for (let tries = 1; ; tries++) {
    try {
      return await ask<Buffer>((sftp, done) => sftp.open(pathOf(key), 'w', done));
    } catch (error) {
      if (classifyError(error) !== 'absent' || tries === FOLDER_TRIES) throw error;
      await makeFolder(ask, parentFolder(key));
    }
  }
}

/** `write` and `create` fill a hidden file, and rename it once it is whole. */
export function writingFiles(using: Using): Pick<StoreDriver, 'write' | 'create'> {
  async function publish<Result>(
    key: string,
    upload: UploadBody,
    send: SendRequest,
    place: (ask: Ask, unfinished: string, isRetry: boolean) => Promise<Result>,
  ): Promise<Result> {
    const tried: string[] = [];
    let hasMoved = false;
    async function fill({ ask, discard }: Lease): Promise<string> {
      // A new name each time, since a dead connection's last writes may still land.
      const unfinished = parentFolder(key) + unfinishedName();
      tried.push(unfinished);
      const handle = await openNew(ask, unfinished);
      try {
        await forEachConcurrently(
          splitIntoParts(upload.chunks(), upload.size, PIECE_BYTES),
          PIECES_AT_ONCE,
          async (piece, index) => {
            if (piece.length > 0)
              await ask((sftp, done) => sftp.write(handle, piece, 0, piece.length, index * PIECE_BYTES, done));
          },
        );
        await ask((sftp, done) => sftp.ext_openssh_fsync(handle, done)).catch((error: unknown) =>
          isUnoffered(error) ? undefined : Promise.reject(error),
        );
      } catch (error) {
        discard(handle);
        throw error;
      }
      await ask((sftp, done) => sftp.close(handle, done));
      return unfinished;
    }
    try {
      const unfinished = await send((attempt) => using(attempt, fill));
      let tries = 0;
      const result = await send((attempt) => using(attempt, ({ ask }) => place(ask, unfinished, tries++ > 0)));
      hasMoved = result !== false;
      return result;
    } finally {
      for (const stray of hasMoved ? tried.slice(0, -1) : tried) {
        await send((attempt) => using(attempt, ({ ask }) => ask((sftp, done) => sftp.unlink(pathOf(stray), done))), {
          isCleanUp: true,
        }).catch(() => {});
      }
    }
  }

  /** The protocol's own rename fails if the name is taken. OpenSSH makes it with link(2), which is atomic. */
  const renameIfFree = (ask: Ask, from: string, to: string): Promise<void> =>
    ask((sftp, done) => sftp.rename(pathOf(from), pathOf(to), done));

  return {
    write: (key, upload, send) =>
      publish(key, upload, send, async (ask, unfinished, isRetry) => {
        if (isRetry && !(await statsOf(ask, unfinished)) && (await statsOf(ask, key))?.size === upload.size) return;
        await ask((sftp, done) => sftp.ext_openssh_rename(pathOf(unfinished), pathOf(key), done)).catch(
          async (error: unknown) => {
            if (!isUnoffered(error)) throw error;
            await ask((sftp, done) => sftp.unlink(pathOf(key), done)).catch(ignoreAbsent(classifyError));
            await renameIfFree(ask, unfinished, key);
          },
        );
      }),
    create: (key, bytes, send) =>
      publish(
        key,
        { size: bytes.length, chunks: () => contentChunks(bytes) },
        send,
        async (ask, unfinished, isRetry) => {
          // Looking first also guards against servers whose rename overwrites.
          if (await statsOf(ask, key)) {
            // A rename whose answer was lost has taken the hidden file away, and left these bytes.
            return (
              isRetry &&
              !(await statsOf(ask, unfinished)) &&
              bytes.equals(await ask<Buffer>((sftp, done) => sftp.readFile(pathOf(key), done)))
            );
          }
          return renameIfFree(ask, unfinished, key).then(
            () => true,
            async (error: unknown) => ((await statsOf(ask, key)) ? false : Promise.reject(error)),
          );
        },
      ),
  };
}
