import { defineResource, defineSource, duckdb, filesystem, hashed, readJsonl } from 'millrace';
import { describe, expect, test } from 'vitest';
import { setUp } from './support.js';

const start = () => setUp({ destination: () => duckdb(':memory:'), merges: true });
const STRICT = { onBadRow: 'quarantine', columns: { n: { type: 'bigint' } } };
const CURSOR = { incremental: { cursor: 'u' } };
const MERGED = { writeDisposition: 'merge', primaryKey: 'id' };
const orders = (rows: object[], options: object = {}) =>
  defineResource({ name: 'orders', ...STRICT, ...options } as any, () => [rows]);
const good = (id: number, u = id) => ({ id, u, n: 1 });
const bad = (id: number, u = id) => ({ id, u, n: 'bad' });
const fix = (row: any) => ({ ...row, n: 2 });
const reasons = ({ resources }: any) =>
  Object.values<any>(resources)
    .flatMap((each) => each.reasons.map(({ reason }) => reason))
    .join('\n');
const rejectingBad = {
  '~standard': {
    version: 1,
    vendor: 't',
    validate: (row: any) => (row.n === 'bad' ? { issues: [{ message: 'no' }] } : { value: row }),
  },
};

describe('under merge', () => {
  test('a row replaces its older version, and never a newer one', async () => {
    const { pipe, read } = await start();
    const run = (...rows: object[]) => pipe.run(orders(rows, MERGED));
    await run(good(1), good(2));
    await run(bad(1), bad(2), bad(3), bad(4), good(4));
    await run(good(2));
    const report = await pipe.replay(orders([], MERGED), { fix });
    expect(await read('orders', 'id, n')).toEqual(['1:2', '2:1', '3:2', '4:1']);
    expect(reasons(report)).toMatch(/has a newer version.*\n.*another version of it/);
  });

  test('the cursor orders the versions of one load, and does not move', async () => {
    const { pipe, read } = await start();
    const source = (...rows: object[]) => orders(rows, { ...MERGED, ...CURSOR });
    await pipe.run(source(bad(1, 1), good(1, 2), good(2, 1), bad(2, 9)));
    await pipe.replay(source(), { fix });
    await pipe.run(source(good(3, 5)));
    expect(await read('orders', 'id, u')).toEqual(['1:2', '2:9', '3:5']);
  });

  test('a deleted row does not come back, and a group that has loaded again is not joined', async () => {
    const marked = { ...MERGED, columns: { ...STRICT.columns, gone: { hardDelete: true } } };
    const grouped = { writeDisposition: 'merge', mergeKey: 'u' };
    for (const [options, later, reason] of [
      [marked, [{ id: 2, gone: true }], /may have been deleted/],
      [grouped, [good(1, 1)], /group are from another load/],
    ] as const) {
      const { pipe, read } = await start();
      await pipe.run(orders([good(1), bad(2, 1)], options));
      await pipe.run(orders([...later], options));
      expect(reasons(await pipe.replay(orders([], options), { fix }))).toMatch(reason);
      expect(await read('orders')).toEqual(['1']);
    }
  });

  test.for([
    { ...MERGED, ...CURSOR },
    { writeDisposition: 'merge', mergeKey: 'u' },
  ])('a row that a refresh has left behind stays: %j', async (options) => {
    const { pipe, read } = await start();
    await pipe.run(orders([good(1), bad(2)], options));
    await pipe.run(orders([good(1)], options), { refresh: true });
    await pipe.replay(orders([], options), { fix });
    expect(await read('orders')).toEqual(['1']);
  });

  test('a line that could not be parsed needs a fix, and a refresh quarantines it again', async () => {
    const { pipe, read, write, data } = await start();
    const source = defineResource({ name: 'orders', ...STRICT, ...MERGED } as any, () =>
      filesystem({ bucketUrl: data, incremental: true }).pipe(readJsonl()),
    );
    write('a.jsonl', '{"id":1}\n{"id":2\n');
    await pipe.run(source);
    expect(reasons(await pipe.replay(source))).toMatch(/could not be read as a row/);
    await pipe.replay<string>(source, { fix: (line) => JSON.parse(`${line}}`) });
    expect(await read('orders')).toEqual(['1', '2']);
    await pipe.run(source, { refresh: true });
    expect(await read('_mr_quarantine', 'resource')).toEqual(['orders']);
  });
});

describe('under append', () => {
  test.for([{}, { primaryKey: 'id' }])('mended code, a replay and the next run load each row once: %j', async (key) => {
    const { pipe, read } = await start();
    const rows = [bad(1), good(2), bad(3)];
    await pipe.run(orders(rows, { ...CURSOR, ...key, columns: { n: { type: 'text' } }, validate: rejectingBad }));
    const mended = () => orders(rows, { ...CURSOR, ...key, columns: { n: { type: 'text' } } });
    expect(reasons(await pipe.replay(mended()))).toMatch(/cursor has not passed it/);
    expect(await read('orders')).toEqual(['1', '2']);
    rows.push(good(4));
    await pipe.run(mended());
    expect((await pipe.replay(mended())).resources.orders).toMatchObject({ replayed: 0, kept: 1 });
    expect(await read('orders')).toEqual(['1', '2', '3', '4']);
  });

  test('without a cursor a row loads, unless the table has been loaded anew', async () => {
    const { pipe, read } = await start();
    await pipe.run(orders([good(1), bad(2)]));
    await pipe.run(orders([good(1), good(2), bad(3)]), { refresh: true });
    expect(reasons(await pipe.replay(orders([]), { fix }))).toMatch(/rows have loaded since/);
    expect(await read('orders')).toEqual(['1', '2', '3']);
  });

  test('text does not load in place of bytes or NaN, and long numbers keep their digits', async () => {
    const { pipe, read } = await start();
    await pipe.run(orders([good(1), { ...bad(2), big: 2n ** 62n + 1n, blob: new Uint8Array([7]), ratio: NaN }]));
    const restore = (row: any) => ({ ...fix(row), blob: Buffer.from(row.blob, 'base64') });
    expect(reasons(await pipe.replay(orders([]), { fix: restore }))).toMatch(/text in place of a value/);
    await pipe.replay(orders([]), { fix: (row) => ({ ...restore(row), ratio: Number(row.ratio) }) });
    expect(await read('orders', 'big, blob, ratio', 'id = 2')).toEqual([`${2n ** 62n + 1n}:7:NaN`]);
  });
});

