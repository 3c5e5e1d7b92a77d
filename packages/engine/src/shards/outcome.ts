import { PipelineError, type RunReport } from '@millrace/core';
import { toRunError } from '../run/failure.js';
import { Recorder } from '../run/recorder.js';
import type { StoredFailure, Tally } from './documents.js';

/** How a distributed run ended. `fatal` is what stopped all of it. */
export interface Outcome {
  readonly tally?: Tally;
  readonly fatal?: StoredFailure;
}

export const emptyTally = (): Tally => ({
  recorded: new Recorder([], () => {}).report(),
  peakMemoryBytes: 0,
  peakStorageBytes: 0,
  failures: [],
  emptied: [],
});

/** The report, and what a local run would have rejected with. */
export function concludeRun({ tally = emptyTally(), fatal }: Outcome): { report: RunReport; error?: PipelineError } {
  const { recorded, peakMemoryBytes, peakStorageBytes } = tally;
  const report = { ...recorded, peakMemoryBytes, peakStorageBytes, advice: [] };
  if (fatal) return { report, error: new PipelineError(fatal.code, fatal.message, { report }) };
  const failures = tally.failures.map(({ resource, code, message }) => ({
    resource,
    error: new PipelineError(code, message),
  }));
  return failures.length > 0 ? { report, error: toRunError(failures, report) } : { report };
}
