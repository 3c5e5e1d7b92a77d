import { errorMessage, PipelineError, redactDeep, systemErrorCode } from '@millrace/core';
import type { Address } from './address.js';
import type { Session } from './session.js';

const DATABASES = {
  postgres: { title: 'PostgreSQL', load: async () => (await import('./postgres/session.js')).openPostgres },
  mysql: { title: 'MySQL', load: async () => (await import('./mysql/session.js')).openMysql },
  sqlite: { title: 'SQLite', load: async () => (await import('./sqlite.js')).openSqlite },
} as const;

/** Postgres's codes for a refused sign-in or privilege, and MySQL's. */
const DENIED = /^(?:28...|42501|ER_\w*ACCESS_DENIED\w*)$/;

/** A driver's error as ours. `doing` is such as `Cannot read "orders" from`. */
export function failureOf(address: Address, doing: string, error: unknown, cure: string = ''): PipelineError {
  if (error instanceof PipelineError) return error;
  // A host with several addresses fails with a list of errors, and no message.
  const reason = errorMessage(error instanceof AggregateError ? error.errors[0] : error).replace(/\.?$/, '.');
  const isDenied = DENIED.test(systemErrorCode(error) ?? '');
  const advice = isDenied ? 'Check the user, its password and what it may read.' : cure;
  const message = `${doing} ${DATABASES[address.kind].title} at ${address.label}: ${reason} ${advice}`.trimEnd();
  const failure = new PipelineError(isDenied ? 'ACCESS_DENIED' : 'SOURCE_FAILED', message, { cause: error });
  redactDeep(failure);
  return failure;
}

export async function connect(address: Address, signal: AbortSignal): Promise<Session> {
  try {
    const open = await DATABASES[address.kind].load();
    signal.throwIfAborted();
    return await open(address, signal);
  } catch (error) {
    signal.throwIfAborted();
    const cure =
      address.kind === 'sqlite'
        ? 'Check that "url" names a database file.'
        : 'Check "url", and that the server is running and can be reached.';
    throw failureOf(address, 'Cannot connect to', error, cure);
  }
}
