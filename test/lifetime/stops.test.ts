// Runs that could not leave their tables right. Each must stop, change nothing, and go on after the cure that it names.
import { defineResource, defineSource, duckdb } from 'millrace';
import { describe, expect, test } from 'vitest';
import { setUp } from './support.js';

const start = () => setUp({ destination: () => duckdb(':memory:'), merges: true });
const orders = (rows: object[], options: object) => defineResource({ name: 'orders', ...options }, () => [rows]);
const shop = (...resources: any[]) => defineSource({ name: 'shop' }, resources);
const numbered = (...ids: number[]) => ids.map((id) => ({ id, u: id }));

describe('a lag that is added above a transformer that appends', () => {
  const audits = defineResource({ name: 'audits', from: 'orders', writeDisposition: 'append' }, ({ id }: any) => [
    { id },
  ]);
  const audited = (rows: object[], incremental: object) =>
    shop(
      orders(rows, { writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'u', ...incremental } }),
      audits,
    );

  test.for([
    ['a refresh', {}, { resources: ['audits'], refresh: true }, ['10', '15', '20', '25']],
    ['an initialValue', { initialValue: 20 }, {}, ['10', '20', '25']],
  ] as const)('stops until %s', async ([, bound, options, expected]) => {
    const { pipe, read } = await start();
    await pipe.run(audited(numbered(10, 20), {}));
    const rows = numbered(10, 15, 20, 25);
    await expect(pipe.run(audited(rows, { lag: 8 }))).rejects.toThrow(/set the cursor's "initialValue" to 20\./);
    expect(await read('orders')).toEqual(['10', '20']);
    await pipe.run(audited(rows, { lag: 8, ...bound }), options);
    await pipe.run(audited([...rows, ...numbered(22)], { lag: 8, ...bound }));
    expect(await read('audits')).toEqual([...expected, '22'].sort());
  });
});

describe('a backfill under append', () => {
  const rows = numbered(1, 2, 3, 4, 5, 6);
  const between = (initialValue?: number, endValue?: number, options = {}) =>
    orders(rows, { incremental: { cursor: 'u', initialValue, endValue }, ...options });

  test('loads the rows from before the scheduled runs, once', async () => {
    const { pipe, read } = await start();
    await pipe.run(between(5));
    for (const [from, to] of [
      [3, 6],
      [3, 5],
      [1, 4],
      [2, 9],
    ])
      await pipe.run(between(from, to));
    await pipe.run(between(5));
    expect(await read('orders')).toEqual(['1', '2', '3', '4', '5', '6']);
  });

  test('keeps to ranges that no run has read, where no table shows the rows', async () => {
    const { pipe, read } = await start();
    const copies = defineResource({ name: 'copies', from: 'orders', writeDisposition: 'append' }, ({ id }: any) => [
      { id },
    ]);
    const hidden = (from?: number, to?: number) => shop(between(from, to, { selected: false }), copies);
    await pipe.run(hidden(5));
    await expect(pipe.run(hidden(3, 6))).rejects.toThrow(/load "u" from 5 on.*"orders" loads no table/);
    await pipe.run(hidden(3, 5));
    await expect(pipe.run(hidden(1, 4))).rejects.toThrow(/earlier backfill has loaded "u" from 3 up to 5/);
    await pipe.run(hidden(5), { backfill: { from: 1, to: 3 } });
    await expect(pipe.run(hidden(2, 3))).rejects.toThrow(/from 1 up to 5/);
    await pipe.run(hidden(5));
    expect(await read('copies')).toEqual(['1', '2', '3', '4', '5', '6']);
  });

  test('may merge rows that the scheduled runs have passed, and no others', async () => {
    const { pipe, read } = await start();
    const merged = { writeDisposition: 'merge', primaryKey: 'id' };
    await pipe.run(orders(numbered(1, 3, 4), { incremental: { cursor: 'u' } }));
    await expect(pipe.run(between(1, 6, merged))).rejects.toThrow(/have not yet passed 6/);
    await pipe.run(between(1, 3, merged));
    await pipe.run(between());
    expect(await read('orders')).toEqual(['1', '2', '3', '4', '5', '6']);
  });

  test.for([
    ['an initialValue', 4, {}],
    ['a refresh', undefined, { refresh: true }],
  ] as const)('stops a first scheduled run over its range until %s', async ([, initialValue, options]) => {
    const { pipe, read } = await start();
    await pipe.run(between(1, 4));
    await expect(pipe.run(between())).rejects.toThrow(/a backfill has loaded "u" from 1 up to 4/);
    await pipe.run(between(initialValue), options);
    await pipe.run(between(initialValue));
    expect(await read('orders')).toEqual(['1', '2', '3', '4', '5', '6']);
  });

  test('leaves the rows without a cursor value to the scheduled runs', async () => {
    const { pipe } = await start();
    const nulls = (range: object) =>
      orders([{ id: 0, u: null }, ...rows], { incremental: { cursor: 'u', onNull: 'include', ...range } });
    await pipe.run(nulls({ initialValue: 5 }));
    await expect(pipe.run(nulls({ endValue: 5 }))).rejects.toThrow(/onNull: 'exclude'/);
  });
});

describe('a mergeKey under a parent without a key', () => {
  const toLines = ({ id, count, day }: any) => Array.from({ length: count }, () => ({ orderId: id, day }));
  const withLines = (rows: object[], parent: object, own: object = {}) =>
    shop(
      orders(rows, { writeDisposition: 'replace', ...parent }),
      defineResource(
        { name: 'lines', from: 'orders', writeDisposition: 'merge', mergeKey: 'orderId', ...own },
        (input: any) => [input].flat().flatMap(toLines),
      ),
    );
  const counts = (...each: number[]) => each.map((count, index) => ({ id: index + 11, count, day: 'Monday' }));

  test.for([false, true])('stops when a call gives no rows, with batch: %s', async (batch) => {
    const { pipe, read } = await start();
    await pipe.run(withLines(counts(2, 1), {}, { batch }));
    await pipe.run(withLines(counts(1, 1), {}, { batch }));
    await expect(pipe.run(withLines(counts(0, 0), {}, { batch }))).rejects.toThrow(/Give "orders" a "primaryKey"/);
    const keyed = (rows: object[]) =>
      withLines(rows, { primaryKey: 'id' }, batch ? { batch, parentKey: 'orderId' } : {});
    await expect(pipe.run(keyed(counts(0, 1)))).rejects.toThrow(/The key of "orders" has changed/);
    expect(await read('lines', 'order_id')).toEqual(['11', '12']);
    await pipe.run(keyed(counts(0, 1)), { resources: ['lines'], refresh: true });
    await pipe.run(keyed(counts(1, 0)));
    expect(await read('lines', 'order_id')).toEqual(['11']);
  });

  test('loads groups that parent rows share', async () => {
    const { pipe, read } = await start();
    await pipe.run(withLines(counts(1, 1, 0), {}, { mergeKey: 'day' }));
    await pipe.run(withLines(counts(0, 1, 1), {}, { mergeKey: 'day' }));
    expect(await read('lines', 'order_id')).toEqual(['12', '13']);
  });
});
