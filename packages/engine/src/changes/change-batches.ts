// A batch has whole rows in Arrow's columns, and single changes between them.
import { keepJsonText, toRowsPage, type BatchedChange, type ChangeBatch, type RowChanges } from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';

/** A shorter run of rows is cheaper to write one by one than a column at a time. */
const MIN_COLUMNAR_ROWS = 32;

/** The rows of a batch from `start` to before `end`, and the single changes among and after them. */
export interface BatchPiece {
  readonly start: number;
  readonly end: number;
  readonly changes: readonly BatchedChange[];
  /** Whether the rows can be written together, since all the changes only delete a key. */
  readonly isColumnar: boolean;
}

export const sliceRows = (rows: RecordBatch, { start, end }: BatchPiece): RecordBatch =>
  end - start === rows.numRows ? rows : rows.slice(start, end);

export function wholeBatch({ rows, changes = [] }: ChangeBatch): BatchPiece {
  return { start: 0, end: rows?.numRows ?? 0, changes, isColumnar: false };
}

/** Cuts out the long runs of rows that no change with a row of its own interrupts. */
export function* splitBatch(batch: ChangeBatch): Generator<BatchPiece> {
  const { end: rowCount, changes } = wholeBatch(batch);
  const removesDeleted = (batch.table.deletes ?? 'remove') === 'remove';
  // The first row and the first change that have not been given, and those of the current run.
  let rest = { row: 0, change: 0 };
  let run = rest;
  const cut = (from: typeof rest, to: typeof rest, isColumnar: boolean): BatchPiece => ({
    start: from.row,
    end: to.row,
    changes: changes.slice(from.change, to.change),
    isColumnar,
  });
  for (let index = 0; index <= changes.length; index++) {
    const change = changes[index];
    if (change?.operation === 'delete' && removesDeleted) continue;
    const runEnd = { row: change?.after ?? rowCount, change: index };
    if (runEnd.row - run.row >= MIN_COLUMNAR_ROWS) {
      yield cut(rest, run, false);
      yield cut(run, runEnd, true);
      rest = runEnd;
    }
    run = { row: runEnd.row, change: index + 1 };
  }
  yield cut(rest, { row: rowCount, change: changes.length }, false);
}

/** Makes one page of changes that have one operation. */
function toPage(
  { table, fields }: ChangeBatch,
  operation: RowChanges['operation'],
  changes: readonly BatchedChange[],
): RowChanges {
  const previousKeys = changes.map(({ previousKey }) => previousKey);
  const rows = changes.map(({ row }) => row);
  return { operation, table, fields, rows, ...(previousKeys.some(Boolean) && { previousKeys }) };
}

/** Gives the same changes as pages of rows, in their order. */
export function* toRowChanges(batch: ChangeBatch, piece: BatchPiece = wholeBatch(batch)): Generator<RowChanges> {
  const { table } = batch;
  const { start, end, changes } = piece;
  const hasRows = batch.rows !== undefined && end > start;
  const whole = hasRows ? toRowsPage({ kind: 'arrow', batch: sliceRows(batch.rows, piece) }, keepJsonText) : undefined;
  let given = start;
  function* takeRowsBefore(row: number): Generator<RowChanges> {
    if (!whole || row === given) return;
    const rows = whole.rows.slice(given - start, row - start) as object[];
    yield { operation: 'insert', table, fields: whole.fields, rows };
    given = row;
  }
  let first = 0;
  for (const [index, { operation, after }] of changes.entries()) {
    const next = changes[index + 1];
    if (next?.operation === operation && next.after === after) continue;
    yield* takeRowsBefore(after ?? end);
    yield toPage(batch, operation, changes.slice(first, index + 1));
    first = index + 1;
  }
  yield* takeRowsBefore(end);
}
