import { LongFraction } from '@millrace/core';
import { expect, it } from 'vitest';
import { KeyQueue } from './key-queue.js';
import { IN_MEMORY } from './spill-area.js';

it('gives every kind of value back as it was', () => {
  const keys = [
    ['half a pair: \ud800', -0, 2n ** 70n],
    [new Date(5), Uint8Array.of(1, 2), null, undefined, true],
    [new LongFraction('0.12345678901234567890123')],
  ];
  const queue = new KeyQueue(IN_MEMORY);
  for (const key of keys) queue.push(key);
  expect([...queue.take()]).toStrictEqual(keys);
  expect([...queue.take()]).toEqual([]);
});
