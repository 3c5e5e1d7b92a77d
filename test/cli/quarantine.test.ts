import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { configuredFolder } from './support.js';

test('bad rows are listed, replayed through a module, and cleared for good', async () => {
  const { folder, cli, json, pipe } = configuredFolder(`
    const options = { name: 'orders', writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'id' } };
    const rows = [{ id: 1, n: '1 kg' }, { id: 2, n: 2 }, { id: 3, n: 'some' }];
    const source = defineResource({ ...options, onBadRow: 'quarantine', columns: { n: { type: 'bigint' } } }, () => [rows]);
    export default defineConfig({ pipelines: { shop: { source, destination: duckdb('shop.duckdb') } } });`);
  writeFileSync(join(folder, 'fix.mjs'), `export default (row) => ({ ...row, n: row.n.replace(' kg', '') });`);
  await cli('run');
  expect((await cli('quarantine', 'list', '--limit', '1')).out).toMatch(
    /data\.orders +2 rows\n\ndata\.orders, row 1, in load .*\n.*\n {2}{"id":1,"n":"1 kg"}\n\nRaise --limit/,
  );
  expect(await cli('quarantine', 'replay', '--fix', 'fix.mjs')).toMatchObject({
    status: 1,
    out: expect.stringMatching(/^orders: 1 row loaded, 1 left in the quarantine\n {2}1 row \(row 3\): It is still bad/),
  });
  expect((await cli('quarantine', 'clear', 'orders')).error).toMatch(/data\.orders +1 row[^]*Add --yes/);
  expect(await json('quarantine', 'clear', 'orders', '--yes')).toEqual({ cleared: 1 });
  await cli('run');
  expect(await json('quarantine', 'list')).toEqual({ total: 0, rows: [] });
  expect(await pipe.query('SELECT n FROM orders ORDER BY id')).toEqual([{ n: 1 }, { n: 2 }]);
});
