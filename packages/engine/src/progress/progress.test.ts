import { resolveSettings } from '@millrace/core';
import { afterEach, expect, test, vi } from 'vitest';
import { watchRun } from './index.js';
import { StatusTracker } from './status.js';
import { formatSummary } from './summary.js';
import { formatClock } from './format.js';

afterEach(() => void vi.restoreAllMocks());

const tracking = (chunkedLoad = true) =>
  new StatusTracker(
    { type: 'started', pipeline: 'shop', destination: 'duckdb:x', resources: ['a', 'b', 'c'] },
    chunkedLoad,
  );

test('a resource that reads ahead does not take the place of the current one', () => {
  const tracker = tracking();
  tracker.note({ type: 'stage-started', stage: 'extract', resource: 'a', loadId: '1' });
  tracker.note({ type: 'progress', resource: 'a', rows: 5 });
  tracker.note({ type: 'progress', resource: 'b', rows: 900 });
  expect(tracker.status()).toMatchObject({ done: 0, total: 3, current: { resource: 'a', rows: 5 } });
});

test("an earlier run's package counts as no resource done", () => {
  const tracker = tracking();
  tracker.note({ type: 'stage-started', stage: 'load', resource: 'c', loadId: '0' });
  expect(tracker.status()).toMatchObject({ done: 0, current: { resource: 'c', stage: 'load' } });
  expect(tracker.status().current.rows).toBeUndefined();
});

test('without chunkedLoad, the status moves through the resources of the one stage', () => {
  const tracker = tracking(false);
  tracker.note({ type: 'stage-started', stage: 'extract', resource: 'a', loadId: '1' });
  for (const [resource, rows] of [
    ['a', 5],
    ['c', 2],
    ['transformer', 70],
    ['c', 4],
  ] as const)
    tracker.note({ type: 'progress', resource, rows });
  expect(tracker.status()).toMatchObject({ done: 2, current: { resource: 'c', rows: 4 } });
  tracker.note({ type: 'stage-started', stage: 'load', resource: 'a', loadId: '1' });
  expect(tracker.status()).toMatchObject({ current: { resource: 'all resources', stage: 'load', rows: 9 } });
});

test('the summary ends with the first advice', () => {
  const report = { loadIds: [], resources: {}, tables: {}, warnings: [], advice: ['One.', 'Two.', 'Three.', 'Four.'] };
  expect(
    formatSummary('shop', 'duckdb:x', report as any, 1)
      .split('\n')
      .slice(1, -1),
  ).toEqual(['  advice: One.', '  advice: Two.', '  advice: Three.', '  and 1 more in the report']);
});

test.each([
  ['bar', /^shop: attempt 1 failed/],
  ['log', /^shop: attempt 1 failed/],
  ['json', /^{.*"type":"retry"/],
] as const)('%s tells of a retry outside a run', (progress, line) => {
  const write = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  watchRun(resolveSettings({ progress }))({ type: 'retry', resource: 'shop', attempt: 1, message: 'Busy' });
  expect(write.mock.calls).toEqual([[expect.stringMatching(line)]]);
});

test('the clock', () => {
  expect([0, 7.9, 750, 3723].map(formatClock)).toEqual(['0:00', '0:07', '12:30', '1:02:03']);
});
