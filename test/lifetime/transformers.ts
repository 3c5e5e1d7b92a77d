import { tableFromJSON } from 'apache-arrow';
import { defineResource, defineSource } from 'millrace';
import { describe, expect, test } from 'vitest';
import { setUp, type Target } from './support.js';

const MERGED = { writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'u' } };

interface Shape {
  orders?: object;
  /** `null` leaves the transformer out of the source. */
  ships?: object | null;
  scans?: object;
  asArrow?: boolean;
}

/** Each order lists its shipments' names in `s`. The source ignores `startValue`. */
function shop(orders: any[], { orders: own = MERGED, ships = {}, scans, asArrow }: Shape = {}, calls: number[] = []) {
  const shipsOf = (order: any) => [...order.s].map((name) => ({ order_id: order.id, name }));
  return defineSource({ name: 'shop' }, [
    defineResource({ name: 'orders', ...own }, () => (asArrow ? tableFromJSON(orders) : [orders])),
    ...(ships
      ? [
          defineResource({ name: 'ships', from: 'orders', ...ships }, (given: any) => {
            const page = Array.isArray(given) ? given : [given];
            calls.push(...page.map(({ id }) => id));
            const rows = page.flatMap(shipsOf);
            return asArrow && rows.length > 0 ? tableFromJSON(rows) : [rows];
          }),
        ]
      : []),
    ...(scans
      ? [defineResource({ name: 'scans', from: 'ships', ...scans }, (ship: any) => [{ ...ship, tags: ['t'] }])]
      : []),
  ]);
}

const order = (id: number, u: number, s: string, more = {}) => ({ id, u, s, ...more });

