// Advice on work that every run does again. One run cannot show that, so these rules also read the two runs before it.
import { formatBytes, type Advice, type Trace, type TraceResource, type TraceTable } from '@millrace/core';
import { count, MANY_BYTES, MANY_ROWS, percent, sum, type TraceHistory } from './rule.js';

const EARLIER_RUNS = 2;
/** How much of a run's work the earlier ones must have done too. */
const SAME_SHARE = 0.8;

const findTables = ({ tables }: Trace, resource: string): TraceTable[] =>
  tables.filter((table) => table.resource === resource);
const findReplacedTables = (trace: Trace, resource: string): TraceTable[] =>
  findTables(trace, resource).filter(({ disposition }) => disposition === 'replace');
const findResource = ({ resources }: Trace, name: string): TraceResource | undefined =>
  resources?.find((resource) => resource.name === name);
const hasFailed = ({ failures, pipeline }: Trace, name: string): boolean =>
  failures.some(({ resource }) => resource === name || resource === pipeline);

/** Returns the latest earlier runs in which the resource succeeded, or none if there are too few. */
async function earlierRuns(name: string, history: TraceHistory): Promise<Trace[]> {
  const runs: Trace[] = [];
  for await (const trace of history()) {
    if (!findResource(trace, name) || hasFailed(trace, name)) continue;
    runs.push(trace);
    if (runs.length === EARLIER_RUNS) return runs;
  }
  return [];
}

function filesReread(
  trace: Trace,
  { name, counts: { bytesRead = 0 }, fileDays }: TraceResource,
  earlier: readonly Trace[],
): Advice | undefined {
  const seen = earlier.map((run) => new Set(findResource(run, name)?.fileDays.map(String)));
  const rereadBytes = sum(
    fileDays.filter((entry) => seen.every((days) => days.has(String(entry)))),
    ([, bytes]) => bytes,
  );
  if (rereadBytes < MANY_BYTES || rereadBytes < sum(fileDays, ([, bytes]) => bytes) * SAME_SHARE) return undefined;
  const skip = 'set incremental: true on filesystem()';
  const keepsOldRows = findTables(trace, name).every(
    ({ disposition }) => disposition === 'append' || disposition === 'merge',
  );
  return {
    kind: 'files-reread',
    resource: name,
    finding:
      `"${name}" read ${formatBytes(bytesRead)} of files, and ${percent(rereadBytes / bytesRead)} of that is ` +
      `unchanged and was read by the last ${EARLIER_RUNS} runs too.`,
    change: keepsOldRows
      ? `To read each once, ${skip}.`
      : `To read each once, use writeDisposition: 'append' or 'merge', and ${skip}.`,
  };
}

function largeReplace(trace: Trace, { name }: TraceResource, earlier: readonly Trace[]): Advice | undefined {
  const tables = findReplacedTables(trace, name);
  const [root] = tables;
  if (!root) return undefined;
  const rows = sum(tables, (table) => table.rows);
  if (rows < MANY_ROWS && sum(tables, (table) => table.bytes) < MANY_BYTES) return undefined;
  if (earlier.some((run) => sum(findReplacedTables(run, name), (table) => table.rows) < rows * SAME_SHARE))
    return undefined;
  return {
    kind: 'large-replace',
    resource: name,
    finding:
      `"${name}" replaced all ${count(rows)} rows of "${root.name}", ` + `as it did in the last ${EARLIER_RUNS} runs.`,
    change: "Load only what changed: use writeDisposition: 'merge' with a primaryKey and incremental: { cursor }.",
  };
}

export async function repeatedWork(trace: Trace, history: TraceHistory): Promise<Advice[]> {
  if (trace.refresh) return [];
  const advice: Advice[] = [];
  for (const resource of trace.resources ?? []) {
    const tables = findTables(trace, resource.name);
    const bytes = Math.max(
      resource.counts.bytesRead ?? 0,
      sum(tables, (table) => table.bytes),
    );
    const isLarge = bytes >= MANY_BYTES || sum(tables, (table) => table.rows) >= MANY_ROWS;
    // A table that was not there needs all its rows, whatever earlier runs read.
    if (!isLarge || hasFailed(trace, resource.name) || tables.some(({ isNew, parent }) => isNew && !parent)) continue;
    const earlier = await earlierRuns(resource.name, history);
    if (earlier.length === 0) continue;
    const piece = filesReread(trace, resource, earlier) ?? largeReplace(trace, resource, earlier);
    if (piece) advice.push(piece);
  }
  return advice;
}
