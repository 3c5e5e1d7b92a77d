import { defineResource, defineSource, duckdb, filesystem, readJsonl } from 'millrace';
import { readdirSync, rmSync } from 'node:fs';
import { afterAll, expect, test, vi } from 'vitest';
import { project } from '../support/project.js';
import { failingCommits, failureOf, idsIn } from './support.js';

// Load ids never go back in time, so the tests share one clock.
vi.useFakeTimers({ toFake: ['Date'], shouldAdvanceTime: true });
afterAll(() => void vi.useRealTimers());

/** Each `fail` sets a package aside. `age` lets the default `retention` pass. */
function failingProject() {
  const { destination, failNext } = failingCommits(duckdb(':memory:'));
  const place = project({ destination });
  return {
    ...place,
    fail: async (source) => {
      failNext({ when: 'before the commit', isTransient: false });
      return (await failureOf(place.pipe.run(source))).report!;
    },
    age: () => vi.setSystemTime(Date.now() + 31 * 86_400_000),
    countFailed: () =>
      readdirSync(place.workDir, { recursive: true, encoding: 'utf8' }).filter((path) => path.endsWith('error.txt'))
        .length,
  };
}

const shop = (options, read: (context) => any = () => [{ id: 1 }]) =>
  defineSource({ name: 'shop' }, [defineResource({ name: 't', ...options }, read)]);
const messages = ({ warnings }) => warnings.map(({ message }) => message);
const WITH_CURSOR = { incremental: { cursor: 'id' } };

test.each([WITH_CURSOR, { writeDisposition: 'replace' }])(
  'past retention, only the last reading is kept until one has loaded: %j',
  async (options) => {
    const { pipe, fail, age, countFailed } = failingProject();
    for (let run = 0; run < 4; run++) await fail(shop(options));
    expect(messages(await fail(shop(options))).at(-1)).toContain('also keeps 1 older failed load.');
    age();
    expect(messages(await pipe.run(shop(options)))).toEqual([
      expect.stringMatching(/^Removed 4 failed loads older than "retention", .*: (\d{8}T\d{9}-\w+(, |\.)){4}$/),
      expect.stringContaining('failed in an earlier run and is kept'),
    ]);
    expect(messages(await pipe.run(shop(options)))).toEqual([expect.stringContaining('Removed 1 failed load ')]);
    expect([countFailed(), await idsIn(pipe)]).toEqual([0, [1]]);
  },
);

function readQueue({ state }) {
  state.taken = true;
  return [{ id: 1 }];
}

test.each([
  ['a plain append', shop({})],
  ['a merge without a cursor', shop({ writeDisposition: 'merge', primaryKey: 'id' })],
  ['ctx.state', shop(WITH_CURSOR, readQueue)],
  ['no source', defineResource({ name: 't', ...WITH_CURSOR }, () => [{ id: 1 }])],
])('a package whose rows may not come again is never removed: %s', async (_, source) => {
  const { pipe, fail, age, countFailed } = failingProject();
  await fail(source);
  await fail(source);
  age();
  await pipe.run(source);
  await pipe.run(source);
  expect(countFailed()).toBe(2);
});

test('a package is kept if one of its files has gone, and removed if all have loaded', async () => {
  const { pipe, fail, age, countFailed, write, data } = failingProject();
  const source = shop({}, () => filesystem({ bucketUrl: data, incremental: true }).pipe(readJsonl()));
  const gone = write('a.jsonl', '{"id":1}');
  write('b.jsonl', '{"id":2}');
  await fail(source);
  rmSync(gone);
  const [first] = messages(await fail(source));
  await pipe.run(source);
  age();
  expect(messages(await pipe.run(source))).toEqual([expect.stringContaining('Removed 1 failed load '), first]);
  expect(countFailed()).toBe(1);
});
