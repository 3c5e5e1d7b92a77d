import fc from 'fast-check';
import { defineResource, defineSource, duckdb, filesystem, hashed, readCsv } from 'millrace';
import { defineChangeSource } from 'millrace/connector';
import { describe, expect, test } from 'vitest';
import { setUp } from './support.js';

const start = (options = {}) => setUp({ destination: () => duckdb(':memory:'), merges: true }, options);
const CURSOR = { incremental: { cursor: 'u' } };
const MERGED = { ...CURSOR, writeDisposition: 'merge', primaryKey: 'id' };
const orders = (rows: object[], options: object = CURSOR) =>
  defineResource({ name: 'orders', ...options }, () => [rows]);
const child = (name: string, options: object = {}) =>
  defineResource({ name, from: 'orders', ...options }, ({ id }: any) => [{ id }]);
const shop = (...resources: any[]) => defineSource({ name: 'shop' }, resources);
const numbered = (...ids: number[]) => ids.map((id) => ({ id, u: id }));
const range = (from: any, to: any, more: object = {}) => ({ backfill: { from, to }, ...more });

test('the source is asked for the range, in the type of its cursor, and the cursor and state stay', async () => {
  const { pipe } = await start();
  const calls: unknown[] = [];
  const source = defineResource({ name: 'orders', ...MERGED } as any, ({ incremental, state }: any) => {
    calls.push([incremental.startValue, incremental.endValue, state.runs]);
    state.runs = (state.runs ?? 0) + 1;
    return numbered(1, 5, ...(calls.length > 1 ? [9] : []));
  });
  await pipe.run(source);
  await pipe.run(source, range('2', '20'));
  await pipe.run(source);
  expect(calls.slice(1)).toEqual([
    [2, 20, undefined],
    [5, undefined, 1],
  ]);
});

