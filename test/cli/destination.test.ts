import { duckdb } from 'millrace';
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { shop, shopFolder } from './support.js';

const MILLRACE = new URL('../../dist/index.js', import.meta.url).href;
const MAKE = `import { duckdb } from '${MILLRACE}';\nconst make = () => ({ ...duckdb('lake.duckdb'), id: 'own:lake' });\n`;

async function lakeFolder() {
  const project = shopFolder();
  await project.open({ destination: { ...duckdb(join(project.folder, 'lake.duckdb')), id: 'own:lake' } }).run(shop());
  const write = (name: string, text: string) => writeFileSync(join(project.folder, name), MAKE + text);
  return { ...project, write };
}

test('--destination opens what a module exports, with the working folder or without it', async () => {
  const { cli, json, write } = await lakeFolder();
  write('lake.mjs', 'export default make();');
  expect(await cli('status')).toMatchObject({ status: 1, error: expect.stringContaining('Add --destination') });
  for (const more of [[], ['--work-dir', 'elsewhere']]) {
    expect(await json('status', '--destination', 'lake.mjs', ...more)).toMatchObject({
      pipeline: 'shop',
      resources: [{ resource: 'orders' }, { resource: 'users' }],
    });
  }
  expect(await json('drop', 'users', '--yes', '--destination', 'lake.mjs')).toMatchObject({
    tables: [{ name: 'users', rows: 1 }],
  });
});

test("a TypeScript module is run by the project's tsx", async () => {
  const { cli, folder, json, write } = await lakeFolder();
  write('lake.mts', 'export const lake: object = make();');
  symlinkSync(fileURLToPath(new URL('../../node_modules', import.meta.url)), join(folder, 'node_modules'));
  expect(await json('query', 'SELECT count(*) AS n FROM orders', '--destination', 'lake.mts')).toEqual([{ n: 2 }]);
  expect((await cli('status', '--destination', 'lake.mts', '--duckdb', 'a.duckdb')).error).toContain(
    'cannot be used with',
  );
});

test('a module that will not do is refused in words, which show no password', async () => {
  const { cli, folder } = shopFolder();
  const refusal = async (name: string, text?: string) => {
    if (text) writeFileSync(join(folder, name), MAKE + text);
    return (await cli('status', '--destination', name)).error;
  };
  expect(await refusal('none.mjs', 'export const a = 1;')).toContain('exports no destination');
  expect(await refusal('two.mjs', 'export const a = make(), b = make();')).toContain('exports several destinations');
  expect(await refusal('broken.mjs', 'throw new Error("no key");')).toMatch(/Cannot import .*broken.mjs: no key/);
  expect(await refusal('postgres://ada:hunter2@db/shop')).toMatch(/^(?!.*hunter2).*no such file/);
});
