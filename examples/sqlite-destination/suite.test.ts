import { pipeline, type ColumnOptions } from 'millrace';
import { destinationSuite } from 'millrace/testing';
import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { sqlite } from './src/index.js';

const folder = mkdtempSync(join(tmpdir(), 'millrace-sqlite-'));
after(() => rmSync(folder, { recursive: true }));
const destination = sqlite(folder);

for (const { name, run } of destinationSuite({ destination })) void test(name, run);

const open = (name: string) =>
  pipeline({ name, dataset: name, destination, workDir: join(folder, 'work'), progress: false });

void test('values that are stored as text are ranked and tested by what they mean', async () => {
  const pipe = open('ranks');
  const rows = [
    { id: 1, amount: '12345678901234567890.02', at: '2024-01-01T00:00:00.000001Z' },
    { id: 1, amount: '12345678901234567890.01', at: '2024-01-01T00:00:00Z' },
    { id: 2, amount: '-2.00', at: '2024-01-01T00:00:00.123001Z' },
    { id: 2, amount: '-10.00', at: '2024-01-01T00:00:00.123Z' },
    { id: 3, amount: '0.00', at: '1970-01-01T00:00:00Z' },
  ];
  const merge = (data: object[], table: string, column: string, hints: ColumnOptions) => {
    const columns: Record<string, ColumnOptions> = { amount: { type: 'decimal', precision: 30, scale: 2 } };
    columns[column] = { ...columns[column], ...hints };
    return pipe.run(data, { table, writeDisposition: 'merge', primaryKey: 'id', columns });
  };
  for (const column of ['amount', 'at']) {
    await merge(rows, `best_${column}`, column, { dedupSort: 'desc' });
    const best = await pipe.query(`SELECT id, amount, at FROM best_${column} ORDER BY id`);
    assert.deepEqual(best, [rows[0], rows[2], rows[4]]);
    const markers = [
      { id: 3, amount: 0, at: null },
      { id: 4, amount: 1, at: '2024-01-01T00:00:00Z' },
    ];
    await merge(markers, `kept_${column}`, column, { hardDelete: true });
    assert.deepEqual(await pipe.query(`SELECT id FROM kept_${column}`), [{ id: 3 }]);
  }
});

void test('a column that changes its type keeps its values', async () => {
  const pipe = open('types');
  await pipe.run([{ flag: true, count: 7, price: 5, zero: 0.5 }], { table: 't' });
  const price = { type: 'decimal', precision: 30, scale: 2 } as const;
  const columns = { flag: { type: 'text' }, count: { type: 'text' }, price } as const;
  await pipe.run([{ flag: 'maybe', count: 'many', price: '0.25', zero: -0 }], { table: 't', columns });
  assert.deepEqual(await pipe.query('SELECT flag, count, price, zero FROM t ORDER BY _mr_load_id'), [
    { flag: 'true', count: '7', price: '5.00', zero: 0.5 },
    { flag: 'maybe', count: 'many', price: '0.25', zero: -0 },
  ]);
});