export function testTransformers(target: Target) {
  async function setUpShop() {
    const project = await setUp(target);
    return { ...project, ships: (table = 'ships', where?: string) => project.read(table, 'order_id, name', where) };
  }

  describe.runIf(target.merges)('a transformer under a merged parent', () => {
    test.each([{}, { writeDisposition: 'append' }])(
      'with %j is called once for an unchanged order',
      async (options) => {
        const { pipe, ships } = await setUpShop();
        const calls: number[] = [];
        const source = shop([order(1, 1, 'a')], { ships: options }, calls);
        await pipe.run(source);
        const idle = [await pipe.run(source), await pipe.run(source)];
        expect([await ships(), calls, idle.flatMap(({ loadIds }) => loadIds)]).toEqual([['1:a'], [1], []]);
      },
    );

    test.each([
      ['no options', { scans: {} }],
      ['Arrow batches', { scans: {}, asArrow: true }],
      ['a mergeKey', { ships: { writeDisposition: 'merge', mergeKey: 'order_id' }, scans: {} }],
      ['pages', { ships: { batch: true, parentKey: 'order_id' }, scans: {} }],
      ['calls at once', { ships: { concurrency: 3 }, scans: {} }],
    ])('with %s follows changes, repeats and deletes, and so does its own transformer', async (_, given) => {
      const { pipe, ships, read } = await setUpShop();
      const shape = { ...given, orders: { ...MERGED, columns: { gone: { hardDelete: true } } } };
      const live = (id: number, u: number, s: string) => order(id, u, s, { gone: false });
      await pipe.run(shop([live(1, 1, 'ab'), live(2, 1, 'c'), live(3, 1, 'd'), live(4, 1, 'ee')], shape));
      const changes = [live(1, 2, 'x'), live(2, 2, ''), order(3, 2, 'd', { gone: true }), live(1, 3, 'b')];
      await pipe.run(shop([...changes, live(5, 3, 'y'), live(5, 4, '')], shape));
      expect(await ships()).toEqual(['1:b', '4:e', '4:e']);
      expect(await ships('scans')).toEqual(['1:b', '4:e', '4:e']);
      expect(await read('scans__tags', 'value')).toHaveLength(3);
    });

    test.for(['replace', 'append'])(
      'whose mergeKey is the key of a parent under %s loses its last row',
      async (how) => {
        const { pipe, ships } = await setUpShop();
        const orders = { writeDisposition: how, primaryKey: 'id' };
        const shape = { orders, ships: { writeDisposition: 'merge', mergeKey: 'order_id' } };
        await pipe.run(shop([order(1, 1, 'ab'), order(2, 1, 'c'), order(3, 1, 'd')], shape));
        await pipe.run(shop([order(1, 2, 'x'), order(2, 2, '')], shape));
        expect(await ships()).toEqual(['1:x', '3:d']);
      },
    );

    test.for([{ mergeKey: ['order_id', 'name'] }, { mergeKey: 'name' }])(
      'with the mergeKey $mergeKey keeps the groups that a call no longer gives',
      async (key) => {
        const { pipe, ships } = await setUpShop();
        const shape = { ships: { writeDisposition: 'merge', ...key } };
        await pipe.run(shop([order(1, 1, 'ab')], shape));
        await pipe.run(shop([order(1, 2, 'bc')], shape));
        expect(await ships()).toEqual(['1:a', '1:b', '1:c']);
      },
    );

    test('keeps the rows of the revision that wins', async () => {
      const { pipe, ships } = await setUpShop();
      const orders = { writeDisposition: 'merge', primaryKey: 'id', columns: { u: { dedupSort: 'desc' } } };
      await pipe.run(shop([order(1, 3, 'c'), order(1, 2, 'b'), order(2, 5, '')], { orders }));
      await pipe.run(shop([order(1, 1, 'a'), order(2, 4, 'z')], { orders }));
      expect(await ships()).toEqual(['1:c']);
    });

    test('loses the rows of a parent that its group no longer has', async () => {
      const { pipe, ships } = await setUpShop();
      const orders = { writeDisposition: 'merge', mergeKey: 'u' };
      await pipe.run(shop([order(1, 1, 'a'), order(2, 1, 'b'), order(3, 2, 'c')], { orders }));
      await pipe.run(shop([order(2, 1, 'b'), order(4, 1, 'd')], { orders }));
      expect(await ships()).toEqual(['2:b', '3:c', '4:d']);
    });

    test('that appends is called once for each version within a lag', async () => {
      const { pipe, ships } = await setUpShop();
      const shape = {
        orders: { ...MERGED, incremental: { cursor: 'u', lag: 10 } },
        ships: { writeDisposition: 'append' },
      };
      await pipe.run(shop([order(1, 15, 'a'), order(2, 20, 'b')], shape));
      const later = shop([order(1, 15, 'a'), order(3, 12, 'l'), order(2, 21, 'c')], shape);
      await pipe.run(later);
      await pipe.run(later);
      expect(await ships()).toEqual(['1:a', '2:b', '2:c', '3:l']);
    });

    test('with its own cursor loads each row once, though its parent comes twice', async () => {
      const { pipe, ships } = await setUpShop();
      const shape = { ships: { incremental: { cursor: 'name' } } };
      await pipe.run(shop([order(1, 1, 'ab'), order(1, 2, 'abc')], shape));
      await pipe.run(shop([order(1, 3, 'abcd')], shape));
      expect(await ships()).toEqual(['1:a', '1:b', '1:c', '1:d']);
    });

    test.each([
      [{ writeDisposition: 'replace' }, /would lose the rows of all the others/],
      [{ writeDisposition: 'scd2' }, /would lose the rows of all the others/],
      [{ batch: true }, /"parentKey"/],
    ])('with %j is refused before anything is read', async (options, message) => {
      const { pipe } = await setUpShop();
      const calls: number[] = [];
      await expect(pipe.run(shop([order(1, 1, 'a')], { ships: options }, calls))).rejects.toThrow(message);
      expect(calls).toEqual([]);
    });

    test('that keeps ctx.state must say how it writes', async () => {
      const { pipe } = await setUpShop();
      const orders = defineResource({ name: 'orders', ...MERGED } as any, () => [order(1, 1, 'a')]);
      const notes = defineResource({ name: 'notes', from: orders }, (_, { state }) => [{ page: (state.page = 1) }]);
      await expect(pipe.run([orders, notes])).rejects.toThrow(/keeps ctx\.state.*"writeDisposition"/);
    });

    test('that was renamed stops, and either cure works', async () => {
      const { pipe, ships } = await setUpShop();
      const orders = [order(1, 1, 'a')];
      await pipe.run(shop(orders));
      const renamed = shop(orders, { ships: { name: 'parcels', table: 'ships' } });
      await expect(pipe.run(renamed)).rejects.toThrow(/name: 'ships'/);
      await pipe.run(renamed, { resources: ['parcels'], refresh: true });
      await pipe.run(renamed);
      expect(await ships()).toEqual(['1:a']);
    });

    test('follows a parent that goes from replace or append to merge', async () => {
      for (const before of [{ writeDisposition: 'replace' }, { ...MERGED, writeDisposition: 'append' }]) {
        const { pipe, ships, read } = await setUpShop();
        await pipe.run(shop([order(1, 1, 'a'), order(1, 2, 'b'), order(2, 3, 'c')], { orders: before }));
        await pipe.run(shop([order(1, 2, 'b'), order(2, 4, 'd')]));
        expect([await read('orders'), await ships()]).toEqual([
          ['1', '2'],
          ['1:b', '2:d'],
        ]);
      }
    });

    test.each([
      ['a snapshot', { writeDisposition: 'scd2', primaryKey: 'id' }],
      ['a cursor', { ...MERGED, writeDisposition: 'scd2', mergeKey: 'id' }],
    ])('keeps history under scd2 with %s, and a bad parent keeps its rows', async (_, given) => {
      const { pipe, ships, read } = await setUpShop();
      const orders = { ...given, onBadRow: 'quarantine', columns: { n: { type: 'bigint' } } };
      await pipe.run(shop([order(1, 1, 'ab'), order(2, 1, 'c'), order(3, 1, 'd')], { orders }));
      await pipe.run(shop([order(1, 2, 'bx'), order(2, 2, ''), order(3, 2, 'e', { n: 'bad' })], { orders }));
      expect(await read('orders', 'id, u', '_mr_valid_to IS NULL')).toEqual(['1:2', '2:2', '3:1']);
      expect(await ships('ships', '_mr_valid_to IS NULL')).toEqual(['1:b', '1:x', '3:d']);
      expect(await ships('ships', '_mr_valid_to IS NOT NULL')).toEqual(['1:a', '2:c']);
    });
  });

  test('a transformer under a replaced parent is replaced', async () => {
    const { pipe, ships } = await setUpShop();
    const orders = { writeDisposition: 'replace' };
    await pipe.run(shop([order(1, 1, 'a'), order(2, 1, 'b')], { orders }));
    await pipe.run(shop([order(2, 1, 'c')], { orders }));
    expect(await ships()).toEqual(['2:c']);
  });

  describe.each(target.merges ? ['append', 'merge'] : ['append'])(
    'each table catches up under %s',
    (writeDisposition) => {
      const orders = { ...MERGED, writeDisposition };
      const days = [order(1, 1, 'a'), order(2, 2, 'b'), order(3, 2, 'c'), order(4, 3, 'd')];
      const all = ['1:a', '2:b', '3:c', '4:d'];

      test('after runs that left it out', async () => {
        const { pipe, ships, read } = await setUpShop();
        const calls: number[] = [];
        const upTo = (count: number) => shop(days.slice(0, count), { orders, scans: {} }, calls);
        await pipe.run(upTo(2), { resources: ['orders'] });
        await pipe.run(upTo(3), { resources: ['ships'] });
        await pipe.run(upTo(4));
        expect([await read('orders'), await ships(), await ships('scans')]).toEqual([['1', '2', '3', '4'], all, all]);
        calls.length = 0;
        expect([(await pipe.run(upTo(4))).loadIds, calls]).toEqual([[], []]);
      });

      test('when it is added later, and gets no row that its parent turned away', async () => {
        const { pipe, ships, read } = await setUpShop();
        const strict = { ...orders, onBadRow: 'quarantine', columns: { n: { type: 'bigint' } } };
        const bad = order(9, 1, 'z', { n: 'bad' });
        await pipe.run(shop([bad, ...days.slice(0, 2)], { orders: strict, ships: null }));
        await pipe.run(shop([bad, ...days], { orders: strict }));
        expect([await read('orders'), await ships()]).toEqual([['1', '2', '3', '4'], all]);
        expect(await read('_mr_quarantine', 'resource')).toEqual(['orders']);
      });

      test('when the position is kept in ctx.state', async () => {
        const { pipe, read } = await setUpShop();
        const feed = (count: number) => {
          const parent = defineResource({ name: 'orders', writeDisposition, primaryKey: 'id' } as any, ({ state }) => {
            const rows = days.slice((state.next as number) ?? 0, count);
            state.next = count;
            return rows;
          });
          return [parent, defineResource({ name: 'ships', from: parent }, ({ id }: any) => [{ id }])];
        };
        await pipe.run(feed(2), { resources: ['orders'] });
        await pipe.run(feed(3));
        await pipe.run(feed(4));
        expect([await read('orders'), await read('ships')]).toEqual([
          ['1', '2', '3', '4'],
          ['1', '2', '3', '4'],
        ]);
      });
    },
  );
}
