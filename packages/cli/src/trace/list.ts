import type { Trace } from '@millrace/core';
import { alignRows } from '../output/table.js';
import { rowsOf } from './figures.js';
import { count, duration, size } from './format.js';
import { leftOut } from './layout.js';

export interface Overview extends Pick<
  Trace,
  'runId' | 'startedAt' | 'seconds' | 'peakMemoryBytes' | 'peakStorageBytes'
> {
  rows: number;
  failures: number;
  advice: number;
}

export function overviewOf(trace: Trace): Overview {
  const { runId, startedAt, seconds, peakMemoryBytes, peakStorageBytes, failures, advice } = trace;
  return {
    runId,
    startedAt,
    seconds,
    rows: rowsOf(trace),
    peakMemoryBytes,
    peakStorageBytes,
    failures: failures.length,
    advice: advice.length,
  };
}

/** An id begins with the time of its run, which so needs no column. */
export function listLines(runs: readonly Overview[], older: number): string[] {
  const rows = runs.map((run) => [
    run.runId,
    duration(run.seconds),
    count(run.rows),
    size(run.peakMemoryBytes),
    size(run.peakStorageBytes),
    run.failures ? 'failed' : run.advice ? 'has advice' : 'ok',
  ]);
  return [
    ...alignRows([['run', 'time', 'rows', 'memory', 'scratch', 'result'], ...rows], { right: [1, 2, 3, 4] }),
    ...leftOut(0, older, 'older'),
  ];
}
