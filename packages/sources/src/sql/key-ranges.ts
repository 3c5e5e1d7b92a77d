// Splits a large table into ranges that can be read side by side, and put together in the order of a serial read.
import { withConditions, type KeyRange, type SqlSelection } from './session.js';

/** Postgres's column for a row's place on disk. */
export const ROW_LOCATION = 'ctid';

export function withinRange(selection: SqlSelection, { column, from, to }: KeyRange): SqlSelection {
  const key = selection.relation.column(column);
  const literal = (value: string): string =>
    column === ROW_LOCATION ? `'(${BigInt(value)},0)'::tid` : `${BigInt(value)}`;
  const bounds: string[] = [];
  if (from !== undefined) bounds.push(`${key} >= ${literal(from)}`);
  if (to !== undefined) bounds.push(`${key} < ${literal(to)}`);
  return withConditions(selection, bounds);
}

/** Splits `min` to `max` into equal ranges. The first and the last are open, so together they hold every row. */
export function* splitEvenly(column: string, min: bigint, max: bigint, count: number): Generator<KeyRange> {
  const step = (max - min) / BigInt(count) + 1n;
  let from: string | undefined;
  for (let next = min + step; next <= max; next += step) {
    yield { column, from, to: String(next) };
    from = String(next);
  }
  yield { column, from };
}
