import type { PipelineEvent, ResourceContext } from '@millrace/core';
// oxlint-disable-next-line no-restricted-imports -- a pipeline needs a destination to be tested
import { duckdb } from '@millrace/destinations';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate as turn } from 'node:timers/promises';
import { range } from 'rxjs';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { defineResource, flow, pipeline, resource, source, transformer, type Pipeline } from './index.js';

interface Order {
  id: number;
  updatedAt: string;
}

@source({ name: 'shop' })
class Shop {
  closed = false;

  constructor(
    private readonly all: Order[],
    private readonly broken?: number,
  ) {}

  @resource({
    writeDisposition: 'merge',
    primaryKey: 'id',
    incremental: { cursor: 'updatedAt', initialValue: '2025-01-01T00:00:00Z' },
  })
  async *orders({ incremental }: ResourceContext<string>): AsyncGenerator<Order[]> {
    try {
      for (const order of this.all) if (order.updatedAt >= incremental.startValue) yield [order];
    } finally {
      this.closed = true;
    }
  }

  @transformer({ from: 'orders', concurrency: 4, writeDisposition: 'merge', primaryKey: 'orderId' })
  async shipments(order: Order) {
    if (order.id === this.broken) throw new Error('no such order');
    return [{ orderId: order.id }];
  }
}

const orders = [1, 2, 3].map((id) => ({ id, updatedAt: `2025-02-0${id}T00:00:00Z` }));
let folder: string;
let shop: Pipeline;

beforeEach(async () => {
  folder = await mkdtemp(join(tmpdir(), 'millrace-sdk-'));
  shop = pipeline({
    name: 'shop',
    destination: duckdb(join(folder, 'shop.duckdb')),
    workDir: join(folder, 'work'),
    progress: false,
  });
});
afterEach(() => rm(folder, { recursive: true, force: true }));

test('a class loads, reports its progress and carries on from its cursor', async () => {
  const events: PipelineEvent[] = [];
  const subscription = shop.events$.subscribe((event) => events.push(event));
  const report = await shop.run(new Shop(orders.slice(0, 2)));
  subscription.unsubscribe();
  expect(report.tables).toEqual({ orders: { rows: 2 }, shipments: { rows: 2 } });
  expect(shop.lastTrace).toEqual(report);

  expect((await shop.run(new Shop(orders))).tables).toEqual({ orders: { rows: 1 }, shipments: { rows: 1 } });
  expect(await shop.query('SELECT order_id FROM shipments ORDER BY 1')).toEqual(
    [1, 2, 3].map((id) => ({ order_id: id })),
  );
  expect(events.filter(({ type }) => type === 'committed')).toHaveLength(1);
});

test('a selected transformer loads without its parent', async () => {
  expect((await shop.run(new Shop(orders), { resources: ['shipments'] })).tables).toEqual({ shipments: { rows: 3 } });
});

test('a failing transformer is named, closes its parent and loads nothing', async () => {
  const failing = new Shop(orders, 1);
  await expect(shop.run(failing)).rejects.toMatchObject({
    name: 'PipelineError',
    code: 'SOURCE_FAILED',
    message: expect.stringMatching(/"shipments".*no such order/),
  });
  expect(failing.closed).toBe(true);
  await expect(shop.query('SELECT * FROM orders')).rejects.toMatchObject({ name: 'PipelineError' });
});

test('an abort closes an endless resource', async () => {
  const controller = new AbortController();
  let closed = false;
  const endless = defineResource({ name: 'endless' }, function* () {
    try {
      for (;;) yield [{ n: 1 }];
    } finally {
      closed = true;
    }
  });
  const stopper = defineResource({ name: 'stopper', from: endless }, () => controller.abort());
  await expect(shop.run([endless, stopper], { signal: controller.signal })).rejects.toMatchObject({ code: 'ABORTED' });
  expect(closed).toBe(true);
});

test('data loads in one call or stage by stage', async () => {
  await shop.run(range(0, 3000), { table: 'numbers' });
  await shop.extract(flow([1, 2]), { table: 'numbers' });
  await shop.normalize();
  await shop.load();
  expect(await shop.query('SELECT count(*) AS n FROM numbers WHERE value >= $1', [1])).toEqual([{ n: 3001 }]);
  expect((await shop.queryArrow('SELECT value FROM numbers')).numRows).toBe(3002);
});

test('mistakes reject, and never throw', async () => {
  await expect(shop.run(Shop as any)).rejects.toMatchObject({ name: 'PipelineError', code: 'INVALID_SOURCE' });
  await expect(shop.run(orders, { table: 'orders', primarykey: 'id' } as any)).rejects.toMatchObject({
    code: 'INVALID_OPTION',
  });
  await expect(shop.run(Promise.reject(new Error('offline')), { table: 'orders' })).rejects.toMatchObject({
    code: 'SOURCE_FAILED',
  });
});

test('a producer leads a slow transformer by at most 64 pages', async () => {
  let [produced, consumed, lead] = [0, 0, 0];
  const fast = defineResource({ name: 'fast' }, function* () {
    while (produced < 2000) {
      lead = Math.max(lead, ++produced - consumed);
      yield [{ n: produced }];
    }
  });
  const slow = defineResource({ name: 'slow', from: fast }, async (row) => {
    await turn();
    consumed++;
    return [row];
  });
  expect((await shop.run([fast, slow])).tables['slow']).toEqual({ rows: 2000 });
  expect(lead).toBeLessThanOrEqual(64);
});
