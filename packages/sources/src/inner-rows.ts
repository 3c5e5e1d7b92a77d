// Settles the rows in the middle of a CSV file or a sheet that are not data: subtotals and rows of units.
import { PipelineError } from '@millrace/core';
import type { Cells } from './column-sums.js';
import type { TableOptions } from './reader-options.js';
import { SubtotalFinder, type NumberedRow, type Subtotals } from './subtotals.js';
import { judgesLastRow, totalRowError } from './totals.js';
import { UnitRowFinder } from './unit-rows.js';

export type InnerRowOptions = Pick<TableOptions, 'totalRows' | 'unitRows' | 'lastRow' | 'skipFooter' | 'headerRows'>;

export interface ReviewedTable {
  /** The reader's name in messages. */
  readonly reader: string;
  readonly names: Cells;
  /** Gives the rows below the header, without blank ones, the header's repeats and the footer. */
  readonly readRows: () => AsyncIterable<readonly NumberedRow[]>;
  /** Names a row's file and place, and quotes it. */
  readonly describe: (row: NumberedRow) => string;
  readonly warn: (message: string) => void;
}

export interface SkippedRows {
  /** The lines of a file, or the rows of a sheet, in rising order. */
  readonly numbers: readonly number[];
  readonly includesLast: boolean;
}

export const skipsInnerRows = ({ totalRows, unitRows }: InnerRowOptions): boolean =>
  totalRows === 'skip' || unitRows === 'skip';

function unitRowError(row: string, reader: string): PipelineError {
  const advice = `To leave out such rows, give ${reader} unitRows: 'skip'. To load them, give unitRows: 'data'.`;
  return new PipelineError('FILE_UNREADABLE', `${row} looks like a row of units. ${advice}`);
}

function warnOfDoubts({ skipped, kept }: Subtotals['doubts'], { describe, warn }: ReviewedTable): void {
  if (skipped)
    warn(
      `${describe(skipped)} was skipped for its label, though it does not add up. ` +
        "If it is data, give totalRows: 'data', and leave out the totals with .filter().",
    );
  if (kept) warn(`${describe(kept)} was loaded as data, since it does not add up. If it is a total, use .filter().`);
}

/** `spans` has the first and the last number of each row. */
function listNumbers(spans: readonly number[]): number[] {
  const numbers = new Set<number>();
  for (let at = 0; at < spans.length; at += 2) {
    const [first = 0, last = 0] = spans.slice(at, at + 2);
    for (let number = first; number <= last; number++) numbers.add(number);
  }
  return [...numbers].sort((a, b) => a - b);
}

/** Reads a table once or twice. Throws at a subtotal or a row of units that the options do not settle. */
export async function reviewInnerRows(table: ReviewedTable, options: InnerRowOptions): Promise<SkippedRows> {
  const { totalRows, unitRows, headerRows } = options;
  const { reader, describe } = table;
  const totalFinder = totalRows === 'data' ? undefined : new SubtotalFinder(totalRows === 'skip');
  const unitFinder =
    unitRows === 'data' ? undefined : new UnitRowFinder(table.names, unitRows === 'skip', headerRows !== undefined);
  let last: NumberedRow | undefined;
  for await (const rows of table.readRows()) {
    for (const row of rows) {
      if (last) totalFinder?.add(last);
      unitFinder?.add(row);
      last = row;
    }
  }
  if (last && judgesLastRow(options)) totalFinder?.add(last);

  const units = unitFinder?.finish();
  if (units?.example && !unitRows) throw unitRowError(describe(units.example), reader);
  const totals = await totalFinder?.finish(table.readRows);
  if (totals?.example && !totalRows) throw totalRowError(describe(totals.example), reader);
  if (totals && totalRows) warnOfDoubts(totals.doubts, table);
  const numbers = listNumbers([...(totals?.spans ?? []), ...(units?.spans ?? [])]);
  return { numbers, includesLast: last !== undefined && numbers.at(-1) === last.lastNumber };
}
