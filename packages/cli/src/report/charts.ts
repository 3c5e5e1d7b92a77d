// The timeline and the charts below it share one time axis. Positions are percentages, so that they fit any width
// without a script.
import { pluralize, type Trace, type TraceSpan } from '@millrace/core';
import { range, ticks } from 'd3-array';
import { getLimit, groupByResource, keepNotable, STAGES } from '../trace/figures.js';
import { formatDuration, formatRounded, formatSize } from '../trace/format.js';
import { html, type Markup } from './html.js';

const MAX_LANES = 24;
/** A limit more than this many times the peak is not drawn, since it would flatten the curve. */
const MAX_LIMIT_TO_PEAK = 10;
/** The system counts CPU time in ticks, so a rate over a shorter interval than this is noise. */
const MIN_CPU_SECONDS = 0.05;

interface ChartSeries {
  readonly name: string;
  readonly points: readonly { readonly at: number; readonly value: number }[];
  readonly peak: number;
  readonly limit: number | undefined;
  /** The name of the setting that holds the limit. */
  readonly setting: string;
  readonly format: (value: number) => string;
}

const percent = (part: number, whole: number): number =>
  whole > 0 ? Number(Math.min(100, (100 * part) / whole).toFixed(3)) : 0;

function chooseTimeUnit(runSeconds: number): [seconds: number, name: string] {
  if (runSeconds > 4 * 3600) return [3600, 'h'];
  if (runSeconds > 240) return [60, 'min'];
  return runSeconds > 1 ? [1, 's'] : [0.001, 'ms'];
}

function timeTicks({ seconds }: Trace): { position: number; label: string }[] {
  const [unit, name] = chooseTimeUnit(seconds);
  return ticks(0, seconds / unit, 5).map((tick) => ({
    position: percent(tick * unit, seconds),
    label: tick ? `${tick} ${name}` : '0',
  }));
}

const timeGrid = (trace: Trace): Markup[] =>
  timeTicks(trace).map(({ position }) => html`<i class="upright" style="left:${position}%"></i>`);
const timeAxis = (trace: Trace): Markup =>
  html`<div class="row" aria-hidden="true">
    <span></span>
    <div class="axis">
      ${timeTicks(trace).map(({ position, label }) => html`<span style="left:${position}%">${label}</span>`)}
    </div>
  </div>`;

function lane(name: string, spans: readonly TraceSpan[], trace: Trace): Markup {
  const bars = spans.map(({ stage, resource, start, seconds, rows, failed }) => {
    const outcome = failed ? `${stage} failed` : stage;
    const title = `${resource}: ${outcome}, ${formatDuration(seconds)}, ${pluralize(rows, 'row')}`;
    const style = `left:${percent(start, trace.seconds)}%;width:${percent(seconds, trace.seconds)}%`;
    return html`<b class="bar ${failed ? 'failed' : stage}" style="${style}" role="img" title="${title}"></b>`;
  });
  // Long names tend to differ at their ends, so they are cut in the middle.
  const [, head = name, tail] = /^(.{10,})(\P{M}.{6})$/su.exec(name) ?? [];
  return html`<div class="row lane">
    <span class="name" title="${name}"><span>${head}</span>${tail}</span>
    <div class="track">${timeGrid(trace)}${bars}</div>
  </div>`;
}

export function timeline(trace: Trace): Markup {
  const resources = groupByResource(trace);
  if (resources.length === 0) return html`<p class="quiet">No stage ran.</p>`;
  const shown = keepNotable(resources, resources.length > MAX_LANES ? MAX_LANES - 1 : MAX_LANES);
  const others = resources.filter((each) => !shown.includes(each));
  const otherSpans = others.flatMap(({ spans }) => spans);
  const kinds = [...STAGES, ...(resources.some(({ failed }) => failed) ? ['failed'] : [])];
  return html`<p class="legend">${kinds.map((kind) => html`<span><b class="${kind}"></b>${kind}</span>`)}</p>
    ${shown.map(({ name, spans }) => lane(name, spans, trace))}
    ${others.length > 0 && lane(`${others.length} others`, otherSpans, trace)} ${timeAxis(trace)}`;
}

