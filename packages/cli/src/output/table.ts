import stringWidth from 'string-width';
import { printable } from './text.js';

const GAP = '  ';
const PLAIN = /^[ -~]*$/;

const widthOf = (text: string): number => (PLAIN.test(text) ? text.length : stringWidth(text));

export interface TableLayout {
  /** The positions of the columns that align right. */
  readonly right?: readonly number[];
  /** Draws a line under the first row. */
  readonly header?: boolean;
  /** Longer cells are cut. */
  readonly maxWidth?: number;
}

function fitted(cell: string, maxWidth: number): string {
  if (maxWidth === Infinity) return printable(cell);
  // A cell can be megabytes, and no character that shows takes more code units than this.
  const head = cell.slice(0, maxWidth * 16);
  const text = printable(head);
  if (head === cell && widthOf(text) <= maxWidth) return text;
  let kept = '';
  let width = 0;
  for (const { segment } of new Intl.Segmenter().segment(text)) {
    if ((width += widthOf(segment)) >= maxWidth) break;
    kept += segment;
  }
  return `${kept}…`;
}

/** Lines whose columns align in a terminal, wide characters included. */
export function alignRows(
  rows: readonly (readonly string[])[],
  { right = [], header = false, maxWidth = Infinity }: TableLayout = {},
): string[] {
  // A number that is cut would read as another number.
  const cells = rows.map((row) => row.map((cell, at) => fitted(cell, right.includes(at) ? Infinity : maxWidth)));
  const widths = (cells[0] ?? []).map((_, at) => cells.reduce((most, row) => Math.max(most, widthOf(row[at]!)), 0));
  if (header)
    cells.splice(
      1,
      0,
      widths.map((width) => '─'.repeat(width)),
    );
  const padded = (cell: string, at: number): string => {
    const padding = ' '.repeat(widths[at]! - widthOf(cell));
    return right.includes(at) ? padding + cell : cell + padding;
  };
  return cells.map((row) => row.map(padded).join(GAP).trimEnd());
}
