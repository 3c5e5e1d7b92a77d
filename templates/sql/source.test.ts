import { testPipeline } from 'millrace/testing';
import { expect, test } from 'vitest';
import { shopDatabase } from './source.js';

test('loads the sample database, and then only from its cursor on', { timeout: 30_000 }, async () => {
  const shop = testPipeline();
  const first = await shop.run(shopDatabase('sqlite:shop.db'));

  expect(first.tables.customers?.[0]).toEqual({ id: 1, name: 'Harbour Café' });
  expect(first.tables.orders?.[0]).toEqual({
    id: 1,
    customer_id: 1,
    total: '19.90',
    paid: true,
    updated_at: '2025-01-06T09:14:00Z',
  });

  const second = await shop.run(shopDatabase('sqlite:shop.db'));
  expect(second.report.tables.orders).toBeUndefined();
  expect(second.tables.orders).toHaveLength(4);
});
