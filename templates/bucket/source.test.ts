import { testRun } from 'millrace/testing';
import { expect, test } from 'vitest';
import { Exports } from './source.js';

test('loads the sample files, and records where each row came from', { timeout: 30_000 }, async () => {
  const { tables } = await testRun(new Exports('./data'));

  expect(tables.orders).toHaveLength(5);
  expect(tables.orders).toContainEqual({
    order_id: 1001,
    placed_at: '2025-03-03T09:12:00Z',
    store: 'Bergen',
    total: 42.5,
    file: expect.stringContaining('week-10.csv'),
  });
});
