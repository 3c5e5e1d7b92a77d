import { duckdb } from 'millrace';
import { destinationSuite } from 'millrace/testing';
import { describe, expect, test } from 'vitest';
import { testDestination } from '../support/destinations.js';

const DEPEND_ON_ABILITIES =
  /int-then-float|nul-character|calendar|bad row|variant$|too long|reserved column|refused before/;
// The conformance cases run on DuckDB in test/conformance.
testDestination(new URL('../crash/duckdb.mjs', import.meta.url), /^(?!conformance)/, { step: 3 });

describe('a destination that declares less is held to the documented outcomes', () => {
  const able = duckdb(':memory:');
  const abilities = {
    ...able.abilities,
    maxNameBytes: 63,
    widensIntegers: false,
    holdsNul: false,
    reservedColumns: ['xmin'],
    years: [1900, 2299],
    dispositions: ['append', 'replace'],
  } as const;
  const cases = destinationSuite({ destination: { ...able, abilities } });
  for (const { name, run } of cases) if (DEPEND_ON_ABILITIES.test(name)) test(name, run);

  test('and to no case that needs more', () => {
    expect(cases.filter(({ name }) => /merge|scd2/.test(name)).map(({ name }) => name)).toEqual([
      'writing: merge is refused before anything is read',
      'writing: scd2 is refused before anything is read',
    ]);
  });
});

test('the suite fails a destination that loses rows', async () => {
  const sound = duckdb(':memory:');
  const connect: typeof sound.connect = async (options) => {
    const client = await sound.connect(options);
    const commit = client.commit.bind(client);
    client.commit = (load, signal) =>
      commit({ ...load, writes: load.writes.map((write) => ({ ...write, truncate: true })) }, signal);
    return client;
  };
  const { run } = destinationSuite({ destination: { ...sound, connect } }).find(({ name }) =>
    name.endsWith('evolve-columns'),
  )!;
  await expect(run()).rejects.toMatchObject({ name: 'AssertionError' });
});