function chart({ name, points, peak, limit, setting, format }: ChartSeries, trace: Trace): Markup {
  const showsLimit = limit !== undefined && limit <= peak * MAX_LIMIT_TO_PEAK;
  const largest = Math.max(peak, showsLimit ? limit : 0) || 1;
  // Powers of two are the round figures of both bytes and cores.
  const step = peak > 0 ? 2 ** Math.ceil(Math.log2(largest / 5)) : 1;
  const top = Math.ceil(largest / step) * step;
  const levels = range(0, top + step, step);
  // A sample stands for the interval that ends with it, so the curve is drawn as steps.
  const steps = points
    .map(({ at, value }) => `V${(100 - percent(value, top)).toFixed(2)}H${percent(at, trace.seconds)}`)
    .join('');
  const offScale = showsLimit ? '' : ', far above this scale';
  const limitNote = limit === undefined ? `no ${setting}` : `${setting} ${format(limit)}${offScale}`;
  return html`<figure>
    <figcaption>
      <strong>${name}</strong> peak ${format(peak)} <span class="${showsLimit ? 'bound' : 'quiet'}">${limitNote}</span>
    </figcaption>
    <div class="row">
      <div class="scale" aria-hidden="true">
        ${levels.map((level) => html`<span style="bottom:${percent(level, top)}%">${format(level)}</span>`)}
      </div>
      <div class="plot">
        ${timeGrid(trace)}${levels.map((level) => html`<i class="level" style="bottom:${percent(level, top)}%"></i>`)}
        <svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="${name} over time">
          <path d="M0 100${steps}V100" />
        </svg>
        ${showsLimit && html`<i class="limit" style="bottom:${percent(limit, top)}%"></i>`}
      </div>
    </div>
    ${timeAxis(trace)}
  </figure>`;
}

function memorySeries(trace: Trace): ChartSeries {
  const points = trace.samples.map(({ at, memoryBytes }) => ({ at, value: memoryBytes }));
  const peak = Math.max(trace.peakMemoryBytes, ...points.map(({ value }) => value));
  const limit = getLimit(trace, 'memoryLimit');
  return { name: 'Memory', setting: 'memoryLimit', points, peak, limit, format: formatSize };
}

function storageSeries(trace: Trace): ChartSeries {
  const points = trace.samples.map(({ at, storageBytes }) => ({ at, value: storageBytes }));
  const peak = Math.max(trace.peakStorageBytes, ...points.map(({ value }) => value));
  const limit = getLimit(trace, 'storageLimit');
  return { name: 'Scratch disk', setting: 'storageLimit', points, peak, limit, format: formatSize };
}

function cpuSeries(trace: Trace): ChartSeries {
  const { samples } = trace;
  const points = samples.map(({ at, cpuSeconds }) => {
    const earlier = samples.findLast((sample) => sample.at <= at - MIN_CPU_SECONDS) ?? { at: 0, cpuSeconds: 0 };
    const interval = Math.max(MIN_CPU_SECONDS, at - earlier.at);
    return { at, value: (cpuSeconds - earlier.cpuSeconds) / interval };
  });
  const peak = Math.max(0, ...points.map(({ value }) => value));
  const limit = getLimit(trace, 'cpuLimit');
  return { name: 'Busy cores', setting: 'cpuLimit', points, peak, limit, format: formatRounded };
}

export function usageCharts(trace: Trace): Markup {
  if (trace.samples.length === 0) return html`<p class="quiet">The run ended before the first sample.</p>`;
  const allSeries = [memorySeries(trace), storageSeries(trace), cpuSeries(trace)];
  return html`${allSeries.map((series) => chart(series, trace))}`;
}
