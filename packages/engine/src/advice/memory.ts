// Advice for a run whose memory passed `memoryLimit`, or came near its container's limit.
import { formatBytes, type Advice, type Trace, type TraceSpan } from '@millrace/core';
import { count, sharesSpans } from './rule.js';

const MIB = 2 ** 20;
/** Past this share of the container's memory, one more page may get the process killed. */
const CONTAINER_SHARE = 0.9;
/** If a run added less than this share of the ceiling, the process was already large and the run is not the cause. */
const MIN_GROWTH_SHARE = 0.25;
const LARGE_PAGE_ROWS = 10_000;

const formatQuantity = (bytes: number): string => `'${Math.floor(bytes / MIB)}Mi'`;

function changeInExtract(trace: Trace, span: TraceSpan): string | undefined {
  const resource = trace.resources?.find(({ name }) => name === span.resource);
  if (!resource || sharesSpans(trace)) return undefined;
  const { counts, extractParallelism, largestPageRows } = resource;
  if (counts.parallelized && extractParallelism > 1)
    return `Set extractParallelism: ${Math.floor(extractParallelism / 2)}, so that fewer pages are held at once.`;
  // Millrace's own readers size what they hold by the budget, until user code is to see the rows.
  if (counts.filesRead && !counts.stepFiles) {
    if (!counts.stepPages) return undefined;
    return 'Give the reader a smaller chunkSize, so that your code holds fewer rows at once.';
  }
  if (largestPageRows < LARGE_PAGE_ROWS) return undefined;
  return (
    `Yield pages of about 1,000 rows from a generator: it gave ${count(largestPageRows)} at once, ` +
    `and a page is held whole.`
  );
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
  const [firstSample] = trace.samples;
  if (!span || !firstSample) return [];
  if (span.peakMemoryBytes - firstSample.memoryBytes < ceiling * MIN_GROWTH_SHARE) return [];
  const what = sharesSpans(trace) ? 'the resources' : `"${span.resource}"`;
  const isLoad = span.stage === 'load';
  const bound =
    ceiling === limit ? `the memoryLimit of ${formatBytes(limit)}` : `the container's ${formatBytes(container)}`;
  const lowerLimit =
    ceiling < limit
      ? `Set memoryLimit: ${formatQuantity(Math.max(256 * MIB, container * 0.75))}: ` +
        `at ${formatBytes(limit)} it plans for more than the container has.`
      : undefined;
  const raiseLimit =
    `Set memoryLimit: ${formatQuantity(trace.pod.memoryBytes * 0.75)}, in a container of ` +
    `${formatQuantity(trace.pod.memoryBytes)}, unless your own code keeps rows that it could let go.`;
  const change = isLoad ? (lowerLimit ?? changeInLoad(trace)) : (changeInExtract(trace, span) ?? lowerLimit);
  const stage = isLoad ? 'loading' : 'extracting';
  return [
    {
      kind: isLoad ? 'memory-in-load' : 'memory-in-extract',
      resource: span.resource,
      finding: `Memory rose to ${formatBytes(span.peakMemoryBytes)} while ${stage} ${what}, against ${bound}.`,
      change: change ?? raiseLimit,
    },
  ];
}
