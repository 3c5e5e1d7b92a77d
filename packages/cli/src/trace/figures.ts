// Works out the figures that the terminal and the HTML report both show of a trace.
import {
  describeRowCounts,
  pluralize,
  type SchemaChange,
  type Stage,
  type Trace,
  type TraceSpan,
} from '@millrace/core';
import { group, max, sum } from 'd3-array';
import { formatCountWithin, formatDuration, formatQuantity, formatRounded, formatSize } from './format.js';

export const STAGES: readonly Stage[] = ['extract', 'normalize', 'load'];

export type StageTotals = Omit<TraceSpan, 'resource' | 'loadId' | 'start' | 'idleSeconds' | 'startMemoryBytes'>;

export interface ResourceWork {
  readonly name: string;
  readonly seconds: number;
  readonly failed: boolean;
  readonly spans: readonly TraceSpan[];
}

export interface Headline {
  readonly name: string;
  readonly value: string;
  /** What to compare the value with, such as its limit. */
  readonly note: string;
}

/** Keeps the `limit` items with the highest scores, in the order that they had. */
export function keepHighest<Item>(items: readonly Item[], limit: number, score: (item: Item) => number): Item[] {
  const kept = new Set(items.toSorted((a, b) => score(b) - score(a)).slice(0, limit));
  return items.filter((item) => kept.has(item));
}

/** Adds the spans up by stage. A stage without spans is left out. */
export function stageTotals(spans: readonly TraceSpan[]): StageTotals[] {
  return STAGES.flatMap((stage) => {
    const own = spans.filter((span) => span.stage === stage);
    if (own.length === 0) return [];
    const total = (name: Exclude<keyof StageTotals, 'stage' | 'failed'>): number => sum(own, (span) => span[name]);
    const peak = (name: 'peakMemoryBytes' | 'peakStorageBytes'): number => max(own, (span) => span[name]) ?? 0;
    return {
      stage,
      failed: own.some(({ failed }) => failed),
      seconds: total('seconds'),
      cpuSeconds: total('cpuSeconds'),
      rows: total('rows'),
      bytes: total('bytes'),
      files: total('files'),
      retries: total('retries'),
      sourceSeconds: total('sourceSeconds'),
      backpressureSeconds: total('backpressureSeconds'),
      peakMemoryBytes: peak('peakMemoryBytes'),
      peakStorageBytes: peak('peakStorageBytes'),
    };
  });
}

export const STAGE_COLUMNS = ['time', 'CPU', 'rows', 'bytes', 'files', 'memory', 'scratch'];

export const stageCells = (totals: StageTotals): string[] => [
  formatDuration(totals.seconds),
  formatDuration(totals.cpuSeconds),
  formatCountWithin(totals.rows, 11),
  formatSize(totals.bytes),
  formatCountWithin(totals.files, 5),
  formatSize(totals.peakMemoryBytes),
  formatSize(totals.peakStorageBytes),
];

/** Groups the spans by resource, in the order in which the resources began. */
export function groupByResource({ spans }: Trace): ResourceWork[] {
  const inOrder = spans.toSorted((a, b) => a.start - b.start);
  return [...group(inOrder, ({ resource }) => resource)].map(([name, own]) => ({
    name,
    seconds: sum(own, ({ seconds }) => seconds),
    failed: own.some(({ failed }) => failed),
    spans: own,
  }));
}

/** Keeps the resources that failed, and then the slowest. */
export const keepNotable = (resources: readonly ResourceWork[], limit: number): ResourceWork[] =>
  keepHighest(resources, limit, ({ failed, seconds }) => (failed ? Number.MAX_VALUE : seconds));

export const countRows = ({ tables }: Trace): number => sum(tables, ({ rows }) => rows);
export const rowsPerSecond = (trace: Trace): number => (trace.seconds > 0 ? countRows(trace) / trace.seconds : 0);
export const describeOutcome = ({ failures }: Trace): string =>
  failures.length > 0 ? pluralize(failures.length, 'failure') : 'succeeded';

export function getLimit({ settings }: Trace, name: 'memoryLimit' | 'storageLimit' | 'cpuLimit'): number | undefined {
  const limit = settings[name];
  return typeof limit === 'number' ? limit : undefined;
}

/** The run's main figures. */
export function listHeadlines(trace: Trace): Headline[] {
  const { seconds, cpuSeconds, peakMemoryBytes, peakStorageBytes } = trace;
  const compareWithLimit = (peak: number, limit: number | undefined): string =>
    limit ? `${Math.round((100 * peak) / limit)}% of the ${formatSize(limit)} limit` : 'no limit';
  const cpuLimit = getLimit(trace, 'cpuLimit');
  const busyCores = formatRounded(seconds > 0 ? cpuSeconds / seconds : 0);
  const cpuNote = cpuLimit ? `${busyCores} of ${pluralize(cpuLimit, 'core')} busy` : `${busyCores} cores busy`;
  return [
    { name: 'Time', value: formatDuration(seconds), note: pluralize(groupByResource(trace).length, 'resource') },
    {
      name: 'Rows',
      value: formatCountWithin(countRows(trace), 11),
      note: `${formatRounded(rowsPerSecond(trace))} a second`,
    },
    { name: 'CPU', value: formatDuration(cpuSeconds), note: cpuNote },
    {
      name: 'Peak memory',
      value: formatSize(peakMemoryBytes),
      note: compareWithLimit(peakMemoryBytes, getLimit(trace, 'memoryLimit')),
    },
    {
      name: 'Peak scratch',
      value: formatSize(peakStorageBytes),
      note: compareWithLimit(peakStorageBytes, getLimit(trace, 'storageLimit')),
    },
  ];
}

/** The suggested pod's resources, under Kubernetes' names. */
export const describePod = ({ pod }: Trace): [name: string, amount: string][] => [
  ['cpu', String(pod.cpu)],
  ['memory', formatQuantity(pod.memoryBytes)],
  ['ephemeral-storage', formatQuantity(pod.storageBytes)],
];

export const describeTypeChange = ({ from, to }: SchemaChange): string =>
  from && to ? `${from} to ${to}` : (to ?? '');

/** Gives each resource with what became of its rows that did not load. */
export const listRowCounts = ({ rowCounts = {} }: Trace): [resource: string, phrase: string][] =>
  Object.entries(rowCounts).flatMap(([resource, counts]) =>
    describeRowCounts(counts).map((phrase): [string, string] => [resource, phrase]),
  );
