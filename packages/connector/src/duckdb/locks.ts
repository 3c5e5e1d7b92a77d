// A DuckDB file's own lock keeps other processes out, and is freed when its holder dies. The marker files beside it
// only say who holds it, and why.
import { errorMessage, PipelineError, type ConnectOptions } from '@millrace/core';
import { readFileSync, statSync } from 'node:fs';
import { alreadyRunning, runKey } from '../sql/runs.js';

/** Reopening takes milliseconds, so an older marker was left by a run that died. */
const REOPENING_MARKER_MS = 4000;

/** Another process has the file open, and may close it soon. */
export class FileBusy extends PipelineError {}

/** This marker holds the id of the process that runs the pipeline. A second run of it then fails without waiting. */
export const runMarkerPath = (path: string, options: ConnectOptions): string => `${path}.${runKey(options)}.run`;

/** This marker exists while a run has closed the file only to open it again. */
export const reopeningMarkerPath = (path: string): string => `${path}.reopening`;

export function isBeingReopened(path: string): boolean {
  const marker = statSync(reopeningMarkerPath(path), { throwIfNoEntry: false });
  return marker !== undefined && Math.abs(Date.now() - marker.mtimeMs) < REOPENING_MARKER_MS;
}

/** Whether DuckDB failed to open a file because of its lock. */
export const isLocked = (error: unknown): boolean =>
  /Could not set lock|already open|being used by another process/i.test(errorMessage(error));

function isMarkedBy(markerPath: string, pid: string | undefined): boolean {
  try {
    return readFileSync(markerPath, 'utf8') === pid;
  } catch {
    return false;
  }
}

/** `cause` is DuckDB's error, if it gave one. */
export function fileInUseError(path: string, options: ConnectOptions, cause?: unknown): PipelineError {
  const pid = /\(PID (\d+)\)/.exec(errorMessage(cause))?.[1];
  const holder = pid ? `another process (PID ${pid})` : 'another process';
  const writes = options.access === 'write';
  if (writes && isMarkedBy(runMarkerPath(path, options), pid)) return alreadyRunning(options, holder);
  return new FileBusy(
    writes ? 'ALREADY_RUNNING' : 'DESTINATION_FAILED',
    `${path} is open in ${holder}, such as a pipeline or a SQL client. DuckDB lets one process at a time write a ` +
      'file. Wait for it to end, or close it.',
    { cause },
  );
}
