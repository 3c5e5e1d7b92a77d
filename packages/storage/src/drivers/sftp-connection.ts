import { setMaxListeners } from 'node:events';
import type { SFTPWrapper } from 'ssh2';
import { StoreError } from '../remote/errors.js';
import type { RequestAttempt } from '../remote/attempt.js';
import type { SftpServer } from './sftp-address.js';
import { openSession, type SshSession } from './ssh.js';

const IDLE_MS = 10_000;

/** Makes one SFTP request, as in `call((sftp, done) => sftp.stat(path, done))`. */
export type SftpCall = <Result = void>(
  request: (sftp: SFTPWrapper, done: (error?: Error | null, result?: Result) => void) => void,
) => Promise<Result>;

/** One attempt's use of the shared connection. */
export interface SftpLease {
  readonly sftp: SFTPWrapper;
  readonly call: SftpCall;
  /** Closes a file or folder without waiting, also after the attempt was stopped. */
  readonly closeHandle: (handle: Buffer) => void;
  readonly release: () => void;
}

/**
 * Gives a function that lends the one connection to a server.
 * It is made on demand, and closed once nobody has used it for a while.
 */
export function sharedSftpConnection(server: SftpServer): (attempt: RequestAttempt) => Promise<SftpLease> {
  let current: Promise<SshSession> | undefined;
  let leases = 0;
  let idleTimer: NodeJS.Timeout | undefined;

  function getSession({ signal }: RequestAttempt): Promise<SshSession> {
    if (current) return current;
    const opening = openSession(server, signal).then((session) => {
      session.lost.throwIfAborted();
      setMaxListeners(0, session.lost);
      session.lost.addEventListener('abort', () => (current = undefined));
      return session;
    });
    opening.catch(() => (current = undefined));
    current = opening;
    return opening;
  }

  async function closeIfUnused(): Promise<void> {
    const session = await current?.catch(() => undefined);
    if (leases === 0) session?.close();
  }

  return async (attempt) => {
    const session = await getSession(attempt);
    const { sftp, lost } = session;
    // All requests share the connection, so one that stalls means that it is dead.
    const onStop = (): void => {
      const hasStalled = attempt.signal.reason instanceof StoreError;
      if (hasStalled) session.close();
    };
    attempt.signal.addEventListener('abort', onStop);
    leases++;
    clearTimeout(idleTimer);
    return {
      sftp,
      call: (request) =>
        new Promise((resolve, reject) => {
          lost.throwIfAborted();
          attempt.signal.throwIfAborted();
          const onLost = (): void => reject(lost.reason);
          request(sftp, (error, result) => {
            lost.removeEventListener('abort', onLost);
            attempt.touch();
            // Only an error that the server sent has a code.
            if (error) reject('code' in error ? error : new StoreError('transient', 'the connection was lost'));
            else resolve(result!);
          });
          lost.addEventListener('abort', onLost);
        }),
      closeHandle(handle) {
        if (!lost.aborted) sftp.close(handle, () => {});
      },
      release() {
        attempt.signal.removeEventListener('abort', onStop);
        leases--;
        if (leases === 0) idleTimer = setTimeout(() => void closeIfUnused(), IDLE_MS).unref();
      },
    };
  };
}
