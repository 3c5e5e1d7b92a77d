// What stretches of a table's rows add up to, by which a row among them is judged.
import { DECIMAL_MARKS, isAmount, isNonZero, isSum, parseAmount, type Cells } from './column-sums.js';
import { isYear } from './missing-header.js';

/** The columns further right are not summed. */
export const MAX_SUMMED_COLUMNS = 64;
/** A column has its sum under each decimal mark, and then the count of its amounts other than zero. */
const SLOTS = 3;
const COUNT_SLOT = 2;
/** With this many terms and digits, one cell that adds up is no coincidence. The others may be averages. */
const CONVINCING_TERMS = 5;
const CONVINCING_DIGITS = 3;
/** A sum that is right only within rounding shows no more than this. */
const ROUNDED_DIGITS = 2;

/** Codes such as `Q1`, and dates such as `31.12.2025`. */
const NOT_A_QUANTITY = /^\s*(?:(?![A-Z]{3}\s|[A-Z]{1,2}\$|kr)\p{L}|\d\d?\.\d\d?\.\d{2,4}\s*$)/u;

export const isQuantity = (cell: string): boolean => isAmount(cell) && !NOT_A_QUANTITY.test(cell) && /\d/.test(cell);

/** The sums as they stood at some row. A group is the rows between two of these. */
export interface SumsMark {
  readonly rowCount: number;
  readonly slots: readonly number[];
}

export const NO_ROWS: SumsMark = { rowCount: 0, slots: [] };

/**
 * How a row's amounts compare with a group's.
 * - `sum`: they add up several rows, in so many significant `digits`.
 * - `copy`: they equal the group's only row, which shows little.
 */
export type Match = { readonly kind: 'sum'; readonly digits: number } | { readonly kind: 'copy' };

export type Amount = readonly [column: number, cell: string];

/** A zero is the sum of too many things to show anything, so it is left out. */
export const listQuantities = (cells: Cells): Amount[] =>
  [...cells.slice(0, MAX_SUMMED_COLUMNS).entries()].filter(([, cell]) => isQuantity(cell) && isNonZero(cell));

const countDigits = (cell: string): number => cell.replace(/\D/g, '').replace(/^0+|0+$/g, '').length;

export class GroupSums {
  rowCount = 0;
  private readonly slots: number[] = [];

  /** Tells whether the row has a quantity. */
  add(cells: Cells): boolean {
    const width = Math.min(cells.length, MAX_SUMMED_COLUMNS);
    while (this.slots.length < width * SLOTS) this.slots.push(0);
    let hasQuantity = false;
    for (let column = 0; column < width; column++) if (this.addCell(column, cells[column] ?? '')) hasQuantity = true;
    this.rowCount++;
    return hasQuantity;
  }

  mark(): SumsMark {
    return { rowCount: this.rowCount, slots: this.slots.slice() };
  }

  /** Compares amounts with the rows that were added since `start`. */
  compare(amounts: readonly Amount[], start: SumsMark): Match | undefined {
    const matches = amounts.flatMap((amount) => this.compareAmount(amount, start) ?? []);
    const sums = matches.filter(({ terms }) => terms > 1);
    // A year that does not add up only says which group this is.
    const expected = Math.max(matches.length, amounts.filter(([, cell]) => !isYear(cell)).length);
    if (sums.length === 0) return matches.length > 0 && matches.length === expected ? { kind: 'copy' } : undefined;
    const isConvincing = sums.some(({ terms, digits }) => terms >= CONVINCING_TERMS && digits >= CONVINCING_DIGITS);
    if (!isConvincing && matches.length * 2 < expected) return undefined;
    return { kind: 'sum', digits: sums.reduce((count, { digits }) => count + digits, 0) };
  }

  private compareAmount([column, cell]: Amount, start: SumsMark): { terms: number; digits: number } | undefined {
    const sinceStart = (slot: number): number =>
      (this.slots[column * SLOTS + slot] ?? 0) - (start.slots[column * SLOTS + slot] ?? 0);
    const terms = sinceStart(COUNT_SLOT);
    const addsUp = (roundedTerms: number): boolean =>
      DECIMAL_MARKS.some((mark, slot) => {
        const magnitude = Math.abs(this.slots[column * SLOTS + slot] ?? 0);
        return isSum(cell, mark, sinceStart(slot), { roundedTerms, magnitude });
      });
    if (terms === 0) return undefined;
    if (addsUp(0)) return { terms, digits: countDigits(cell) };
    return terms > 1 && addsUp(terms + 1) ? { terms, digits: ROUNDED_DIGITS } : undefined;
  }

  private addCell(column: number, cell: string): boolean {
    // Most cells are plain numbers or words, and need no pattern.
    let withPoint = cell.trim() === '' ? NaN : Number(cell);
    let withComma = cell.at(-4) === '.' ? withPoint * 1000 : withPoint;
    if (!Number.isFinite(withPoint)) {
      if (!isQuantity(cell)) return false;
      withPoint = parseAmount(cell, '.') || 0;
      withComma = parseAmount(cell, ',') || 0;
    }
    const at = column * SLOTS;
    this.slots[at]! += withPoint;
    this.slots[at + 1]! += withComma;
    if (withPoint !== 0 || withComma !== 0) this.slots[at + COUNT_SLOT]!++;
    return true;
  }
}
