import {
  describeRowCounts,
  formatCount,
  pluralize,
  type PipelineEvent,
  type RunReport,
  type SchemaChange,
} from '@millrace/core';
import { printable } from './format.js';

const MAX_TABLES = 30;
const MAX_SCHEMA_CHANGES = 10;
const MAX_WARNINGS = 10;
const MAX_ADVICE = 3;

const toLine = (text: string): string => `${printable(text)}\n`;

function limitLines(lines: readonly string[], max: number): string[] {
  return lines.length <= max ? [...lines] : [...lines.slice(0, max), `and ${lines.length - max} more in the report`];
}

function headline({ resources, tables, dryRun }: RunReport, destination: string): string {
  const statuses = Object.values(resources).map(({ status }) => status);
  const done = statuses.find((status) => status !== 'skipped' && status !== 'failed');
  const failed = statuses.filter((status) => status === 'failed').length;
  const rows = Object.values(tables).reduce((sum, table) => sum + table.rows, 0);
  let outcome = failed ? 'loaded nothing' : 'had nothing to load';
  if (done) outcome = `${done} ${pluralize(rows, 'row')}`;
  if (done === 'loaded') outcome += ` into ${destination}`;
  if (dryRun) outcome = `dry run sampled ${pluralize(rows, 'row')} and wrote nothing`;
  return failed ? `${pluralize(failed, 'resource')} failed, ${outcome}` : outcome;
}

/** Formats each table's name and row count, in aligned columns. */
function formatTables(report: RunReport): string[] {
  const tables = Object.entries(report.tables).map(([name, { rows }]) => ({ name, rows: formatCount(rows) }));
  const shown = tables.slice(0, MAX_TABLES);
  const nameWidth = Math.max(0, ...shown.map(({ name }) => name.length));
  const rowsWidth = Math.max(0, ...shown.map(({ rows }) => rows.length));
  return tables.map(({ name, rows }) => `${name.padEnd(nameWidth)}  ${rows.padStart(rowsWidth)}`);
}

function formatSchemaChange({ table, column, change, from, to }: SchemaChange): string {
  const detail = from ? `${from} to ${to}` : to;
  return `${change}: ${column ? `${table}.${column}` : table}${detail ? ` (${detail})` : ''}`;
}

/** A dry run is for seeing these, so none is left out. A new table's columns go on its line. */
function formatSampledChanges(changes: readonly SchemaChange[]): string[] {
  const newTables = new Set(changes.filter(({ change }) => change === 'new table').map(({ table }) => table));
  return changes.flatMap((each) => {
    if (!newTables.has(each.table)) return formatSchemaChange(each);
    if (each.change !== 'new table') return [];
    const columns = changes.filter(({ table, column }) => table === each.table && column !== undefined);
    return `new table: ${each.table} (${columns.map(({ column, to }) => `${column} ${to}`).join(', ')})`;
  });
}

/** Formats the lines that end a run. */
export function formatSummary(pipeline: string, destination: string, report: RunReport, seconds: number): string {
  const notes = Object.entries(report.resources).flatMap(([name, resource]) => [
    ...(resource.status === 'failed' ? [`failed: ${name}`] : []),
    ...describeRowCounts(resource, { dryRun: report.dryRun }).map((phrase) => `${name}: ${phrase}`),
  ]);
  const warnings = report.warnings.map(
    ({ resource, message, count }) =>
      `warning (${resource}): ${message}${count > 1 ? ` (${pluralize(count, 'time')})` : ''}`,
  );
  const { schemaChanges = [] } = report;
  const advice = report.advice.map((text) => `advice: ${text}`);
  const details = [
    ...limitLines(formatTables(report), MAX_TABLES),
    ...notes,
    ...(report.dryRun
      ? formatSampledChanges(schemaChanges)
      : limitLines(schemaChanges.map(formatSchemaChange), MAX_SCHEMA_CHANGES)),
    ...limitLines(warnings, MAX_WARNINGS),
    ...limitLines(advice, MAX_ADVICE),
  ];
  const title = `${pipeline}: ${headline(report, destination)} in ${seconds.toFixed(1)} s`;
  return [title, ...details.map((line) => `  ${line}`)].map(toLine).join('');
}

/** Formats an event that is worth a line while the run goes on: a log message or a retry. */
export function formatEventLine(event: PipelineEvent): string | undefined {
  if (event.type === 'log') return toLine(`${event.resource}: ${event.message}`);
  if (event.type !== 'retry') return undefined;
  return toLine(`${event.resource}: attempt ${event.attempt} failed and will be repeated. ${event.message}`);
}
