// Tells a last row that is a total or a note from one that is data, for CSV files and sheets.
import { PipelineError } from '@millrace/core';
import { ColumnSums, isAmount, isFilled, isNonZero, type Cells } from './column-sums.js';
import { isValue } from './missing-header.js';
import type { TableOptions } from './reader-options.js';

/**
 * - `total`: it is labelled as one, and adds up.
 * - `grandTotal`: it is labelled as one, and adds up the rows without their subtotals.
 * - `likelyTotal`: it only adds up, or only has the label and the shape of a total.
 * - `note`: a remark below the table.
 * - `odd`: data that resembles one of those, as a firm called Total does.
 */
export type LastRowKind = 'total' | 'grandTotal' | 'likelyTotal' | 'note' | 'odd' | 'data';

const TOTAL_WORDS =
  '(?:sub[- ]?)?totals?|sum|summe|zwischensumme|summa|gesamt|gesamtsumme|gesamtergebnis|insgesamt|totalt|totaal|totale|somme|suma|итого|合計|合计|总计';
/** The letters that those words, and `grand`, start with. */
export const TOTAL_INITIALS: readonly string[] = ['s', 't', 'g', 'i', 'z', 'и', '合', '总'];
/** Such a word alone. */
export const TOTAL_WORD: RegExp = new RegExp(String.raw`^\s*(?:grand\s+)?(?:${TOTAL_WORDS})\s*:?\s*$`, 'i');
/** Such as `Total`, `GRAND TOTAL:`, `Account Total` or `Total (EUR)`. */
export const TOTAL_LABEL: RegExp = new RegExp(
  String.raw`^\s*(?:(?:grand\s+)?(?:${TOTAL_WORDS})(?:[\s:(].{0,40})?|(?:\S+\s+){1,3}(?:sub-?)?totals?\s*:?\s*)$`,
  'i',
);
/** No firm or category is called so. */
export const SURE_TOTAL_LABEL: RegExp = /^\s*(?:grand|sub)|:\s*$/i;
const NOTE_START =
  /^\s*(?:[*\u00a9]|(?:sources?|notes?|quelle|fuente|stand)\s*:|(?:report )?(?:generated|exported|printed|downloaded)\s+(?:on|at|by|from)\b)/i;
/** What a total's row has where there is nothing to sum. */
const PLACEHOLDER = /^\s*(?:[-\u2013\u2014]+|n\/a)\s*$/i;
/** With this many rows above it, one cell that adds up is no coincidence. The others may be averages. */
const CONVINCING_ROWS = 5;
/** A row that looks like any other must match in this many terms and digits, since 1, 2, 3 adds up too. */
const MIN_UNMARKED_TERMS = 3;
const MIN_UNMARKED_DIGITS = 4;

type Amount = readonly [column: number, cell: string];

const isText = (cell: string): boolean => isFilled(cell) && !isAmount(cell) && !PLACEHOLDER.test(cell);

/** A zero is the sum of too many things to show anything, so it is left out. */
const listAmounts = (cells: Cells): Amount[] =>
  [...cells.entries()].filter(([, cell]) => isAmount(cell) && isNonZero(cell));

const countSignificantDigits = (amounts: readonly Amount[]): number =>
  amounts.map(([, cell]) => cell.replace(/\D/g, '').replace(/^0+|0+$/g, '')).join('').length;

/** Whether a row starts with a word for a total, and has only amounts after it. */
export function isLabelledTotal(cells: Cells): boolean {
  const start = cells.findIndex(isFilled);
  if (!TOTAL_LABEL.test(cells[start] ?? '')) return false;
  const others = cells.slice(start + 1);
  return others.some(isAmount) && !others.some(isText);
}

/** Whether a row is a sentence alone in a table of several columns, such as `Source: our own survey`. */
function looksLikeNote(cells: Cells, width: number): boolean {
  const first = cells[0] ?? '';
  return (
    width > 1 && cells.findLastIndex(isFilled) === 0 && (/\S\s+\S+\s+\S|:\s/.test(first) || NOTE_START.test(first))
  );
}

