// The second pass over a workbook, which reads its rows.
import { splitBudget, type BadRow, type ReadContext, type RowsPage, type SourceField } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { DEFAULT_CHUNK_SIZE } from '../reader-options.js';
import { columnLetters, explainUncomputed, type ExcelCell, type SheetRow } from './cells.js';
import type { ExcelColumn } from './columns.js';
import type { ExcelOptions } from './options.js';
import { getSignature } from './repeats.js';
import { readSheetRows, type MergedRange } from './sheet.js';
import { describeSheet } from './sheet-choice.js';
import { isNull, type SheetLayout } from './survey.js';
import { getCellValue } from './values.js';
import { openWorkbook } from './workbook.js';

export interface SheetPlan extends SheetLayout {
  /** The columns, by their position in the sheet. */
  readonly columns: ReadonlyMap<number, ExcelColumn>;
}

export interface WorkbookPlan {
  readonly file: FileItem;
  readonly sheets: readonly SheetPlan[];
}

/** The rough size in memory of a cell in a row, beside its text. */
const CELL_BYTES = 16;

/** Repeats a merged cell's value in each of its rows. It must be given the rows in order. */
class MergedCellRepeater {
  private nextMerge = 0;
  /** The merged cells that started in an earlier row, with the last row of each. */
  private open: { cell: ExcelCell; bottom: number }[] = [];

  /** `merges` are sorted from the top down. */
  constructor(private readonly merges: readonly MergedRange[]) {}

  /** Gives the cells that are merged into the row from above, and then its own. */
  fill({ number, cells }: SheetRow): readonly ExcelCell[] {
    this.open = this.open.filter(({ bottom }) => bottom >= number);
    const filled = this.open.length === 0 ? cells : [...this.open.map(({ cell }) => cell), ...cells];
    for (; this.nextMerge < this.merges.length; this.nextMerge++) {
      const merge = this.merges[this.nextMerge];
      if (!merge || merge.top > number) break;
      const cell = merge.top === number && cells.find(({ column }) => column === merge.left);
      if (cell) this.open.push({ cell, bottom: merge.bottom });
    }
    return filled;
  }
}

/** Bad rows travel with the pages, so that they are reported in source order. */
export async function* readWorkbookRows(
  { file, sheets }: WorkbookPlan,
  fields: readonly SourceField[],
  options: ExcelOptions,
  context: ReadContext,
): AsyncGenerator<RowsPage | BadRow> {
  const { chunkSize, fileColumn, sheetColumn } = options;
  const maxRows = chunkSize ?? DEFAULT_CHUNK_SIZE;
  const maxBytes = chunkSize ? Infinity : splitBudget(context.settings).page;
  const workbook = await openWorkbook(file, options, context);
  const strings = await workbook.readSharedStrings();
  for (const { sheet, rowsAbove, lastRow, repeatedHeader, skippedRows, repeats, columns } of sheets) {
    const place = describeSheet(file, sheet);
    const getDefault = (key: string): string | null => {
      if (key === fileColumn) return file.url;
      return key === sheetColumn ? sheet.name : null;
    };
    // Each row starts as a copy of this one, which makes even `__proto__` an ordinary key.
    const emptyRow = Object.fromEntries(fields.map(({ key }) => [key, getDefault(key)]));
    const repeater = new MergedCellRepeater(repeats);
    let rows: object[] = [];
    let rowNumbers: number[] = [];
    let bytes = 0;
    const takePage = (): RowsPage => {
      const pageRowNumbers = rowNumbers;
      const page: RowsPage = {
        kind: 'rows',
        rows,
        fields,
        locate: (index) => `${place}, row ${pageRowNumbers[index]}`,
      };
      rows = [];
      rowNumbers = [];
      bytes = 0;
      return page;
    };
    for await (const sheetRows of readSheetRows(workbook, strings, sheet, context)) {
      for (const sheetRow of sheetRows) {
        if (sheetRow.number <= rowsAbove || sheetRow.number > lastRow) continue;
        if (repeatedHeader.length > 0 && repeatedHeader.includes(getSignature(sheetRow))) continue;
        const cells = repeater.fill(sheetRow);
        if (skippedRows.has(sheetRow.number)) continue;
        const uncomputed = cells.find(({ kind }) => kind === 'uncomputed');
        if (uncomputed) {
          const entries = cells.map(({ column, text }) => [columns.get(column)?.key ?? columnLetters(column), text]);
          const position = `${place}, row ${sheetRow.number}`;
          yield { position, reason: explainUncomputed(uncomputed), row: Object.fromEntries(entries) };
          continue;
        }
        const row: Record<string, unknown> = { ...emptyRow };
        for (const cell of cells) {
          const column = columns.get(cell.column);
          if (column && !isNull(cell, options)) row[column.key] = getCellValue(cell, column.type);
          bytes += cell.text.length;
        }
        rows.push(row);
        rowNumbers.push(sheetRow.number);
        bytes += fields.length * CELL_BYTES;
        if (rows.length >= maxRows || bytes >= maxBytes) yield takePage();
      }
    }
    if (rows.length > 0) yield takePage();
  }
}
