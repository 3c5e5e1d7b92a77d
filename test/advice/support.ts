import { expect } from 'vitest';
import { lastTrace } from '../trace/support.js';

/** The last run's trace, which must have just this piece of advice. */
export function advised(workDir: string, kind: string) {
  const trace = lastTrace(workDir);
  expect(trace.advice.map((piece) => piece.kind)).toEqual([kind]);
  return { trace, ...trace.advice[0] };
}

/** The last run's trace, which must have none. */
export function healthy(workDir: string) {
  const trace = lastTrace(workDir);
  expect(trace.advice).toEqual([]);
  return trace;
}

/** The number that advice gives for a setting, so that a test follows it to the letter. */
export const valueFor = (setting: string, change: string) =>
  Number(new RegExp(`${setting}: '?(\\d+)`).exec(change)![1]);