describe('under append', () => {
  test('an endValue window that runs twice loads its rows once, with no schedule too', async () => {
    const { pipe, read } = await start();
    const between = (initialValue: number, endValue: number) =>
      orders(numbered(1, 2, 3, 4), { incremental: { cursor: 'u', initialValue, endValue } });
    for (const window of [between(1, 3), between(1, 3), between(2, 5)]) await pipe.run(window);
    expect(await read('orders')).toEqual(['1', '2', '3', '4']);
  });

  test('a changed row stops it, until a key shows that it is the same row', async () => {
    const { pipe, read } = await start();
    await pipe.run(orders(numbered(1, 9)));
    const changed = [
      { id: 1, u: 1, note: 'new' },
      { id: 2, u: 1 },
    ];
    await expect(pipe.run(orders(changed), range(0, 5))).rejects.toThrow(/Give it a "primaryKey"/);
    await pipe.run(orders(changed, { ...CURSOR, primaryKey: 'id' }), range(0, 5));
    expect(await read('orders')).toEqual(['1', '2', '9']);
  });

  test('a key that does not name one row stops it', async () => {
    const { pipe } = await start();
    const keyed = (rows: object[]) => orders(rows, { ...CURSOR, primaryKey: 'id' });
    await pipe.run(keyed(numbered(1, 9)));
    await expect(pipe.run(keyed([{ id: 1, u: 1, x: 1 }, ...numbered(1)]), range(0, 5))).rejects.toThrow(
      /names one row/,
    );
  });

  test('rows that only the table still has stay', async () => {
    const { pipe, read } = await start();
    await pipe.run(orders(numbered(1, 2, 9)));
    await pipe.run(orders(numbered(2, 3)), range(0, 5));
    expect(await read('orders')).toEqual(['1', '2', '3', '9']);
  });

  test.for<[string, object, (u: number) => object]>([
    ['a unit', { columns: { u: { type: 'timestamp', unit: 's' } } }, (u) => ({ u })],
    ['a mask', { mask: { email: hashed('a key that is long enough') } }, (u) => ({ u, email: `${u}@example.com` })],
    ['variants', {}, (u) => ({ u, value: u % 2 ? u : 'text', doc: { tags: [[u], []] } })],
    ['JSON columns', { maxTableNesting: 0 }, (u) => ({ u, doc: { b: u, a: [1.5] } })],
    ['a table function', { table: ({ u }: any) => (u > 0 ? 'Orders' : 'others') }, (u) => ({ u })],
    ['fractions', {}, (u) => ({ u: u + 0.1 })],
  ])('stored rows are recognized with %s', async ([, options, toRow]) => {
    const { pipe, read } = await start();
    const source = (...ids: number[]) =>
      orders(
        ids.map((id) => ({ id, ...toRow(1.7e9 + id) })),
        { ...CURSOR, ...options },
      );
    await pipe.run(source(1, 2, 9));
    await pipe.run(source(1, 2, 3, 9), range(1.7e9, 1.7e9 + 5));
    expect(await read('orders')).toEqual(['1', '2', '3', '9']);
  });

  test('a validator that changes the cursor stops it', async () => {
    const { pipe } = await start();
    const validate = (row: any) => ({ value: { ...row, u: row.u * 100 } });
    const source = orders(numbered(1, 9), {
      ...CURSOR,
      validate: { '~standard': { version: 1, vendor: 't', validate } },
    });
    await pipe.run(source);
    await expect(pipe.run(source, range(0, 5))).rejects.toThrow(/"validate" changes "u"/);
  });

  test("another tenant's rows are not taken for its own", async () => {
    const { pipe, read } = await start();
    const tenant = (name: string, ...ids: number[]) => defineSource({ name }, [orders(numbered(...ids))]);
    await pipe.run([tenant('a', 1, 9), tenant('b', 9)]);
    await pipe.run([tenant('a', 1, 9), tenant('b', 1, 9)], range(0, 5));
    expect(await read('orders')).toEqual(['1', '1', '9', '9']);
  });

  test('all files are read, and none is remembered', async () => {
    const { pipe, read, write, data } = await start();
    const source = defineResource({ name: 'orders', incremental: { cursor: 'u', initialValue: 3 } }, () =>
      filesystem({ bucketUrl: data, incremental: true }).pipe(readCsv()),
    );
    write('a.csv', 'id,u\n1,1\n3,3\n4,4\n');
    await pipe.run(source);
    write('b.csv', 'id,u\n2,2\n5,5\n');
    await pipe.run(source, range(0, 10));
    await pipe.run(source);
    expect(await read('orders')).toEqual(['1', '2', '3', '4', '5']);
  });

  test('a package that a later load has overtaken does not load', async () => {
    const { pipe, open, read, data } = await start();
    await pipe.run(orders(numbered(1, 9)));
    const elsewhere = open({ workDir: data });
    await elsewhere.extract(orders(numbered(1, 2)), range(0, 5));
    await pipe.run(orders(numbered(1, 2)), range(0, 5));
    await expect(elsewhere.run([])).rejects.toThrow(/could repeat or undo its rows/);
    expect(await read('orders')).toEqual(['1', '2', '9']);
  });
});

test.for([CURSOR, MERGED])(
  'any history of runs and backfills leaves each row once in each table: %j',
  async (options) => {
    const value = fc.integer({ min: 0, max: 9 });
    const step = fc.record({
      added: fc.array(value, { maxLength: 3 }),
      window: fc.option(fc.tuple(value, value), { freq: 2 }),
    });
    const holds = async (steps: { added: number[]; window: number[] | null }[]) => {
      const { pipe, read } = await start();
      const rows = [{ id: 0, u: 5 }];
      const parent = () => orders(rows, { ...options, incremental: { cursor: 'u', initialValue: 3 } });
      const source = () => shop(parent(), child('ships'), child('audits', { writeDisposition: 'append' }));
      await pipe.run(source());
      for (const { added, window } of [...steps, { added: [], window: [0, 9] }, { added: [], window: null }]) {
        for (const u of added) rows.push({ id: rows.length, u });
        await pipe.run(source(), window ? range(Math.min(...window), Math.max(...window) + 1) : {});
      }
      const ids = rows.map(({ id }) => String(id)).sort();
      for (const table of ['orders', 'ships', 'audits']) expect(await read(table), table).toEqual(ids);
    };
    await fc.assert(fc.asyncProperty(fc.array(step, { minLength: 3, maxLength: 5 }), holds), { numRuns: 2, seed: 22 });
  },
);

