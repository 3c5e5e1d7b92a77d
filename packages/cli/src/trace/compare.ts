import { formatCount, type Advice, type Trace } from '@millrace/core';
import { sum } from 'd3-array';
import { alignRows } from '../output/table.js';
import { paragraphs, section } from '../output/text.js';
import {
  countRows,
  describeOutcome,
  describePod,
  groupByResource,
  keepHighest,
  rowsPerSecond,
  STAGES,
} from './figures.js';
import { formatDuration, formatInstant, formatRounded, formatSetting, formatSize } from './format.js';
import { adviceLines, figureTable, omissionLine, wrap } from './layout.js';

type SettingValue = Trace['settings'][string] | undefined;
type Figure = [name: string, measure: (trace: Trace) => number, format: (value: number) => string];

interface SettingChange {
  readonly name: string;
  readonly before: SettingValue;
  readonly after: SettingValue;
}

const MAX_RESOURCES = 10;
const HEADER = ['', 'before', 'after', 'change'];

const FIGURES: readonly Figure[] = [
  ['Time', ({ seconds }) => seconds, formatDuration],
  ...STAGES.map((stage): Figure => [
    `  ${stage}`,
    ({ spans }) => sum(spans, (span) => (span.stage === stage ? span.seconds : 0)),
    formatDuration,
  ]),
  ['Waiting for sources', ({ spans }) => sum(spans, ({ sourceSeconds }) => sourceSeconds), formatDuration],
  ['Sources held back', ({ spans }) => sum(spans, ({ backpressureSeconds }) => backpressureSeconds), formatDuration],
  ['CPU', ({ cpuSeconds }) => cpuSeconds, formatDuration],
  ['Rows', countRows, formatCount],
  ['Rows a second', rowsPerSecond, formatRounded],
  ['Bytes', ({ tables }) => sum(tables, ({ bytes }) => bytes), formatSize],
  ['Files', ({ tables }) => sum(tables, ({ files }) => files), formatCount],
  ['Retries', ({ spans }) => sum(spans, ({ retries }) => retries), formatCount],
  ['Peak memory', ({ peakMemoryBytes }) => peakMemoryBytes, formatSize],
  ['Peak scratch', ({ peakStorageBytes }) => peakStorageBytes, formatSize],
];

function formatChange(ratio: number): string {
  const percent = Math.round(100 * (ratio - 1));
  if (percent >= 200) return `x${formatRounded(ratio)}`;
  return percent > 0 ? `+${percent}%` : `${percent}%`;
}

function changeRow(
  name: string,
  before: number | undefined,
  after: number | undefined,
  format: (value: number) => string,
): string[] {
  const beforeText = before === undefined ? '-' : format(before);
  const afterText = after === undefined ? '-' : format(after);
  const hasChange = before && after !== undefined && beforeText !== afterText;
  return [name, beforeText, afterText, hasChange ? formatChange(after / before) : ''];
}

export function changedSettings(before: Trace, after: Trace): SettingChange[] {
  const names = Object.keys({ ...before.settings, ...after.settings });
  return names
    .map((name) => ({ name, before: before.settings[name], after: after.settings[name] }))
    .filter((each) => each.before !== each.after);
}

function secondsByResource(trace: Trace): Map<string, number> {
  return new Map(groupByResource(trace).map(({ name, seconds }) => [name, seconds]));
}

function resourceLines(before: Trace, after: Trace, limit: number): string[] {
  const secondsBefore = secondsByResource(before);
  const secondsAfter = secondsByResource(after);
  const names = [...new Set([...secondsAfter.keys(), ...secondsBefore.keys()])];
  if (names.length <= 1) return [];
  const difference = (name: string): number => Math.abs((secondsAfter.get(name) ?? 0) - (secondsBefore.get(name) ?? 0));
  const shown = keepHighest(names, limit, difference);
  const rows = shown.map((name) => changeRow(name, secondsBefore.get(name), secondsAfter.get(name), formatDuration));
  return [...figureTable([HEADER, ...rows]), ...omissionLine(shown.length, names.length, 'that changed less')];
}

function runRow(label: string, trace: Trace): string[] {
  return [label, trace.runId, formatInstant(trace.startedAt), describeOutcome(trace)];
}

export function comparisonLines(before: Trace, after: Trace, all: boolean): string[] {
  const settings = changedSettings(before, after).map((each) => [
    each.name,
    formatSetting(each.name, each.before),
    '->',
    formatSetting(each.name, each.after),
  ]);
  const totals = FIGURES.map(([name, measure, format]) => changeRow(name, measure(before), measure(after), format));
  const isStillGiven = ({ kind, resource }: Advice): boolean =>
    after.advice.some((other) => other.kind === kind && other.resource === resource);
  const resolvedFindings = before.advice
    .filter((advice) => !isStillGiven(advice))
    .flatMap(({ finding }) => wrap(finding, '- '));
  const podBefore = new Map(describePod(before));
  const pod = describePod(after).map(([name, amount]) => [name, podBefore.get(name) ?? '-', amount]);
  const pipelines = new Set([before.pipeline, after.pipeline]);
  return paragraphs(
    [`Pipeline ${[...pipelines].join(', then ')}`, ...alignRows([runRow('Before', before), runRow('After', after)])],
    settings.length > 0
      ? section('Settings that differ', alignRows(settings))
      : ["The pipeline's settings are the same."],
    section('Totals', figureTable([HEADER, ...totals])),
    section('Time by resource', resourceLines(before, after, all ? Infinity : MAX_RESOURCES)),
    section('No longer found', resolvedFindings),
    section('Advice', adviceLines(after.advice)),
    section('Suggested pod', figureTable([HEADER.slice(0, 3), ...pod])),
  );
}
