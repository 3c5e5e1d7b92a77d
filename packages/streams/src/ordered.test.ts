import fc from 'fast-check';
import { once } from 'node:events';
import { setImmediate as turn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { collect, Producer, upTo } from './fixtures.test-util.js';
import { orderedFlatMap } from './ordered.js';

const never = new AbortController().signal;

test('results keep their order, within the concurrency', async () => {
  const property = fc.asyncProperty(
    fc.array(fc.tuple(fc.nat(3), fc.nat(7))),
    fc.integer({ min: 1, max: 5 }),
    async (plans, concurrency) => {
      let [running, most] = [0, 0];
      async function* each([index]: number[]) {
        const [waits, count] = plans[index!]!;
        most = Math.max(most, ++running);
        for (const _ of upTo(waits)) await turn();
        yield* upTo(count).map((result) => [index, result]);
        running--;
      }
      const results = await collect(orderedFlatMap(new Producer().pages(plans.length), concurrency, each, never));
      expect(results).toEqual(plans.flatMap(([, count], index) => upTo(count).map((result) => [index, result])));
      expect(most).toBeLessThanOrEqual(concurrency);
    },
  );
  await fc.assert(property, { seed: 1 });
});

test('an error comes in its turn, whichever item failed first', async () => {
  async function* each([index]: number[]) {
    if (index === 0) await turn();
    yield index;
    throw new Error(`item ${index}`);
  }
  await expect(collect(orderedFlatMap(new Producer().pages(), 3, each, never))).rejects.toThrow('item 0');
});

test.each(['break', 'abort'])(
  'a %s closes the items and every call, even those that wait on their signal',
  async (how) => {
    const controller = new AbortController();
    const producer = new Producer();
    let open = 0;
    async function* each(_item: unknown, signal: AbortSignal) {
      open++;
      try {
        yield 1;
        await once(signal, 'abort');
      } finally {
        open--;
      }
    }
    const reading = (async () => {
      for await (const _ of orderedFlatMap(producer.pages(), 3, each, controller.signal)) {
        await turn();
        expect(open).toBe(3);
        if (how === 'break') return 'stopped';
        controller.abort('stopped');
      }
    })();
    expect(await reading.catch((reason: unknown) => reason)).toBe('stopped');
    expect([open, producer.produced, producer.closed]).toEqual([0, 3, true]);
  },
);
