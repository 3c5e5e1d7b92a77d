import { formatCount, pluralize, type PipelineEvent, type RunReport } from '@millrace/core';
import { printable } from './format.js';

const MAX_TABLES = 30;
const MAX_WARNINGS = 10;
const MAX_ADVICE = 3;

function cut(lines: readonly string[], most: number): string[] {
  return lines.length <= most ? [...lines] : [...lines.slice(0, most), `and ${lines.length - most} more in the report`];
}

function headline({ resources, tables }: RunReport, destination: string): string {
  const statuses = Object.values(resources).map(({ status }) => status);
  const done = statuses.find((status) => status !== 'skipped' && status !== 'failed');
  const failed = statuses.filter((status) => status === 'failed').length;
  const rows = Object.values(tables).reduce((sum, table) => sum + table.rows, 0);
  const outcome = done
    ? `${done} ${pluralize(rows, 'row')}${done === 'loaded' ? ` into ${destination}` : ''}`
    : failed
      ? 'loaded nothing'
      : 'had nothing to load';
  return failed ? `${pluralize(failed, 'resource')} failed, ${outcome}` : outcome;
}

export function formatSummary(pipeline: string, destination: string, report: RunReport, seconds: number): string {
  const tables = Object.entries(report.tables).map(([name, { rows }]) => [name, formatCount(rows)] as const);
  const [nameWidth, rowsWidth] = [0, 1].map((part) =>
    Math.max(0, ...tables.slice(0, MAX_TABLES).map((table) => table[part]!.length)),
  );
  const notes = Object.entries(report.resources).flatMap(
    ([name, { status, quarantinedRows, discardedRows, discardedValues }]) => [
      ...(status === 'failed' ? [`failed: ${name}`] : []),
      ...(quarantinedRows ? [`${name}: ${pluralize(quarantinedRows, 'bad row')} in _mr_quarantine`] : []),
      ...(discardedRows ? [`${name}: ${pluralize(discardedRows, 'row')} discarded by the contract`] : []),
      ...(discardedValues ? [`${name}: ${pluralize(discardedValues, 'value')} discarded by the contract`] : []),
    ],
  );
  const warnings = report.warnings.map(
    ({ resource, message, count }) =>
      `warning (${resource}): ${message}${count > 1 ? ` (${pluralize(count, 'time')})` : ''}`,
  );
  const details = [
    ...cut(
      tables.map(([name, rows]) => `${name.padEnd(nameWidth!)}  ${rows.padStart(rowsWidth!)}`),
      MAX_TABLES,
    ),
    ...notes,
    ...cut(warnings, MAX_WARNINGS),
    ...cut(
      report.advice.map((advice) => `advice: ${advice}`),
      MAX_ADVICE,
    ),
  ];
  return [
    `${pipeline}: ${headline(report, destination)} in ${seconds.toFixed(1)} s`,
    ...details.map((line) => `  ${line}`),
  ]
    .map((line) => `${printable(line)}\n`)
    .join('');
}

/** The line for an event that is worth one while a run goes on. */
export function formatEventLine(event: PipelineEvent): string | undefined {
  if (event.type === 'log') return `${printable(`${event.resource}: ${event.message}`)}\n`;
  return event.type === 'retry'
    ? `${printable(`${event.resource}: attempt ${event.attempt} failed and will be repeated. ${event.message}`)}\n`
    : undefined;
}
