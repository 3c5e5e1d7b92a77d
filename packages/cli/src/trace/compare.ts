import type { Advice, Trace } from '@millrace/core';
import { alignRows } from '../output/table.js';
import { paragraphs, section } from '../output/text.js';
import { highest, outcomeOf, podOf, rateOf, resourcesOf, rowsOf, STAGES, sumOf } from './figures.js';
import { count, duration, instant, rounded, settingText, size } from './format.js';
import { adviceLines, figureTable, leftOut, wrapped } from './layout.js';

type Setting = Trace['settings'][string] | undefined;
type Figure = [name: string, of: (trace: Trace) => number, text: (value: number) => string];

const MOST_RESOURCES = 10;
const HEADER = ['', 'before', 'after', 'change'];

const FIGURES: readonly Figure[] = [
  ['Time', ({ seconds }) => seconds, duration],
  ...STAGES.map((stage): Figure => [
    `  ${stage}`,
    ({ spans }) => sumOf(spans, (span) => (span.stage === stage ? span.seconds : 0)),
    duration,
  ]),
  ['Waiting for sources', ({ spans }) => sumOf(spans, ({ sourceSeconds }) => sourceSeconds), duration],
  ['Sources held back', ({ spans }) => sumOf(spans, ({ backpressureSeconds }) => backpressureSeconds), duration],
  ['CPU', ({ cpuSeconds }) => cpuSeconds, duration],
  ['Rows', rowsOf, count],
  ['Rows a second', rateOf, rounded],
  ['Bytes', ({ tables }) => sumOf(tables, ({ bytes }) => bytes), size],
  ['Files', ({ tables }) => sumOf(tables, ({ files }) => files), count],
  ['Retries', ({ spans }) => sumOf(spans, ({ retries }) => retries), count],
  ['Peak memory', ({ peakMemoryBytes }) => peakMemoryBytes, size],
  ['Peak scratch', ({ peakStorageBytes }) => peakStorageBytes, size],
];

function changeRow(
  name: string,
  before: number | undefined,
  after: number | undefined,
  text: (value: number) => string,
): string[] {
  const cells = [before, after].map((value) => (value === undefined ? '-' : text(value)));
  if (!before || after === undefined || cells[0] === cells[1]) return [name, ...cells, ''];
  const percent = Math.round(100 * (after / before - 1));
  return [name, ...cells, percent >= 200 ? `x${rounded(after / before)}` : `${percent > 0 ? '+' : ''}${percent}%`];
}

export function changedSettings(before: Trace, after: Trace): { name: string; before: Setting; after: Setting }[] {
  const names = Object.keys({ ...before.settings, ...after.settings });
  return names
    .map((name) => ({ name, before: before.settings[name], after: after.settings[name] }))
    .filter((each) => each.before !== each.after);
}

function resourceLines(before: Trace, after: Trace, most: number): string[] {
  const secondsOf = (trace: Trace): Map<string, number> =>
    new Map(resourcesOf(trace).map(({ name, seconds }) => [name, seconds]));
  const [was, is] = [secondsOf(before), secondsOf(after)];
  const names = [...new Set([...is.keys(), ...was.keys()])];
  const shown = highest(names, most, (name) => Math.abs((is.get(name) ?? 0) - (was.get(name) ?? 0)));
  const rows = shown.map((name) => changeRow(name, was.get(name), is.get(name), duration));
  return names.length > 1
    ? [...figureTable([HEADER, ...rows]), ...leftOut(shown.length, names.length, 'that changed less')]
    : [];
}

export function comparisonLines(before: Trace, after: Trace, all: boolean): string[] {
  const settings = changedSettings(before, after).map((each) => [
    each.name,
    settingText(each.name, each.before),
    '->',
    settingText(each.name, each.after),
  ]);
  const remains = ({ kind, resource }: Advice): boolean =>
    after.advice.some((other) => other.kind === kind && other.resource === resource);
  const pod = podOf(after).map(([name, value], at) => [name, podOf(before)[at]![1], value]);
  const pipelines = new Set([before.pipeline, after.pipeline]);
  return paragraphs(
    [
      `Pipeline ${[...pipelines].join(', then ')}`,
      ...alignRows(
        Object.entries({ Before: before, After: after }).map(([name, trace]) => [
          name,
          trace.runId,
          instant(trace.startedAt),
          outcomeOf(trace),
        ]),
      ),
    ],
    settings.length > 0
      ? section('Settings that differ', alignRows(settings))
      : ["The pipeline's settings are the same."],
    section(
      'Totals',
      figureTable([HEADER, ...FIGURES.map(([name, of, text]) => changeRow(name, of(before), of(after), text))]),
    ),
    section('Time by resource', resourceLines(before, after, all ? Infinity : MOST_RESOURCES)),
    section(
      'No longer found',
      before.advice.filter((each) => !remains(each)).flatMap(({ finding }) => wrapped(finding, '- ')),
    ),
    section('Advice', adviceLines(after.advice)),
    section('Suggested pod', figureTable([HEADER.slice(0, 3), ...pod])),
  );
}
