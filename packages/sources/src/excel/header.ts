// Finds the header among a sheet's first rows.
import { judgePreamble } from '../missing-header.js';
import { isWhitespace, listTexts, type ExcelCell, type SheetRow } from './cells.js';
import type { MergedRange } from './sheet.js';

const MAX_TITLES = 30;
/** The rows that `findHeader` needs: the titles, and enough below to see what the columns hold. */
export const HEAD_ROWS = MAX_TITLES + 30;

export interface SheetHeader {
  readonly titles: readonly SheetRow[];
  /** The header's row, or two rows where merged cells group the names below them. */
  readonly rows: readonly [SheetRow] | readonly [SheetRow, SheetRow];
  /** The names, by their column. */
  readonly names: ReadonlyMap<number, string>;
  /** Set if it could as well be the start of a preamble. */
  readonly mayBePreamble?: boolean;
}

const filledCells = ({ cells }: SheetRow): ExcelCell[] => cells.filter((cell) => !isWhitespace(cell));
const cellAt = (row: SheetRow, column: number): ExcelCell | undefined =>
  filledCells(row).find((cell) => cell.column === column);

/** Whether a cell is a number, a date or a boolean, even as text. Rows hold these, and headers seldom do. */
const isValue = ({ kind, text }: ExcelCell): boolean => kind !== 'text' || /^\s*[-+]?\d[\d.,:/ -]{0,30}$/.test(text);

/** The last column that a cell is merged across. */
function lastMergedColumn({ column }: ExcelCell, { number }: SheetRow, merges: readonly MergedRange[]): number {
  return merges.find(({ top, left }) => top === number && left === column)?.right ?? column;
}

/** Whether `upper` names groups of columns and `lower` the columns in them, as `Q1` does over `Jan` to `Mar`. */
function isGrouping(upper: SheetRow, lower: SheetRow, merges: readonly MergedRange[]): boolean {
  const cells = filledCells(upper);
  if (lower.number !== upper.number + 1 || cells.length < 2) return false;
  const groups = cells.filter((cell) => lastMergedColumn(cell, upper, merges) > cell.column);
  const isSplit = (group: ExcelCell): boolean =>
    cellAt(lower, group.column) !== undefined && cellAt(lower, lastMergedColumn(group, upper, merges)) !== undefined;
  const ungrouped = cells.filter((cell) => !groups.includes(cell));
  // With nothing but groups above it, a row that has values is more likely the first of the data.
  if (ungrouped.length === 0 && filledCells(lower).some(isValue)) return false;
  return groups.some(isSplit) && ungrouped.every(({ column }) => !cellAt(lower, column));
}

function readNames(rows: SheetHeader['rows'], merges: readonly MergedRange[]): Map<number, string> {
  const names = new Map<number, string>();
  const [, lower] = rows;
  for (const row of rows) {
    for (const cell of filledCells(row)) {
      const lastColumn = lastMergedColumn(cell, row, merges);
      for (let column = cell.column; column <= lastColumn; column++) {
        // A name that is merged over empty columns only to be wide names just the first.
        if (column > cell.column && !(lower && cellAt(lower, column))) continue;
        names.set(column, `${names.get(column) ?? ''} ${cell.text.trim()}`.trim());
      }
    }
  }
  return names;
}

/** The header, supposing that it starts at `upper`, which is one of `head`. */
function headerAt(upper: SheetRow, head: readonly SheetRow[], merges: readonly MergedRange[]): SheetHeader {
  const index = head.indexOf(upper);
  const lower = head[index + 1];
  const rows: SheetHeader['rows'] = lower && isGrouping(upper, lower, merges) ? [upper, lower] : [upper];
  return { titles: head.slice(0, index), rows, names: readNames(rows, merges) };
}

/** Whether a name stands above a column in which most cells are values. */
function headsValues(name: ExcelCell, rows: readonly SheetRow[]): boolean {
  const below = rows.flatMap((row) => row.cells.find(({ column }) => column === name.column) ?? []);
  return !isValue(name) && below.filter(isValue).length * 2 > below.length;
}

