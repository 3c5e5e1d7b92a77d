// Advice for a run that is held back by its CPU quota, or by costly code.
import type { Advice, Trace } from '@millrace/core';
import { count, duration, LONG_SECONDS, longExtractions, percent, sum, type Extraction } from './rule.js';

/** A run must span this many of the scheduler's periods, of 100 ms each, for throttling to matter. */
const MIN_PERIODS = LONG_SECONDS * 10;
const THROTTLED_SHARE = 0.25;
/**
 * Fewer values and bytes than these in a CPU second point at user code: Millrace handles millions of values, and tens
 * of megabytes.
 */
const SLOW_VALUES = 100_000;
const SLOW_BYTES = 2 ** 20;
const SMALL_PAGE_ROWS = 1000;

export function throttledCpu({ container, settings, pod }: Trace): Advice[] {
  const { cpuQuota, periods = 0, throttledPeriods = 0 } = container ?? {};
  if (!cpuQuota || periods < MIN_PERIODS || throttledPeriods < periods * THROTTLED_SHARE) return [];
  const threads = Math.ceil(cpuQuota);
  const change =
    Number(settings.cpuLimit) > threads
      ? `Set cpuLimit: ${threads}: with ${settings.cpuLimit} threads the quota is spent early in each period.`
      : `Raise the container's CPU limit to ${pod.cpu}.`;
  return [
    {
      kind: 'cpu-throttled',
      finding:
        `The CPU quota of ${cpuQuota} stopped the process in ${percent(throttledPeriods / periods)} of the ` +
        `scheduler's periods.`,
      change,
    },
  ];
}

function suggestChange({ resource: { counts, pageSize }, sourceSeconds, seconds }: Extraction): string {
  if (sourceSeconds < seconds / 2 && pageSize < SMALL_PAGE_ROWS)
    return `Leave out pageSize: at ${pageSize} rows, flushing costs more than the rows do.`;
  const profile = 'Run it with "node --cpu-prof" to find the costly call';
  if (counts.filesRead && counts.stepPages)
    return `${profile} in the steps after the reader. Without steps, the rows never enter JavaScript.`;
  if (sourceSeconds >= seconds / 2) {
    const share = percent(Math.min(1, sourceSeconds / seconds));
    return `${share} of the time is in the source's own code. ${profile}, and take it out of the loop over rows.`;
  }
  return `${profile}, starting with its transformers and its "validate".`;
}

/** Finds extractions that are slow for their data. It goes by CPU seconds, which other processes do not inflate. */
export function busyCpu(trace: Trace): Advice[] {
  return longExtractions(trace).flatMap((extraction) => {
    const { resource, cpuSeconds, seconds, idleSeconds, rows, bytes } = extraction;
    const tables = trace.tables.filter((table) => table.resource === resource.name);
    if (rows === 0 || tables.length === 0 || cpuSeconds < LONG_SECONDS || idleSeconds > seconds / 4) return [];
    const values = sum(tables, (table) => table.rows * table.columns);
    const uncompressed = sum(tables, ({ largestColumn }) => largestColumn && largestColumn.bytes / largestColumn.share);
    const handledBytes = Math.max(bytes, uncompressed, resource.counts.bytesRead ?? 0);
    if (values / cpuSeconds >= SLOW_VALUES || handledBytes / cpuSeconds >= SLOW_BYTES) return [];
    const finding =
      `Extracting "${resource.name}" kept the CPU busy for ${duration(cpuSeconds)}, ` +
      `at only ${count(rows / cpuSeconds)} rows a CPU second.`;
    return { kind: 'busy-cpu', resource: resource.name, finding, change: suggestChange(extraction) };
  });
}
