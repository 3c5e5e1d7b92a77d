import { copyFiles, filesystem, readCsv, readJsonl, readParquet } from 'millrace';
import { randomBytes, randomUUID } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import { expect, onTestFinished, test } from 'vitest';
import { lines, parquetOf } from '../../files/support.js';
import { memoryProject } from '../../support/project.js';
import { readTables, rowsIn } from '../../support/tables.js';
import { startProxy } from '../support/proxy.mjs';
import { server } from '../support/servers.mjs';

const { port, bucket, credentials } = server('minio');

/** A new folder in the bucket, which is read through a proxy. */
async function uploaded(files: Record<string, string | Uint8Array>) {
  const bucketUrl = `s3://${bucket}/${randomUUID()}`;
  const upload = async (more: typeof files) => {
    const { write, data } = memoryProject();
    for (const [name, content] of Object.entries(more)) write(name, content);
    await copyFiles(filesystem({ bucketUrl: data }), bucketUrl, { credentials });
  };
  await upload(files);
  const proxy = await startProxy(port);
  onTestFinished(() => proxy.close());
  return {
    bucketUrl,
    proxy,
    upload,
    listing: filesystem({ bucketUrl, credentials: { ...credentials, endpoint: proxy.url } }),
  };
}

test.each([
  ['CSV', readCsv, async () => 'probe;temp\np1;21,5\n'],
  ['gzipped JSONL', readJsonl, async () => gzipSync('{"probe":"p1","temp":21.5}\n')],
  ['Parquet', readParquet, () => parquetOf("SELECT 'p1' AS probe, 21.5::DOUBLE AS temp")],
])('%s loads from a bucket, and its rows name their URL', async (_, reader: any, make) => {
  const names = ['a [1] é%20#', 'b'];
  const content = await make();
  const { listing, bucketUrl } = await uploaded(Object.fromEntries(names.map((name) => [name, content])));
  const { pipe } = memoryProject();
  await pipe.run(listing.pipe(reader({ fileColumn: 'file' })).parallelize(), { table: 't' });
  expect(await rowsIn(pipe, 't')).toEqual(
    names.map((name) => ({ probe: 'p1', temp: 21.5, file: `${bucketUrl}/${name}` })),
  );
});

test('a CSV file larger than storageLimit loads, over a connection that is cut', async () => {
  const { listing, proxy } = await uploaded({
    'a.csv': `id,qty,noise\n${lines(2500, (id) => `${id},${id === 2499 ? 2.75 : 4},x${randomBytes(900).toString('hex')}`)}`,
  });
  proxy.cutAfter(1_000_000);
  const { pipe } = memoryProject({ storageLimit: '4Mi' });
  const { peakStorageBytes } = await pipe.run(listing.pipe(readCsv()), { table: 't' });
  expect(await pipe.query('SELECT count(*) AS rows, count(DISTINCT id) AS ids, min(qty) AS qty FROM t')).toEqual([
    { rows: 2500, ids: 2500, qty: 2.75 },
  ]);
  expect(peakStorageBytes).toBeLessThanOrEqual(4 * 2 ** 20);
  expect(proxy.counts.faults).toBe(1);
});

test('Parquet columns that are not asked for stay in the bucket', async () => {
  const content = await parquetOf(
    'SELECT i AS id, sha256(i::VARCHAR) AS hash FROM range(40000) t(i)',
    ', ROW_GROUP_SIZE 8192',
  );
  const { listing, proxy } = await uploaded({ 'a.parquet': content });
  const { pipe } = memoryProject();
  await pipe.run(listing.pipe(readParquet({ columns: ['id'] })), { table: 't' });
  expect(await pipe.query('SELECT count(DISTINCT id) AS ids, max(id) AS last FROM t')).toEqual([
    { ids: 40_000, last: 39_999 },
  ]);
  expect(proxy.counts.down).toBeLessThan(content.length / 5);
});

test('an object that is replaced after the listing is named, and nothing commits', async () => {
  const { listing, upload, bucketUrl } = await uploaded({ 'a.csv': 'id,v\n1,x\n' });
  const { pipe } = memoryProject();
  const replace = () => upload({ 'a.csv': 'id,v\n2,y\n' }).then(() => true);
  const run = pipe.run(listing.filter(replace).pipe(readCsv()), { table: 't' });
  await expect(run).rejects.toMatchObject({
    code: 'FILE_CHANGED',
    message: expect.stringContaining(`${bucketUrl}/a.csv`),
  });
  expect(await readTables(pipe)).toEqual({});
});
