// The README's example, as it stands there, against an API that answers from a file.
import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { duckdb, pipeline } from 'millrace';
import { expect, onTestFinished, test } from 'vitest';

const API = `
  import { appendFileSync, readFileSync } from 'node:fs';
  const all = JSON.parse(readFileSync('orders.json', 'utf8'));
  const api = {
    async *orders(since) { yield all.filter((order) => order.updatedAt >= since).map(({ carriers, ...order }) => order); },
    async shipments(id) {
      appendFileSync('calls.txt', id + ' ');
      return all.find((order) => order.id === id).carriers.map((carrier) => ({ carrier }));
    },
  };`;

test('writes nothing in an idle run, and drops the shipment that an order has lost', async () => {
  // Inside the package, 'millrace' resolves through its own exports.
  mkdirSync('.cache', { recursive: true });
  const folder = resolve(mkdtempSync('.cache/readme-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const [, example] = /```ts\n([^]*?)```/.exec(readFileSync('README.md', 'utf8'))!;
  writeFileSync(join(folder, 'shop.ts'), example.replace(/^declare const api.*/m, API));
  mkdirSync(join(folder, 'data/visits'), { recursive: true });
  writeFileSync(join(folder, 'data/visits/may.csv'), 'page,views\nhome,3\n');
  const file = join(folder, 'shop.duckdb');
  const order = (id: number, day: number, carriers: string[]) => ({
    id,
    updatedAt: `2025-03-0${day}T00:00:00Z`,
    items: [{ sku: 'A' }],
    carriers,
  });
  async function run(orders: object[]) {
    writeFileSync(join(folder, 'orders.json'), JSON.stringify(orders));
    await promisify(execFile)(process.execPath, ['--import', 'tsx', 'shop.ts'], { cwd: folder });
  }

  const orders = [order(1, 1, ['DHL']), order(2, 2, ['UPS'])];
  await run(orders);
  const before = readFileSync(file);
  await run(orders);
  expect(readFileSync(file).equals(before)).toBe(true);
  await run([order(1, 3, []), orders[1]]);
  const reader = pipeline({ name: 'shop', destination: duckdb(file), workDir: join(folder, '.millrace') });
  expect(await reader.query('SELECT order_id, carrier FROM shipments')).toEqual([{ order_id: 2, carrier: 'UPS' }]);
  expect(readFileSync(join(folder, 'calls.txt'), 'utf8')).toBe('1 2 1 ');
});
