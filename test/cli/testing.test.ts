import { defineResource, PipelineError } from 'millrace';
import { testPipeline, testRun } from 'millrace/testing';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { tempFolder } from '../support/project.js';
import { shop } from './support.js';

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

test('gives plain rows, column types and the report', async () => {
  const { tables, columns, report } = await testRun(shop(), { resources: ['orders'] });
  expect(tables).toEqual({
    orders: [
      { id: 1, updated_at: '2025-03-01T10:00:00.123456Z', buyer__post_code: '0150' },
      { id: 2, updated_at: '2025-03-02T10:00:00.654321Z', buyer__post_code: '5003' },
    ],
    orders__line_items: [{ sku: 'a' }, { sku: 'b' }, { sku: 'c' }],
  });
  expect(columns).toEqual({
    orders: { id: 'bigint', updated_at: 'timestamp', buyer__post_code: 'text' },
    orders__line_items: { sku: 'text' },
  });
  expect(report.tables.orders).toEqual({ rows: 2 });
});

test('keeps source order across pages and runs, in nested tables too', async () => {
  const pipe = testPipeline({ pageSize: 7 });
  const ids = Array.from({ length: 300 }, (_, index) => 300 - index);
  let tables;
  for (let at = 0; at < ids.length; at += 50)
    ({ tables } = await pipe.run(
      ids.slice(at, at + 50).map((id) => ({ id, grid: [[id, -id]] })),
      { table: 'rows' },
    ));
  expect(tables.rows).toEqual(ids.map((id) => ({ id })));
  expect(tables.rows__grid__list).toEqual(ids.flatMap((id) => [{ value: id }, { value: -id }]));
});

test('keeps cursors and merges from run to run, and from other test pipelines', async () => {
  const starts: unknown[] = [];
  const users = (rows) =>
    defineResource(
      { name: 'users', writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'at' } },
      ({ incremental }) => (starts.push(incremental.startValue), rows),
    );
  const pipe = testPipeline();
  await pipe.run(
    users([
      { id: 1, at: 1 },
      { id: 2, at: 2 },
    ]),
  );
  expect((await pipe.run(users([{ id: 1, at: 3 }]))).tables).toEqual({
    users: [
      { id: 2, at: 2 },
      { id: 1, at: 3 },
    ],
  });
  expect((await testRun(users([]))).tables).toEqual({});
  expect(starts).toEqual([undefined, 2, undefined]);
});

test('shows the quarantine, and the internal columns when asked', async () => {
  const pipe = testPipeline({ internalColumns: true });
  const options = {
    table: 'prices',
    writeDisposition: 'scd2',
    columns: { price: { type: 'decimal' } },
    onBadRow: 'quarantine',
  } as const;
  const { tables, columns } = await pipe.run([{ price: '1.5' }, { price: 'free' }], options);
  expect(tables.prices).toMatchObject([{ price: '1.500000000', _mr_valid_to: null }]);
  expect(tables._mr_quarantine).toMatchObject([{ resource: 'prices', row: '{"price":"free"}' }]);
  expect(columns).toEqual({ prices: { price: 'decimal(38,9)' } });
});

test('is silent and leaves no file, whether the run succeeds or fails', async () => {
  const folder = tempFolder();
  vi.stubEnv('TMPDIR', folder);
  vi.stubEnv('MILLRACE_WORK_DIR', join(folder, 'real'));
  const write = vi.spyOn(process.stderr, 'write');
  const pipe = testPipeline();
  await pipe.run([{ id: 1 }], { table: 'rows' });
  await expect(pipe.run(Promise.reject(new Error('No route')), { table: 'rows' })).rejects.toBeInstanceOf(
    PipelineError,
  );
  expect(await pipe.query('SELECT id FROM rows')).toEqual([{ id: 1 }]);
  expect(readdirSync(folder)).toEqual([]);
  expect(write).not.toHaveBeenCalled();
  expect(process.env.MILLRACE_WORK_DIR).toBe(join(folder, 'real'));
});

test('refuses an option that it decides itself', () => {
  expect(() => testPipeline({ workDir: '.' } as never)).toThrow('testPipeline(): unknown option "workDir"');
});
