// The replay that asks something of a destination. The rest are in replay.test.ts.
import { defineResource, defineSource } from 'millrace';
import { expect, test } from 'vitest';
import { setUp, type Target } from './support.js';

export function testReplays(target: Target) {
  const quarantining = { onBadRow: 'quarantine', columns: { n: { type: 'bigint' } } } as const;

  test.runIf(target.merges)('a replayed row joins its group and leaves the quarantine, once', async () => {
    const { pipe, read } = await setUp(target);
    const source = defineSource({ name: 'shop' }, [
      defineResource({ name: 'orders', writeDisposition: 'merge', mergeKey: 'day', ...quarantining }, () => [
        [
          { id: 1, day: 1, n: 1 },
          { id: 2, day: 1, n: 'two', items: [{ sku: 'a' }] },
          { id: 3, day: 1, n: "it's three" },
        ],
      ]),
      defineResource({ name: 'ships', from: 'orders' }, ({ id }: any) => [{ id }]),
    ]);
    await pipe.run(source);
    const fix = (row: any) => (row.id === 2 ? { ...row, n: 2 } : row);
    expect((await pipe.replay(source, { fix })).resources.orders).toMatchObject({
      replayed: 1,
      kept: 1,
      reasons: [{ position: 'row 3', reason: expect.stringMatching(/^It is still bad/) }],
    });
    expect((await pipe.replay(source, { fix })).loadIds).toEqual([]);
    expect(await read('orders', 'id, n')).toEqual(['1:1', '2:2']);
    expect(await read('orders__items', 'sku')).toEqual(['a']);
    expect(await read('ships')).toEqual(['1', '2']);
    expect(await read('_mr_quarantine', '"position"')).toEqual(['row 3']);
  });

  test.runIf(!target.merges)('a replay is refused where no row can leave the quarantine', async () => {
    const { pipe } = await setUp(target);
    const source = defineResource({ name: 'orders', ...quarantining }, () => [{ n: 'one' }]);
    await expect(pipe.replay(source)).rejects.toThrow(/cannot delete single rows/);
  });
}
