import { resolveSettings } from '@millrace/core';
import { expect, onTestFinished, test } from 'vitest';
import { ColumnReader } from './column-reader.js';

const ID = '80000000-0000-7000-8000-0000000000ff';
const LINKS = `'load' AS _mr_load_id, CAST('${ID}' AS UUID) AS _mr_id`;

/** A root table with one column, and a query for each list of SQL values. */
const tableWith = (type, ...queries: string[][]): any => ({
  name: 't',
  columns: [{ name: 'v', ...type }],
  rowCount: queries.flat().length,
  async *queries() {
    for (const values of queries) yield { query: `SELECT unnest([${values.join(', ')}]) AS v, ${LINKS}` };
  },
});

function openReader(signal = new AbortController().signal) {
  const reader = new ColumnReader({ settings: resolveSettings(), spillBytes: Infinity, signal });
  onTestFinished(() => reader.close());
  return reader;
}

/** Gives what `read` makes of each row, grouped by the call of the consumer that had it. */
async function readRows(table, read, reader = openReader()) {
  const calls: unknown[][] = [];
  await reader.read(table, async (batches) => {
    const rows: unknown[] = [];
    for await (const { rowCount, columns } of batches)
      for (let row = 0; row < rowCount; row++) rows.push(read(columns, row));
    calls.push(rows);
  });
  return calls;
}

/** Copies into the middle of a view that is itself in the middle of its buffer. */
function copyBytes(vector, row): Buffer {
  const buffer = new ArrayBuffer(vector.byteLength(row) + 5);
  vector.copyBytes(row, new DataView(buffer, 2), 3);
  return Buffer.from(buffer, 5);
}

test('text of any length is copied exactly, and each query is a call of its own', async () => {
  const texts = ['', 'twelve bytes', 'thirteen bytes', 'é'.repeat(128), 'é'.repeat(129)];
  const table = tableWith(
    { type: 'text' },
    texts.map((text) => `'${text}'`),
    ['NULL', "'x'"],
  );
  const read = ([vector], row) => (vector.has(row) ? copyBytes(vector, row).toString() : null);
  expect(await readRows(table, read)).toEqual([texts, [null, 'x']]);
});

test('decimals and JSON keep their text, and ids are big-endian', async () => {
  const decimals = tableWith({ type: 'decimal', precision: 20, scale: 3 }, ["CAST('-0.5' AS DECIMAL(20, 3))"]);
  const read = ([value, , id], row) => [value.get(row), id.get(row), copyBytes(id, row).toString('hex')];
  expect(await readRows(decimals, read)).toEqual([[['-0.500', ID, ID.replaceAll('-', '')]]]);
  const json = '{"b": 0.12345678901234567890123}';
  const documents = tableWith({ type: 'json' }, [`CAST('${json}' AS JSON)`]);
  expect(await readRows(documents, ([value], row) => value.get(row))).toEqual([[json]]);
});

test('a fixed-width column is read in place, and not by copyBytes', async () => {
  const table = tableWith({ type: 'date' }, ["DATE '1970-01-03'", "DATE '1969-12-31'"]);
  const read = ([vector], row) => Buffer.from(vector.fixedWidthBytes()).readInt32LE(row * 4);
  expect(await readRows(table, read)).toEqual([[2, -1]]);
  await expect(readRows(table, ([vector]) => vector.copyBytes(0, null, 0))).rejects.toThrow('has a fixed width');
});

test('an abort stops the reading', async () => {
  const reader = openReader(AbortSignal.abort(new Error('stopped')));
  await expect(readRows(tableWith({ type: 'text' }, ["'a'"]), () => {}, reader)).rejects.toThrow('stopped');
});
