import { defineResource, defineSource, duckdb, filesystem, readJsonl, type Destination } from 'millrace';
import { createHash } from 'node:crypto';
import { readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { memoryProject, project } from '../support/project.js';
import { comparableTables, readTables } from '../support/tables.js';
import { quickOrFull } from '../support/sweeps.js';

const MIB = 2 ** 20;

const noise = (seed: number) => createHash('shake256', { outputLength: 750 }).update(String(seed)).digest('base64');
const noisyRows = (count: number) =>
  Array.from({ length: count }, (_, id) => ({
    id,
    noise: noise(id),
    parts: [{ tags: [id, -id] }],
    ...(id > 3000 && { late: id / 2 }),
  }));

const bytesUnder = (folder: string) =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' }).reduce((sum, name) => {
    const stats = statSync(join(folder, name), { throwIfNoEntry: false });
    return sum + (stats?.isFile() ? stats.size : 0);
  }, 0);

const stagedTables = (pipe: any) =>
  pipe.query(`SELECT table_name FROM duckdb_tables() WHERE starts_with(schema_name, '_mr_staging')`);

function failingCommits(destination: Destination, isDiskFull: boolean): Destination {
  return {
    ...destination,
    async connect(options) {
      const client = await destination.connect(options);
      client.commit = () => Promise.reject(Object.assign(new Error('No commit'), isDiskFull && { code: 'ENOSPC' }));
      return client;
    },
  };
}

test.each(quickOrFull(['merge'], ['append', 'merge', 'scd2']))(
  '%s: a table four times the limit loads whole, and no reader sees it early',
  async (writeDisposition) => {
    const rows = noisyRows(8000);
    const options = { table: 't', writeDisposition, primaryKey: 'id' as const };
    const { pipe, workDir } = project({ storageLimit: '2Mi' });
    const seen = { bytes: 0, staged: 0, tables: 0 };
    async function* pages() {
      for (let start = 0; start < rows.length; start += 100) {
        yield rows.slice(start, start + 100);
        seen.bytes = Math.max(seen.bytes, bytesUnder(workDir));
      }
      seen.staged = (await stagedTables(pipe)).length;
      seen.tables = Object.keys(await readTables(pipe)).length;
    }
    const report = await pipe.run(pages(), options);
    expect(seen.bytes).toBeGreaterThan(MIB);
    expect(Math.max(seen.bytes, report.peakStorageBytes)).toBeLessThanOrEqual(2 * MIB);
    expect(seen.staged).toBeGreaterThan(3);
    expect(seen.tables).toBe(0);
    expect(await stagedTables(pipe)).toEqual([]);
    const plain = memoryProject().pipe;
    await plain.run(rows, options);
    const withoutTimes = async (each: typeof pipe) =>
      JSON.stringify(await comparableTables(each), (key, value) => (key === '_mr_valid_from' ? undefined : value));
    expect(await withoutTimes(pipe)).toBe(await withoutTimes(plain));
  },
);

test('JSONL stays within the limit on its way through DuckDB', async () => {
  const { pipe, write, data } = project({ storageLimit: '8Mi' });
  write(
    'a.jsonl',
    noisyRows(15_000)
      .map((row) => JSON.stringify(row))
      .join('\n'),
  );
  const report = await pipe.run(filesystem({ bucketUrl: data }).pipe(readJsonl()), { table: 't' });
  expect(report.peakStorageBytes).toBeLessThanOrEqual(8 * MIB);
  const joined =
    't JOIN t__parts AS p ON p._mr_parent_id = t._mr_id JOIN t__parts__tags AS g ON g._mr_parent_id = p._mr_id AND g._mr_root_id = t._mr_id';
  expect(await pipe.query(`SELECT count(*) AS own FROM ${joined} WHERE abs(g.value) = t.id`)).toEqual([
    { own: 30_000 },
  ]);
});

test('a source that fails after staging leaves nothing behind', async () => {
  const { pipe } = project({ storageLimit: '1Mi' });
  function* pages() {
    yield noisyRows(3000);
    throw new Error('cut off');
  }
  await expect(pipe.run(pages(), { table: 't' })).rejects.toThrow('cut off');
  expect([await stagedTables(pipe), await readTables(pipe)]).toEqual([[], {}]);
});

test("staged rows wait with their package, out of another pipeline's reach", async () => {
  const { pipe, open, file } = project({ storageLimit: '1Mi' });
  await expect(
    open({ destination: failingCommits(duckdb(file), true) }).run(noisyRows(3000), { table: 't' }),
  ).rejects.toMatchObject({ code: 'DISK_FULL' });
  await open({ name: 'other' }).run([{ id: 1 }], { table: 'other' });
  expect((await pipe.run([])).tables).toMatchObject({ t: { rows: 3000 } });
  expect(await pipe.query('SELECT count(DISTINCT id) AS ids FROM t')).toEqual([{ ids: 3000 }]);
});

test('staged rows whose package was lost with the working folder are swept, and never load', async () => {
  const { pipe, open, file, workDir } = project({ storageLimit: '1Mi' });
  await expect(
    open({ destination: failingCommits(duckdb(file), true) }).run(noisyRows(3000), { table: 't' }),
  ).rejects.toMatchObject({ code: 'DISK_FULL' });
  expect(await stagedTables(pipe)).not.toEqual([]);
  rmSync(workDir, { recursive: true });
  await pipe.run([{ id: 1 }], { table: 't' });
  expect([await stagedTables(pipe), await pipe.query('SELECT count(*) AS n FROM t')]).toEqual([[], [{ n: 1 }]]);
});

test('extract() alone cannot free room, so that table fails and the others go on', async () => {
  const { pipe } = project({ storageLimit: '1Mi' });
  const source = defineSource({ name: 's' }, [
    defineResource({ name: 'large' }, () => noisyRows(3000)),
    defineResource({ name: 'small' }, () => [{ id: 1 }]),
  ]);
  const error = await pipe.extract(source).catch((failure) => failure);
  expect(error).toMatchObject({
    code: 'LIMIT_EXCEEDED',
    report: { resources: { large: { status: 'failed' }, small: { status: 'extracted' } } },
  });
  expect(error.message).toMatch(
    /The table "large" needs room for [\d.]+ KiB more, but [\d.]+ KiB of the "storageLimit" of 1 MiB is in use/,
  );
});

test('the files of a failed load count against the limit', async () => {
  const { open, file } = project();
  await expect(
    open({ destination: failingCommits(duckdb(file), false) }).run(noisyRows(1000), { table: 't' }),
  ).rejects.toThrow('set aside');
  await expect(open({ storageLimit: '1Mi' }).run(noisyRows(100), { table: 't' })).rejects.toThrow(
    /Failed loads keep .* "millrace drop --failed"/,
  );
});

test('storageRequest is checked before the source starts', async () => {
  let hasStarted = false;
  const source = defineResource({ name: 't' }, () => [{ hasStarted: (hasStarted = true) }]);
  await expect(project({ storageRequest: '900Ti' }).pipe.run(source)).rejects.toMatchObject({
    code: 'DISK_FULL',
    message: expect.stringContaining('"storageRequest" asks for 900 TiB'),
  });
  expect(hasStarted).toBe(false);
  await project({ storageRequest: '1Mi' }).pipe.run(source);
  expect(hasStarted).toBe(true);
});
