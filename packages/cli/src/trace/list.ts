import { formatCount, type Trace } from '@millrace/core';
import { alignRows } from '../output/table.js';
import { countRows } from './figures.js';
import { formatDuration, formatSize } from './format.js';
import { omissionLine } from './layout.js';

export interface RunOverview extends Pick<
  Trace,
  'runId' | 'startedAt' | 'seconds' | 'peakMemoryBytes' | 'peakStorageBytes'
> {
  rows: number;
  failures: number;
  advice: number;
}

export function summarizeRun(trace: Trace): RunOverview {
  const { runId, startedAt, seconds, peakMemoryBytes, peakStorageBytes, failures, advice } = trace;
  return {
    runId,
    startedAt,
    seconds,
    rows: countRows(trace),
    peakMemoryBytes,
    peakStorageBytes,
    failures: failures.length,
    advice: advice.length,
  };
}

function describeResult({ failures, advice }: RunOverview): string {
  if (failures > 0) return 'failed';
  return advice > 0 ? 'has advice' : 'ok';
}

/** There is no column for the start time, since a run's id begins with it. */
export function listLines(runs: readonly RunOverview[], older: number): string[] {
  const rows = runs.map((run) => [
    run.runId,
    formatDuration(run.seconds),
    formatCount(run.rows),
    formatSize(run.peakMemoryBytes),
    formatSize(run.peakStorageBytes),
    describeResult(run),
  ]);
  return [
    ...alignRows([['run', 'time', 'rows', 'memory', 'scratch', 'result'], ...rows], { right: [1, 2, 3, 4] }),
    ...omissionLine(0, older, 'older'),
  ];
}
