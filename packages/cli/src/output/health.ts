// `status --max-age`, and the runs that `status` lists.
import { pluralize, type RunRecord } from '@millrace/core';
import type { StoredStatus } from '@millrace/engine/manage';
import { formatDuration, formatInstant } from '../trace/format.js';
import { alignRows } from './table.js';
import { indented } from './text.js';

/** Says why a pipeline is failing or stale. A healthy one has no problems. */
export function listProblems({ runs: [lastRun], lastLoadedAt }: StoredStatus, maxAgeMs: number): string[] {
  const problems: string[] = [];
  // A run that is still going may have loaded since.
  if (lastRun?.error && !(lastLoadedAt && lastLoadedAt > lastRun.finishedAt))
    problems.push(`Its run at ${formatInstant(lastRun.startedAt.toISOString())} failed, and none has loaded since.`);
  const ageMs = lastLoadedAt && Date.now() - lastLoadedAt.getTime();
  if (ageMs === undefined) problems.push('It has not loaded.');
  else if (ageMs > maxAgeMs)
    problems.push(`It last loaded ${formatDuration(ageMs / 1000)} ago, which is more than --max-age.`);
  return problems;
}

export function runLines(runs: readonly RunRecord[]): string[] {
  const cells = runs.map(({ startedAt, finishedAt, status, rows }) => [
    formatInstant(startedAt.toISOString()),
    status,
    pluralize(rows, 'row'),
    formatDuration((finishedAt.getTime() - startedAt.getTime()) / 1000),
  ]);
  return alignRows(cells, { right: [2, 3] }).flatMap((line, index) => [
    line,
    ...indented(runs[index]?.error?.message.split('\n') ?? []),
  ]);
}
