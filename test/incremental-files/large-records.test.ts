// What a resource remembers may be too much for memory, and for a manifest.
import {
  defineResource,
  defineSource,
  duckdb,
  filesystem,
  readCsv,
  readParquet,
  type Destination,
  type FileItem,
} from 'millrace';
import { readdirSync, rmSync, truncateSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { zipParts } from '../excel/workbook.js';
import { column, failureOf, range } from '../faults/support.js';
import { parquetOf } from '../files/support.js';
import { memoryProject } from '../support/project.js';

const filesUnder = (folder: string, pattern: RegExp) =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((path) => pattern.test(path));

const tiedRows = (count: number) => range(count).map((id) => ({ id, at: 1 }));
const TIED = { table: 't', incremental: { cursor: 'at' } };

/** Records the seen entries that each commit adds, and what it asks for by name. */
function watched() {
  const inner = duckdb(':memory:');
  const log = { added: [] as number[], stateLengths: [] as number[], wholeReads: 0 };
  const destination: Destination = {
    ...inner,
    async connect(options) {
      const client = await inner.connect(options);
      const [commit, readSchemas] = [client.commit.bind(client), client.readSchemas.bind(client)];
      client.commit = (load, signal) => {
        log.added.push(load.states.reduce((sum, { addSeen }) => sum + addSeen.length, 0));
        log.stateLengths.push(...load.states.map(({ state }) => state.length));
        return commit(load, signal);
      };
      client.readSchemas = (only) => {
        if (!only) log.wholeReads++;
        return readSchemas(only);
      };
      return client;
    },
  };
  return { ...memoryProject({ destination, memoryLimit: '256Mi' }), log };
}

test("a run reads all of a dataset's schemas once", async () => {
  const { pipe, log } = watched();
  await pipe.run(range(6).map((index) => defineResource({ name: `t${index}` }, () => [{ id: 1 }])));
  expect(log.wholeReads).toBe(1);
});

test('a commit writes only the cursor of the parent that changed', async () => {
  const { pipe, log } = watched();
  const source = (changed: number) =>
    defineSource({ name: 'bank' }, [
      defineResource({ name: 'accounts', primaryKey: 'id', selected: false }, () => range(500).map((id) => ({ id }))),
      defineResource(
        { name: 't', from: 'accounts', writeDisposition: 'append', incremental: { cursor: 'at' } },
        ({ id }) => [{ id, at: id === changed ? 2 : 1 }],
      ),
    ]);
  await pipe.run(source(-1));
  expect((await pipe.run(source(7))).tables).toEqual({ t: { rows: 1 } });
  expect((await pipe.run(source(7))).loadIds).toEqual([]);
  // The way back for `undo` has the earlier state, and after a first load two steps for each changed scope.
  expect(log.added).toEqual([1000 + 1, 2 + 5]);
  expect(Math.max(...log.stateLengths)).toBeLessThan(500);
});

test('a package keeps a large change in files, which the next extraction builds on', async () => {
  const { pipe, log, workDir } = watched();
  await pipe.extract(tiedRows(30_000), TIED);
  expect(filesUnder(workDir, /seen-.*gz$/)).not.toEqual([]);
  await pipe.extract(tiedRows(30_001), TIED);
  await pipe.run(tiedRows(30_002), TIED);
  expect(log.added).toEqual([30_000 + 1, 1 + 2, 1 + 2]);
  expect(await column(pipe, 'SELECT [count(*), count(DISTINCT id)] FROM t')).toEqual([[30_002, 30_002]]);
  expect(filesUnder(workDir, /seen-|remembered-/)).toEqual([]);
});

test('a package that has lost some of that change does not load', async () => {
  const { pipe, workDir } = memoryProject();
  await pipe.extract(tiedRows(12_000), TIED);
  truncateSync(join(workDir, filesUnder(workDir, /seen-.*gz$/)[0]), 10);
  expect((await failureOf(pipe.normalize())).message).toContain('is missing or cut short');
});

test('of more files than a round holds, those that were read keep a checksum, and those left out come again', async () => {
  const { pipe, write, data } = memoryProject();
  const paths = range(2300).map((id) => write(`${id}.txt`, `${id}`));
  const source = (isWanted: (file: FileItem) => boolean) =>
    defineSource({ name: 'notes' }, [
      defineResource({ name: 'files', selected: false }, () =>
        filesystem({ bucketUrl: data, incremental: true }).filter(isWanted),
      ),
      defineResource({ name: 't', from: 'files' }, async (file: FileItem) => [{ id: Number(await file.readBytes()) }]),
    ]);
  await pipe.run(source(({ name }) => name !== '1.txt'));
  // Without a checksum, a touched file would count as rewritten.
  for (const path of [paths[0], paths[999]]) utimesSync(path, 1e9, 1e9);
  expect((await pipe.run(source(() => true))).tables).toEqual({ t: { rows: 1 } });
});

test('CSV files get the same types, however many of them fit in memory', async () => {
  const { pipe, write, data } = memoryProject({ memoryLimit: '256Mi' });
  const row = (id: number) => (id < 3899 ? `${id},1.50,01/02/2025` : `${id},none,13/02/2025`);
  for (const id of range(3900)) write(`${10_000 + id}.csv`, `id,code,day\n${row(id)}\n`);
  await pipe.run(filesystem({ bucketUrl: data, incremental: true }).pipe(readCsv({ fileColumn: 'file' })), {
    table: 't',
  });
  const sql = `SELECT code, day::VARCHAR AS day, count(DISTINCT id) AS ids FROM t
    WHERE ends_with(file, (10000 + id) || '.csv') GROUP BY ALL ORDER BY 1`;
  expect(await pipe.query(sql)).toEqual([
    { code: '1.50', day: '2025-02-01', ids: 3899 },
    { code: 'none', day: '2025-02-13', ids: 1 },
  ]);
});

test('CSV files that fit neither in memory nor on disk are read again, and their bad rows keep their lines', async () => {
  const { pipe, write, data } = memoryProject({ memoryLimit: '256Mi', storageLimit: '4Mi' });
  const large = (id: number) => `id,n,pad\n${`${id},${id},${'x'.repeat(1000)}\n`.repeat(250)}`;
  // The first member needs a clean copy, for its mixed line endings.
  const member = (id: number) => (id === 0 ? 'id,n,pad\n\r\n0,bad,x\r\n' : large(id));
  write('0.zip', zipParts(Object.fromEntries(range(20).map((id) => [`${10_000 + id}.csv`, member(id)]))));
  for (const id of range(2100).slice(20)) write(`${10_000 + id}.csv`, `id,n,pad\n${id},${id},x\n`);
  const options = { table: 't', columns: { n: { type: 'bigint' } }, onBadRow: 'quarantine' } as const;
  await pipe.run(filesystem({ bucketUrl: data }).pipe(readCsv({ allText: true })), options);
  expect(await column(pipe, 'SELECT count(DISTINCT id) FROM t WHERE id = n::VARCHAR')).toEqual([2099]);
  expect(await column(pipe, 'SELECT position FROM _mr_quarantine')).toEqual([
    expect.stringContaining('0.zip/10000.csv, line 3'),
  ]);
});

test('rows at more values than fit in memory are each appended once, from code and from files', async () => {
  const { pipe, write, data } = memoryProject({ memoryLimit: '256Mi' });
  // Rows in the future are remembered one by one, as those in the window of a `lag` are.
  const future = (second: number) => new Date(Date.UTC(2200, 0, 1, 0, 0, second)).toISOString().replace('.000', '');
  const rows = range(22_000).map((id) => ({ id, at: future(id) }));
  await pipe.run(rows, TIED);
  // The rows that do not come this time must still be known the next.
  const late = { id: 22_000, at: future(21_000) };
  const some = [...rows.slice(0, 1000), ...rows.slice(-1000), late];
  expect((await pipe.run(some, TIED)).tables).toEqual({ t: { rows: 1 } });
  const lines = [...rows, late, { id: 22_001, at: future(5) }].map(({ id, at }) => `${id},${at}`);
  write('all.csv', ['id,at', ...lines].join('\n'));
  await pipe.run(filesystem({ bucketUrl: data }).pipe(readCsv()), TIED);
  expect(await column(pipe, 'SELECT [count(*), count(DISTINCT id)] FROM t')).toEqual([[22_002, 22_002]]);
});

test('rows are known again at a number past 2^53, whose stored form is a nearby one', async () => {
  for (const at of [1_700_000_000_123_456_768, 1_700_000_000_123_457_024]) {
    const { pipe } = memoryProject();
    await pipe.run([{ id: 1, at }], TIED);
    await pipe.run([{ id: 1, at }], TIED);
    expect(await column(pipe, 'SELECT id FROM t')).toEqual([1]);
  }
});

test("onChange: 'replace' loads again more files than it holds, and stops if one goes meanwhile", async () => {
  const { pipe, write, data } = memoryProject();
  for (const id of range(5100)) write(`a/${id}.txt`, '');
  const last = write('b/last.txt', '');
  write('a/0.txt', 'old');
  const load = (onFile: () => void = () => {}) => {
    const files = filesystem({ bucketUrl: data, fileGlob: '**/*', incremental: true, onChange: 'replace' });
    return pipe.run(
      files.filter(() => (onFile(), true)),
      { table: 't' },
    );
  };
  await load();
  write('a/0.txt', 'rewritten');
  const failure = await failureOf(load(() => rmSync(last, { force: true })));
  expect(failure.message).toContain('last.txt, which is gone');
  write('b/last.txt', '');
  await load();
  expect(await column(pipe, 'SELECT [count(*), sum(size)::INT] FROM t')).toEqual([[5101, 9]]);
});

test('files are copied once the paths of those that are read in place would take too much memory', async () => {
  const { pipe, write, data, workDir } = memoryProject({ memoryLimit: '256Mi' });
  const folder = range(4)
    .map(() => 'x'.repeat(200))
    .join('/');
  const first = await parquetOf('SELECT 1::BIGINT AS id');
  for (const id of range(700)) write(`${folder}/${id}.parquet`, first);
  write(`${folder}/last.parquet`, await parquetOf('SELECT 2::BIGINT AS id, 3::BIGINT AS more'));
  await pipe.extract(filesystem({ bucketUrl: data, fileGlob: '**/*' }).pipe(readParquet()), { table: 't' });
  expect(filesUnder(workDir, /\.parquet$/)).toHaveLength(1);
  await pipe.normalize();
  await pipe.load();
  expect(await column(pipe, 'SELECT [count(*), sum(id)::INT] FROM t')).toEqual([[701, 702]]);
});

test('more bad rows than fit in memory wait on disk for the first good one, and keep their order', async () => {
  const { pipe, write, data } = memoryProject({ memoryLimit: '256Mi' });
  const bad = range(1200).map((id) => `${id},${'x'.repeat(10_000)},extra`);
  write('a.csv', ['id,name', ...range(50).map((id) => `${id},good`), ...bad].join('\n'));
  await pipe.run(filesystem({ bucketUrl: data }).pipe(readCsv()), { table: 't', onBadRow: 'quarantine' });
  const lines = "SELECT regexp_extract(position, 'line (\\d+)', 1)::INT FROM _mr_quarantine ORDER BY _mr_id";
  expect(await column(pipe, lines)).toEqual(range(1200).map((id) => id + 52));
});
