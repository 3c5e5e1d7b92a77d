import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { BIN, configuredFolder, shopFolder } from './support.js';

const SHOP = `
  const rows = () => JSON.parse(readFileSync('rows.json', 'utf8'));
  const orders = { name: 'orders', writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'id', initialValue: 2 } };
  const source = () => defineSource({ name: 'api' }, [defineResource(orders, rows), defineResource({ name: 'users' }, () => [{ id: 1 }])]);
  const shop = { source, destination: duckdb('shop.duckdb') };`;

function shopProject(pipelines: string) {
  const project = configuredFolder(`${SHOP} export default defineConfig({ pipelines: ${pipelines} });`);
  const setIds = (...ids: number[]) =>
    writeFileSync(join(project.folder, 'rows.json'), JSON.stringify(ids.map((id) => ({ id }))));
  setIds(1, 2, 3);
  return { ...project, setIds };
}

test('run loads, samples, backfills and refreshes', async () => {
  const { cli, json, pipe, file, setIds } = shopProject('{ shop }');
  const ids = async () => (await pipe.query('SELECT id FROM orders ORDER BY id')).map(({ id }) => id);
  expect((await cli('run', '--dry-run')).error).toMatch(/dry run sampled 3 rows and wrote nothing/);
  expect(existsSync(file)).toBe(false);
  expect((await json('run', '--only', 'orders')).tables).toEqual({ orders: { rows: 2 } });
  await cli('run', 'shop', '--from', '0', '--to', '2');
  expect(await ids()).toEqual([1, 2, 3]);
  setIds(7);
  await cli('run', '--refresh');
  expect(await ids()).toEqual([7]);
  expect(await cli('verify', 'shop')).toMatchObject({ status: 0, out: expect.stringContaining('matches the source') });
});

test('every command finds the destination of an environment, and needs no secret of another', async () => {
  const { cli, json, withEnv } = shopProject(`{ shop: { ...shop, env: {
    lake: { destination: files({ bucketUrl: 'lake' }), dataset: 'raw', workDir: 'elsewhere', source: defineResource({ name: 'events' }, () => [{ id: 9 }]) },
    locked: { destination: () => postgres(secret('ABSENT_URL')) } } } }`);
  await Promise.all([cli('run'), cli('run', '--env', 'lake')]);
  const [status, rows, trace, schema, locked, slip] = await Promise.all([
    json('status', '--env', 'lake'),
    withEnv({ MILLRACE_ENV: 'lake' })('query', 'SELECT id FROM events', '--json'),
    json('trace', '--env', 'lake'),
    json('schema'),
    cli('run', '--env', 'locked'),
    cli('drop', '--all', '--yes', '--env', 'lakes'),
  ]);
  expect(status).toMatchObject({ dataset: 'raw', resources: [{ resource: 'events' }] });
  expect(JSON.parse(rows.out)).toEqual([{ id: 9 }]);
  expect(trace.destination).toMatch(/^files:/);
  expect(schema.tables.map(({ name }) => name)).toEqual(['orders', 'users']);
  expect(locked).toMatchObject({
    status: 1,
    error: expect.stringMatching(/^error: The secret ABSENT_URL is not set.*\n$/),
  });
  expect(slip).toMatchObject({
    status: 1,
    error: expect.stringContaining('no environment "lakes". Did you mean "lake"?'),
  });
});

test('what cannot be run is refused with the cure', async () => {
  const { cli } = shopProject('{ shop, other: shop }');
  const cases: [Promise<object>, string][] = [
    [cli('run'), 'Name one of: shop, other.'],
    [cli('status'), '--pipeline other'],
    [cli('run', 'shp'), 'Did you mean "shop"?'],
    [cli('run', 'shop', '--from', '1'), 'both --from and --to'],
    [shopFolder().cli('run'), 'There is no millrace.config.ts in'],
    [shopProject('{ shop: { ...shop, datset: "a" } }').cli('run'), 'Did you mean "dataset"?'],
  ];
  for (const [result, message] of cases)
    expect(await result).toMatchObject({ status: 1, error: expect.stringContaining(message) });
});

test('--follow loads until it is stopped', async () => {
  const { folder, setIds } = shopProject('{ shop }');
  const child = spawn(process.execPath, [BIN, 'run', '--follow', '--every', '200ms', '--only', 'orders'], {
    cwd: folder,
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  let printed = '';
  child.stderr.on('data', (text) => (printed += text));
  const waitFor = (text: string) => vi.waitFor(() => expect(printed).toContain(text), { timeout: 60_000 });
  await waitFor('loaded 2 rows');
  setIds(4, 5, 6);
  await waitFor('loaded 3 rows');
  child.kill('SIGTERM');
  expect(await once(child, 'close')).toEqual([0, null]);
});

test("a template's failed run prints its message once, and no stack", async () => {
  const { folder, cli } = shopFolder();
  await cli('init', 'files', '.');
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(join(BIN, '../..'), join(folder, 'node_modules/millrace'));
  symlinkSync(join(BIN, '../../node_modules/tsx'), join(folder, 'node_modules/tsx'));
  writeFileSync(join(folder, 'data/products.jsonl'), '{"sku":"a"}\n{oops\n');
  const child = spawn(process.execPath, ['--import', 'tsx', 'pipeline.ts'], { cwd: folder });
  let printed = '';
  child.stderr.on('data', (text) => (printed += text));
  expect(await once(child, 'close')).toEqual([1, null]);
  for (const text of [printed, (await cli('run')).error]) {
    expect(text.match(/line 2/g), text).toHaveLength(1);
    expect(text).not.toMatch(/^\s+at /m);
  }
});
