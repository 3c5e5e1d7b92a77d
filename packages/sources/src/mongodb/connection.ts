import { errorMessage, importPeer, PipelineError, redactDeep } from '@millrace/connector';
import type { Db, MongoClient } from 'mongodb';
import type { MongoAddress } from './address.js';
import { OWNER } from './options.js';

export type Driver = typeof import('mongodb');

/** The server's codes for the errors that are told apart. */
export const SERVER_ERRORS = {
  unauthorized: 13,
  authenticationFailed: 18,
  snapshotTooOld: 239,
  snapshotUnavailable: 246,
  changeStreamHistoryLost: 286,
} as const;

/** The driver's own default is 30 seconds, in which a wrong address looks like a hang. */
const FIND_SERVER_MS = 10_000;

export const hasCode = (error: unknown, ...codes: readonly number[]): boolean =>
  error instanceof Error && 'code' in error && codes.includes(error.code as number);

/** Turns the driver's error into ours. `action` starts the message, as in `Cannot read "orders" from`. */
function wrapDriverError(address: MongoAddress, action: string, error: unknown, advice: string): PipelineError {
  if (error instanceof PipelineError) return error;
  const isDenied = hasCode(error, SERVER_ERRORS.unauthorized, SERVER_ERRORS.authenticationFailed);
  const isBadUrl = error instanceof Error && error.name === 'MongoParseError';
  const otherCode = isBadUrl ? 'INVALID_OPTION' : 'SOURCE_FAILED';
  // A refusal goes on to quote the whole command.
  const reason = errorMessage(error)
    .replace(/ to execute command .*/s, '')
    .replace(/\.?$/, '.');
  // The driver's error is no cause, since its members describe the client and its options.
  const failure = new PipelineError(
    isDenied ? 'ACCESS_DENIED' : otherCode,
    `${action} MongoDB at ${address.label}: ${reason} ${advice}`.trimEnd(),
  );
  redactDeep(failure);
  return failure;
}

export class MongoConnection {
  readonly db: Db;
  /** Closing the client ends the operations that wait for the server. */
  private readonly closeOnAbort = (): void => void this.close();

  private constructor(
    readonly driver: Driver,
    readonly client: MongoClient,
    readonly address: MongoAddress,
    private readonly signal: AbortSignal,
  ) {
    this.db = client.db(address.database);
    signal.addEventListener('abort', this.closeOnAbort);
  }

  static async open(address: MongoAddress, signal: AbortSignal): Promise<MongoConnection> {
    const driver = await importPeer(OWNER, 'mongodb', () => import('mongodb'));
    signal.throwIfAborted();
    const hasTimeout = address.parameters.includes('serverselectiontimeoutms');
    let connection: MongoConnection | undefined;
    try {
      const client = new driver.MongoClient(
        address.url,
        hasTimeout ? {} : { serverSelectionTimeoutMS: FIND_SERVER_MS },
      );
      connection = new MongoConnection(driver, client, address, signal);
      await client.connect();
      return connection;
    } catch (error) {
      await connection?.close();
      signal.throwIfAborted();
      const advice = hasCode(error, SERVER_ERRORS.authenticationFailed)
        ? 'Check the user and its password. If the user is not in the database that "url" names, add ?authSource=admin.'
        : 'Check "url", and that the server is running and can be reached.';
      throw wrapDriverError(address, 'Cannot connect to', error, advice);
    }
  }

  /** Gives the error to throw for one that came while the connection was in use. */
  async explain(action: string, error: unknown): Promise<unknown> {
    if (this.signal.aborted) return this.signal.reason;
    const advice = hasCode(error, SERVER_ERRORS.unauthorized) ? await this.adviseOnPrivileges() : '';
    return wrapDriverError(this.address, action, error, advice);
  }

  async close(): Promise<void> {
    this.signal.removeEventListener('abort', this.closeOnAbort);
    await this.client.close().catch(() => {});
  }

  private async adviseOnPrivileges(): Promise<string> {
    type Status = { authInfo?: { authenticatedUsers: { user: string; db: string }[] } };
    const status: Status = await this.db.command({ connectionStatus: 1 }).catch(() => ({}));
    const [signedIn] = status.authInfo?.authenticatedUsers ?? [];
    if (!signedIn) return 'Give a user and its password in "url".';
    const [home, user, database] = [signedIn.db, signedIn.user, this.address.database].map((name) =>
      JSON.stringify(name),
    );
    return (
      'Have an administrator run: ' +
      `db.getSiblingDB(${home}).grantRolesToUser(${user}, [{ role: "read", db: ${database} }])`
    );
  }
}
