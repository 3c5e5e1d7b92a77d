// What `undo` decides without the destination's help. The cases for every destination are in undo.ts.
import { defineResource, defineSource, duckdb, filesystem, readJsonl } from 'millrace';
import { defineChangeSource } from 'millrace/connector';
import { expect, test } from 'vitest';
import { setUpUndo } from './undo.js';

const setUp = () => setUpUndo({ destination: () => duckdb(':memory:'), merges: true });
const ids = (...all: number[]) => all.map((id) => ({ id }));
const BY_ID = { table: 't', incremental: { cursor: 'id' } };

test("undo puts back ctx.state and each parent's cursor", async () => {
  const { pipe, read, undo } = await setUp();
  const bank = (last: number) =>
    defineSource({ name: 'bank' }, [
      defineResource({ name: 'accounts', primaryKey: 'id', selected: false }, () => ids(1, 2, 3).slice(0, last + 1)),
      defineResource({ name: 't', from: 'accounts', incremental: { cursor: 'at' } }, ({ id }: any) =>
        [1, 2].slice(0, last).map((at) => ({ id, at })),
      ),
      defineResource({ name: 'counts' }, ({ state }: any) => ids((state.count = (state.count ?? 0) + 1))),
    ]);
  await pipe.run(bank(1));
  for (const loadId of (await pipe.run(bank(2))).loadIds) await undo({ loadIds: [loadId] });
  expect(await read('t', 'id, "at"')).toEqual(['1:1', '2:1']);
  await pipe.run(bank(2));
  expect(await read('t', 'id, "at"')).toEqual(['1:1', '1:2', '2:1', '2:2', '3:1', '3:2']);
  expect(await read('counts')).toEqual(['1', '2']);
});

test('undo takes back more boundary rows than a page holds', async () => {
  const { pipe, undo } = await setUp();
  const tied = (count: number, at: number) => Array.from({ length: count }, (_, id) => ({ id, at }));
  const run = (rows: object[]) => pipe.run(rows, { table: 't', incremental: { cursor: 'at' } });
  await run(tied(9000, 1));
  await undo(await run(tied(10_000, 1)));
  await undo(await run(tied(1, 2)));
  expect((await run([...tied(10_000, 1), ...tied(1, 2)])).tables).toEqual({ t: { rows: 1001 } });
});

test('under commitEvery, the last piece goes back with the key of the run, and the one before needs a backfill', async () => {
  const { pipe, read, manager } = await setUp();
  const incremental = { cursor: 'id', rowOrder: 'asc', commitEvery: 2 } as const;
  const source = defineResource({ name: 't', incremental }, function* () {
    yield* [ids(1, 2), ids(3, 4), ids(5, 6)];
  });
  await pipe.run(source, { idempotencyKey: 'job' });
  const [last, before] = (await manager.status(9)).loads.filter(({ tables }) => tables.t);
  expect(await manager.undo(last.loadId)).toMatchObject({ isLatest: true, idempotencyKeys: ['job'] });
  expect((await manager.planUndo(before.loadId)).repairs).toEqual([
    { command: 'millrace run shop --only t --from 3 --to 5' },
  ]);
  await pipe.run(source, { idempotencyKey: 'job' });
  expect(await read('t')).toEqual(['1', '2', '3', '4', '5', '6']);
});

test('a resource whose rows another had replaced starts anew again after an undo', async () => {
  const { pipe, read, undo } = await setUp();
  await pipe.run(ids(1, 2), BY_ID);
  await pipe.run(defineResource({ name: 'other', table: 't', writeDisposition: 'replace' }, () => ids(9)));
  await undo(await pipe.run(ids(1, 2, 3), BY_ID));
  await pipe.run(ids(1, 2, 3), BY_ID);
  expect(await read('t')).toEqual(['1', '2', '3', '9']);
});

