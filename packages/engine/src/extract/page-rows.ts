import { takeRows } from '@millrace/columnar';
import { arrowReader, arrowRowReader, pageLength, type ArrowPage, type RowsPage } from '@millrace/core';
import { valueAt } from '../normalize/values/plain-values.js';

/** Says where the row at an index came from, such as `a.csv, line 7`. */
export type Locate = (index: number) => string;

/** A page that user code could see, with where each of its rows came from. */
export interface LocatedPage {
  readonly page: RowsPage | ArrowPage;
  readonly locate: Locate;
}

/** Keeps only the rows at some indices. An Arrow batch stays an Arrow batch. */
export function keepRows({ page, locate }: LocatedPage, indices: readonly number[]): LocatedPage {
  if (indices.length === pageLength(page)) return { page, locate };
  const kept: Locate = (index) => locate(indices[index]!);
  if (page.kind === 'arrow') return { page: { kind: 'arrow', batch: takeRows(page.batch, indices) }, locate: kept };
  return { page: { ...page, rows: indices.map((index) => page.rows[index]), locate: kept }, locate: kept };
}

/** Gives a function that reads a row by its index. It builds nothing until a row is asked for. */
export function rowReader(page: RowsPage | ArrowPage): (index: number) => unknown {
  if (page.kind === 'rows') return (index) => page.rows[index];
  let read: ((index: number) => unknown) | undefined;
  return (index) => {
    read ??= arrowRowReader(page.batch);
    return read(index);
  };
}

/** Gives each row's value at a path. Of an Arrow batch it reads only the column that holds it. */
export function valueReader(page: RowsPage | ArrowPage, path: string): (index: number) => unknown {
  if (page.kind === 'rows') return (index) => valueAt(page.rows[index], path);
  const { schema, data } = page.batch;
  // `valueAt` knows the spellings, so it is asked about a made-up row that has only this column.
  const holdsPath = ({ name }: { name: string }): boolean => {
    const probe = path.startsWith(`${name}.`) ? { [path.slice(name.length + 1)]: true } : true;
    return valueAt({ [name]: probe }, path) === true;
  };
  const exactIndex = schema.fields.findIndex(({ name }) => name === path);
  const columnIndex = exactIndex >= 0 ? exactIndex : schema.fields.findIndex(holdsPath);
  const field = schema.fields[columnIndex];
  const column = data.children[columnIndex];
  if (!field || !column) return () => undefined;
  const read = arrowReader(field, column);
  return exactIndex >= 0 ? read : (index) => valueAt({ [field.name]: read(index) }, path);
}
