// Turns the documents that end a distributed run into the report and the error that its caller gets.
import { PipelineError, type RunReport } from '@millrace/core';
import { toRunError } from '../run/failure.js';
import { Recorder } from '../run/recorder.js';
import type { StoredFailure, RunTotals } from './documents.js';

/** How a distributed run ended. `fatal` is the failure that stopped the whole run, if one did. */
export interface RunOutcome {
  readonly tally?: RunTotals;
  readonly fatal?: StoredFailure;
}

export const emptyTotals = (): RunTotals => ({
  recorded: new Recorder([], () => {}).report(),
  peakMemoryBytes: 0,
  peakStorageBytes: 0,
  failures: [],
  emptied: [],
});

/** Returns the run's report, and the error that a local run would have rejected with. */
export function concludeRun({ tally = emptyTotals(), fatal }: RunOutcome): {
  report: RunReport;
  error?: PipelineError;
} {
  const { recorded, peakMemoryBytes, peakStorageBytes } = tally;
  const report = { ...recorded, peakMemoryBytes, peakStorageBytes, advice: [] };
  if (fatal) return { report, error: new PipelineError(fatal.code, fatal.message, { report }) };
  const failures = tally.failures.map(({ resource, code, message }) => ({
    resource,
    error: new PipelineError(code, message),
  }));
  return failures.length > 0 ? { report, error: toRunError(failures, report) } : { report };
}
