import { errorMessage, PipelineError, systemErrorCode } from '@millrace/core';
import { isTransientSocketError } from '@millrace/network';

/** ClickHouse's error codes that Millrace acts on. */
export const CODES = {
  noSuchColumn: 10,
  tableExists: 57,
  unknownTable: 60,
  unknownDatabase: 81,
  readOnly: 164,
  sameQueryId: 216,
  memoryLimit: 241,
  noSpace: 243,
} as const;

/** UNKNOWN_USER, WRONG_PASSWORD, REQUIRED_PASSWORD, IP_ADDRESS_NOT_ALLOWED, AUTHENTICATION_FAILED. */
const SIGN_IN = [192, 193, 194, 195, 516];
/** SETTING_CONSTRAINT_VIOLATION, ACCESS_DENIED. */
const FORBIDDEN = [452, 497];
/** TOO_MANY_SIMULTANEOUS_QUERIES, SOCKET_TIMEOUT, NETWORK_ERROR, ABORTED, TOO_MANY_PARTS, CANNOT_SCHEDULE_TASK, DEADLOCK_AVOIDED, SERVER_OVERLOADED. */
const PASSING = [202, 209, 210, 236, 252, 439, 473, 745];
/** The client gives neither a code for its own timeout nor the status of a proxy's answer. */
const PASSING_WORDS =
  /^Timeout error|^$|Bad Gateway|Service (Temporarily )?Unavailable|Gateway Time-?out|Too Many Requests/i;

/** Not a `PipelineError`, so that the engine gives it the code of what it was doing, and names the table. */
class ServerFailure extends Error {
  constructor(
    message: string,
    readonly serverCode: number | undefined,
    readonly isTransient: boolean,
    cause: unknown,
  ) {
    super(message, { cause });
  }
}

export const hasCode = (error: unknown, ...codes: readonly number[]): boolean =>
  error instanceof ServerFailure && codes.some((code) => code === error.serverCode);

export const isTransient = (error: unknown): boolean => error instanceof ServerFailure && error.isTransient;

/** Puts what the client threw into words. */
export function translateFailure(cause: unknown, origin: string, username: string): Error {
  const given = systemErrorCode(cause) ?? '';
  const message = errorMessage(cause).trim();
  if (!/^\d+$/.test(given)) {
    const isPassing = given ? isTransientSocketError(cause) : PASSING_WORDS.test(message);
    const problem = `No proper answer came from ClickHouse at ${origin} (${message.replace(/\s+/g, ' ').slice(0, 200) || given || 'it was empty'}).`;
    return new ServerFailure(
      `${problem} Check that it runs, and that "url" is its HTTP interface, usually port 8123 or 8443.`,
      undefined,
      isPassing,
      cause,
    );
  }
  const code = Number(given);
  const says = `ClickHouse says: ${message.slice(0, 1000).replace(/\.?$/, '.')}`;
  if (SIGN_IN.includes(code))
    return new PipelineError(
      'ACCESS_DENIED',
      `ClickHouse at ${origin} refused the sign-in of "${username}". Check "username" and "password".`,
      { cause },
    );
  // Otherwise it is `query` that keeps a statement from writing.
  const isReadOnlyUser = code === CODES.readOnly && message.includes('Cannot modify');
  if (FORBIDDEN.includes(code) || isReadOnlyUser)
    return new PipelineError('ACCESS_DENIED', `${says} Allow that for "${username}", or sign in as another user.`, {
      cause,
    });
  if (code === CODES.noSpace)
    return new PipelineError('DISK_FULL', `${says} Free some space on the server.`, { cause });
  // The server's total is also spent by others' queries.
  return new ServerFailure(
    says,
    code,
    PASSING.includes(code) || (code === CODES.memoryLimit && message.includes('(total)')),
    cause,
  );
}
