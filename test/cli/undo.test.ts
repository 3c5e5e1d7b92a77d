import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { configuredFolder } from './support.js';

test('undo shows its plan, asks, and says how the data loads again', async () => {
  const { folder, cli, json, pipe } = configuredFolder(`
    const source = defineResource({ name: 'orders', incremental: { cursor: 'id' } }, () => [JSON.parse(readFileSync('rows.json'))]);
    const destination = duckdb('shop.duckdb');
    export default defineConfig({ pipelines: { other: { source, destination }, shop: { source, destination } } });`);
  const load = async (...ids: number[]) => {
    writeFileSync(join(folder, 'rows.json'), JSON.stringify(ids.map((id) => ({ id }))));
    return (await json('run', 'shop')).loadIds[0];
  };
  const first = await load(1);
  const second = await load(1, 2, 3);
  expect(await cli('undo', second)).toMatchObject({
    status: 1,
    error: expect.stringMatching(/orders +2 rows\n[^]*data\.orders +back to id = 1\n[^]*Nothing was undone.*--yes/),
  });
  expect(await json('undo', second, '--yes')).toMatchObject({
    pipeline: 'shop',
    tables: [{ name: 'orders', rows: 2 }],
  });
  expect((await cli('undo', first, '--yes')).out).toMatch(/\n {2}millrace run shop --only orders --from 1 --to 2/);
  await cli('run', 'shop', '--only', 'orders', '--from', '1', '--to', '2');
  await cli('run', 'shop');
  expect(await pipe.query('SELECT id FROM orders ORDER BY id')).toEqual([{ id: 1 }, { id: 2 }, { id: 3 }]);
});