describe('transformers', () => {
  const audits = child('audits', { writeDisposition: 'append' });

  test('one that was added later gets each row once, from the backfill or from the schedule', async () => {
    const { pipe, read } = await start();
    const parent = orders(numbered(1, 4, 6), { incremental: { cursor: 'u', initialValue: 3 } });
    await pipe.run(shop(parent));
    await pipe.run(shop(parent), range(0, 9));
    for (const options of [range(0, 9), range(0, 9), {}]) await pipe.run(shop(parent, audits), options);
    expect(await read('audits')).toEqual(['1', '4', '6']);
    expect(await read('orders')).toEqual(['1', '4', '6']);
  });

  test('one that appends cannot be left out, and one that merges can be backfilled alone', async () => {
    const { pipe, read } = await start();
    const source = (...ids: number[]) => shop(orders(numbered(...ids), MERGED), audits, child('ships'));
    await pipe.run(source(9));
    await expect(pipe.run(source(1, 9), range(0, 5, { resources: ['orders'] }))).rejects.toThrow(/"audits" appends/);
    const { warnings } = await pipe.run(source(1, 9), range(0, 5, { resources: ['orders', 'audits'] }));
    expect(warnings).toMatchObject([{ resource: 'ships', message: expect.stringContaining('Backfill it too') }]);
    await pipe.run(source(1, 9), range(0, 5, { resources: ['ships'] }));
    for (const table of ['orders', 'audits', 'ships']) expect(await read(table)).toEqual(['1', '9']);
  });

  test('one with the only cursor takes the range, and its parent does not load', async () => {
    const { pipe, read } = await start();
    const values: Record<number, number[]> = { 1: [5], 2: [2] };
    const notes = defineResource({ name: 'notes', from: 'orders', ...CURSOR }, ({ id }: any) =>
      values[id].map((u) => ({ id, u })),
    );
    const source = shop(orders(numbered(1, 2), { primaryKey: 'id' }), notes);
    await pipe.run(source);
    values[1].push(3);
    values[2].push(1, 3);
    await pipe.run(source, range(0, 9));
    expect(await read('orders')).toEqual(['1', '2']);
    expect(await read('notes', 'id, u')).toEqual(['1:3', '1:5', '2:1', '2:2']);
    await pipe.run(source);
    expect(await read('notes', 'id, u')).toEqual(['1:3', '1:5', '2:1', '2:2', '2:3']);
  });
});

test('under scd2, only a changed row gets a version, and no other retires', async () => {
  const { pipe, read } = await start();
  const history = (rows: object[]) => orders(rows, { ...CURSOR, writeDisposition: 'scd2', mergeKey: 'id' });
  await pipe.run(history([...numbered(1, 2, 9), { id: 3, u: 8 }]));
  const mended = history([{ id: 1, u: 1, note: 'x' }, ...numbered(2, 3)]);
  await pipe.run(mended, range(0, 5));
  await pipe.run(mended, range(0, 5));
  expect(await read('orders', 'id, u, _mr_valid_to IS NULL')).toEqual([
    '1:1:false',
    '1:1:true',
    '2:2:true',
    '3:8:true',
    '9:9:true',
  ]);
});

test('a group is replaced whole, or the run stops', async () => {
  const { pipe, read } = await start();
  const grouped = (...ids: number[]) =>
    orders(
      ids.map((id) => ({ id, u: id, tens: Math.floor(id / 10) })),
      { ...CURSOR, writeDisposition: 'merge', mergeKey: 'tens' },
    );
  await pipe.run(grouped(1, 7, 11));
  await expect(pipe.run(grouped(1, 2, 7, 11), range(0, 5))).rejects.toThrow(/at 7, outside the range/);
  await pipe.run(grouped(1, 2, 7, 11), range(0, 10));
  expect(await read('orders')).toEqual(['1', '11', '2', '7']);
});

