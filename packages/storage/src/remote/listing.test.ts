import fc from 'fast-check';
import { expect, it } from 'vitest';
import { compileGlob } from '../glob.js';
import { listEntries } from './listing.js';

const inByteOrder = (names) => names.toSorted((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
const count = (length, name) => Array.from({ length }, (_, index) => name(String(index).padStart(4, '0'))).flat();

/** A bucket in memory, which counts what it is asked. */
function bucketOf(keys, pageSize = 100) {
  const [sorted, cost] = [inByteOrder(keys), { requests: 0, names: 0 }];
  const list = async ({ prefix, isFlat, token = 0 }) => {
    const step = (key) =>
      isFlat || !key.includes('/', prefix.length) ? key : key.slice(0, key.indexOf('/', prefix.length) + 1);
    const names = [...new Set(sorted.filter((key) => key.startsWith(prefix)).map(step))];
    const page = names.slice(token, token + pageSize);
    cost.requests++;
    cost.names += page.length;
    const files = page.filter((key) => !key.endsWith('/')).map((key) => ({ key, size: 1 }));
    return {
      files,
      folders: page.filter((key) => key.endsWith('/')),
      token: token + pageSize < names.length ? token + pageSize : undefined,
    };
  };
  const entries = (glob) => listEntries({ listsFlat: true, list }, (request) => request(), '', compileGlob(glob));
  const matching = async (glob) => {
    const found = [];
    for await (const { key } of entries(glob)) found.push(key);
    return found;
  };
  return { cost, entries, matching };
}

const large = (folder) => count(1000, (n) => `${folder}/${n}.csv`);

it.each([
  ['a fixed folder', 'b/*.csv', [...large('a'), 'b/x.csv', ...large('b/deep')], 1, { requests: 1, names: 2 }],
  ['the start of a name', 'a/001*.csv', large('a'), 10, { requests: 1, names: 10 }],
  ['a folder pattern', '*-eu/**', [...large('a-us'), 'b-eu/x/y.csv', ...large('c-us')], 1, { requests: 2, names: 4 }],
  [
    'a fixed folder below a pattern',
    '*/keep/*',
    ['a', 'b'].flatMap((top) => [`${top}/keep/x`, ...large(`${top}/junk`)]),
    2,
    { requests: 3, names: 4 },
  ],
  ['one flat listing for **', '**/*.csv', count(300, (n) => `${n}/a.csv`), 300, { requests: 3, names: 300 }],
  [
    'one flat listing for many small folders',
    '*/*.csv',
    count(300, (n) => `${n}/a.csv`),
    300,
    { requests: 4, names: 400 },
  ],
  [
    'a request for each folder where they are large',
    '*/x.csv',
    count(12, (n) => [`${n}/x.csv`, ...count(200, (m) => `${n}/junk/${m}`)]),
    12,
    { requests: 14, names: 124 },
  ],
])('narrows by %s', async (_how, glob, keys, matches, expected) => {
  const { cost, matching } = bucketOf(keys);
  expect(await matching(glob)).toHaveLength(matches);
  expect(cost).toEqual(expected);
});

it('asks for a page only when it is needed', async () => {
  const { cost, entries } = bucketOf(large('a'));
  for await (const _entry of entries('**')) break;
  expect(cost.requests).toBe(1);
});

it('finds what the glob matches, in order, whatever the page size', async () => {
  const step = fc.constantFrom('a', 'ab', 'a-b', 'a.csv', 'b', 'b.csv', '.h', 'é', 'e\u0301x', ...'cdfgijkl'.split(''));
  const pattern = fc.constantFrom('*', '*', '**', 'a', 'a*', '?', '*.csv', '{a,b}', '{a/b,c}', '[a-d]*', 'é*', '.*');
  const path = (part) => fc.array(part, { minLength: 1, maxLength: 3 }).map((steps) => steps.join('/'));
  const property = fc.asyncProperty(
    fc.uniqueArray(path(step), { maxLength: 150, size: 'max' }),
    path(pattern),
    fc.integer({ min: 1, max: 30 }),
    async (keys, glob, pageSize) => {
      const compiled = compileGlob(glob);
      expect(await bucketOf(keys, pageSize).matching(glob)).toEqual(
        inByteOrder(keys.filter((key) => compiled.matches(key))),
      );
    },
  );
  await fc.assert(property, { seed: 5, numRuns: 300 });
});
