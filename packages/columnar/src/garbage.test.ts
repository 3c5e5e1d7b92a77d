import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { collectIfTight } from './garbage.js';

test('collects dead pages when memory is tight', async () => {
  await collectIfTight(Infinity);
  const page = new WeakRef(new Array(4_000_000).fill(0.5));
  await setImmediate();
  await collectIfTight(2 ** 20);
  expect(page.deref()).toBeUndefined();
});
