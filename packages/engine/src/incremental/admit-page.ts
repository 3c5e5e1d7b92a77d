import { takeRows } from '@millrace/columnar';
import { arrowReader, arrowRowReader, sizeOf, type ArrowPage, type BadRow, type RowsPage } from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';
import { valueAt } from '../schema/values.js';
import type { Candidates, Cursor } from './cursor.js';

export type Locate = (index: number) => string;

/** A page that user code could see, with where each of its rows came from. */
export interface Located {
  readonly page: RowsPage | ArrowPage;
  readonly locate: Locate;
}

export function keepRows({ page, locate }: Located, indices: readonly number[]): Located {
  if (indices.length === sizeOf(page)) return { page, locate };
  const kept: Locate = (index) => locate(indices[index]!);
  if (page.kind === 'arrow') return { page: { kind: 'arrow', batch: takeRows(page.batch, indices) }, locate: kept };
  return { page: { ...page, rows: indices.map((index) => page.rows[index]), locate: kept }, locate: kept };
}

/** Reads the one column that holds the cursor. */
function cursorReader({ schema, data }: RecordBatch, path: string): (index: number) => unknown {
  const holders = schema.fields.map(({ name }) => ({
    [name]: path.startsWith(`${name}.`) ? { [path.slice(name.length + 1)]: true } : true,
  }));
  const exact = schema.fields.findIndex(({ name }) => name === path);
  const position = exact >= 0 ? exact : holders.findIndex((holder) => valueAt(holder, path) === true);
  const field = schema.fields[position];
  if (!field) return () => undefined;
  const read = arrowReader(field, data.children[position]!);
  return exact >= 0 ? read : (index) => valueAt({ [field.name]: read(index) }, path);
}

export interface Admitted extends Located {
  /** Call it once the rows are written, or with no argument if none can be turned away. */
  readonly advance: (hasLoaded?: (index: number) => boolean) => void;
  /** The same for a single row. */
  readonly advanceTo: (index: number, hasLoaded: boolean) => void;
}

/** The page without the rows that the cursor rules out. An Arrow batch stays one. */
export function admitPage(cursor: Cursor, located: Located, reject: (bad: BadRow) => void): Admitted {
  const { page, locate } = located;
  const rowAt = page.kind === 'rows' ? (index: number): unknown => page.rows[index] : arrowRowReader(page.batch);
  const candidates: Candidates = {
    count: sizeOf(page),
    rowAt,
    valueAt:
      page.kind === 'rows' ? (index) => valueAt(page.rows[index], cursor.path) : cursorReader(page.batch, cursor.path),
    reject: (index, reason) => reject({ position: locate(index), reason, row: rowAt(index) }),
  };
  const { indices, points } = cursor.select(candidates);
  return {
    ...keepRows(located, indices),
    advance: (hasLoaded) => cursor.advance(points, (index) => rowAt(indices[index]!), hasLoaded),
    advanceTo: (index, hasLoaded) =>
      cursor.advance(
        [points[index]],
        () => rowAt(indices[index]!),
        () => hasLoaded,
      ),
  };
}
