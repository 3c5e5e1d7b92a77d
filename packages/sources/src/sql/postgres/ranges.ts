// Splits a large table into ranges that can be read side by side, and put together in the order of a serial read.
import { statementOf, type KeyRange, type Selection } from '../session.js';
import type { Connection } from './connection.js';

export const PLACE_ON_DISK = 'ctid';
/** What COPY adds to each value. */
const LENGTH_BYTES = 4;

export function withinRange(selection: Selection, { column, from, to }: KeyRange): Selection {
  const key = selection.relation.column(column);
  const literal = (value: string): string =>
    column === PLACE_ON_DISK ? `'(${BigInt(value)},0)'::tid` : `${BigInt(value)}`;
  const bounds = [
    from !== undefined && `${key} >= ${literal(from)}`,
    to !== undefined && `${key} < ${literal(to)}`,
  ].filter((bound) => bound !== false);
  return { ...selection, conditions: [...selection.conditions, ...bounds] };
}

/** Equal stretches of `least` to `most`. The first and the last are open, so between them they hold every row. */
export function* rangesOf(column: string, least: bigint, most: bigint, count: number): Generator<KeyRange> {
  const step = (most - least) / BigInt(count) + 1n;
  let from: string | undefined;
  for (let next = least + step; next <= most; next += step) {
    yield { column, from, to: String(next) };
    from = String(next);
  }
  yield { column, from };
}

/** The planner's guess of what a selection gives, which reads no row. */
export async function estimate(connection: Connection, selection: Selection): Promise<{ rows: number; bytes: number }> {
  const text = (await connection.rows(`EXPLAIN (FORMAT JSON) ${statementOf(selection)}`))[0]![0]!;
  const [{ Plan: plan }] = JSON.parse(text) as [{ Plan: { 'Plan Rows': number; 'Plan Width': number } }];
  return {
    rows: plan['Plan Rows'],
    bytes: plan['Plan Rows'] * (plan['Plan Width'] + selection.columns.length * LENGTH_BYTES),
  };
}
