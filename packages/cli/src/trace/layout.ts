// Lays out lines for a terminal of 80 columns.
import type { Advice } from '@millrace/core';
import { max, sum, transpose } from 'd3-array';
import wrapAnsi from 'wrap-ansi';
import { alignRows, GAP } from '../output/table.js';
import { printableLines } from '../output/text.js';

/** The width that is left inside a section's indent. */
const WIDTH = 78;
const MIN_NAME_WIDTH = 16;

/** Wraps text behind a prefix. A word longer than a line, such as a path, stays whole so that it can be copied. */
export function wrap(text: string, prefix: string = '', hangingIndent: string = ' '.repeat(prefix.length)): string[] {
  return wrapAnsi(printableLines(text), WIDTH - hangingIndent.length)
    .split('\n')
    .map((line, index) => (index === 0 ? prefix : hangingIndent) + line);
}

/** Lays out a header, and then names with figures. The names are cut to the room that the figures leave. */
export function figureTable(rows: readonly (readonly string[])[]): string[] {
  if (rows.length <= 1) return [];
  const [, ...figureColumns] = transpose(rows);
  const figuresWidth = sum(figureColumns, (cells) => GAP.length + (max(cells, (cell) => cell.length) ?? 0));
  const right = figureColumns.map((_, index) => index + 1);
  return alignRows(rows, { right, maxWidth: Math.max(MIN_NAME_WIDTH, WIDTH - figuresWidth) });
}

/** A line that says how many items a list leaves out, if it leaves out any. */
export const omissionLine = (shown: number, total: number, which: string = 'more'): string[] =>
  total > shown ? [`and ${total - shown} ${which}, shown by --all`] : [];

export const adviceLines = (advice: readonly Advice[]): string[] =>
  advice.flatMap(({ finding, change }, index) => [
    ...wrap(finding, `${index + 1}. `),
    ...wrap(change, '   Try: ', '        '),
  ]);
