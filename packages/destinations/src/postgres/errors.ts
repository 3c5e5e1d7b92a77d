import { errorMessage, PipelineError, systemErrorCode, type ErrorCode } from '@millrace/core';

/** The connection broke, or never came about. */
export class ConnectionLost extends Error {}

/** The pipeline's lock is held by a session that is at work, which may be what is left of a run that was killed. */
export class LockBusy extends PipelineError {}

/** Connections, serialization, deadlock, too many clients, lock timeout, and a server that is stopping or starting. */
const TRANSIENT_STATES = /^(?:08(?!P01)...|40001|40P01|53300|55P03|57P0[1235])$/;
const TRANSIENT_SYSTEM_CODES = [
  'ECONNREFUSED',
  'ECONNRESET',
  'EPIPE',
  'ETIMEDOUT',
  'EAI_AGAIN',
  'EHOSTUNREACH',
  'ENETUNREACH',
];

/** Whether the server sent it. Its `code` is then an SQLSTATE. */
export const isFromServer = (
  error: unknown,
): error is Error & { code: string; severity: string; detail?: string; hint?: string } =>
  error instanceof Error && 'severity' in error;

export function isTransient(error: unknown): boolean {
  if (error instanceof LockBusy || error instanceof ConnectionLost) return true;
  if (error instanceof PipelineError) return isTransient(error.cause);
  return isFromServer(error)
    ? TRANSIENT_STATES.test(error.code)
    : TRANSIENT_SYSTEM_CODES.includes(systemErrorCode(error) ?? '');
}

const VIEW_CURE = 'Drop the view, run again, and then make the view anew.';

/** By SQLSTATE and, where that says too little, the routine that raised it. Messages may be in any language. */
const CURES: Readonly<Record<string, readonly [ErrorCode, string]>> = {
  '28000': ['ACCESS_DENIED', "Check the URL's user, and that pg_hba.conf lets it in with or without TLS."],
  '28P01': ['ACCESS_DENIED', "Check the URL's user and password."],
  '42501': [
    'ACCESS_DENIED',
    "A load needs to own its tables, CREATE on the dataset's schema, and TEMPORARY on the database. Making a new dataset needs CREATE on the database.",
  ],
  '3D000': ['DESTINATION_FAILED', 'Create the database first, or name another in the URL.'],
  '53100': ['DISK_FULL', 'Nothing was changed. Free some space on the Postgres server, and run again.'],
  '54000 RelationGetBufferForTuple': [
    'LIMIT_EXCEEDED',
    'A row must fit in one Postgres page, where each number or time takes up to 8 bytes and each long text 18. Load fewer columns, or lower "maxTableNesting" so that objects stay JSON.',
  ],
  '0A000 RememberAllDependentForRebuilding': ['DESTINATION_FAILED', VIEW_CURE],
  '0A000 ATExecAlterColumnType': ['DESTINATION_FAILED', VIEW_CURE],
  '2BP01': ['DESTINATION_FAILED', 'Drop what depends on it first.'],
};

const sentence = (text: string): string => text.split('\n')[0]!.replace(/\.?$/, '.');

/** `action` completes "Cannot …". */
export function failureTo(action: string, error: unknown): PipelineError {
  if (error instanceof PipelineError) return error;
  // Failing at each of a host's addresses gives an error with a code and no words.
  const problem = `Cannot ${action}: ${sentence(errorMessage(error) || (systemErrorCode(error) ?? 'no answer'))}`;
  if (!isFromServer(error)) return new PipelineError('DESTINATION_FAILED', problem, { cause: error });
  const [code, cure] = CURES[`${error.code} ${String(Reflect.get(error, 'routine'))}`] ??
    CURES[error.code] ?? ['DESTINATION_FAILED', error.hint];
  return new PipelineError(code, [problem, error.detail && sentence(error.detail), cure].filter(Boolean).join(' '), {
    cause: error,
  });
}
