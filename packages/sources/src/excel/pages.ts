// The second pass over a workbook, which gives its rows.
import { splitBudget, type BadRow, type ReadContext, type RowsPage, type SourceField } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { DEFAULT_CHUNK_SIZE } from '../reader-options.js';
import { lettersOf, type Cell, type SheetRow } from './cells.js';
import { valueOf, type Column } from './columns.js';
import type { ExcelOptions } from './options.js';
import { rowsOf, type Merge } from './sheet.js';
import { isNull, placeOf, uncomputedReason, type Layout } from './survey.js';
import { openWorkbook } from './workbook.js';

export interface Table extends Layout {
  /** By their place in the sheet. */
  readonly columns: ReadonlyMap<number, Column>;
}

export interface Book {
  readonly file: FileItem;
  readonly tables: readonly Table[];
}

/** Roughly what a cell takes in a row, beside its text. */
const CELL_BYTES = 16;

/** Gives a function that is called with each row in turn, and gives its cells after those that are merged into it from above. */
function repeating(merges: readonly Merge[]): (row: SheetRow) => readonly Cell[] {
  let next = 0;
  let open: { cell: Cell; bottom: number }[] = [];
  return ({ number, cells }) => {
    open = open.filter(({ bottom }) => bottom >= number);
    const all = open.length === 0 ? cells : [...open.map(({ cell }) => cell), ...cells];
    for (let merge; (merge = merges[next]) && merge.top <= number; next++) {
      const { top, bottom, left } = merge;
      const cell = top === number && cells.find(({ column }) => column === left);
      if (cell) open.push({ cell, bottom });
    }
    return all;
  };
}

/** Bad rows travel with the pages, so that they are reported in source order. */
export async function* pagesOfBook(
  { file, tables }: Book,
  fields: readonly SourceField[],
  options: ExcelOptions,
  context: ReadContext,
): AsyncGenerator<RowsPage | BadRow> {
  const { chunkSize, fileColumn, sheetColumn } = options;
  const mostBytes = chunkSize ? Infinity : splitBudget(context.settings).page;
  const workbook = await openWorkbook(file, options, context);
  const texts = await workbook.sharedTexts();
  for (const { sheet, rowsAbove, repeats, columns } of tables) {
    const place = placeOf(file, sheet);
    // Copying it makes even `__proto__` an ordinary key.
    const blank = Object.fromEntries(
      fields.map(({ key }) => [key, key === fileColumn ? file.url : key === sheetColumn ? sheet.name : null]),
    );
    const cellsOf = repeating(repeats);
    let rows: object[] = [];
    let numbers: number[] = [];
    let bytes = 0;
    const take = (): RowsPage => {
      const [page, taken] = [rows, numbers];
      [rows, numbers, bytes] = [[], [], 0];
      return { kind: 'rows', rows: page, fields, locate: (index) => `${place}, row ${taken[index]}` };
    };
    for await (const some of rowsOf(workbook, texts, sheet, context)) {
      for (const source of some) {
        if (source.number <= rowsAbove) continue;
        const cells = cellsOf(source);
        const uncomputed = cells.find(({ kind }) => kind === 'uncomputed');
        if (uncomputed) {
          const row = Object.fromEntries(
            cells.map(({ column, text }) => [columns.get(column)?.key ?? lettersOf(column), text]),
          );
          yield { position: `${place}, row ${source.number}`, reason: uncomputedReason(uncomputed), row };
          continue;
        }
        const row: Record<string, unknown> = { ...blank };
        for (const cell of cells) {
          const column = columns.get(cell.column);
          if (column && !isNull(cell, options)) row[column.key] = valueOf(cell, column.type);
          bytes += cell.text.length;
        }
        numbers.push(source.number);
        if (rows.push(row) >= (chunkSize ?? DEFAULT_CHUNK_SIZE) || (bytes += fields.length * CELL_BYTES) >= mostBytes)
          yield take();
      }
    }
    if (rows.length > 0) yield take();
  }
}
