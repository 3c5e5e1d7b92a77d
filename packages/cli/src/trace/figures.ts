// What the terminal and the page both work out from a trace.
import { pluralize, type SchemaChange, type Stage, type Trace, type TraceSpan } from '@millrace/core';
import { countWithin, duration, quantity, rounded, size } from './format.js';

export const STAGES: readonly Stage[] = ['extract', 'normalize', 'load'];

export type Totals = Omit<TraceSpan, 'resource' | 'loadId' | 'start' | 'idleSeconds' | 'startMemoryBytes'>;

export interface ResourceWork {
  readonly name: string;
  readonly seconds: number;
  readonly failed: boolean;
  readonly spans: readonly TraceSpan[];
}

export const sumOf = <Item>(items: readonly Item[], of: (item: Item) => number): number =>
  items.reduce((sum, item) => sum + of(item), 0);
export const peakOf = <Item>(items: readonly Item[], of: (item: Item) => number): number =>
  items.reduce((peak, item) => Math.max(peak, of(item)), 0);

export function grouped<Item>(items: readonly Item[], keyOf: (item: Item) => string): [string, Item[]][] {
  const groups = new Map(items.map((item): [string, Item[]] => [keyOf(item), []]));
  for (const item of items) groups.get(keyOf(item))!.push(item);
  return [...groups];
}

/** The `most` with the highest scores, in the order that they had. */
export function highest<Item>(items: readonly Item[], most: number, score: (item: Item) => number): Item[] {
  const kept = new Set(items.toSorted((a, b) => score(b) - score(a)).slice(0, most));
  return items.filter((item) => kept.has(item));
}

/** One for each stage that the spans have. */
export function stageTotals(spans: readonly TraceSpan[]): Totals[] {
  return STAGES.flatMap((stage) => {
    const own = spans.filter((span) => span.stage === stage);
    const sum = (name: Exclude<keyof Totals, 'stage' | 'failed'>): number => sumOf(own, (span) => span[name]);
    const totals: Totals = {
      stage,
      failed: own.some(({ failed }) => failed),
      seconds: sum('seconds'),
      cpuSeconds: sum('cpuSeconds'),
      rows: sum('rows'),
      bytes: sum('bytes'),
      files: sum('files'),
      retries: sum('retries'),
      sourceSeconds: sum('sourceSeconds'),
      backpressureSeconds: sum('backpressureSeconds'),
      peakMemoryBytes: peakOf(own, (span) => span.peakMemoryBytes),
      peakStorageBytes: peakOf(own, (span) => span.peakStorageBytes),
    };
    return own.length > 0 ? [totals] : [];
  });
}

export const STAGE_COLUMNS = ['time', 'CPU', 'rows', 'bytes', 'files', 'memory', 'scratch'];

export const stageCells = (totals: Totals): string[] => [
  duration(totals.seconds),
  duration(totals.cpuSeconds),
  countWithin(totals.rows, 11),
  size(totals.bytes),
  countWithin(totals.files, 5),
  size(totals.peakMemoryBytes),
  size(totals.peakStorageBytes),
];

/** In the order in which they began. */
export function resourcesOf({ spans }: Trace): ResourceWork[] {
  return grouped(
    spans.toSorted((a, b) => a.start - b.start),
    ({ resource }) => resource,
  ).map(([name, own]) => ({
    name,
    seconds: sumOf(own, ({ seconds }) => seconds),
    failed: own.some(({ failed }) => failed),
    spans: own,
  }));
}

/** Those that failed, and then the slowest. */
export const notable = (resources: readonly ResourceWork[], most: number): ResourceWork[] =>
  highest(resources, most, ({ failed, seconds }) => (failed ? Number.MAX_VALUE : seconds));

export const rowsOf = ({ tables }: Trace): number => sumOf(tables, ({ rows }) => rows);
export const rateOf = (trace: Trace): number => (trace.seconds > 0 ? rowsOf(trace) / trace.seconds : 0);
export const outcomeOf = ({ failures }: Trace): string =>
  failures.length > 0 ? pluralize(failures.length, 'failure') : 'succeeded';

export function limitOf({ settings }: Trace, name: 'memoryLimit' | 'storageLimit' | 'cpuLimit'): number | undefined {
  const limit = settings[name];
  return typeof limit === 'number' ? limit : undefined;
}

/** The run's main figures, each with what to hold it against. */
export function headlineOf(trace: Trace): { name: string; value: string; note: string }[] {
  const { seconds, cpuSeconds, peakMemoryBytes, peakStorageBytes } = trace;
  const against = (peak: number, limit: number | undefined): string =>
    limit ? `${Math.round((100 * peak) / limit)}% of the ${size(limit)} limit` : 'no limit';
  const cores = limitOf(trace, 'cpuLimit');
  return [
    { name: 'Time', value: duration(seconds), note: pluralize(resourcesOf(trace).length, 'resource') },
    { name: 'Rows', value: countWithin(rowsOf(trace), 11), note: `${rounded(rateOf(trace))} a second` },
    {
      name: 'CPU',
      value: duration(cpuSeconds),
      note: `${rounded(seconds > 0 ? cpuSeconds / seconds : 0)}${cores ? ` of ${pluralize(cores, 'core')}` : ' cores'} busy`,
    },
    {
      name: 'Peak memory',
      value: size(peakMemoryBytes),
      note: against(peakMemoryBytes, limitOf(trace, 'memoryLimit')),
    },
    {
      name: 'Peak scratch',
      value: size(peakStorageBytes),
      note: against(peakStorageBytes, limitOf(trace, 'storageLimit')),
    },
  ];
}

/** By Kubernetes' names. */
export const podOf = ({ pod }: Trace): [string, string][] => [
  ['cpu', String(pod.cpu)],
  ['memory', quantity(pod.memoryBytes)],
  ['ephemeral-storage', quantity(pod.storageBytes)],
];

export const typeChangeOf = ({ from, to }: SchemaChange): string => (from && to ? `${from} to ${to}` : (to ?? ''));
