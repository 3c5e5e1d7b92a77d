import { expect, test } from 'vitest';
import { readResults } from './results.js';

test('the results of many shards come back whole and in order, with one copy of each schema', async () => {
  const resultOf = (ref: string): any => {
    const columns = () => [{ name: Number(ref) < 100 ? 'early' : 'late', type: 'text' }];
    const schema = () => ({ tables: [{ name: 'orders', columns: columns(), keys: [] }] });
    return { writes: [{ schema: schema(), grown: schema(), parts: [[{ stagedFile: ref, columns: columns() }]] }] };
  };
  const refs = Array.from({ length: 150 }, (_, index) => String(index));
  const results = (await readResults(refs, { getEach: async (some) => some.map(resultOf) }, Infinity))!;
  expect(results).toEqual(refs.map(resultOf));
  expect(
    new Set(results.flatMap(({ writes: [write] }) => [write!.schema, write!.grown, write!.parts[0]![0]!.columns])).size,
  ).toBe(4);
});