test('undo refuses an append that replaced the rows of a file, and a replay', async () => {
  const { pipe, undo, write, data } = await setUp();
  const options = { name: 't', onBadRow: 'quarantine', columns: { id: { type: 'bigint' } } } as const;
  const source = defineResource(options, () =>
    filesystem({ bucketUrl: data, incremental: true, onChange: 'replace' }).pipe(readJsonl()),
  );
  write('a.jsonl', '{"id":1}\n');
  await pipe.run(source);
  write('a.jsonl', '{"id":22}\n');
  await expect(undo(await pipe.run(source))).rejects.toThrow(/deleted rows of "t"[^]*--only t --refresh/);
  const plain = defineResource({ ...options, name: 'u' }, () => [{ id: 'three' }]);
  await pipe.run(plain);
  await expect(undo(await pipe.replay(plain, { fix: () => ({ id: 3 }) }))).rejects.toThrow(/replayed rows/);
});

test('undo does nothing while a package waits, or once the plan has changed', async () => {
  const { pipe, read, manager } = await setUp();
  const [loadId] = (await pipe.run(ids(1), BY_ID)).loadIds;
  const agreed = await manager.planUndo(loadId);
  await pipe.extract(ids(2), BY_ID);
  await expect(manager.undo(loadId)).rejects.toThrow(/is pending/);
  await pipe.run([]);
  await expect(manager.undo(loadId, agreed)).rejects.toThrow(/while the question was open/);
  expect(await read('t')).toEqual(['1', '2']);
});

test('undo refuses a load from a change log', async () => {
  const { pipe, undo } = await setUp();
  const pages: any[] = [
    { operation: 'insert', table: { name: 't' }, rows: ids(1) },
    { operation: 'checkpoint', position: 1 },
  ];
  const log = defineChangeSource({ name: 'log', open: () => ({ read: () => pages }) });
  await expect(undo(await pipe.run(log))).rejects.toThrow(/change log[^]*verify --repair/);
});

/** Orders with a transformer that appends. */
const shop = (rows: object[], options = {}) =>
  defineSource({ name: 'shop' }, [
    defineResource({ name: 'orders', incremental: { cursor: 'id' }, ...options }, () => [rows]),
    defineResource({ name: 'ships', from: 'orders' }, ({ id }: any) => ids(id)),
  ]);

const changesInPlace = {
  '~standard': { version: 1, vendor: 'test', validate: (row: any) => ({ value: Object.assign(row, { ok: true }) }) },
};

test.each([{}, { primaryKey: 'id' }, { validate: changesInPlace }])(
  'a backfill brings back undone rows at the cursor, with the options %j',
  async (options) => {
    const { pipe, read, undo } = await setUp();
    const first = await pipe.run(shop(ids(1, 2), options));
    await undo(await pipe.run(shop(ids(1, 2, 3), options)));
    await undo(first);
    for (const backfill of [{ from: 1, to: 4 }, { from: 1, to: 4 }, undefined])
      await pipe.run(shop(ids(1, 2, 3), options), { backfill });
    expect([await read('orders'), await read('ships')]).toEqual([
      ['1', '2', '3'],
      ['1', '2', '3'],
    ]);
  },
);

test('the bad rows of an earlier load are quarantined again after its undo', async () => {
  const { pipe, read, undo } = await setUp();
  const options = { onBadRow: 'quarantine', columns: { n: { type: 'bigint' } } };
  const rows = [{ id: 1 }, { id: 2, n: 'two' }, { id: 3 }];
  const first = await pipe.run(shop(rows, options));
  await pipe.run(shop([...rows, { id: 4 }], options));
  await undo(first);
  for (const _ of [1, 2]) await pipe.run(shop(rows, options), { backfill: { from: 1, to: 4 } });
  expect(await read('_mr_quarantine', 'resource')).toEqual(['orders']);
});

test.each(['orders', 'ships'])(
  'undo refuses, and advises a refresh, for a load in which a table caught up with %s',
  async (ahead) => {
    const { pipe, undo } = await setUp();
    await pipe.run(shop(ids(1, 2)), { resources: [ahead] });
    const catchUp = await pipe.run(shop(ids(1, 2, 3)));
    await pipe.run(shop(ids(1, 2, 3, 4)));
    await expect(undo(catchUp)).rejects.toThrow(/no backfill could restore[^]*--only orders ships --refresh/);
  },
);
