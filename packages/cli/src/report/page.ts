import { pluralize, type Trace } from '@millrace/core';
import {
  headlineOf,
  outcomeOf,
  podOf,
  resourcesOf,
  STAGE_COLUMNS,
  stageCells,
  stageTotals,
  typeChangeOf,
  type Totals,
} from '../trace/figures.js';
import { count, duration, instant, settingText, size } from '../trace/format.js';
import { timeline, usageCharts } from './charts.js';
import { html, type Content, type Markup } from './html.js';
import { STYLE } from './style.js';

function section(id: string, title: string, body: Content, total?: number): Markup {
  return html`<section id="${id}">
    <h2>${title}${total ? html` <span class="quiet">${count(total)}</span>` : ''}</h2>
    ${total === 0 ? html`<p class="quiet">None.</p>` : body}
  </section>`;
}

/** The cells after the first `texts` hold figures. */
const kindOf = (at: number, texts: number): string => (at < texts ? 'text' : 'figure');
const cellsOf = (row: readonly Content[], texts: number): Markup[] =>
  row.map((cell, at) => html`<td class="${kindOf(at, texts)}">${cell}</td>`);

/** A long table scrolls in its own frame. */
function framed(name: string, texts: number, header: readonly string[], rows: readonly Content[]): Markup {
  return html`<div class="frame" tabindex="0" role="region" aria-label="${name}">
    <table>
      <thead>
        <tr>
          ${header.map((cell, at) => html`<th class="${kindOf(at, texts)}">${cell}</th>`)}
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

const table = (name: string, texts: number, header: readonly string[], rows: readonly (readonly Content[])[]): Markup =>
  framed(
    name,
    texts,
    header,
    rows.map((row) => cellsOf(row, texts)),
  );

function stageRows(name: Content, stagesOfOne: readonly Totals[]): Content[] {
  return stagesOfOne.map((totals, at) => [
    at === 0 && html`<td class="text" rowspan="${stagesOfOne.length}">${name}</td>`,
    html`<td class="stage">
      <b class="${totals.failed ? 'failed' : totals.stage}"></b>${totals.stage}${totals.failed && ', failed'}
    </td>`,
    cellsOf(
      [
        ...stageCells(totals),
        ...[totals.sourceSeconds, totals.backpressureSeconds].map((wait) => wait > 0 && duration(wait)),
        totals.retries > 0 && totals.retries,
      ],
      0,
    ),
  ]);
}

function stages(trace: Trace): Markup {
  const resources = resourcesOf(trace);
  const overall = resources.length > 1 ? stageTotals(trace.spans).map((totals) => ({ ...totals, failed: false })) : [];
  const rows = [
    ...stageRows(html`<strong>All resources</strong>`, overall),
    ...resources.flatMap(({ name, spans }) => stageRows(name, stageTotals(spans))),
  ];
  return framed('Stages', 2, ['resource', 'stage', ...STAGE_COLUMNS, 'source wait', 'held back', 'retries'], rows);
}

function tables(trace: Trace): Markup {
  const rows = trace.tables
    .toSorted((a, b) => b.bytes - a.bytes)
    .map((each) => [
      each.name,
      each.resource,
      each.disposition,
      count(each.columns),
      count(each.rows),
      size(each.bytes),
      count(each.files),
      duration(each.loadSeconds),
    ]);
  return table('Tables', 3, ['table', 'resource', 'write', 'columns', 'rows', 'bytes', 'files', 'load time'], rows);
}

function body(trace: Trace): Content {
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
  const changeRows = schemaChanges.map((each) => [each.table, each.change, each.column, typeChangeOf(each)]);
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
      ${headlineOf(trace).map(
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
    trace.spans.length > 0 && section('stages', 'Stages', stages(trace)),
    section('tables', 'Tables', tables(trace), trace.tables.length),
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
    section('pod', 'Suggested pod', pairs(podOf(trace))),
    section(
      'settings',
      'Settings',
      pairs(Object.entries(settings).map(([name, value]) => [name, settingText(name, value)])),
    ),
  ];
}

/** A page that needs no other file, and whose policy lets it fetch nothing and run nothing. */
export function pageOf(trace: Trace): string {
  const { pipeline, destination, runId, startedAt, failures } = trace;
  return html`<!doctype html>
    <html lang="en">
      <head>
        <meta charset="utf-8" />
        <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'" />
        <meta name="viewport" content="width=device-width, initial-scale=1" />
        <title>${pipeline}, ${instant(startedAt)} · Millrace</title>
        ${STYLE}
      </head>
      <body>
        <main>
          <header>
            <h1>${pipeline}</h1>
            <span class="outcome ${failures.length > 0 ? 'bad' : 'good'}">${outcomeOf(trace)}</span>
            <p class="quiet">${destination}<br />Run ${runId}, started ${instant(startedAt)}</p>
          </header>
          ${body(trace)}
        </main>
      </body>
    </html> `.text;
}
