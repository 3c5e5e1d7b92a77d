import type { SeenEntry } from '@millrace/core';
import { expect, test } from 'vitest';
import { JsonAttachments } from './json-attachments.js';
import { applySeenChange, readSeenEntries, type StoredSeen } from './seen.js';

function openStore() {
  const texts = new Map<string, string>();
  const attachments = new JsonAttachments(
    {
      names: async () => [...texts.keys()],
      get: async (name) => texts.get(name),
      put: async (name, text) => void texts.set(name, text),
      delete: async () => {},
    },
    'a test',
  );
  let seen: StoredSeen | undefined;
  return {
    texts,
    async commit(clearSeen: string[], addSeen: SeenEntry[]) {
      seen = await applySeenChange(
        seen,
        { source: 's', resource: 'r', state: '', clearSeen, addSeen },
        attachments,
        'a',
      );
      return seen;
    },
    read: async () => (await readSeenEntries(seen!, attachments)).map((entry) => entry.join(' ')).sort(),
  };
}

const scopes = (from: number, count: number) => Array.from({ length: count }, (_, index) => `${from + index}`);

test('entries that are replaced again and again stay right, in attachments that stay small and few', async () => {
  const store = openStore();
  const model = new Map<string, string>();
  let seed = 5;
  const random = (below: number) => (seed = (seed * 48_271) % 2_147_483_647) % below;
  for (let run = 0; run < 24; run++) {
    const changed = scopes(random(3000), [20_000, 1, 150, 3000][run % 4]);
    for (const scope of changed) model.set(scope, `${run}`);
    const { parts } = await store.commit(
      changed,
      changed.map((scope) => [scope, `${run}`]),
    );
    expect(parts.reduce((sum, { size }) => sum + size, 0)).toBeLessThan(3 * model.size);
    if (run % 5 === 3) expect(await store.read()).toEqual([...model].map((entry) => entry.join(' ')).sort());
  }
  expect(Math.max(...[...store.texts.values()].map(({ length }) => length))).toBeLessThan(2 ** 20);
});

test('one changed entry writes no attachment, and a large scope that is cleared leaves none', async () => {
  const store = openStore();
  await store.commit(
    [],
    scopes(0, 40_000).map((hash) => ['', hash]),
  );
  const written = store.texts.size;
  await store.commit(['other'], [['other', 'x']]);
  expect(store.texts.size).toBe(written);
  expect((await store.commit([''], [['', 'y']])).parts).toEqual([]);
  expect(await store.read()).toEqual([' y', 'other x']);
});