/** Whether a row has only words, and starts with an empty cell or a label such as `Source:`. */
const looksLikeAside = (cells: Cells): boolean =>
  /^\s*$|:\s*$/.test(cells[0] ?? '') && !cells.some((cell) => isValue(cell) || isAmount(cell));

/** Whether such a row is out of place below the others. */
function isAside(last: Cells, above: ColumnSums): boolean {
  const isMisplaced = (cell: string, at: number): boolean =>
    isText(cell) && (above.holdsValues(at) || above.column(at).filledCount === 0);
  const hasGap = above.findsGapIn(last);
  return isFilled(last[0]) ? hasGap || last.some(isMisplaced) : hasGap && last.some(isMisplaced);
}

/** Whether the amounts of a row that stands out from the others are their sums. */
function addsUp(amounts: readonly Amount[], above: ColumnSums, times = 1): boolean {
  const summed = amounts.filter(([at, cell]) => above.column(at).addsUpTo(cell, times)).map(([at]) => above.column(at));
  // A column with one amount, such as a flag that one other row has set, may match by coincidence.
  const trueSums = summed.filter(({ nonZeroCount }) => nonZeroCount > 1);
  if (trueSums.some(({ nonZeroCount }) => nonZeroCount >= CONVINCING_ROWS)) return true;
  if (trueSums.length > 0 && summed.length * 2 >= amounts.length) return true;
  // Without a true sum, every amount must match, and there must be more to go by than one cell above one cell.
  const comparedCells = summed.reduce((count, { amountCount }) => count + amountCount, 0);
  return summed.length === amounts.length && comparedCells > 1;
}

/** The same for a row that nothing else sets apart. */
function addsUpBeyondChance(amounts: readonly Amount[], above: ColumnSums): boolean {
  const ofManyTerms = amounts.filter(([at]) => above.column(at).nonZeroCount >= MIN_UNMARKED_TERMS);
  const areAllSums = amounts.every(([at, cell]) => above.column(at).addsUpTo(cell));
  return areAllSums && countSignificantDigits(ofManyTerms) >= MIN_UNMARKED_DIGITS;
}

function judgeLabelledRow(last: Cells, above: ColumnSums): LastRowKind {
  const amounts = listAmounts(last);
  if (addsUp(amounts, above)) return 'total';
  const labelAt = last.findIndex(isFilled);
  // Subtotals count every amount a second time.
  if (addsUp(amounts, above, 2)) return 'grandTotal';
  const standsOut = SURE_TOTAL_LABEL.test(last[labelAt] ?? '') || above.findsGapIn(last) || above.holdsValues(labelAt);
  return standsOut ? 'likelyTotal' : 'odd';
}

/** `above` has all the other rows. */
export function judgeLastRow(last: Cells, width: number, above: ColumnSums): LastRowKind {
  if (isLabelledTotal(last)) return judgeLabelledRow(last, above);
  if (looksLikeNote(last, width)) {
    const isRemark = NOTE_START.test(last[0] ?? '') || above.holdsValues(0) || above.endsWithBreak;
    return isRemark && above.findsGapIn(last) ? 'note' : 'odd';
  }
  if (looksLikeAside(last)) return isAside(last, above) ? 'note' : 'data';
  const labelCount = last.filter(isText).length;
  if (labelCount > 1) return 'data';
  const amounts = listAmounts(last);
  const lacksLabel = labelCount === 0 && above.findsGapIn(last);
  // A row that starts with 3, below 1 and 2, has an id and only lacks a value.
  const mayStartWithId = isFilled(last[0]) && countSignificantDigits(amounts) < 2;
  const isSum = lacksLabel && !mayStartWithId ? addsUp(amounts, above) : addsUpBeyondChance(amounts, above);
  return isSum ? 'likelyTotal' : 'data';
}

