// The file's own lock keeps other processes out and dies with its holder. The marks beside it only say who holds it, and why.
import { errorMessage, PipelineError, type ConnectOptions } from '@millrace/core';
import { readFileSync, statSync } from 'node:fs';
import { alreadyRunning, runKey } from '../sql/runs.js';

/** Reopening takes milliseconds, so an older mark is a dead run's. */
const REOPENING_MARK_MS = 4000;

export class FileBusy extends PipelineError {}

/** Tells a process that finds the file locked whether to wait. */
export const runMarkOf = (path: string, options: ConnectOptions): string => `${path}.${runKey(options)}.run`;

export const reopeningMarkOf = (path: string): string => `${path}.reopening`;

export const isBeingReopened = (path: string): boolean =>
  Math.abs(Date.now() - (statSync(reopeningMarkOf(path), { throwIfNoEntry: false })?.mtimeMs ?? 0)) < REOPENING_MARK_MS;

export const isLocked = (error: unknown): boolean =>
  /Could not set lock|already open|being used by another process/i.test(errorMessage(error));

function isMarkedBy(mark: string, pid: string | undefined): boolean {
  try {
    return readFileSync(mark, 'utf8') === pid;
  } catch {
    return false;
  }
}

/** `cause` is DuckDB's error, if it gave one. */
export function heldElsewhere(path: string, options: ConnectOptions, cause?: unknown): PipelineError {
  const holder = /\(PID (\d+)\)/.exec(errorMessage(cause))?.[1];
  const where = `another process${holder ? ` (PID ${holder})` : ''}`;
  if (options.access === 'write' && isMarkedBy(runMarkOf(path, options), holder)) return alreadyRunning(options, where);
  const text = `${path} is open in ${where}, such as a pipeline or a SQL client. DuckDB lets one process at a time write a file. Wait for it to end, or close it.`;
  return new FileBusy(options.access === 'write' ? 'ALREADY_RUNNING' : 'DESTINATION_FAILED', text, { cause });
}
