import {
  describeRowCounts,
  type RunReport,
  readContainer,
  readThrottling,
  redact,
  rootTableName,
  TRACE_FORMAT_VERSION,
  type PipelineError,
  type PipelineEvent,
  type Settings,
  type Trace,
  type TraceSpan,
  type Unit,
  type Warning,
} from '@millrace/core';
// Bun's global `performance` lacks the event loop's figures.
import { performance } from 'node:perf_hooks';
import type { Manifest } from '../packages/manifest.js';
import type { Meter } from '../run/meter.js';
import type { ScratchSpace } from '../run/scratch.js';
import { PackageContents, measureParts, type PartsSize } from './contents.js';
import { recommendPod } from './pod.js';
import { traceResource } from './resources.js';
import { Sampler } from './sampler.js';
import { newRunId } from './store.js';

/**
 * Beyond this many spans, as under a small `commitEvery`, a new one is added into its resource's last one of that
 * stage.
 */
const MAX_SPANS = 900;
const SUMMED_FIELDS = [
  'seconds',
  'cpuSeconds',
  'rows',
  'bytes',
  'files',
  'retries',
  'sourceSeconds',
  'backpressureSeconds',
  'idleSeconds',
] as const;
/**
 * The fields that hold the user's text. The others hold fixed words, which stay even if a secret happens to spell one.
 */
const USER_TEXT_FIELDS = new Set([
  'pipeline',
  'destination',
  'workDir',
  'resource',
  'name',
  'parent',
  'table',
  'column',
  'message',
]);

export interface FinishedRun {
  readonly pipeline: string;
  readonly destination: string;
  readonly units: readonly Unit[];
  readonly label: (unit: Unit) => string;
  readonly refresh: boolean;
  readonly warnings: Warning[];
  readonly resources: RunReport['resources'];
  readonly failures: readonly { readonly resource: string; readonly error: PipelineError }[];
}

/** A replacer for `JSON.stringify`, which removes secrets and the digits that only make the file longer. */
function redactAndRound(key: string, value: unknown): unknown {
  if (typeof value === 'number') return Number.isInteger(value) ? value : Number(value.toFixed(6));
  return typeof value === 'string' && USER_TEXT_FIELDS.has(key) ? redact(value) : value;
}

/** Measures one run, from its construction to `finish`. */
export class Tracer {
  readonly contents = new PackageContents();
  private readonly startedAt = new Date();
  private readonly sampler = new Sampler();
  private readonly peaks = { peakMemoryBytes: 0, peakStorageBytes: 0 };
  private readonly throttling = readThrottling();
  private readonly spans: Required<TraceSpan>[] = [];
  private readonly packages = new Map<string, PartsSize>();
  private readonly extracted = new Map<string, number>();
  private readonly largestPages = new Map<string, number>();
  private rows = 0;
  private retries = 0;

  constructor(
    private readonly settings: Settings,
    private readonly meter: Meter,
    private readonly scratch: ScratchSpace,
  ) {
    this.sampler.watchers.add(this.peaks);
    this.sampler.sample();
  }

  /** Starts measuring the working folder. Call it once the run holds the lock and has cleaned the folder. */
  watchStorage(): void {
    this.sampler.watchStorage(this.scratch);
  }

  observe(event: PipelineEvent): void {
    if (event.type === 'finished') return;
    if (event.type === 'retry') this.retries++;
    if (event.type === 'progress') {
      const before = this.extracted.get(event.resource) ?? 0;
      // A count that falls is that of another source's resource with the same name.
      const rows = event.rows > before ? event.rows - before : event.rows;
      this.rows += rows;
      this.extracted.set(event.resource, event.rows);
      this.largestPages.set(event.resource, Math.max(rows, this.largestPages.get(event.resource) ?? 0));
    }
    this.sampler.tick();
  }

  /** Remembers a package's size for the spans of its load, until `release`. */
  hold({ loadId, writes }: Manifest): void {
    const userWrites = writes.filter(({ schema }) => !rootTableName(schema).startsWith('_mr_'));
    this.packages.set(loadId, measureParts(userWrites.flatMap(({ parts }) => parts.flat())));
  }

  release(loadId: string): void {
    this.packages.delete(loadId);
  }

