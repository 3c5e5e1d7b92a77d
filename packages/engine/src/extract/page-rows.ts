import { takeRows } from '@millrace/columnar';
import { arrowReader, arrowRowReader, pageLength, type ArrowPage, type RowsPage } from '@millrace/core';
import { valueAt } from '../normalize/values/plain-values.js';

export type Locate = (index: number) => string;

/** A page that user code could see, with where each of its rows came from. */
export interface LocatedPage {
  readonly page: RowsPage | ArrowPage;
  readonly locate: Locate;
}

/** An Arrow batch stays one. */
export function keepRows({ page, locate }: LocatedPage, indices: readonly number[]): LocatedPage {
  if (indices.length === pageLength(page)) return { page, locate };
  const kept: Locate = (index) => locate(indices[index]!);
  if (page.kind === 'arrow') return { page: { kind: 'arrow', batch: takeRows(page.batch, indices) }, locate: kept };
  return { page: { ...page, rows: indices.map((index) => page.rows[index]), locate: kept }, locate: kept };
}

/** Builds nothing until a row is asked for. */
export function rowReader(page: RowsPage | ArrowPage): (index: number) => unknown {
  if (page.kind === 'rows') return (index) => page.rows[index];
  let read: ((index: number) => unknown) | undefined;
  return (index) => (read ??= arrowRowReader(page.batch))(index);
}

/** Gives each row's value at a path. Of an Arrow batch it reads only the column that holds it. */
export function valueReader(page: RowsPage | ArrowPage, path: string): (index: number) => unknown {
  if (page.kind === 'rows') return (index) => valueAt(page.rows[index], path);
  const { schema, data } = page.batch;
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
