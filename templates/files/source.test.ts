import { testRun } from 'millrace/testing';
import { expect, test } from 'vitest';
import { Shop } from './source.js';

test('loads the sample files', { timeout: 30_000 }, async () => {
  const { tables, columns } = await testRun(new Shop('./data'));

  expect(tables.sales).toHaveLength(5);
  expect(tables.sales?.[0]).toEqual({
    sale_id: 1,
    sold_at: '2025-01-06T09:14:00Z',
    sku: 'TEA-01',
    quantity: 2,
    post_code: '0150',
  });
  expect(tables.products__tags).toHaveLength(5);
  expect(columns.products).toMatchObject({ price__amount: 'double' });
});
