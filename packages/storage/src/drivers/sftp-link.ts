import { setMaxListeners } from 'node:events';
import type { SFTPWrapper } from 'ssh2';
import { StoreError } from '../remote/driver.js';
import type { RequestAttempt } from '../remote/requests.js';
import type { SftpServer } from './sftp-address.js';
import { openSession, type Session } from './ssh.js';

const IDLE_MS = 10_000;

/** Makes one SFTP request, as in `ask((sftp, done) => sftp.stat(path, done))`. */
export type Ask = <Result = void>(
  request: (sftp: SFTPWrapper, done: (error?: Error | null, result?: Result) => void) => void,
) => Promise<Result>;

export interface Lease {
  readonly sftp: SFTPWrapper;
  readonly ask: Ask;
  /** Closes a file or folder without waiting, also after the attempt was stopped. */
  readonly discard: (handle: Buffer) => void;
  readonly release: () => void;
}

/** Gives a function that lends the one connection to a server. It is made on demand, and closed once nobody has used it for a while. */
export function sftpLink(server: SftpServer): (attempt: RequestAttempt) => Promise<Lease> {
  let current: Promise<Session> | undefined;
  let leases = 0;
  let idle: NodeJS.Timeout | undefined;

  function sessionFor({ signal }: RequestAttempt): Promise<Session> {
    if (current) return current;
    const opening = openSession(server, signal).then((session) => {
      session.lost.throwIfAborted();
      setMaxListeners(0, session.lost);
      session.lost.addEventListener('abort', () => (current = undefined));
      return session;
    });
    opening.catch(() => (current = undefined));
    return (current = opening);
  }

  return async (attempt) => {
    const session = await sessionFor(attempt);
    const { sftp, lost } = session;
    // All requests share the connection, so one that stalls means that it is dead.
    const onStop = (): void => (attempt.signal.reason instanceof StoreError ? session.close() : undefined);
    attempt.signal.addEventListener('abort', onStop);
    leases++;
    clearTimeout(idle);
    return {
      sftp,
      ask: (request) =>
        new Promise((resolve, reject) => {
          lost.throwIfAborted();
          attempt.signal.throwIfAborted();
          const onLost = (): void => reject(lost.reason);
          request(sftp, (error, result) => {
            lost.removeEventListener('abort', onLost);
            attempt.touch();
            // Only an answer from the server has a status.
            if (error) reject('code' in error ? error : new StoreError('transient', 'the connection was lost'));
            else resolve(result!);
          });
          lost.addEventListener('abort', onLost);
        }),
      discard(handle) {
        if (!lost.aborted) sftp.close(handle, () => {});
      },
      release() {
        attempt.signal.removeEventListener('abort', onStop);
        if (--leases === 0)
          idle = setTimeout(
            () =>
              void current?.then(
                (last) => leases === 0 && last.close(),
                () => {},
              ),
            IDLE_MS,
          ).unref();
      },
    };
  };
}
