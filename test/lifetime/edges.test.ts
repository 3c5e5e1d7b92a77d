// Histories in which a run could succeed with lost or doubled rows. The engine settles all of them before a destination
// has a say, so DuckDB stands for the others.
import { defineResource, defineSource, duckdb, filesystem, readJsonl } from 'millrace';
import { expect, test } from 'vitest';
import { setUp } from './support.js';

const start = (settings = {}) => setUp({ destination: () => duckdb(':memory:'), merges: true }, settings);
const MERGED = { writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'u' } } as const;
const orders = (rows: object[], options: object) => defineResource({ name: 'orders', ...options }, () => [rows]);
const shop = (...resources: any[]) => defineSource({ name: 'shop' }, resources);

test('a validator that changes its rows in place does not make the boundary load twice', async () => {
  const { pipe, read } = await start();
  const validate = (row: any) => ({ value: Object.assign(row, { checked: true }) });
  const options = { incremental: { cursor: 'u' }, validate: { '~standard': { version: 1, vendor: 'test', validate } } };
  const rows = () => [1, 2].map((id) => ({ id, u: id }));
  await pipe.run(orders(rows(), options));
  await pipe.run(orders(rows(), options));
  expect(await read('orders')).toEqual(['1', '2']);
});

test('a backfill that replaces the table does not leave the cursor past the rows that it removed', async () => {
  const { pipe, read } = await start();
  const rows = [1, 2, 3].map((id) => ({ id, u: id }));
  await pipe.run(orders(rows, MERGED));
  await pipe.run(orders(rows, { writeDisposition: 'replace', incremental: { cursor: 'u', endValue: 2 } }));
  expect(await read('orders')).toEqual(['1']);
  await pipe.run(orders(rows, MERGED));
  expect(await read('orders')).toEqual(['1', '2', '3']);
});

test('a backfill that replaces another table leaves what the cursor remembers', async () => {
  const { pipe, read } = await start();
  const rows = [1, 2].map((id) => ({ id, u: id }));
  await pipe.run(orders(rows, { incremental: { cursor: 'u' } }));
  await pipe.run(
    orders(rows, { table: 'copy', writeDisposition: 'replace', incremental: { cursor: 'u', endValue: 2 } }),
  );
  await pipe.run(orders(rows, { incremental: { cursor: 'u' } }));
  expect(await read('orders')).toEqual(['1', '2']);
});

test('a merge loads all its rows again when a function comes to pick its tables', async () => {
  const { pipe, read } = await start();
  const rows = [1, 2, 3].map((id) => ({ id, u: id }));
  await pipe.run(orders(rows, MERGED));
  await pipe.run(orders([...rows, { id: 5, u: 5 }], { ...MERGED, table: ({ id }: any) => (id % 2 ? 'odd' : 'even') }));
  expect(await read('odd')).toEqual(['1', '3', '5']);
});

test('rows with a null cursor load though they come after the sorted rows have left the range', async () => {
  const { pipe, read } = await start();
  const incremental = { cursor: 'u', rowOrder: 'desc', onNull: 'include' } as const;
  const pages = (...rows: object[]) => defineResource({ name: 'orders', incremental }, () => rows.map((row) => [row]));
  const sorted = [2, 1].map((id) => ({ id, u: id }));
  await pipe.run(pages(...sorted));
  await pipe.run(pages(...sorted, { id: 3, u: null }));
  expect(await read('orders')).toEqual(['1', '2', '3']);
});

test('a merge with more rows on one value than it remembers keeps the last version of a key', async () => {
  const { pipe, read, write, data } = await start();
  const line = (id: number, version: string) => `${JSON.stringify({ id, u: 1, version })}\n`;
  write('a.jsonl', Array.from({ length: 12_000 }, (_, id) => line(id, 'old')).join(''));
  write('b.jsonl', line(5000, 'new'));
  const run = () =>
    pipe.run(filesystem({ bucketUrl: data }).pipe(readJsonl({ fileColumn: 'file' })), { table: 'orders', ...MERGED });
  await run();
  await run();
  expect(await read('orders', 'version', 'id = 5000')).toEqual(['new']);
});

test('a transformer without a table that keeps ctx.state cannot have its followers replaced', async () => {
  const { pipe } = await start();
  const source = shop(
    orders([{ id: 1, u: 1 }], MERGED),
    defineResource({ name: 'pages', from: 'orders', selected: false }, (_: any, { state }: any) => {
      state.page = (state.page ?? 0) + 1;
      return [{ page: state.page }];
    }),
    defineResource({ name: 'events', from: 'pages' }, ({ page }: any) => [{ id: page }]),
  );
  await expect(pipe.run(source)).rejects.toThrow(/"pages" keeps ctx.state/);
});