describe('with masks', () => {
  const masked = { mask: { email: hashed('a key that is long enough') } };
  const rows = [good(1), bad(2)].map((row) => ({ ...row, email: 'ann@example.com' }));

  test('a value is masked once, and a fix cannot put a clear one in its place', async () => {
    const { pipe, read } = await start();
    await pipe.run(orders(rows, masked));
    const leak = (row: any) => ({ ...fix(row), email: 'ann@example.com' });
    expect(reasons(await pipe.replay(orders([], masked), { fix: leak }))).toMatch(/would load unmasked/);
    await pipe.replay(orders([], masked), { fix });
    const emails = await read('orders', 'email');
    expect(emails).toEqual([expect.stringMatching(/^[0-9a-f]{64}$/), emails[0]]);
  });

  test('a row from before the mask stays', async () => {
    const { pipe, read } = await start();
    await pipe.run(orders([good(1), rows[1]], MERGED));
    const report = await pipe.replay(orders([], { ...MERGED, ...masked }), { fix });
    expect(reasons(report)).toMatch(/not quarantined under the masks/);
    expect(await read('orders')).toEqual(['1']);
  });
});

test.for<[string, object, RegExp]>([
  ['replace', { writeDisposition: 'replace' }, /takes the place of all its rows/],
  ['scd2', { writeDisposition: 'scd2', mergeKey: 'id' }, /no place in its history/],
  ['a validator behind masks', { validate: rejectingBad, mask: { u: null } }, /needs the clear values/],
])('the rows of %s stay, with the cure', async ([, options, reason]) => {
  const { pipe, read } = await start();
  await pipe.run(orders([good(1), bad(2)], options));
  expect(reasons(await pipe.replay(orders([], options), { fix }))).toMatch(reason);
  expect(await read('orders')).toEqual(['1']);
});

test('so do those of a transformer', async () => {
  const { pipe, write, data } = await start();
  write('a.jsonl', '{"n":1}\n{"n":"bad"}\n');
  const source = defineSource({ name: 'shop' }, [
    defineResource({ name: 'orders', ...STRICT } as any, () =>
      filesystem({ bucketUrl: data, incremental: true }).pipe(readJsonl()),
    ),
    defineResource({ name: 'ships', from: 'orders', ...STRICT } as any, () => [bad(1)]),
  ]);
  await pipe.run(source);
  expect(reasons(await pipe.replay(source, { fix }))).toMatch(/which row of "orders"/);
});

test.each([
  ['by load', undefined, fix],
  ['by a file column', 'file', fix],
  ['by load, since the fix drops the file column', 'file', ({ id }: any) => ({ id })],
])('rows of appended files are replayed once, and a rewritten file replaces them %s', async (_, fileColumn, mend) => {
  const { pipe, read, write, data } = await start();
  const source = defineSource({ name: 'shop' }, [
    defineResource({ name: 'orders', ...STRICT } as any, () =>
      filesystem({ bucketUrl: data, incremental: true, onChange: 'replace' }).pipe(readJsonl({ fileColumn })),
    ),
    defineResource({ name: 'ships', from: 'orders' }, ({ id }: any) => [{ id }]),
  ]);
  const save = (name: string, ...rows: object[]) => write(name, rows.map((row) => `${JSON.stringify(row)}\n`).join(''));
  const expectIds = async (...ids: number[]) => {
    for (const table of ['orders', 'ships']) expect(await read(table)).toEqual(ids.map(String));
  };
  save('a, b.jsonl', good(1), bad(2), bad(3));
  await pipe.run(source);
  save('c.jsonl', good(4), bad(5));
  await pipe.run(source);

  await pipe.replay(source, { fix: (row) => (row.id === 2 ? mend(row) : undefined) });
  await pipe.replay(source, { fix: (row) => (row.id === 3 ? mend(row) : undefined) });
  await pipe.run(source);
  await expectIds(1, 2, 3, 4);

  save('a, b.jsonl', good(2), good(3), good(6));
  save('c.jsonl', good(5), good(4), good(7));
  await pipe.run(source);
  expect(reasons(await pipe.replay(source, { fix }))).toMatch(/may have read the row's file again/);
  await expectIds(2, 3, 4, 5, 6, 7);
});

test('a fix that throws changes nothing', async () => {
  const { pipe, read } = await start();
  await pipe.run(orders([good(1), bad(2), bad(3)]));
  const failing = (row: any) => (row.id === 2 ? fix(row) : row.missing.key);
  await expect(pipe.replay(orders([]), { fix: failing })).rejects.toThrow(/"fix" threw for row 3/);
  expect(await read('orders')).toEqual(['1']);
  expect(await read('_mr_quarantine', 'resource')).toHaveLength(2);
});
