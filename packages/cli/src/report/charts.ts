// The timeline and the charts below it share one time axis. Places are percentages, so they fit any width with no script.
import { pluralize, type Trace, type TraceSpan } from '@millrace/core';
import { range, ticks } from 'd3-array';
import { limitOf, notable, peakOf, resourcesOf, STAGES } from '../trace/figures.js';
import { duration, rounded, size } from '../trace/format.js';
import { html, type Markup } from './html.js';

const MOST_LANES = 24;
/** A limit further above the peak than this would flatten the curve. */
const FURTHEST_LIMIT = 10;

interface Series {
  readonly name: string;
  readonly values: readonly number[];
  readonly peak: number;
  readonly limit: number | undefined;
  readonly setting: string;
  readonly text: (value: number) => string;
}

const percent = (part: number, whole: number): number =>
  whole > 0 ? Number(Math.min(100, (100 * part) / whole).toFixed(3)) : 0;

function timeTicks({ seconds }: Trace): { place: number; label: string }[] {
  const [unit, name] =
    seconds > 4 * 3600 ? [3600, 'h'] : seconds > 240 ? [60, 'min'] : seconds > 1 ? [1, 's'] : [0.001, 'ms'];
  return ticks(0, seconds / unit, 5).map((tick) => ({
    place: percent(tick * unit, seconds),
    label: tick ? `${tick} ${name}` : '0',
  }));
}

const timeGrid = (trace: Trace): Markup[] =>
  timeTicks(trace).map(({ place }) => html`<i class="upright" style="left:${place}%"></i>`);
const timeAxis = (trace: Trace): Markup =>
  html`<div class="row" aria-hidden="true">
    <span></span>
    <div class="axis">
      ${timeTicks(trace).map(({ place, label }) => html`<span style="left:${place}%">${label}</span>`)}
    </div>
  </div>`;

function lane(name: string, spans: readonly TraceSpan[], trace: Trace): Markup {
  const bars = spans.map(({ stage, resource, start, seconds, rows, failed }) => {
    const title = `${resource}: ${stage}${failed ? ' failed' : ''}, ${duration(seconds)}, ${pluralize(rows, 'row')}`;
    return html`<b
      class="bar ${failed ? 'failed' : stage}"
      style="left:${percent(start, trace.seconds)}%;width:${percent(seconds, trace.seconds)}%"
      role="img"
      title="${title}"
    ></b>`;
  });
  // Long names tend to differ at their ends, so they are cut in the middle.
  const [, head = name, tail] = /^(.{10,})(\P{M}.{6})$/su.exec(name) ?? [];
  return html`<div class="row lane">
    <span class="name" title="${name}"><span>${head}</span>${tail}</span>
    <div class="track">${timeGrid(trace)}${bars}</div>
  </div>`;
}

export function timeline(trace: Trace): Markup {
  const resources = resourcesOf(trace);
  if (resources.length === 0) return html`<p class="quiet">No stage ran.</p>`;
  const shown = notable(resources, resources.length > MOST_LANES ? MOST_LANES - 1 : MOST_LANES);
  const others = resources.filter((each) => !shown.includes(each));
  const kinds = [...STAGES, ...(resources.some(({ failed }) => failed) ? ['failed'] : [])];
  return html`<p class="legend">${kinds.map((kind) => html`<span><b class="${kind}"></b>${kind}</span>`)}</p>
    ${shown.map(({ name, spans }) => lane(name, spans, trace))}
    ${
      others.length > 0 &&
      lane(
        `${others.length} others`,
        others.flatMap(({ spans }) => spans),
        trace,
      )
    }
    ${timeAxis(trace)}`;
}

function chart({ name, values, peak, limit, setting, text }: Series, trace: Trace): Markup {
  const showsLimit = limit !== undefined && limit <= peak * FURTHEST_LIMIT;
  const highest = Math.max(peak, showsLimit ? limit : 0) || 1;
  // Powers of two are the round figures of both bytes and cores.
  const step = peak > 0 ? 2 ** Math.ceil(Math.log2(highest / 5)) : 1;
  const top = Math.ceil(highest / step) * step;
  const levels = range(0, top + step, step);
  // A sample holds for the stretch that it ends, so the curve is steps.
  const steps = trace.samples
    .map(({ at }, index) => `V${(100 - percent(values[index]!, top)).toFixed(2)}H${percent(at, trace.seconds)}`)
    .join('');
  const bound =
    limit === undefined ? `no ${setting}` : `${setting} ${text(limit)}${showsLimit ? '' : ', far above this scale'}`;
  return html`<figure>
    <figcaption>
      <strong>${name}</strong> peak ${text(peak)} <span class="${showsLimit ? 'bound' : 'quiet'}">${bound}</span>
    </figcaption>
    <div class="row">
      <div class="scale" aria-hidden="true">
        ${levels.map((level) => html`<span style="bottom:${percent(level, top)}%">${text(level)}</span>`)}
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

export function usageCharts(trace: Trace): Markup {
  const { samples } = trace;
  if (samples.length === 0) return html`<p class="quiet">The run ended before the first sample.</p>`;
  const bytes = (name: string, setting: 'memoryLimit' | 'storageLimit', values: number[], peak: number): Series => ({
    name,
    setting,
    values,
    peak: Math.max(peak, ...values),
    limit: limitOf(trace, setting),
    text: size,
  });
  // The system counts CPU time in ticks, so a rate over a very short stretch is noise.
  const cores = samples.map(({ at, cpuSeconds }) => {
    const earlier = samples.findLast((sample) => sample.at <= at - 0.05) ?? { at: 0, cpuSeconds: 0 };
    return (cpuSeconds - earlier.cpuSeconds) / Math.max(0.05, at - earlier.at);
  });
  const series: Series[] = [
    bytes(
      'Memory',
      'memoryLimit',
      samples.map(({ memoryBytes }) => memoryBytes),
      trace.peakMemoryBytes,
    ),
    bytes(
      'Scratch disk',
      'storageLimit',
      samples.map(({ storageBytes }) => storageBytes),
      trace.peakStorageBytes,
    ),
    {
      name: 'Busy cores',
      setting: 'cpuLimit',
      values: cores,
      peak: peakOf(cores, (each) => each),
      limit: limitOf(trace, 'cpuLimit'),
      text: rounded,
    },
  ];
  return html`${series.map((each) => chart(each, trace))}`;
}