test('a row that a later marker has deleted does not come back', async () => {
  const { pipe, read } = await start();
  const log = orders([...numbered(1, 2), { id: 1, u: 7, gone: true }], {
    ...MERGED,
    columns: { gone: { hardDelete: true } },
  });
  await pipe.run(log);
  await expect(pipe.run(log, range(0, 5))).rejects.toThrow(/Give a "to" past 7/);
  await pipe.run(log, range(0, 8));
  expect(await read('orders')).toEqual(['2']);
});

describe('what a range does not apply to', () => {
  const other = (name: string, options: object) =>
    defineResource({ name, ...options }, () => [{ id: 1, u: 1, at: '2025-01-01' }]);
  const source = shop(
    orders(numbered(1, 9)),
    other('plain', {}),
    other('whole', { ...CURSOR, writeDisposition: 'replace' }),
    other('dated', { incremental: { cursor: 'at' } }),
  );

  test('is left out and named, or refused if it was asked for', async () => {
    const { pipe, read } = await start();
    await pipe.run(source);
    const { warnings, resources } = await pipe.run(source, range(5, 20));
    expect(warnings.map(({ resource }) => resource)).toEqual(['plain', 'whole', 'dated']);
    expect(resources.plain.status).toBe('skipped');
    const reasons = { plain: /has no cursor/, whole: /replaces all its rows/, dated: /cannot be compared with 5/ };
    for (const [name, reason] of Object.entries(reasons)) {
      expect(await read(name)).toEqual(['1']);
      await expect(pipe.run(source, range(5, 20, { resources: ['orders', name] }))).rejects.toThrow(reason);
    }
  });

  test('a change log is refused before it is opened', async () => {
    const { pipe } = await start();
    const log = defineChangeSource({ name: 'log', open: () => Promise.reject(new Error('opened')) });
    await expect(pipe.run(log, range(0, 5))).rejects.toThrow(/reads a change log/);
  });

  test('a table whose options have changed must run first', async () => {
    const { pipe } = await start();
    await pipe.run(orders(numbered(1), { writeDisposition: 'replace' }));
    await expect(pipe.run(orders(numbered(1)), range(0, 5))).rejects.toThrow(/Run it once without "backfill"/);
  });

  test.for<[object, RegExp]>([
    [range(5, 5), /"to" must be of the same kind as "from", and above it/],
    [range(1, '2025-01-01'), /same kind/],
    [{ backfill: { from: 1 } }, /"to" is required/],
    [range(1, 2, { refresh: true }), /Give one of them/],
  ])('%j is refused', async ([options, message]) => {
    const { pipe } = await start();
    await expect(pipe.run(orders([]), options)).rejects.toThrow(message);
  });
});

const withShips = (options: object, ...ids: number[]) =>
  shop(
    orders(
      ids.map((id) => ({ id, u: id })),
      options,
    ),
    child('ships', { writeDisposition: 'append' }),
  );

test("a late row within the parent's lag reaches an appending transformer once", async () => {
  const { pipe, read } = await start();
  const lagging = { ...MERGED, incremental: { cursor: 'u', lag: 3 } };
  await pipe.run(withShips(lagging, 1, 9));
  await pipe.run(withShips(lagging, 1, 2, 7, 9), { backfill: { from: 0, to: 9 } });
  await pipe.run(withShips(lagging, 1, 2, 7, 9));
  expect(await read('ships')).toEqual(['1', '2', '7', '9']);
});

test.each([CURSOR, MERGED])('an appending transformer that is ahead of its parent stops it: %j', async (options) => {
  const { pipe, read } = await start();
  const source = withShips(options, 1, 2, 3);
  const backfill = { from: 0, to: 9 };
  await pipe.run(withShips(options, 1));
  await pipe.run(source, { resources: ['ships'] });
  await expect(pipe.run(source, { backfill })).rejects.toThrow(/"orders" has not read as far/);
  await pipe.run(source);
  await pipe.run(source, { backfill });
  expect(await read('ships')).toEqual(['1', '2', '3']);
});
