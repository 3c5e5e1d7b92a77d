import { expect, onTestFinished, test, vi } from 'vitest';
import type { ScratchSpace } from '../run/scratch.js';
import { Sampler } from './sampler.js';

test('a long run keeps a few hundred samples, evenly spread and with its peak', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const scratch = { peakBytes: 0, measure: () => 10 };
  const sampler = new Sampler();
  sampler.watchStorage(scratch as ScratchSpace);
  vi.advanceTimersByTime(7000);
  scratch.peakBytes = 5000;
  vi.advanceTimersByTime(93_000);
  sampler.stop();
  const { samples } = sampler;
  expect(samples.length).toBeGreaterThan(150);
  expect(samples.length).toBeLessThanOrEqual(300);
  expect(Math.max(...samples.slice(1).map(({ at }, index) => at - samples[index]!.at))).toBeLessThan(1);
  expect(samples.filter(({ storageBytes }) => storageBytes === 5000)).toHaveLength(1);
  expect(vi.getTimerCount()).toBe(0);
});
