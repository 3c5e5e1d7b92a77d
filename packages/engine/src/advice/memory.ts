import { formatBytes, type Advice, type Trace, type TraceSpan } from '@millrace/core';
import { count, sharesSpans } from './rule.js';

const MIB = 2 ** 20;
/** Past this share of the container's memory, one more page may get the process killed. */
const CONTAINER_SHARE = 0.9;
/** A run that added less of the ceiling than this is a guest in a process that was large already. */
const MIN_GROWTH_SHARE = 0.25;
const LARGE_PAGE_ROWS = 10_000;

const quantity = (bytes: number): string => `'${Math.floor(bytes / MIB)}Mi'`;

function changeInExtract(trace: Trace, span: TraceSpan): string | undefined {
  const resource = trace.resources?.find(({ name }) => name === span.resource);
  if (!resource || sharesSpans(trace)) return undefined;
  const { counts, extractParallelism, largestPageRows } = resource;
  if (counts.parallelized && extractParallelism > 1)
    return `Set extractParallelism: ${Math.floor(extractParallelism / 2)}, so that fewer pages are held at once.`;
  // Millrace's own readers size what they hold by the budget, until user code is to see the rows.
  if (counts.filesRead && !counts.stepFiles)
    return counts.stepPages
      ? 'Give the reader a smaller chunkSize, so that your code holds fewer rows at once.'
      : undefined;
  if (largestPageRows < LARGE_PAGE_ROWS) return undefined;
  return `Yield pages of about 1,000 rows from a generator: it gave ${count(largestPageRows)} at once, and a page is held whole.`;
}

function changeInLoad({ destination, settings }: Trace): string | undefined {
  if (destination.startsWith('duckdb::memory:'))
    return "Give duckdb() a file: ':memory:' keeps the tables in the process.";
  return Number(settings.loadWorkers) > 1 ? 'Set loadWorkers: 1, since each worker has buffers of its own.' : undefined;
}

/** A run that stays inside `memoryLimit` and well inside its container is healthy, however much of that it uses. */
export function highMemory(trace: Trace): Advice[] {
  const limit = Number(trace.settings.memoryLimit);
  const container = trace.container?.memoryBytes ?? Infinity;
  const ceiling = Math.min(limit, container * CONTAINER_SHARE);
  // Freed memory goes back slowly, so the first stage past the ceiling is the cause and the later ones only inherit it.
  const span = trace.spans.find(({ peakMemoryBytes }) => peakMemoryBytes > ceiling);
  if (!span || span.peakMemoryBytes - trace.samples[0]!.memoryBytes < ceiling * MIN_GROWTH_SHARE) return [];
  const what = sharesSpans(trace) ? 'the resources' : `"${span.resource}"`;
  const isLoad = span.stage === 'load';
  const bound =
    ceiling === limit ? `the memoryLimit of ${formatBytes(limit)}` : `the container's ${formatBytes(container)}`;
  const lower =
    ceiling < limit
      ? `Set memoryLimit: ${quantity(Math.max(256 * MIB, container * 0.75))}: at ${formatBytes(limit)} it plans for more than the container has.`
      : undefined;
  const raise = `Set memoryLimit: ${quantity(trace.pod.memoryBytes * 0.75)}, in a container of ${quantity(trace.pod.memoryBytes)}, unless your own code keeps rows that it could let go.`;
  return [
    {
      kind: isLoad ? 'memory-in-load' : 'memory-in-extract',
      resource: span.resource,
      finding: `Memory rose to ${formatBytes(span.peakMemoryBytes)} while ${isLoad ? 'loading' : 'extracting'} ${what}, against ${bound}.`,
      change: (isLoad ? (lower ?? changeInLoad(trace)) : (changeInExtract(trace, span) ?? lower)) ?? raise,
    },
  ];
}
