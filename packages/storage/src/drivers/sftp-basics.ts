// What reading and writing over SFTP have in common.
import type { Stats } from 'ssh2';
import type { RequestAttempt } from '../remote/attempt.js';
import { ignoreAbsent, type StoreErrorKind } from '../remote/errors.js';
import type { SftpCall, SftpLease } from './sftp-connection.js';

/** Requests of this size go out side by side, which hides the round trips. */
export const BLOCK_BYTES = 128 << 10;
export const BLOCKS_AT_ONCE = 8;

/** The protocol's NO_SUCH_FILE and PERMISSION_DENIED. */
const ERROR_KINDS_BY_STATUS: Record<number, StoreErrorKind> = { 2: 'absent', 3: 'denied' };

export type WithLease = <Result>(
  attempt: RequestAttempt,
  work: (lease: SftpLease) => Promise<Result>,
) => Promise<Result>;

export const classifyError = (error: unknown): StoreErrorKind =>
  ERROR_KINDS_BY_STATUS[(error as { code: number }).code] ?? 'other';

/** A key that starts with `~/` is relative to the user's home, where a session starts. */
export const toSftpPath = (key: string): string => (key.startsWith('~/') ? `.${key.slice(1)}` : `/${key}`);

export const statIfExists = (call: SftpCall, key: string): Promise<Stats | undefined> =>
  call<Stats>((sftp, done) => sftp.stat(toSftpPath(key), done)).catch(ignoreAbsent(classifyError));
