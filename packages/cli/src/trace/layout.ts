// Lines for a terminal of 80 columns.
import type { Advice } from '@millrace/core';
import wrapAnsi from 'wrap-ansi';
import { alignRows } from '../output/table.js';
import { printableLines } from '../output/text.js';
import { peakOf } from './figures.js';

/** Inside a section's indent. */
const WIDTH = 78;
const NARROWEST_NAME = 16;

/** A word longer than a line, such as a path, stays whole so that it can be copied. */
export function wrapped(text: string, lead: string = '', hang: string = ' '.repeat(lead.length)): string[] {
  return wrapAnsi(printableLines(text), WIDTH - hang.length)
    .split('\n')
    .map((line, at) => (at === 0 ? lead : hang) + line);
}

/** A header, then names with figures. The names are cut to the room that the figures leave. */
export function figureTable(rows: readonly (readonly string[])[]): string[] {
  const right = rows[0]!.map((_, at) => at).slice(1);
  const taken = right.reduce((sum, at) => sum + 2 + peakOf(rows, (row) => row[at]!.length), 0);
  return rows.length > 1 ? alignRows(rows, { right, maxWidth: Math.max(NARROWEST_NAME, WIDTH - taken) }) : [];
}

export const leftOut = (shown: number, total: number, which: string = 'more'): string[] =>
  total > shown ? [`and ${total - shown} ${which}, shown by --all`] : [];

export const adviceLines = (advice: readonly Advice[]): string[] =>
  advice.flatMap(({ finding, change }, at) => [
    ...wrapped(finding, `${at + 1}. `),
    ...wrapped(change, '   Try: ', '        '),
  ]);
