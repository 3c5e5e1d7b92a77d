import { duckdb, pipeline } from 'millrace';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Shop } from './source.js';

test('loads the sample files', { timeout: 30_000 }, async () => {
  const workDir = await mkdtemp(join(tmpdir(), 'shop-'));
  onTestFinished(() => rm(workDir, { recursive: true }));
  const shop = pipeline({ name: 'shop', destination: duckdb(join(workDir, 'test.duckdb')), workDir, progress: false });

  const report = await shop.run(new Shop('./data'));

  expect(report.tables).toEqual({ sales: { rows: 5 }, products: { rows: 3 }, products__tags: { rows: 5 } });
  expect(await shop.query('SELECT quantity, post_code FROM sales WHERE sale_id = 1')).toEqual([{ quantity: 2, post_code: '0150' }]);
});
