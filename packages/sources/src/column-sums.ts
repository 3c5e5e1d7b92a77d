// What the rows of a table add up to, by which its last row is judged.
import { isValue } from './missing-header.js';

export type Cells = readonly string[];

const AMOUNT = /^[-+\u2212(]?\D{0,4}[\d.,][\d.,'\u2019\s]*(?:e[-+]?\d+)?\D{0,4}$/i;
const MAX_ROUNDING_SHARE = 1 / 1000;
const FLOAT_ERROR_SHARE = 1e-12;
/** What this share of the rows have is taken as the rule of the table. */
const USUAL_SHARE = 0.9;

export const DECIMAL_MARKS = ['.', ','] as const;
type DecimalMark = (typeof DECIMAL_MARKS)[number];

export const isFilled = (cell: string = ''): boolean => cell.trim() !== '';
export const isAmount = (cell: string): boolean => AMOUNT.test(cell.trim());
export const isNonZero = (amount: string): boolean => /[1-9]/.test(amount);

export function parseAmount(cell: string, mark: DecimalMark): number {
  const text = cell.trim();
  if (/\de[-+]?\d/i.test(text)) return Number(text.replace(mark, '.'));
  const digits = text.replace(mark === '.' ? /[^\d.]/g : /[^\d,]/g, '').replace(mark, '.');
  return /[-\u2212(]/.test(text) ? -Number(digits) : Number(digits);
}

const FRACTIONS = { '.': /\.(\d+)\D*$/, ',': /,(\d+)\D*$/ };

const countPlaces = (amount: string, mark: DecimalMark): number => FRACTIONS[mark].exec(amount)?.[1]?.length ?? 0;

/**
 * Whether an amount equals a sum, which was worked out from numbers up to `magnitude`. Each of `roundedTerms` may have
 * been rounded to the amount's last digit after the total was made.
 */
export function isSum(
  amount: string,
  mark: DecimalMark,
  sum: number,
  { roundedTerms, magnitude }: { roundedTerms: number; magnitude: number },
): boolean {
  const total = parseAmount(amount, mark);
  const rounding = Math.min(
    roundedTerms * 0.5 * 10 ** -countPlaces(amount, mark),
    Math.abs(total) * MAX_ROUNDING_SHARE,
  );
  return Math.abs(sum - total) <= rounding + magnitude * FLOAT_ERROR_SHARE;
}

/** A column's sum is kept under both decimal marks, since the types are not known yet. */
class ColumnSum {
  readonly sums: Record<DecimalMark, number> = { '.': 0, ',': 0 };
  filledCount = 0;
  valueCount = 0;
  amountCount = 0;
  nonZeroCount = 0;

  add(cell: string): void {
    this.filledCount++;
    if (isValue(cell)) this.valueCount++;
    if (!isAmount(cell)) return;
    for (const mark of DECIMAL_MARKS) this.sums[mark] += parseAmount(cell, mark);
    this.amountCount++;
    if (isNonZero(cell)) this.nonZeroCount++;
  }

  /** Whether the column holds an amount so many `times`. */
  addsUpTo(amount: string, times = 1): boolean {
    return DECIMAL_MARKS.some((mark) => {
      const sum = this.sums[mark] / times;
      const roundedTerms = countPlaces(amount, mark) > 0 ? (this.amountCount + 1) / times : 0;
      return isSum(amount, mark, sum, { roundedTerms, magnitude: Math.abs(sum) });
    });
  }

  exceeds(amount: string): boolean {
    const isWithin = (mark: DecimalMark): boolean =>
      Math.abs(this.sums[mark]) <= Math.abs(parseAmount(amount, mark)) * (1 + MAX_ROUNDING_SHARE);
    return !DECIMAL_MARKS.some(isWithin);
  }
}

export class ColumnSums {
  private readonly columns = new Map<number, ColumnSum>();
  /** Whether the latest row is blank, or has one text alone. */
  endsWithBreak = false;
  private rowCount = 0;
  /** The latest rows that have one text alone. They may be notes, and so say nothing of what is usual. */
  private loneTextCount = 0;

  add(cells: Cells): void {
    const filled = cells.filter(isFilled);
    this.endsWithBreak = filled.length <= 1 && !isValue(filled[0]);
    if (filled.length === 0) return;
    this.rowCount++;
    this.loneTextCount = this.endsWithBreak ? this.loneTextCount + 1 : 0;
    for (const [index, cell] of cells.entries()) if (isFilled(cell)) this.column(index).add(cell);
  }

  column(index: number): ColumnSum {
    const column = this.columns.get(index) ?? new ColumnSum();
    this.columns.set(index, column);
    return column;
  }

  /** Whether a row lacks a cell that the rows which were added have. */
  findsGapIn(cells: Cells): boolean {
    return [...this.columns].some(([index, { filledCount }]) => this.isUsual(filledCount) && !isFilled(cells[index]));
  }

  /** Whether a column holds numbers or dates, among which a word would be out of place. */
  holdsValues(index: number): boolean {
    return this.isUsual(this.column(index).valueCount);
  }

  private isUsual(count: number): boolean {
    const tableRows = this.rowCount - this.loneTextCount || this.rowCount;
    return count > 0 && count >= tableRows * USUAL_SHARE;
  }
}
