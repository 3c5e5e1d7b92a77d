// Finds the rows at the end of a sheet that are not data: those that `skipFooter` counts, and a total.
import { ColumnSums, type Cells } from '../column-sums.js';
import { judgeLastRow, mayBeFooter, type LastRowKind, type NearbyRows } from '../totals.js';
import type { SheetRow } from './cells.js';

/** Takes a sheet's rows in order, and holds back those that may turn out to be its footer. */
export class SheetFooter {
  private readonly held: SheetRow[] = [];

  constructor(private readonly skipFooter: number | undefined) {}

  /** Gives the rows that are now known not to be the footer. */
  add(row: SheetRow): SheetRow[] {
    this.held.push(row);
    const firstSkipped = this.firstSkipped;
    // The last row above the skipped ones may be a total.
    const lastKept = this.held.findLastIndex(({ number }) => number < firstSkipped);
    return this.held.splice(0, Math.max(0, lastKept));
  }

  /** The sheet's last row above those that `skipFooter` counts. Call it once all rows are added. */
  get lastRow(): SheetRow | undefined {
    return this.held.find(({ number }) => number < this.firstSkipped);
  }

  private get firstSkipped(): number {
    return (this.held.at(-1)?.number ?? 0) + 1 - (this.skipFooter ?? 0);
  }
}

/** The rows of a sheet's table above its last, as the cells of its columns. */
interface RowsAbove extends NearbyRows {
  readonly readAll: () => AsyncIterable<Cells>;
}

export async function judgeSheetEnd(last: Cells, width: number, above: RowsAbove): Promise<LastRowKind> {
  if (!mayBeFooter(last, width, above)) return 'data';
  const sums = new ColumnSums();
  for await (const cells of above.readAll()) sums.add(cells);
  return judgeLastRow(last, width, sums);
}
