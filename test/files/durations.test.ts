import * as arrow from 'apache-arrow';
import { defineResource, defineSource, filesystem, readParquet } from 'millrace';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { readTables, rowsIn } from '../support/tables.js';
import { bucketOf, parquetOf } from './support.js';

const [SECONDS, MILLIS, MICROS, NANOS] = [0, 1, 2, 3].map((unit) => new arrow.Duration(unit));
const toFields = (types) => Object.entries<any>(types).map(([name, type]) => new arrow.Field(name, type, true));
const struct = (types) => new arrow.Struct(toFields(types));
const list = (item) => new arrow.List(toFields({ item })[0]!);
const map = (value) => new arrow.Map_(toFields({ entries: struct({ key: new arrow.Utf8(), value }) })[0] as any);

/** A file as Arrow's writers make it: plain integers, and their own schema in the footer. */
function withArrowSchema(query: string, types: object) {
  const writer = new arrow.RecordBatchStreamWriter();
  writer.reset(undefined, new arrow.Schema(toFields(types)));
  const schema = Buffer.from(writer.finish().toUint8Array(true)).toString('base64');
  return parquetOf(query, `, KV_METADATA {'ARROW:schema': '${schema}'}`);
}

const took = (count: bigint | number, type) => withArrowSchema(`SELECT (${count})::BIGINT AS took`, { took: type });

const NESTED_SQL = `SELECT 7::BIGINT AS id, {n: 1::BIGINT, wait: 1500::BIGINT} AS job, [[2::BIGINT, NULL]] AS laps,
  [{wait: 3::BIGINT}] AS steps, MAP {'a': 4::BIGINT} AS named`;
const NESTED_TYPES = {
  id: new arrow.Int64(),
  job: struct({ n: new arrow.Int64(), wait: MILLIS }),
  laps: list(list(SECONDS)),
  steps: list(struct({ wait: MICROS })),
  named: map(NANOS),
};

const ROUTES = {
  directly: (files) => files.pipe(readParquet()),
  'as rows': (files) => files.pipe(readParquet()).map((row) => row),
  'as Arrow': (files) => files.pipe(readParquet({ arrow: true })).filter(() => true),
};

test.each(Object.entries(ROUTES))('durations of every unit load %s as exact seconds', async (_route, read) => {
  const { pipe } = memoryProject();
  const { files } = bucketOf({
    a: await took(2n ** 63n - 1n, SECONDS),
    b: await took(90_500, MILLIS),
    c: await took(-1, MICROS),
    d: await took(2n ** 63n - 1n, NANOS),
  });
  await pipe.run(read(files()), { table: 't' });
  expect((await rowsIn(pipe, 't')).map((row) => row.took)).toEqual([
    '9223372036854775807.000000000',
    '90.500000000',
    '-0.000001000',
    '9223372036.854775807',
  ]);

  const nested = bucketOf({ a: await withArrowSchema(NESTED_SQL, NESTED_TYPES) });
  for (let run = 0; run < 2; run++) await pipe.run(read(nested.files()), { table: 'n' });
  expect(await readTables(pipe)).toMatchObject({
    n: { rows: { 1: { id: 7, job__n: 1, job__wait: '1.500000000', named: { a: '0.000000004' } } } },
    n__laps__list: { rows: { 0: { value: '2.000000000' }, 1: { value: null } } },
    n__steps: { rows: { 0: { wait: '0.000003000' } } },
  });
});

test('a remote file that is read in part keeps its units', async () => {
  const query = 'SELECT 5::BIGINT AS took, md5(i::TEXT) AS filler FROM range(3000) t(i)';
  const bucket = bucketOf({ a: await withArrowSchema(query, { took: MILLIS, filler: new arrow.Utf8() }) });
  const { pipe } = memoryProject();
  await pipe.run(bucket.files().pipe(readParquet({ columns: ['took'] })), { table: 't' });
  expect(await pipe.query('SELECT DISTINCT took FROM t')).toEqual([{ took: '0.005000000' }]);
  expect(bucket.traffic.bytes).toBeLessThan(bucket.size);
});

