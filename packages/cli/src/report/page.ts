import { formatCount, pluralize, type Trace } from '@millrace/core';
import {
  describeOutcome,
  describePod,
  describeTypeChange,
  groupByResource,
  listHeadlines,
  listRowCounts,
  STAGE_COLUMNS,
  stageCells,
  stageTotals,
  type StageTotals,
} from '../trace/figures.js';
import { formatDuration, formatInstant, formatSetting, formatSize } from '../trace/format.js';
import { timeline, usageCharts } from './charts.js';
import { html, type HtmlContent, type Markup } from './html.js';
import { STYLE } from './style.js';

function section(id: string, title: string, body: HtmlContent, total?: number): Markup {
  return html`<section id="${id}">
    <h2>${title}${total ? html` <span class="quiet">${formatCount(total)}</span>` : ''}</h2>
    ${total === 0 ? html`<p class="quiet">None.</p>` : body}
  </section>`;
}

/** A table's first `textColumns` columns hold text, and the others hold figures. */
const cellClass = (index: number, textColumns: number): string => (index < textColumns ? 'text' : 'figure');
const renderCells = (row: readonly HtmlContent[], textColumns: number): Markup[] =>
  row.map((cell, index) => html`<td class="${cellClass(index, textColumns)}">${cell}</td>`);

/** A long table scrolls in its own frame. */
function scrollingTable(
  name: string,
  textColumns: number,
  header: readonly string[],
  rows: readonly HtmlContent[],
): Markup {
  return html`<div class="frame" tabindex="0" role="region" aria-label="${name}">
    <table>
      <thead>
        <tr>
          ${header.map((cell, index) => html`<th class="${cellClass(index, textColumns)}">${cell}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${rows.map(
          (cells) =>
            html`<tr>
              ${cells}
            </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
}

const table = (
  name: string,
  textColumns: number,
  header: readonly string[],
  rows: readonly (readonly HtmlContent[])[],
): Markup =>
  scrollingTable(
    name,
    textColumns,
    header,
    rows.map((row) => renderCells(row, textColumns)),
  );

function stageRows(name: HtmlContent, stages: readonly StageTotals[]): HtmlContent[] {
  return stages.map((totals, index) => [
    index === 0 && html`<td class="text" rowspan="${stages.length}">${name}</td>`,
    html`<td class="stage">
      <b class="${totals.failed ? 'failed' : totals.stage}"></b>${totals.stage}${totals.failed && ', failed'}
    </td>`,
    renderCells(
      [
        ...stageCells(totals),
        ...[totals.sourceSeconds, totals.backpressureSeconds].map((wait) => wait > 0 && formatDuration(wait)),
        totals.retries > 0 && totals.retries,
      ],
      0,
    ),
  ]);
}

function stagesTable(trace: Trace): Markup {
  const resources = groupByResource(trace);
  const overall = resources.length > 1 ? stageTotals(trace.spans).map((totals) => ({ ...totals, failed: false })) : [];
  const rows = [
    ...stageRows(html`<strong>All resources</strong>`, overall),
    ...resources.flatMap(({ name, spans }) => stageRows(name, stageTotals(spans))),
  ];
  return scrollingTable(
    'Stages',
    2,
    ['resource', 'stage', ...STAGE_COLUMNS, 'source wait', 'held back', 'retries'],
    rows,
  );
}

function tablesTable(trace: Trace): Markup {
  const rows = trace.tables
    .toSorted((a, b) => b.bytes - a.bytes)
    .map((each) => [
      each.name,
      each.resource,
      each.disposition,
      formatCount(each.columns),
      formatCount(each.rows),
      formatSize(each.bytes),
      formatCount(each.files),
      formatDuration(each.loadSeconds),
    ]);
  return table('Tables', 3, ['table', 'resource', 'write', 'columns', 'rows', 'bytes', 'files', 'load time'], rows);
}

function body(trace: Trace): HtmlContent {
  const { failures, advice, warnings, schemaChanges, settings } = trace;
  const failureNotes = failures.map(
    ({ resource, code, message }) =>
      html`<li>
        <strong>${resource}</strong> <code>${code}</code>
        <p>${message}</p>
      </li>`,
  );
  const adviceNotes = advice.map(
    ({ finding, change }) =>
      html`<li>
        <p>${finding}</p>
        <p><strong>Try:</strong> ${change}</p>
      </li>`,
  );
  const warningRows = warnings.map((each) => [each.resource, each.message, pluralize(each.count, 'time')]);
  const changeRows = schemaChanges.map((each) => [each.table, each.change, each.column, describeTypeChange(each)]);
  const pairs = (entries: [string, string][]): Markup =>
    html`<dl class="pairs">
      ${entries.map(
        ([name, value]) =>
          html`<div>
            <dt>${name}</dt>
            <dd>${value}</dd>
          </div>`,
      )}
    </dl>`;
  return [
    html`<dl class="headline">
      ${listHeadlines(trace).map(
        ({ name, value, note }) =>
          html`<div>
            <dt>${name}</dt>
            <dd class="value">${value}</dd>
            <dd class="quiet">${note}</dd>
          </div>`,
      )}
    </dl>`,
    failures.length > 0 &&
      section(
        'failures',
        'Failures',
        html`<ul class="notes bad" tabindex="0">
          ${failureNotes}
        </ul>`,
        failures.length,
      ),
    advice.length > 0 &&
      section(
        'advice',
        'Advice',
        html`<ol class="notes" tabindex="0">
          ${adviceNotes}
        </ol>`,
        advice.length,
      ),
    section('timeline', 'Timeline', [timeline(trace), usageCharts(trace)]),
    trace.spans.length > 0 && section('stages', 'Stages', stagesTable(trace)),
    section('tables', 'Tables', tablesTable(trace), trace.tables.length),
    trace.rowCounts !== undefined &&
      section('not-loaded', 'Rows not loaded', table('Rows not loaded', 2, ['resource', 'rows'], listRowCounts(trace))),
    section(
      'schema',
      'Schema changes',
      table('Schema changes', 4, ['table', 'change', 'column', 'type'], changeRows),
      schemaChanges.length,
    ),
    section(
      'warnings',
      'Warnings',
      table('Warnings', 2, ['resource', 'warning', 'raised'], warningRows),
      warnings.length,
    ),
    section('pod', 'Suggested pod', pairs(describePod(trace))),
    section(
      'settings',
      'Settings',
      pairs(Object.entries(settings).map(([name, value]) => [name, formatSetting(name, value)])),
    ),
  ];
}

/** Renders a page that needs no other file, and whose policy lets it fetch nothing and run nothing. */
export function renderReport(trace: Trace): string {
  const { pipeline, destination, runId, startedAt, failures } = trace;
  return html`<!doctype html>
    <html lang="en">
      <head>
        <meta charset="utf-8" />
        <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'" />
        <meta name="viewport" content="width=device-width, initial-scale=1" />
        <title>${pipeline}, ${formatInstant(startedAt)} · Millrace</title>
        ${STYLE}
      </head>
      <body>
        <main>
          <header>
            <h1>${pipeline}</h1>
            <span class="outcome ${failures.length > 0 ? 'bad' : 'good'}">${describeOutcome(trace)}</span>
            <p class="quiet">${destination}<br />Run ${runId}, started ${formatInstant(startedAt)}</p>
          </header>
          ${body(trace)}
        </main>
      </body>
    </html> `.text;
}