test('the follower of a transformer that keeps ctx.state keeps the rows that it is not given again', async () => {
  const { pipe, read } = await start();
  const source = (u: number) =>
    shop(
      orders([{ id: 1, u }], MERGED),
      defineResource(
        { name: 'ships', from: 'orders', writeDisposition: 'merge', primaryKey: 'id', mergeKey: 'order_id' },
        (order: any, { state }: any) => {
          if (state.isDone) return [];
          state.isDone = true;
          return [{ id: 10, order_id: order.id }];
        },
      ),
      defineResource({ name: 'scans', from: 'ships' }, ({ id }: any) => [{ id }]),
    );
  await pipe.run(source(1));
  await pipe.run(source(2));
  expect([await read('ships'), await read('scans')]).toEqual([['10'], ['10']]);
});

test('a transformer of pages is called for rows that have one key in two routed tables', async () => {
  const { pipe, read } = await start();
  const source = (rows: object[]) =>
    shop(
      orders(rows, { ...MERGED, table: ({ region }: any) => region }),
      defineResource({ name: 'ships', from: 'orders', batch: true, parentKey: 'id' }, (page: any) => [
        page.map(({ id, region, u }: any) => ({ id, region, u })),
      ]),
    );
  await pipe.run(source(['east', 'west'].map((region) => ({ id: 1, u: 1, region }))));
  await pipe.run(source([{ id: 1, u: 2, region: 'west' }]));
  expect(await read('ships', 'region, u')).toEqual(['east:1', 'west:2']);
});

test('a transformer of pages with a parentKey loads under a parent that follows an appended one', async () => {
  const { pipe, read } = await start();
  await pipe.run(
    shop(
      orders([{ id: 1 }], { primaryKey: 'id' }),
      defineResource({ name: 'ships', from: 'orders' }, () => [{ id: 10 }]),
      defineResource({ name: 'scans', from: 'ships', batch: true, parentKey: 'id' }, (page: any) => [page]),
    ),
  );
  expect(await read('scans')).toEqual(['10']);
});

test('two extractions before one load replace the rows of a follower in order', async () => {
  const { pipe, read } = await start();
  const source = (u: number) =>
    shop(
      orders([{ id: 1, u }], MERGED),
      defineResource({ name: 'ships', from: 'orders' }, (order: any) => [{ id: order.u }]),
    );
  for (const u of [1, 2, 2]) await pipe.extract(source(u));
  await pipe.normalize();
  await pipe.load();
  await pipe.run(source(2));
  expect(await read('ships')).toEqual(['2']);
});

test('a transformer that was added later catches up in pieces, beside a table that has the rows', async () => {
  const { pipe, read } = await start();
  const ids = [1, 2, 3, 4];
  const incremental = { cursor: 'u', direction: 'desc', rowOrder: 'desc', commitEvery: 1 } as const;
  const parent = (count: number) =>
    defineResource({ name: 'orders', incremental }, () => ids.slice(0, count).map((id) => [{ id, u: -(id >> 1) }]));
  await pipe.run(shop(parent(2)));
  const ships = defineResource({ name: 'ships', from: 'orders' }, ({ id }: any) => [{ id }]);
  await pipe.run(shop(parent(4), ships));
  expect([await read('orders'), await read('ships')]).toEqual([ids.map(String), ids.map(String)]);
});

test('a descending cursor appends each of 12,000 JSON lines with one value once', async () => {
  const { pipe, read, write, data } = await start();
  const lines = (count: number) => Array.from({ length: count }, (_, id) => `{"id":${id},"u":${id < 500 ? 9 : 5}}\n`);
  for (const count of [12_000, 12_500]) {
    write('rows.jsonl', lines(count).join(''));
    const rows = filesystem({ bucketUrl: data }).pipe(readJsonl());
    await pipe.run(rows, { table: 'orders', incremental: { cursor: 'u', direction: 'desc' } });
  }
  expect(await read('orders', 'count(*) AS n, count(DISTINCT id) AS ids')).toEqual(['12500:12500']);
});

test('the deletions of a follower apply when a storageLimit sends them through the staging', async () => {
  const { pipe, read } = await start({ storageLimit: '2Mi', pageSize: 2000 });
  const source = (u: number) =>
    shop(
      orders(
        Array.from({ length: 20_000 }, (_, id) => ({ id, u })),
        { ...MERGED, selected: false },
      ),
      defineResource({ name: 'ships', from: 'orders', batch: true, parentKey: 'id' }, (page: any) => [
        page.map((order: any) => ({ ...order, noise: [1, 2, 3, 4].map(Math.random).join() })),
      ]),
    );
  await pipe.run(source(1));
  await pipe.run(source(2));
  expect(await read('ships', 'count(*) AS n, min(u) AS u')).toEqual(['20000:2']);
});