test.each([
  ['job', 'job.wait', { job: { wait: 1500 } }],
  ['laps', 'laps', { laps: [[2]] }],
  ['steps', 'steps.wait', { steps: [{ wait: 3 }] }],
])('a stored bare number in %s stops the run until a refresh', async (column, path, storedRow) => {
  const { pipe, write, data } = memoryProject();
  await pipe.run([{ id: 1, ...storedRow }], { table: 't' });
  write('a', await withArrowSchema(NESTED_SQL, NESTED_TYPES));
  const load = (columns?, refresh = false) =>
    pipe.run(filesystem({ bucketUrl: data }).pipe(readParquet({ columns })), { table: 't', refresh });
  await expect(load()).rejects.toThrow(`"${path}" is a duration, which loads as seconds`);
  await load(Object.keys(NESTED_TYPES).filter((name) => name !== column));
  await load(undefined, true);
  await load();
  expect((await rowsIn(pipe, 't')).map((row) => row.job__wait)).toEqual(['1.500000000', '1.500000000']);
});

test('code is stopped if it may have stored bare numbers under another name', async () => {
  const { pipe } = memoryProject();
  const { files } = bucketOf({ a: await took(2000, MILLIS) });
  const load = (table: string, name: string) =>
    pipe.run(
      files()
        .pipe(readParquet())
        .map((row) => ({ [name]: Number(row.took) })),
      { table, columns: { took: { type: 'double' } } },
    );
  await pipe.run([{ renamed: 2000 }], { table: 'old' });
  await expect(load('old', 'renamed')).rejects.toThrow('another unit');
  for (let run = 0; run < 2; run++) await load('fresh', 'took');
  expect(await rowsIn(pipe, 'fresh')).toEqual([{ took: 2 }, { took: 2 }]);
});

test('files with and without a unit do not share a column, in one run or in two', async () => {
  const { pipe } = memoryProject();
  const [bare, timed] = [await parquetOf('SELECT 5::BIGINT AS took'), await took(5, MILLIS)];
  const load = (files) => pipe.run(bucketOf(files).files().pipe(readParquet()), { table: 't' });
  await expect(load({ bare, timed })).rejects.toThrow('a bare number of unknown unit');
  await load({ timed });
  await expect(load({ bare })).rejects.toThrow('a bare number of unknown unit');
  expect(await rowsIn(pipe, 't')).toEqual([{ took: '0.005000000' }]);
});

test('a bare number is remembered from call to call, and under another name', async () => {
  const { pipe } = memoryProject();
  const contents = { bare: await parquetOf('SELECT 5::BIGINT AS took'), timed: await took(5, MILLIS) };
  const read = (name: string) => bucketOf({ a: contents[name] }).files().pipe(readParquet());
  const names = defineResource({ name: 'names' }, () => [{ name: 'bare' }, { name: 'timed' }]);
  const laps = defineResource({ name: 'laps', from: 'names' }, ({ name }: any) => read(name));
  await expect(pipe.run(defineSource({ name: 'race' }, [names, laps]))).rejects.toThrow('unknown unit');

  const loadRenamed = (name: string) =>
    pipe.run(
      read(name).map((row) => ({ n: Number(row.took) })),
      { table: 't' },
    );
  await loadRenamed('bare');
  await expect(loadRenamed('timed')).rejects.toThrow('unknown unit');
});

test('an Arrow schema that is damaged, or does not fit the file, gives no wrong unit', async () => {
  const { pipe } = memoryProject();
  const load = (table: string, a: Buffer) => pipe.run(bucketOf({ a }).files().pipe(readParquet()), { table });
  const damaged = (query: string) => parquetOf(query, `, KV_METADATA {'ARROW:schema': 'abcd'}`);
  await expect(load('damaged', await damaged('SELECT 5::BIGINT AS took'))).rejects.toThrow('is damaged');
  await load('damaged', await damaged('SELECT 5::INTEGER AS took'));
  await load('retyped', await withArrowSchema(`SELECT '5 ms' AS took`, { took: MILLIS }));
  expect(await rowsIn(pipe, 'retyped')).toEqual([{ took: '5 ms' }]);
  const reshaped = await withArrowSchema('SELECT {n: 1::BIGINT} AS job', { job: NESTED_TYPES.job });
  await expect(load('reshaped', reshaped)).rejects.toThrow('does not fit it');
});
