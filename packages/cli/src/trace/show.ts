import { pluralize, type Trace } from '@millrace/core';
import { alignRows } from '../output/table.js';
import { paragraphs, section } from '../output/text.js';
import {
  headlineOf,
  highest,
  notable,
  outcomeOf,
  podOf,
  resourcesOf,
  STAGE_COLUMNS,
  stageCells,
  stageTotals,
  typeChangeOf,
  type Totals,
} from './figures.js';
import { count, duration, instant, size } from './format.js';
import { adviceLines, figureTable, leftOut, wrapped } from './layout.js';

const MOST = 10;

/** Waits are left out while they are too small a part of the stage to matter. */
function noteOf({ failed, seconds, sourceSeconds, backpressureSeconds, retries }: Totals): string {
  const matters = (wait: number): boolean => wait >= Math.max(0.05, seconds / 20);
  const notes = [
    failed && 'failed',
    matters(sourceSeconds) && `waited ${duration(sourceSeconds)} for the source`,
    matters(backpressureSeconds) && `held back ${duration(backpressureSeconds)}`,
    retries > 0 && `${retries} ${retries === 1 ? 'retry' : 'retries'}`,
  ];
  return notes.filter(Boolean).join(', ');
}

/** A resource's name has a line of its own, which leaves the width to the figures. */
function stageLines(trace: Trace, most: number): string[] {
  const resources = resourcesOf(trace);
  const shown = notable(resources, most);
  const groups = [
    ...shown,
    ...(resources.length > 1 ? [{ name: `All ${resources.length} resources`, spans: trace.spans }] : []),
  ];
  const totals = groups.map(({ spans }) => stageTotals(spans));
  const [header, ...lines] = figureTable([
    ['', ...STAGE_COLUMNS],
    ...totals.flat().map((each) => [` ${each.stage}`, ...stageCells(each)]),
  ]);
  const blocks = groups.flatMap(({ name }, at) => [
    ...(at === shown.length ? leftOut(shown.length, resources.length, 'quicker') : []),
    name,
    ...totals[at]!.flatMap((each) => [
      lines.shift()!,
      ...(at < shown.length && noteOf(each) ? [`   ${noteOf(each)}`] : []),
    ]),
  ]);
  return header === undefined ? [] : [header, ...blocks];
}

function tableLines({ tables }: Trace, most: number): string[] {
  const shown = highest(tables, most, ({ bytes }) => bytes);
  const rows = shown.map((table) => [
    table.name,
    table.disposition,
    count(table.columns),
    count(table.rows),
    size(table.bytes),
    count(table.files),
    duration(table.loadSeconds),
  ]);
  return [
    ...figureTable([['', 'write', 'columns', 'rows', 'bytes', 'files', 'load'], ...rows]),
    ...leftOut(shown.length, tables.length, 'smaller'),
  ];
}

function schemaLines({ schemaChanges }: Trace, most: number): string[] {
  // A type that moved says more than a table that is new.
  const shown = highest(schemaChanges, most, ({ change }) =>
    ['new table', 'new column', 'new variant', 'new type'].indexOf(change),
  );
  const lines = shown.flatMap((each) =>
    wrapped(
      `${each.table}${each.column ? `.${each.column}` : ''}${typeChangeOf(each) && ` (${typeChangeOf(each)})`}`,
      each.change.padEnd(13),
    ),
  );
  return [...lines, ...leftOut(shown.length, schemaChanges.length)];
}

export function traceLines(trace: Trace, all: boolean): string[] {
  const { warnings, failures, advice } = trace;
  const most = all ? Infinity : MOST;
  const listed = (texts: string[]): string[] => [
    ...texts.slice(0, most).flatMap((text) => wrapped(text, '', '  ')),
    ...leftOut(most, texts.length),
  ];
  return paragraphs(
    [
      ...wrapped(`Pipeline ${trace.pipeline} in ${trace.destination}`, '', '  '),
      `Run ${trace.runId} at ${instant(trace.startedAt)}: ${outcomeOf(trace)}`,
    ],
    section(
      'Totals',
      alignRows(
        headlineOf(trace).map(({ name, value, note }) => [name, value, note]),
        { right: [1] },
      ),
    ),
    section('Stages', stageLines(trace, most)),
    section('Tables', tableLines(trace, most)),
    section('Schema changes', schemaLines(trace, most)),
    section(
      'Warnings',
      listed(
        warnings.map(
          (each) => `${each.resource}: ${each.message}${each.count > 1 ? ` (${pluralize(each.count, 'time')})` : ''}`,
        ),
      ),
    ),
    section('Failures', listed(failures.map(({ resource, code, message }) => `${resource} (${code}): ${message}`))),
    section('Advice', adviceLines(advice)),
    section('Suggested pod', [
      podOf(trace)
        .map((pair) => pair.join(': '))
        .join(', '),
    ]),
  );
}
