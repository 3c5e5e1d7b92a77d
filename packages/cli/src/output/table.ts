import stringWidth from 'string-width';
import { printable } from './text.js';

export const GAP = '  ';
const PRINTABLE_ASCII = /^[ -~]*$/;

const displayWidth = (text: string): number => (PRINTABLE_ASCII.test(text) ? text.length : stringWidth(text));

export interface TableLayout {
  /** The positions of the columns that align right. */
  readonly right?: readonly number[];
  /** Draws a line under the first row. */
  readonly header?: boolean;
  /** Longer cells are cut. */
  readonly maxWidth?: number;
}

function truncate(cell: string, maxWidth: number): string {
  if (maxWidth === Infinity) return printable(cell);
  // A cell can be megabytes long, so only its start is measured. No visible character takes over 16 code units.
  const head = cell.slice(0, maxWidth * 16);
  const text = printable(head);
  if (head === cell && displayWidth(text) <= maxWidth) return text;
  let kept = '';
  let width = 0;
  for (const { segment } of new Intl.Segmenter().segment(text)) {
    width += displayWidth(segment);
    if (width >= maxWidth) break;
    kept += segment;
  }
  return `${kept}…`;
}

/** Lays rows out as lines whose columns align in a terminal, even with wide characters. */
export function alignRows(
  rows: readonly (readonly string[])[],
  { right = [], header = false, maxWidth = Infinity }: TableLayout = {},
): string[] {
  // A number that is cut would read as another number.
  const cells = rows.map((row) =>
    row.map((cell, column) => truncate(cell, right.includes(column) ? Infinity : maxWidth)),
  );
  const widths: number[] = [];
  for (const row of cells)
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, displayWidth(cell));
  if (header) {
    const rule = widths.map((width) => '─'.repeat(width));
    cells.splice(1, 0, rule);
  }
  const toLine = (row: readonly string[]): string => {
    const padded = widths.map((width, column) => {
      const cell = row[column] ?? '';
      const padding = ' '.repeat(width - displayWidth(cell));
      return right.includes(column) ? padding + cell : cell + padding;
    });
    return padded.join(GAP).trimEnd();
  };
  return cells.map(toLine);
}