/**
 * Whether the rows above a supposed header are really titles. Skipping a true header would be far worse than stopping
 * at a title, so this takes evidence.
 */
function hasTitlesAbove(
  { titles, rows, names }: SheetHeader,
  below: readonly SheetRow[],
  merges: readonly MergedRange[],
): boolean {
  const cells = rows.flatMap(filledCells);
  const [firstName] = cells;
  const [firstTitle] = titles;
  const lastTitle = titles.at(-1);
  if (!firstName || !firstTitle || !lastTitle) return false;
  const isWiderThanTitles = titles.every((title) => filledCells(title).length < names.size);
  if (names.size < 2 || isValue(firstName) || !isWiderThanTitles) return false;

  const maxUnnamedCells = names.size > 2 ? 1 : 0;
  const countUnnamedCells = (row: SheetRow): number =>
    filledCells(row).filter(({ column }) => !names.has(column)).length;
  const fitting = below.filter((row) => countUnnamedCells(row) <= maxUnnamedCells);
  if (fitting.length * 2 < below.length) return false;

  const followsBlankRow = rows[0].number > lastTitle.number + 1;
  const hasValues = cells.some(isValue);
  const isAboveValues = cells.some((name) => headsValues(name, fitting));
  // A title may have several cells, such as `Account | 123`. But so has a header that leaves some columns unnamed.
  if (titles.some((title) => filledCells(title).length > 1))
    return !hasValues && (isAboveValues || (followsBlankRow && filledCells(firstTitle).length === 1));
  if (!hasValues && (followsBlankRow || isAboveValues)) return true;

  const looksLikeTitle = filledCells(firstTitle).some((cell) => {
    const isMerged = lastMergedColumn(cell, firstTitle, merges) > cell.column;
    const isPhrase = /\S\s+\S/.test(cell.text) && cell.column <= firstName.column;
    return isMerged || isPhrase;
  });
  // A header may have values too, such as years. That takes more evidence.
  if (hasValues) return names.size > 2 && (followsBlankRow || looksLikeTitle);
  return looksLikeTitle || names.size > 2;
}

/** Judges rows that are as wide as the header, and so are no titles by their shape. */
function judgeWideRows({ titles, rows: [header] }: SheetHeader, below: readonly SheetRow[]): 'yes' | 'perhaps' | 'no' {
  const followsBlankRow = header.number > (titles.at(-1)?.number ?? Infinity) + 1;
  // In some sheets a blank row follows every row.
  if (!followsBlankRow || below[0]?.number !== header.number + 1) return 'no';
  const toTexts = (row: SheetRow): string[] => listTexts(row, header.cells[0]?.column ?? 0);
  return judgePreamble(titles.map(toTexts), toTexts(header), below.map(toTexts));
}

/** Gives undefined only if `head` has no rows. */
export function findHeader(
  head: readonly SheetRow[],
  allMerges: readonly MergedRange[],
  { mayHaveTitles, mayHaveGroups }: { mayHaveTitles: boolean; mayHaveGroups: boolean },
): SheetHeader | undefined {
  const [firstRow, ...laterRows] = head;
  const lastRow = head.at(-1);
  if (!firstRow || !lastRow) return undefined;
  const merges = allMerges.filter(({ top }) => top <= lastRow.number);
  const headerMerges = mayHaveGroups ? merges : [];
  const first = headerAt(firstRow, head, headerMerges);
  if (!mayHaveTitles || first.rows.length > 1) return first;
  let mayBePreamble = false;
  for (const row of laterRows.slice(0, MAX_TITLES)) {
    const header = headerAt(row, head, headerMerges);
    const below = head.slice(header.titles.length + header.rows.length);
    const asPreamble = judgeWideRows(header, below);
    if (asPreamble === 'yes' || hasTitlesAbove(header, below, merges)) return header;
    mayBePreamble ||= asPreamble === 'perhaps';
  }
  return { ...first, mayBePreamble };
}
