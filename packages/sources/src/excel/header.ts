// Finds the header among a sheet's first rows.
import { isSpace, type Cell, type SheetRow } from './cells.js';
import type { Merge } from './sheet.js';

const MOST_TITLES = 30;
/** The rows that `findHeader` needs: the titles, and enough below to see what the columns hold. */
export const HEAD_ROWS = MOST_TITLES + 30;

export interface Header {
  readonly titles: readonly SheetRow[];
  /** One, or two where merged cells group the names below them. */
  readonly rows: readonly SheetRow[];
  /** By column. */
  readonly names: ReadonlyMap<number, string>;
}

const filled = ({ cells }: SheetRow): Cell[] => cells.filter((cell) => !isSpace(cell));
const cellAt = (row: SheetRow, column: number): Cell | undefined => filled(row).find((cell) => cell.column === column);

/** A number, a date or a flag, also as text: what rows hold and headers seldom do. */
const isValue = ({ kind, text }: Cell): boolean => kind !== 'text' || /^\s*[-+]?\d[\d.,:/ -]{0,30}$/.test(text);

/** The last column that a cell is merged across. */
function reachOf({ column }: Cell, { number }: SheetRow, merges: readonly Merge[]): number {
  return merges.find(({ top, left }) => top === number && left === column)?.right ?? column;
}

/** Whether `upper` names groups of columns and `lower` the columns in them, as `Q1` stands over `Jan`, `Feb` and `Mar`. */
function isGrouping(upper: SheetRow, lower: SheetRow | undefined, merges: readonly Merge[]): boolean {
  const cells = filled(upper);
  if (lower?.number !== upper.number + 1 || cells.length < 2) return false;
  const groups = cells.filter((cell) => reachOf(cell, upper, merges) > cell.column);
  const isSplit = (group: Cell): boolean =>
    cellAt(lower, group.column) !== undefined && cellAt(lower, reachOf(group, upper, merges)) !== undefined;
  const alone = cells.filter((cell) => !groups.includes(cell));
  // With nothing but groups above it, a row that has values is more likely the first of the data.
  if (alone.length === 0 && filled(lower).some(isValue)) return false;
  return groups.some(isSplit) && alone.every(({ column }) => !cellAt(lower, column));
}

function namesOf(rows: readonly SheetRow[], merges: readonly Merge[]): Map<number, string> {
  const names = new Map<number, string>();
  for (const row of rows) {
    for (const cell of filled(row)) {
      for (let column = cell.column, last = reachOf(cell, row, merges); column <= last; column++) {
        // A name that is merged over empty columns only to be wide names just the first.
        if (column > cell.column && !(rows[1] && cellAt(rows[1], column))) continue;
        names.set(column, `${names.get(column) ?? ''} ${cell.text.trim()}`.trim());
      }
    }
  }
  return names;
}

function headerAt(head: readonly SheetRow[], at: number, merges: readonly Merge[]): Header {
  const rows = head.slice(at, at + (isGrouping(head[at]!, head[at + 1], merges) ? 2 : 1));
  return { titles: head.slice(0, at), rows, names: namesOf(rows, merges) };
}

/** Skipping a true header would be far worse than stopping at a title, so this takes evidence. */
function hasTitlesAbove(
  { titles, rows, names }: Header,
  below: readonly SheetRow[],
  merges: readonly Merge[],
): boolean {
  const cells = rows.flatMap(filled);
  if (names.size < 2 || isValue(cells[0]!) || titles.some((title) => filled(title).length >= names.size)) return false;
  const fitting = below.filter(
    (row) => filled(row).filter(({ column }) => !names.has(column)).length <= (names.size > 2 ? 1 : 0),
  );
  if (fitting.length * 2 < below.length) return false;

  const isSetApart = rows[0]!.number > titles.at(-1)!.number + 1;
  const hasValues = cells.some(isValue);
  const headsValues = cells.some((name) => {
    const under = fitting.flatMap((row) => row.cells.find(({ column }) => column === name.column) ?? []);
    return !isValue(name) && under.filter(isValue).length * 2 > under.length;
  });
  // Rows such as `Account | 123`. A header that leaves columns unnamed starts the same way.
  if (titles.some((title) => filled(title).length > 1))
    return !hasValues && (headsValues || (isSetApart && filled(titles[0]!).length === 1));
  if (!hasValues && (isSetApart || headsValues)) return true;
  const [first] = filled(titles[0]!) as [Cell];
  const isMerged = reachOf(first, titles[0]!, merges) > first.column;
  const isPhrase = /\S\s+\S/.test(first.text) && first.column <= cells[0]!.column;
  // A header may have values too, such as years.
  return hasValues ? names.size > 2 && (isSetApart || isMerged || isPhrase) : isMerged || isPhrase || names.size > 2;
}

/** `head` has at least one row. */
export function findHeader(head: readonly SheetRow[], allMerges: readonly Merge[], mayHaveTitles: boolean): Header {
  const merges = allMerges.filter(({ top }) => top <= head.at(-1)!.number);
  const first = headerAt(head, 0, merges);
  for (let at = 1; mayHaveTitles && first.rows.length === 1 && at < Math.min(head.length, MOST_TITLES + 1); at++) {
    const header = headerAt(head, at, merges);
    if (hasTitlesAbove(header, head.slice(at + header.rows.length), merges)) return header;
  }
  return first;
}
