// What the destination must hold: during a history, and at its end.
import { setTimeout } from 'node:timers/promises';
import { server } from '../../services/support/servers.mjs';

const READ_PAUSE_MS = 40;
const MISSING_TABLE = '42P01';
const MAX_LISTED = 20;

/** Reads a Postgres destination's total again and again. The function that it gives stops that, and gives the totals. */
export async function watchTotal(dataset, { tables, column }) {
  const { default: pg } = await import('pg');
  const client = new pg.Client(server('postgres').url);
  await client.connect();
  const sums = tables.map((table) => `(SELECT coalesce(sum(${column}), 0) FROM ${dataset}.${table})`);
  const totals = [];
  let isWatching = true;
  const watching = (async () => {
    for (; isWatching; await setTimeout(READ_PAUSE_MS)) {
      try {
        totals.push(Number((await client.query(`SELECT ${sums.join(' + ')} AS total`)).rows[0].total));
      } catch (error) {
        if (error.code !== MISSING_TABLE || totals.length > 0) totals.push(error.message);
      }
    }
  })();
  return async () => {
    isWatching = false;
    await watching;
    await client.end();
    return totals;
  };
}

/** Gives a line for each row that one side has more often than the other. */
function compareRows(table, expected, actual) {
  const columns = Object.keys(expected[0] ?? actual[0] ?? {});
  const toLine = (row) => JSON.stringify(columns.map((column) => row[column]?.toString() ?? null));
  const surplus = new Map();
  for (const line of actual.map(toLine)) surplus.set(line, (surplus.get(line) ?? 0) + 1);
  for (const line of expected.map(toLine)) surplus.set(line, (surplus.get(line) ?? 0) - 1);
  return [...surplus]
    .filter(([, count]) => count !== 0)
    .map(([line, count]) => `  ${table} ${count < 0 ? 'lacks' : 'has too many of'}: ${line.slice(0, 200)}`);
}

/** Throws if the tables differ from the truth. Gives the number of rows compared. */
export async function compareWithTruth(pipe, truth) {
  const differences = [];
  for (const [table, rows] of Object.entries(truth))
    differences.push(...compareRows(table, rows, await pipe.query(`SELECT * FROM ${table}`)));
  if (differences.length > 0)
    throw new Error([`${differences.length} rows differ.`, ...differences.slice(0, MAX_LISTED)].join('\n'));
  return Object.values(truth).flat().length;
}

/** Throws if `verify` finds a difference. Gives the number of rows that it compared. */
export async function verify(pipe, source) {
  const { matches, tables } = await pipe.verify(source);
  if (!matches) throw new Error(`verify found differences: ${JSON.stringify(tables)}`);
  return Object.values(tables).reduce((sum, { rows }) => sum + rows, 0);
}
