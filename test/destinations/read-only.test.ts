import { DuckDBInstance } from '@duckdb/node-api';
import { duckdb, files, type Destination } from 'millrace';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { project, tempFolder } from '../support/project.js';
import { testReadOnlyQueries } from '../support/read-only.js';
import { sweepCases } from '../support/sweeps.js';

async function openInstance(): Promise<DuckDBInstance> {
  const instance = await DuckDBInstance.create(':memory:');
  onTestFinished(() => instance.closeSync());
  return instance;
}

const READING = [
  'FROM t',
  'WITH ids AS (SELECT id FROM t) FROM ids',
  'VALUES (1)',
  'DESCRIBE t',
  'SHOW TABLES',
  'SUMMARIZE t',
  'EXPLAIN FROM t',
  'EXPLAIN ANALYZE FROM t',
  'EXPLAIN (FORMAT json) FROM t',
  'EXPLAIN (SELECT 1)',
  'PIVOT t ON kind USING sum(id)',
  'UNPIVOT t ON id',
  String.raw`SELECT $$;$$ AS a, $x$'$x$ AS b, E'\';' AS c, '\' AS d, ';' AS e`,
];

const DESTINATIONS: [string, () => Destination | Promise<Destination>][] = [
  ['DuckDB in memory', () => duckdb(':memory:')],
  ['a DuckDB file', () => duckdb(join(tempFolder(), 'test.duckdb'))],
  ["a user's DuckDB instance", async () => duckdb(await openInstance())],
  ['files', () => files({ bucketUrl: tempFolder() })],
];

describe.each(sweepCases(DESTINATIONS, 2))('%s', (_, openDestination) => {
  testReadOnlyQueries(openDestination);

  test('every kind of statement that reads works, and a write after WITH is refused in words', async () => {
    const { pipe } = project({ destination: await openDestination() });
    await pipe.run([{ id: 1, kind: 'a' }], { table: 't' });
    for (const sql of READING) expect(await pipe.query(sql), sql).not.toEqual([]);
    await expect(pipe.query('WITH one AS (SELECT 1) DELETE FROM t')).rejects.toThrow('only reads');
  });
});

describe('an instance from another copy of the library', () => {
  testReadOnlyQueries(async () => {
    const instance = await openInstance();
    const foreign = { connect: () => instance.connect(), closeSync: () => instance.closeSync() };
    return duckdb(foreign);
  });
});
