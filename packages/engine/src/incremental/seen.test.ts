import { resolveSettings, type SeenEntry } from '@millrace/core';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';
import { SeenEntries } from './seen.js';

function openArea(storageLimit = Infinity) {
  const scratchDir = mkdtempSync(join(tmpdir(), 'millrace-spill-'));
  const settings = { ...resolveSettings({ memoryLimit: '256Mi' }), storageLimit, scratchDir };
  const area = new SpillArea('events', { settings, scratch: { room: storageLimit } });
  onTestFinished(() => {
    area.release();
    rmSync(scratchDir, { recursive: true });
  });
  return { area, files: () => readdirSync(scratchDir) };
}

/** Applies the change as a destination would, and gives how many entries it added. */
function commit(seen: SeenEntries, stored: SeenEntry[], rewritesAll = false) {
  return seen.takeChange(rewritesAll, ({ clearsAll, pages }) => {
    let added = 0;
    if (clearsAll) stored.length = 0;
    for (const { clear, add } of pages) {
      if (clear.length > 0) for (const entry of stored.splice(0)) if (!clear.includes(entry[0])) stored.push(entry);
      stored.push(...add);
      added += add.length;
    }
    return added;
  });
}

test.each([1, 2, 3])('after random changes on disk, the commits add up to what was set, with seed %d', (seed) => {
  const random = (below: number) => (seed = (seed * 48_271) % 2_147_483_647) % below;
  const { area, files } = openArea();
  Object.assign(area, { bufferBytes: 512, indexRoom: seed % 2 ? 0 : Infinity });
  const model = new Map<string, string[]>();
  const stored: SeenEntry[] = [];
  let seen = new SeenEntries(area);
  for (let step = 0; step < 3000; step++) {
    const scope = `é\0"\uD800 ${random(200)}`;
    const kept = random(2) ? (model.get(scope) ?? []) : [];
    const entries = [...kept, ...Array.from({ length: random(3) }, () => `${random(4)}`.repeat(1 + random(2) * 3000))];
    expect(seen.get(scope).toSorted()).toEqual((model.get(scope) ?? []).toSorted());
    seen.set(scope, entries);
    model.set(scope, entries);
    if (random(150) > 0) continue;
    commit(seen, stored, random(8) === 0);
    const expected = [...model].flatMap(([name, list]) => list.map((entry) => `${name} ${entry}`));
    expect(stored.map((entry) => entry.join(' ')).sort()).toEqual(expected.sort());
    if (random(3) > 0) continue;
    seen = new SeenEntries(area);
    seen.load({ clear: [], add: stored });
  }
  expect(files()).not.toEqual([]);
  area.release();
  expect(files()).toEqual([]);
});

test('a large scope that gains an entry costs that entry, and one that loses a repeat is written anew', () => {
  const seen = new SeenEntries(openArea().area);
  const stored: SeenEntry[] = [];
  const entries = Array.from({ length: 50_000 }, (_, index) => `${index % 45_000}`).reverse();
  seen.set('', entries);
  expect(commit(seen, stored)).toBe(50_000);
  seen.set('', [...entries, '7']);
  expect(commit(seen, stored)).toBe(1);
  seen.set('', entries);
  expect([commit(seen, stored), stored.length]).toEqual([50_000, 50_000]);
});

test('an index that has no room in memory moves to a file, and gives its room back', () => {
  const { area, files } = openArea();
  area.indexRoom = 4096;
  const map = new SpillMap(area);
  const keys = Array.from({ length: 5000 }, (_, index) => `${index}`);
  for (const key of keys) map.set(key, [key]);
  expect(keys.flatMap((key) => map.get(key))).toEqual(keys);
  expect([files().length, area.indexRoom > 0]).toEqual([1, true]);
  map.discard();
  expect([files(), area.indexRoom]).toEqual([[], 4096]);
});

test('what fits neither on disk nor in memory is refused', () => {
  const { area, files } = openArea(2 ** 20);
  const seen = new SeenEntries(area);
  const fill = () => {
    for (let index = 0; index < 1000; index++) seen.set(`${index}`, ['x'.repeat(2 ** 17)]);
  };
  expect(fill).toThrow(/"events" remembers .* fits neither the "storageLimit" of 1(\.0)? MiB/);
  expect(files()).toEqual([]);
});
