import { formatCount, pluralize, type Trace } from '@millrace/core';
import { alignRows } from '../output/table.js';
import { paragraphs, section } from '../output/text.js';
import {
  describeOutcome,
  describePod,
  describeTypeChange,
  groupByResource,
  keepHighest,
  keepNotable,
  listHeadlines,
  listRowCounts,
  STAGE_COLUMNS,
  stageCells,
  stageTotals,
  type StageTotals,
} from './figures.js';
import { formatDuration, formatInstant, formatSize } from './format.js';
import { adviceLines, figureTable, omissionLine, wrap } from './layout.js';

const MAX_LISTED = 10;
/** The least important comes first. */
const CHANGES_BY_IMPORTANCE = [
  'new table',
  'new column',
  'new variant',
  'new type',
  'dropped column',
  'renamed column',
  'new key',
];

/** Waits are left out while they are too small a part of the stage to matter. */
function formatStageNote({ failed, seconds, sourceSeconds, backpressureSeconds, retries }: StageTotals): string {
  const matters = (wait: number): boolean => wait >= Math.max(0.05, seconds / 20);
  const notes = [
    failed && 'failed',
    matters(sourceSeconds) && `waited ${formatDuration(sourceSeconds)} for the source`,
    matters(backpressureSeconds) && `held back ${formatDuration(backpressureSeconds)}`,
    retries > 0 && `${retries} ${retries === 1 ? 'retry' : 'retries'}`,
  ];
  return notes.filter(Boolean).join(', ');
}

/** A resource's name has a line of its own, which leaves the width to the figures. */
function stageLines(trace: Trace, limit: number): string[] {
  const resources = groupByResource(trace);
  const shown = keepNotable(resources, limit);
  const groups = shown.map(({ name, spans }) => ({ heading: [name], totals: stageTotals(spans), hasNotes: true }));
  if (resources.length > 1) {
    const heading = [...omissionLine(shown.length, resources.length, 'quicker'), `All ${resources.length} resources`];
    groups.push({ heading, totals: stageTotals(trace.spans), hasNotes: false });
  }
  // All groups are laid out as one table, so that their columns align.
  const rows = groups.flatMap(({ totals }) => totals).map((totals) => [` ${totals.stage}`, ...stageCells(totals)]);
  const table = figureTable([['', ...STAGE_COLUMNS], ...rows]);
  const takeLine = (): string[] => table.splice(0, 1);

  const lines = takeLine();
  if (lines.length === 0) return [];
  for (const { heading, totals, hasNotes } of groups) {
    lines.push(...heading);
    for (const stage of totals) {
      lines.push(...takeLine());
      const note = hasNotes ? formatStageNote(stage) : '';
      if (note) lines.push(`   ${note}`);
    }
  }
  return lines;
}

function tableLines({ tables }: Trace, limit: number): string[] {
  const shown = keepHighest(tables, limit, ({ bytes }) => bytes);
  const rows = shown.map((table) => [
    table.name,
    table.disposition,
    formatCount(table.columns),
    formatCount(table.rows),
    formatSize(table.bytes),
    formatCount(table.files),
    formatDuration(table.loadSeconds),
  ]);
  return [
    ...figureTable([['', 'write', 'columns', 'rows', 'bytes', 'files', 'load'], ...rows]),
    ...omissionLine(shown.length, tables.length, 'smaller'),
  ];
}

function schemaLines({ schemaChanges }: Trace, limit: number): string[] {
  const shown = keepHighest(schemaChanges, limit, ({ change }) => CHANGES_BY_IMPORTANCE.indexOf(change));
  const lines = shown.flatMap((change) => {
    const name = change.column ? `${change.table}.${change.column}` : change.table;
    const types = describeTypeChange(change);
    return wrap(types ? `${name} (${types})` : name, `${change.change}  `.padEnd(13));
  });
  return [...lines, ...omissionLine(shown.length, schemaChanges.length)];
}

const FALLBACK_NOUNS = { arrow: 'Arrow page', scan: 'file scan', jsonl: 'JSONL block' } as const;

function describeFallbacks({ resources = [] }: Trace): string[] {
  return resources.flatMap(({ name, fallbacks = [] }) =>
    fallbacks.map(({ route, reason, pages }) => `${name}: ${pluralize(pages, FALLBACK_NOUNS[route])}, since ${reason}`),
  );
}

export function traceLines(trace: Trace, all: boolean): string[] {
  const { warnings, failures, advice } = trace;
  const limit = all ? Infinity : MAX_LISTED;
  const listLines = (texts: string[]): string[] => [
    ...texts.slice(0, limit).flatMap((text) => wrap(text, '', '  ')),
    ...omissionLine(limit, texts.length),
  ];
  const headlines = listHeadlines(trace).map(({ name, value, note }) => [name, value, note]);
  const warningTexts = warnings.map(({ resource, message, count }) =>
    count > 1 ? `${resource}: ${message} (${pluralize(count, 'time')})` : `${resource}: ${message}`,
  );
  const failureTexts = failures.map(({ resource, code, message }) => `${resource} (${code}): ${message}`);
  const pod = describePod(trace).map(([name, amount]) => `${name}: ${amount}`);
  return paragraphs(
    [
      ...wrap(`Pipeline ${trace.pipeline} in ${trace.destination}`, '', '  '),
      `Run ${trace.runId} at ${formatInstant(trace.startedAt)}: ${describeOutcome(trace)}`,
    ],
    section('Totals', alignRows(headlines, { right: [1] })),
    section('Stages', stageLines(trace, limit)),
    section('Tables', tableLines(trace, limit)),
    section('Rows not loaded', listLines(listRowCounts(trace).map((parts) => parts.join(': ')))),
    section('Schema changes', schemaLines(trace, limit)),
    section('Read by rows', listLines(describeFallbacks(trace))),
    section('Warnings', listLines(warningTexts)),
    section('Failures', listLines(failureTexts)),
    section('Advice', adviceLines(advice)),
    section('Suggested pod', [pod.join(', ')]),
  );
}