/** Some of the rows above the last, in any order. */
export interface NearbyRows {
  readonly rows: Iterable<Cells>;
  readonly areAll: boolean;
}

/** Whether a last row needs `judgeLastRow`, for which the whole file is read once more. */
export function mayBeFooter(last: Cells, width: number, { rows, areAll }: NearbyRows): boolean {
  if (isLabelledTotal(last) || looksLikeNote(last, width)) return true;
  const above = new ColumnSums();
  if (looksLikeAside(last)) {
    for (const row of rows) above.add(row);
    return isAside(last, above);
  }
  const labelCount = last.filter(isText).length;
  if (labelCount > 1) return false;
  const amounts = listAmounts(last);
  const mayLackLabel = labelCount === 0 && (last.length < width || !last.every(isFilled));
  if (amounts.length === 0 || (!mayLackLabel && countSignificantDigits(amounts) < MIN_UNMARKED_DIGITS)) return false;

  const isTooSmall = ([at, cell]: Amount): boolean => above.column(at).exceeds(cell);
  for (const row of rows) {
    above.add(row);
    // A few rows outgrow an ordinary one. A row without a label is given more room, for refunds and averages.
    if (!mayLackLabel && amounts.some(isTooSmall)) return false;
  }
  if (areAll) return judgeLastRow(last, width, above) !== 'data';
  if (!mayLackLabel || !above.findsGapIn(last)) return !amounts.some(isTooSmall);
  return !isFilled(last[0]) || !amounts.every(isTooSmall);
}

type LastRowOptions = Pick<TableOptions, 'lastRow' | 'skipFooter' | 'totalRows'>;

/** Whether the options leave it to the reader to judge the last row. */
export const judgesLastRow = ({ lastRow, skipFooter }: LastRowOptions): boolean =>
  lastRow === 'skipTotal' || (lastRow === undefined && skipFooter !== 0);

/** `row` names a row and quotes it. */
export function totalRowError(row: string, reader: string): PipelineError {
  return new PipelineError(
    'FILE_UNREADABLE',
    `${row} looks like the total of other rows, which a sum of the table would then count twice. ` +
      `To leave out such rows, give ${reader} totalRows: 'skip'. To load them, give totalRows: 'data'.`,
  );
}

/** Says what becomes of a last row, or throws if that would be a guess. `row` is quoted. */
export function settleLastRow(
  kind: LastRowKind,
  { lastRow, totalRows }: LastRowOptions,
  { place, row, reader }: { place: string; row: string; reader: string },
): { isSkipped: boolean; warning?: string } {
  const refuse = (problem: string): PipelineError =>
    new PipelineError(
      'FILE_UNREADABLE',
      `The last row of ${place}, ${row}, ${problem} If it is data, give lastRow: 'data'.`,
    );
  if (kind === 'data') return { isSkipped: false };
  if (kind === 'note')
    throw refuse(`looks like a note. Give ${reader} skipFooter: the number of lines to leave out at the end.`);
  if (totalRows === 'data' && !lastRow) return { isSkipped: false };
  if (kind === 'odd') {
    const warning = `The last row of ${place} was loaded as data: ${row}. If it is a total or a note, give ${reader} skipFooter.`;
    return { isSkipped: false, warning };
  }
  if (lastRow === 'skipTotal' || totalRows === 'skip') return { isSkipped: true };
  if (kind === 'grandTotal') throw totalRowError(`The last row of ${place}, ${row},`, reader);
  if (kind === 'likelyTotal')
    throw refuse(`looks like the total of the others. To leave it out, give ${reader} lastRow: 'skipTotal'.`);
  const warning =
    `Skipped the last row of ${place}, which is the total of the others: ${row}. ` +
    `To load it, give ${reader} lastRow: 'data'.`;
  return { isSkipped: true, warning };
}
