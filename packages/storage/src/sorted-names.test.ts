import { expect, test } from 'vitest';
import { SortedNames } from './sorted-names.js';

test('more names than one run holds come in the order of their bytes, from a few bytes each', () => {
  const given = Array.from({ length: 70_000 }, (_, index) => `${(index * 7919) % 70_000}.csv`);
  // JavaScript puts the last before the first. Each is in a run of its own.
  given[0] = '\uFF5E';
  given[40_000] = '\uE000';
  given[69_999] = '😀';
  const names = new SortedNames();
  for (const name of given) names.add(name);
  const expected = given.map((name) => Buffer.from(name)).sort((a, b) => a.compare(b));
  expect([...names].join()).toBe(expected.join());
  expect(names.packedBytes).toBeGreaterThan(0);
  expect(names.packedBytes).toBeLessThan(5 * given.length);
});
