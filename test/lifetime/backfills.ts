// The backfills and dry runs that ask something of a destination. The rest are in backfill.test.ts and dry-run.test.ts.
import { defineResource } from 'millrace';
import { describe, expect, test } from 'vitest';
import { ROUTES, setUp, type Target } from './support.js';

const day = (number: number) => `2025-01-${String(number).padStart(2, '0')}T10:00:00Z`;
const JANUARY = { backfill: { from: '2025-01-01', to: '2025-01-20' } };

export function testBackfills(target: Target, routes: string[]) {
  describe('a backfill', () => {
    test.for(routes)('appends only the rows that the table lacks, from %s', async (route) => {
      const { pipe, read } = await setUp(target);
      const events = (...ids: number[]) =>
        defineResource({ name: 'events', incremental: { cursor: 'at', initialValue: day(5) } }, () =>
          ROUTES[route](ids.map((id) => ({ id, at: day(id), price: id / 4 }))),
        );
      await pipe.run(events(2, 6, 9));
      // 2 is from before initialValue, 7 and a second 6 came late, and the schedule has yet to read 12.
      const all = events(2, 6, 6, 7, 9, 12);
      expect((await pipe.run(all, JANUARY)).tables).toEqual({ events: { rows: 3 } });
      expect((await pipe.run(all, JANUARY)).loadIds).toEqual([]);
      await pipe.run(all);
      expect(await read('events')).toEqual(['12', '2', '6', '6', '7', '9']);
    });

    test('tells rows apart by their nested rows', async () => {
      const { pipe, read } = await setUp(target);
      const carts = (...lists: string[][]) =>
        defineResource({ name: 'carts', incremental: { cursor: 'n' } }, () => [
          ...lists.map((skus) => ({ n: 1, items: skus.map((sku) => ({ n: 7, sku })) })),
          { n: 5 },
        ]);
      await pipe.run(carts(['a', 'b']));
      await pipe.run(carts(['c'], ['a', 'b']), { backfill: { from: 0, to: 3 } });
      expect(await read('carts', 'n')).toEqual(['1', '1', '5']);
      expect(await read('carts__items', 'sku')).toEqual(['a', 'b', 'c']);
    });

    test.runIf(target.merges)('mends merged rows, and leaves later versions alone', async () => {
      const { pipe, read } = await setUp(target);
      const orders = (...rows: [number, number, string][]) =>
        defineResource(
          { name: 'orders', writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'at' } },
          () => rows.map(([id, at, state]) => ({ id, at: day(at), state })),
        );
      await pipe.run(orders([1, 2, 'wrong'], [2, 3, 'open'], [2, 25, 'paid']));
      const report = await pipe.run(orders([1, 2, 'right'], [2, 3, 'open'], [2, 25, 'paid'], [3, 26, 'new']), JANUARY);
      expect(await read('orders', 'id, state')).toEqual(['1:right', '2:paid']);
      expect(report.warnings[0].message).toMatch(/has a later version/);
    });
  });

  test('a dry run makes no dataset, and then changes no table', async () => {
    const { pipe, read } = await setUp(target);
    const options = { table: 't', incremental: { cursor: 'id' } } as const;
    const first = await pipe.run([{ id: 1 }], { ...options, dryRun: true });
    expect(first.schemaChanges?.map(({ change }) => change)).toEqual(['new table', 'new column']);
    await expect(read('t')).rejects.toThrow();
    await pipe.run([{ id: 1 }], options);
    const rows = [{ id: 1 }, { id: 2, note: 'x' }];
    expect(await pipe.run(rows, { ...options, dryRun: true })).toMatchObject({
      tables: { t: { rows: 1 } },
      schemaChanges: [{ table: 't', column: 'note', change: 'new column', to: 'text' }],
    });
    expect(await read('t')).toEqual(['1']);
    expect((await pipe.run(rows, options)).tables).toEqual({ t: { rows: 1 } });
  });
}
