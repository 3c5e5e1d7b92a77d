import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect, promisify } from 'node:util';
import { expect, test } from 'vitest';
import { BIN, shopFolder } from './support.js';

test('schema --typescript writes types that the queried rows have, whatever the names are', async () => {
  const { folder, open, cli } = shopFolder();
  const pipe = open({ naming: 'direct' });
  const full = {
    id: 2n ** 60n,
    "it's */ odd": 1.5,
    paid: true,
    at: new Date(0),
    day: '2025-01-01',
    price: '1.50',
    bytes: new Uint8Array([1]),
    doc: { a: [1] },
    items: [{ sku: 'a' }],
  };
  const columns = { price: { type: 'decimal' }, doc: { type: 'json' } } as const;
  await pipe.run([full, { id: 1 }], { table: 'orders', writeDisposition: 'scd2', columns });
  for (const table of ['a b', 'a-b', '2024']) await pipe.run([{ id: 1 }], { table });
  const { out } = await cli('schema', '--typescript');
  writeFileSync(join(folder, 'tables.ts'), out);

  const lines = [`import type { Database, OrdersRow } from './tables';`];
  for (const table of ['orders', 'orders__items', 'a b', 'a-b', '2024']) {
    const rows = inspect(await pipe.query(`FROM "${table}"`), { depth: null });
    lines.push(`(${rows.replace(/Uint8Array\(1\) \[ 1 \]/, 'new Uint8Array(1)')}) satisfies Database['${table}'][];`);
  }
  lines.push('// @ts-expect-error It may be null.', '(null as unknown as OrdersRow).day.length;');
  writeFileSync(join(folder, 'use.ts'), lines.join('\n'));
  const compilerOptions = { strict: true, noEmit: true, target: 'ES2022', lib: ['ES2022'], types: [] };
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
  const checked = await promisify(execFile)(join(BIN, '../../node_modules/.bin/tsc'), ['-p', folder]).catch(
    (error) => error,
  );
  expect(checked.stdout, out).toBe('');
  expect(checked.code).toBeUndefined();
});
