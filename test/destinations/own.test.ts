import { pipeline } from 'millrace';
import { destinationSuite } from 'millrace/testing';
import { expect, test } from 'vitest';
import { memory } from '../../examples/own-destination/memory.js';

const destination = memory();
for (const { name, run } of destinationSuite({
  destination,
  readRows: async (dataset, table) => destination.readRows(dataset, table),
}))
  test.concurrent(name, run);

test('a query is refused in words', async () => {
  await expect(pipeline({ name: 'own', destination }).query('SELECT 1')).rejects.toMatchObject({
    code: 'QUERY_FAILED',
    message: 'The destination memory takes no queries.',
  });
});
