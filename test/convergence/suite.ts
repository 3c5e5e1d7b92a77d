import { expect, test } from 'vitest';
import { playHistory } from './history.mjs';

/** Plays the first `count` seeds on one of the destinations in targets.mjs. */
export function testConvergence(targetName: string, count: number) {
  const seeds = Array.from({ length: count }, (_, index) => index + 1);
  test.each(seeds)(`history %i on ${targetName} leaves the tables of a fresh load`, async (seed) => {
    const { counts, failure } = await playHistory(targetName, seed);
    if (failure) expect.fail(failure);
    expect(counts.comparisons).toBeGreaterThan(0);
  });
}
