// What the advice rules share: their signature, the sizes and times that are worth mentioning, and formatting.
import { formatCount, type Advice, type Stage, type Trace, type TraceResource, type TraceSpan } from '@millrace/core';

/** Starting Node and DuckDB takes about a second, so nothing shorter than this is worth a change. */
export const LONG_SECONDS = 2;
export const MANY_ROWS = 1_000_000;
export const MANY_BYTES = 64 * 2 ** 20;
/** A resource that takes less of the run is not what holds it back. */
const MIN_RUN_SHARE = 0.2;

/** Earlier runs, newest first. They are read only as far as they are pulled. */
export type TraceHistory = () => AsyncIterable<Trace>;

export type AdviceRule = (trace: Trace, history: TraceHistory) => Advice[] | Promise<Advice[]>;

export const sum = <Item>(items: readonly Item[], of: (item: Item) => number | undefined): number =>
  items.reduce((total, item) => total + (of(item) ?? 0), 0);

export const count = (value: number): string => formatCount(value);
export const percent = (share: number): string => `${Math.round(share * 100)}%`;
export const duration = (seconds: number): string => `${seconds.toFixed(1)} s`;

export const findSpans = ({ spans }: Trace, stage: Stage, resource: string): TraceSpan[] =>
  spans.filter((span) => span.stage === stage && span.resource === resource);

export interface Extraction extends Required<
  Pick<TraceSpan, 'seconds' | 'cpuSeconds' | 'sourceSeconds' | 'idleSeconds' | 'rows' | 'bytes'>
> {
  readonly resource: TraceResource;
}

/** Under `chunkedLoad: false` all resources share their spans, which bear the name of the first. */
export const sharesSpans = ({ settings, resources = [] }: Trace): boolean =>
  !settings.chunkedLoad && resources.length > 1;

/** The resources whose extraction took long enough to matter, with its totals. */
export function longExtractions(trace: Trace): Extraction[] {
  if (sharesSpans(trace)) return [];
  return (trace.resources ?? []).flatMap((resource) => {
    const total = (name: Exclude<keyof Extraction, 'resource'>): number =>
      sum(findSpans(trace, 'extract', resource.name), (span) => span[name]);
    const seconds = total('seconds');
    if (seconds < Math.max(LONG_SECONDS, trace.seconds * MIN_RUN_SHARE)) return [];
    return {
      resource,
      seconds,
      cpuSeconds: total('cpuSeconds'),
      sourceSeconds: total('sourceSeconds'),
      idleSeconds: total('idleSeconds'),
      rows: total('rows'),
      bytes: total('bytes'),
    };
  });
}
