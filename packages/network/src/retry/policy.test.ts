import { expect, test } from 'vitest';
import { isTransientSocketError, parseRetryAfter, retry, retryDelayMs } from '../index.js';

const policy = { maxAttempts: 3, firstDelayMs: 1 };
const isTransient = (error: unknown) => (error as Error).message !== 'fatal';
const throttled = (retryAfterMs: number) =>
  new Error('wrapped', { cause: Object.assign(new Error('throttled'), { retryAfterMs }) });

/** Work that throws these errors in turn, and then succeeds. */
function failing(...errors: Error[]) {
  const times: number[] = [];
  async function work() {
    const error = errors[times.push(performance.now()) - 1];
    if (error) throw error;
    return 'done';
  }
  return { work, times };
}

test.each([
  [1, 100],
  [3, 400],
  [2000, 1000],
])('after %i failures, the wait is between half of %i ms and all of it', (failures, full) => {
  const waits = Array.from({ length: 200 }, () => retryDelayMs({ firstDelayMs: 100, maxDelayMs: 1000 }, failures));
  expect(Math.min(...waits)).toBeGreaterThanOrEqual(full / 2);
  expect(Math.max(...waits)).toBeLessThanOrEqual(full);
  expect(Math.max(...waits) - Math.min(...waits)).toBeGreaterThan(full / 4);
});

test('transient errors are retried up to the limit, and others not at all', async () => {
  const [first, second, third] = ['first', 'second', 'third'].map((message) => new Error(message));
  const attempts: number[] = [];
  const options = { policy, isTransient, onRetry: (_: unknown, attempt: number) => attempts.push(attempt) };
  expect(await retry(failing(first, second).work, options)).toBe('done');
  await expect(retry(failing(first, second, third).work, options)).rejects.toBe(third);
  await expect(retry(failing(new Error('fatal')).work, options)).rejects.toThrow('fatal');
  expect(attempts).toEqual([1, 2, 1, 2]);
});

test('the wait that a server asks for replaces the backoff, unless it is too long', async () => {
  const { work, times } = failing(throttled(100));
  await retry(work, { policy, isTransient });
  expect(times[1] - times[0]).toBeGreaterThan(95);
  await expect(retry(failing(throttled(301_000)).work, { policy, isTransient })).rejects.toThrow('wrapped');
});

test('an abort ends the wait with its own reason', async () => {
  const controller = new AbortController();
  setTimeout(() => controller.abort('enough'), 10);
  const { signal } = controller;
  await expect(retry(failing(throttled(200_000)).work, { policy, isTransient, signal })).rejects.toBe('enough');
});

const date = 'Sun, 06 Nov 1994 08:49:37 GMT';

test.each([
  [{ 'retry-after': '1.5' }, 1500],
  [{ 'retry-after': 'Sunday, 06-Nov-94 08:49:39 GMT', date }, 2000],
  [{ 'retry-after': date }, 0],
  [{ 'retry-after': 'soon' }, undefined],
  [{ 'x-ratelimit-remaining': '7', 'x-ratelimit-reset': '1700000001' }, undefined],
])('%j asks for a wait of %s ms', (headers, wait) => {
  expect([parseRetryAfter(headers), parseRetryAfter(new Headers(headers))]).toEqual([wait, wait]);
});

test('a cut connection is transient, also as a cause, and an unknown host is not', () => {
  const withCode = (code: string) => new Error('wrapped', { cause: Object.assign(new Error(code), { code }) });
  expect(['ECONNRESET', 'ENOTFOUND'].map((code) => isTransientSocketError(withCode(code)))).toEqual([true, false]);
});
