import { filesystem, readCsv, readParquet } from 'millrace';
import { createHash } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { loadByStages } from '../support/stages.js';
import { bucketOf, bytesUnder, lines, parquetOf } from './support.js';

const LIMIT = 2 ** 20;
const noise = (seed: number, length = 150) =>
  createHash('shake256', { outputLength: length }).update(String(seed)).digest('base64');
const COUNTS =
  'SELECT count(*) AS rows, count(DISTINCT id) AS ids, list(id ORDER BY _mr_id) = list(id ORDER BY id) AS ordered FROM t';

/** Loads a bucket under a small limit, and looks at the disk whenever bytes arrive. */
async function loadWithin(files: Record<string, string | Uint8Array>, reader: any, options = {}) {
  const { pipe, workDir } = memoryProject({ storageLimit: LIMIT });
  let peak = 0;
  const bucket = bucketOf(files, { onChunk: () => (peak = Math.max(peak, bytesUnder(workDir))) });
  const report = await pipe.run(bucket.files().pipe(reader).parallelize(), { table: 't', ...options });
  expect(Math.max(peak, report.peakStorageBytes)).toBeLessThanOrEqual(LIMIT);
  expect(bucket.traffic.open).toBe(0);
  return { pipe, downloads: bucket.traffic.bytes / bucket.size };
}

test.each([
  ['CSV', readCsv({ fileColumn: 'file' }), async () => 'id,v\n1,x\n2,y\n'],
  ['Parquet', readParquet({ fileColumn: 'file' }), () => parquetOf("FROM (VALUES (1, 'x'), (2, 'y')) t(id, v)")],
])('remote %s that fits is downloaded once, and stays in DuckDB', async (_, reader, make) => {
  const content = await make();
  const bucket = bucketOf({ a: content, b: content });
  const { tables, rowsInDuckDB } = await loadByStages(bucket.files().pipe(reader), {}, { storageLimit: LIMIT });
  expect(tables.t.rows.map(({ id, file }) => `${file} ${id}`)).toEqual(
    ['a 1', 'a 2', 'b 1', 'b 2'].map((end) => `s3://bucket/${end}`),
  );
  expect([rowsInDuckDB, bucket.traffic.bytes]).toEqual([4, bucket.size]);
});

test('a bucket of CSV larger than the limit is typed by every value, in two downloads', async () => {
  const rowOf = (id: number) =>
    id === 0
      ? '0,9007199254740995,7,13/01/2025,1,x'
      : id === 5999
        ? '5999,0.5,2.75,01/02/2025,007,x'
        : `${id},1,2,01/02/2025,3,${noise(id)}`;
  const files = Array.from({ length: 10 }, (_, file) => [
    `${file}.csv`,
    `id,exact,qty,day,code,noise\n${lines(600, (row) => rowOf(file * 600 + row))}`,
  ]);
  const { pipe, downloads } = await loadWithin(Object.fromEntries(files), readCsv());
  expect(await pipe.query(COUNTS)).toEqual([{ rows: 6000, ids: 6000, ordered: true }]);
  expect(await pipe.query('SELECT exact, qty, day, code FROM t WHERE id IN (0, 5999) ORDER BY id')).toEqual([
    { exact: '9007199254740995.0', qty: 7, day: '2025-01-13', code: '1' },
    { exact: '0.5', qty: 2.75, day: '2025-02-01', code: '007' },
  ]);
  expect(downloads).toBe(2);
});

test('one gzipped CSV file larger than the limit, whose bad row is set aside once', async () => {
  const rowOf = (id: number) => `${id},"${noise(id, 1500)}\r\n""é"""${id === 400 ? ',extra' : ''}\r`;
  const { pipe, downloads } = await loadWithin(
    { 'a.csv.gz': gzipSync(`id,noise\r\n${lines(750, rowOf)}`) },
    readCsv(),
    { onBadRow: 'quarantine' },
  );
  expect(await pipe.query(COUNTS)).toEqual([{ rows: 749, ids: 749, ordered: true }]);
  expect(await pipe.query('SELECT noise FROM t WHERE id = 749')).toEqual([{ noise: `${noise(749, 1500)}\r\n"é"` }]);
  expect(await pipe.query('SELECT position FROM _mr_quarantine')).toEqual([
    { position: 's3://bucket/a.csv.gz, line 802' },
  ]);
  expect(downloads).toBeLessThan(2.5);
});

test('a local file that needs a clean copy may be larger than the limit too', async () => {
  const { pipe, write, data } = memoryProject({ storageLimit: LIMIT });
  write('a.csv', Buffer.from(`id,noise\n${lines(600, (id) => `${id},é${noise(id, 1500)}`)}`, 'latin1'));
  const { peakStorageBytes } = await pipe.run(
    filesystem({ bucketUrl: data }).pipe(readCsv({ encoding: 'windows-1252' })),
    { table: 't' },
  );
  expect(await pipe.query(`${COUNTS} WHERE starts_with(noise, 'é')`)).toEqual([{ rows: 600, ids: 600, ordered: true }]);
  expect(peakStorageBytes).toBeLessThanOrEqual(LIMIT);
});

const WIDE =
  "SELECT i AS id, sha256(i::VARCHAR) || sha256((-i)::VARCHAR) AS hash, {day: 'd' || i % 3} AS info FROM range(20480) t(i)";

test('only the footer and the wanted columns of Parquet are fetched', async () => {
  const bucket = bucketOf({ 'a.parquet': await parquetOf(WIDE, ', ROW_GROUP_SIZE 4096') });
  const rows: unknown[] = [];
  for await (const page of bucket.files().pipe(readParquet({ columns: ['info', 'id'] }))) rows.push(...page);
  expect(rows).toEqual(Array.from({ length: 20_480 }, (_, id) => ({ id, info: { day: `d${id % 3}` } })));
  expect(bucket.traffic.bytes).toBeLessThan(bucket.size / 10);
});

test('Parquet larger than the limit comes by row groups, once, and its rows keep their numbers', async () => {
  const files = {
    'a.parquet': await parquetOf(
      'SELECT i AS id, if(i <> 20000, md5(i::VARCHAR) || md5((-i)::VARCHAR), NULL) AS hash FROM range(20480) t(i)',
      ', ROW_GROUP_SIZE 2048',
    ),
  };
  const { pipe, downloads } = await loadWithin(files, readParquet(), {
    columns: { hash: { nullable: false } },
    onBadRow: 'quarantine',
  });
  expect(files['a.parquet'].length).toBeGreaterThan(LIMIT);
  expect(await pipe.query(`${COUNTS} WHERE starts_with(hash, md5(id::VARCHAR))`)).toEqual([
    { rows: 20_479, ids: 20_479, ordered: true },
  ]);
  expect(await pipe.query('SELECT position FROM _mr_quarantine')).toEqual([
    { position: 's3://bucket/a.parquet, row 20001' },
  ]);
  expect(downloads).toBeLessThan(1.1);
});

test('a row group that cannot fit is refused before it is fetched', async () => {
  const bucket = bucketOf({ 'a.parquet': await parquetOf(WIDE) });
  const run = memoryProject({ storageLimit: LIMIT }).pipe.run(bucket.files().pipe(readParquet()), { table: 't' });
  await expect(run).rejects.toMatchObject({
    code: 'LIMIT_EXCEEDED',
    message: expect.stringMatching(/row group of s3:\/\/bucket\/a\.parquet.*"storageLimit"/),
  });
  expect(bucket.traffic.bytes).toBeLessThan(bucket.size / 10);
});
