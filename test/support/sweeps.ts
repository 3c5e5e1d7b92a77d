// A sweep is a test of many seeds or of a whole matrix. `npm test` runs a few of its cases, and `npm run test:sweeps`
// runs them all. The service tests are always run in full.
import { expect, inject } from 'vitest';
import { SWEEP_FILES } from './sweep-files.js';

/** Picks what `npm test` runs, or what the sweeps do. */
export function quickOrFull<Value>(quick: Value, full: Value): Value {
  if (inject('sweeps')) return full;
  const path = expect.getState().testPath.replaceAll('\\', '/');
  if (!SWEEP_FILES.some((file) => path.endsWith(file)))
    throw new Error(`Nothing would run the rest of ${path}. Add it to SWEEP_FILES in test/support/sweep-files.ts.`);
  return quick;
}

/** Every `step`th case for `npm test`, and all of them for the sweeps. */
export function sweepCases<Case>(cases: Case[], step: number): Case[] {
  if (step === 1) return cases;
  const some = cases.filter((_, index) => index % step === 0);
  return quickOrFull(some, cases);
}