  /** Starts a span, and returns the function that ends it. */
  startSpan(id: Pick<TraceSpan, 'stage' | 'resource' | 'loadId'>): (failed: boolean) => void {
    const { sampler } = this;
    const first = sampler.sample();
    const before = this.totals();
    const held = this.packages.get(id.loadId);
    const peaks = { peakMemoryBytes: first.memoryBytes, peakStorageBytes: first.storageBytes };
    sampler.watchers.add(peaks);
    return (failed) => {
      const last = sampler.sample(true);
      sampler.watchers.delete(peaks);
      const after = this.totals();
      const spent = (total: keyof typeof before): number => after[total] - before[total];
      const { rows, bytes, files } = this.packages.get(id.loadId) ??
        held ?? { rows: spent('rows'), bytes: 0, files: 0 };
      this.add({
        ...id,
        start: first.at,
        seconds: last.at - first.at,
        cpuSeconds: last.cpuSeconds - first.cpuSeconds,
        startMemoryBytes: first.memoryBytes,
        ...peaks,
        failed,
        rows,
        bytes,
        files,
        retries: spent('retries'),
        sourceSeconds: spent('sourceSeconds'),
        backpressureSeconds: spent('backpressureSeconds'),
        idleSeconds: spent('idleSeconds'),
      });
    };
  }

  /** Stops measuring, and returns the trace, which has no advice yet. */
  finish({ pipeline, destination, units, label, refresh, warnings, resources, failures }: FinishedRun): Trace {
    const { meter, settings } = this;
    const last = this.sampler.stop();
    const { periods, throttledPeriods } = readThrottling();
    const wasExtracted = (unit: Unit): boolean =>
      this.spans.some(
        ({ stage, resource }) => stage === 'extract' && (resource === label(unit) || !settings.chunkedLoad),
      );
    const rowCounts = Object.entries(resources)
      .filter(([, report]) => describeRowCounts(report).length > 0)
      .map(([name, { status: _status, error: _error, ...counts }]) => [name, counts] as const);
    const trace = {
      formatVersion: TRACE_FORMAT_VERSION,
      runId: newRunId(this.startedAt),
      pipeline,
      destination,
      startedAt: this.startedAt.toISOString(),
      seconds: last.at,
      cpuSeconds: last.cpuSeconds,
      ...this.peaks,
      refresh,
      settings: Object.fromEntries(
        Object.entries(settings).filter(([name, value]) => name !== 'scratchDir' && value !== Infinity),
      ),
      container: {
        ...readContainer(),
        periods: periods - this.throttling.periods,
        throttledPeriods: throttledPeriods - this.throttling.throttledPeriods,
      },
      spans: this.spans,
      tables: this.contents.tablesWith(meter),
      resources: units
        .filter(wasExtracted)
        .map((unit) => traceResource(unit, label(unit), settings, meter, this.largestPages)),
      samples: this.sampler.samples,
      schemaChanges: this.contents.schemaChanges,
      rowCounts: rowCounts.length > 0 ? Object.fromEntries(rowCounts) : undefined,
      warnings,
      failures: failures.map(({ resource, error: { code, message } }) => ({ resource, code, message })),
      advice: [],
    };
    return JSON.parse(JSON.stringify({ ...trace, pod: recommendPod(trace) }, redactAndRound)) as Trace;
  }

  private totals(): Record<'rows' | 'retries' | 'sourceSeconds' | 'backpressureSeconds' | 'idleSeconds', number> {
    const { sourceSeconds, backpressureSeconds } = this.meter;
    return {
      rows: this.rows,
      retries: this.retries,
      sourceSeconds,
      backpressureSeconds,
      idleSeconds: performance.eventLoopUtilization().idle / 1000,
    };
  }

  private add(span: Required<TraceSpan>): void {
    const shouldMerge = this.spans.length >= MAX_SPANS && !span.failed;
    const earlier =
      shouldMerge && this.spans.findLast(({ stage, resource }) => stage === span.stage && resource === span.resource);
    if (!earlier) {
      this.spans.push(span);
      return;
    }
    for (const total of SUMMED_FIELDS) earlier[total] += span[total];
    for (const peak of ['peakMemoryBytes', 'peakStorageBytes'] as const)
      earlier[peak] = Math.max(earlier[peak], span[peak]);
  }
}
