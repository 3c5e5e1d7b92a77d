import { pipeline } from 'millrace';
import { destinationSuite } from 'millrace/testing';
import { expect, test } from 'vitest';
import { memory } from '../../examples/own-destination/memory.js';
import { sweepCases } from '../support/sweeps.js';

const destination = memory();
const cases = destinationSuite({
  destination,
  readRows: async (dataset, table) => destination.readRows(dataset, table),
});
for (const { name, run } of sweepCases(cases, 6)) test.concurrent(name, run);

test('a query is refused in words', async () => {
  await expect(pipeline({ name: 'own', destination }).query('SELECT 1')).rejects.toMatchObject({
    code: 'QUERY_FAILED',
    message: 'The destination memory takes no queries.',
  });
});
