import { DuckDBInstance } from '@duckdb/node-api';
import { duckdb } from 'millrace';
import { describe, expect, test } from 'vitest';
import { testDestination } from '../support/destinations.js';
import { testOpenDatabase } from './open-database.js';

testDestination(new URL('duckdb-instance.mjs', import.meta.url), /./, { step: 8 });

// An instance from another copy of the library has the same methods and another class.
const ofAnotherClass = (instance: DuckDBInstance) => ({
  connect: () => instance.connect(),
  closeSync: () => instance.closeSync(),
});

describe.each([
  ['this copy', (instance: DuckDBInstance) => instance],
  ['another copy', ofAnotherClass],
])('an instance from %s of the library', (_, disguise) => {
  testOpenDatabase(async (path) => {
    const instance = await DuckDBInstance.create(path);
    const connection = await instance.connect();
    const all = async (sql: string) => (await connection.runAndReadAll(sql)).getRowObjectsJS();
    return {
      database: disguise(instance),
      all,
      close: () => [connection, instance].forEach((each) => each.closeSync()),
    };
  });
});

test('a connection or a promise is refused in words', async () => {
  const promised = DuckDBInstance.create(':memory:');
  const connection = await (await promised).connect();
  for (const given of [promised, connection])
    expect(() => duckdb(given as never)).toThrow('a DuckDBInstance of @duckdb/node-api');
  for (const each of [connection, await promised]) each.closeSync();
});
