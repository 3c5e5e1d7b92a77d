// The tables that Millrace works with in a dataset. `describe` shows none of them.
import { randomBytes } from 'node:crypto';

export const JOURNAL_TABLE = '_mr_journal';
export const HEAD_TABLE = '_mr_journal_head';
export const ATTACHMENTS_TABLE = '_mr_journal_texts';
export const ATTEMPT_PREFIX = '_mr_attempt_';
export const FILES_PREFIX = '_mr_files_';
export const DROP_PREFIX = '_mr_drop_';

export const isWorkTable = (name: string): boolean =>
  [JOURNAL_TABLE, ATTEMPT_PREFIX, FILES_PREFIX, DROP_PREFIX].some((prefix) => name.startsWith(prefix));

export const attemptPrefix = (attemptId: string): string => `${ATTEMPT_PREFIX}${attemptId}__`;
export const parseAttemptId = (table: string): string => table.slice(ATTEMPT_PREFIX.length, table.lastIndexOf('__'));

export const newToken = (): string => randomBytes(8).toString('hex');
