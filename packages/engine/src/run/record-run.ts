// Adds a run to the destination's `_mr_runs`.
import { errorMessage, redact, type ErrorCode, type RunRecord } from '@millrace/core';
import { toRunError } from './failure.js';
import type { Session } from './session.js';

const MAX_MESSAGE_LENGTH = 500;
/** After these, the run must not or cannot write. */
const UNRECORDED_CODES: readonly ErrorCode[] = ['ALREADY_RUNNING', 'DISK_FULL', 'FORMAT_TOO_NEW'];

function shorten(message: string): string {
  // Not every destination can hold a NUL.
  const text = redact(message).replaceAll('\0', '\\u0000');
  return (text.length > MAX_MESSAGE_LENGTH ? `${text.slice(0, MAX_MESSAGE_LENGTH)}…` : text).toWellFormed();
}

/** It writes nothing for a run that had nothing to load, and never fails the run. */
export async function recordRun(startedAt: Date, session: Session): Promise<void> {
  const { client, recorder, settings, store, signal } = session;
  const { failures } = recorder;
  const report = recorder.report();
  if (!client.runs || signal.aborted || report.loadIds.length + failures.length === 0) return;
  if (failures.some(({ error }) => UNRECORDED_CODES.includes(error.code))) return;
  const error = failures.length > 0 ? toRunError(failures) : undefined;
  const run: RunRecord = {
    startedAt,
    finishedAt: new Date(),
    status: error ? 'failed' : 'loaded',
    rows: Object.values(report.tables).reduce((sum, { rows }) => sum + rows, 0),
    error: error && { code: error.code, message: shorten(error.message) },
  };
  try {
    // A package waits if the destination does not answer. Asking it once more would only hold up the error.
    if (error && (await store.list('extracted', 'normalized')).length > 0) return;
    await client.runs.add(run, new Date(Math.max(0, Date.now() - settings.retention)));
  } catch (cause) {
    if (!error)
      recorder.warn(session.pipeline, `The run has loaded, but may be missing from _mr_runs. ${errorMessage(cause)}`);
  }
}
