// Notices the rows of a sheet that may be subtotals or rows of units. Only a sheet that has one is read again for them.
import { reviewInnerRows } from '../inner-rows.js';
import { isUnit } from '../second-header.js';
import type { NumberedRow } from '../subtotals.js';
import { TOTAL_LABEL } from '../totals.js';
import { isWhitespace, listTexts, quoteTexts, type ExcelCell, type SheetRow } from './cells.js';
import type { ExcelOptions } from './options.js';

const NUMBER_KINDS: ReadonlySet<ExcelCell['kind']> = new Set(['whole', 'fraction', 'long', 'exact']);

const isNumber = ({ kind }: ExcelCell): boolean => NUMBER_KINDS.has(kind);
const isName = (cell: ExcelCell): boolean => !isNumber(cell) && !isWhitespace(cell);

/** `above` is the row before. */
export function mayBeInnerRow({ cells }: SheetRow, above: SheetRow | undefined): boolean {
  const names = cells.filter(isName);
  if (names.length === 0) return above?.cells.some(isName) ?? false;
  const isUnitsAlone = !cells.some(isNumber) && names.some(({ text }) => isUnit(text.trim()));
  return isUnitsAlone || names.some(({ text }) => TOTAL_LABEL.test(text));
}

interface ReviewedSheet {
  readonly place: string;
  /** The header's names, and the table's columns, by their positions. */
  readonly names: ReadonlyMap<number, string> | undefined;
  readonly columns: readonly number[];
  readonly readRows: () => AsyncIterable<SheetRow[]>;
  readonly isReviewed: (row: SheetRow) => boolean;
  readonly warn: (message: string) => void;
}

/** Gives the numbers of the rows to skip. Throws at a subtotal or a row of units that the options do not settle. */
export async function reviewSheet(sheet: ReviewedSheet, options: ExcelOptions): Promise<readonly number[]> {
  const { place, columns, isReviewed, warn } = sheet;
  if (columns.length === 0 || (options.totalRows === 'data' && options.unitRows === 'data')) return [];
  const firstColumn = Math.min(...columns);
  const names = Array.from(
    { length: Math.max(...columns) + 1 - firstColumn },
    (_, at) => sheet.names?.get(firstColumn + at) ?? '',
  );
  const toNumbered = (row: SheetRow): NumberedRow => ({
    number: row.number,
    lastNumber: row.number,
    cells: listTexts(row, firstColumn),
  });
  async function* readRows(): AsyncGenerator<NumberedRow[]> {
    for await (const rows of sheet.readRows()) yield rows.filter(isReviewed).map(toNumbered);
  }
  const describe = ({ number, cells }: NumberedRow): string =>
    `${place}, row ${number}: ${quoteTexts(cells.filter(Boolean))}`;
  const { numbers } = await reviewInnerRows({ reader: 'readExcel()', names, readRows, describe, warn }, options);
  return numbers;
}
