import { filesystem, flow, readCsv, readJson, readJsonl, readParquet } from 'millrace';
import { appendFileSync } from 'node:fs';
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { readTables, rowsIn } from '../support/tables.js';
import { bucketOf, lines, parquetOf } from './support.js';

async function load(files: Record<string, string | Uint8Array>, reader: any, options = {}) {
  const { pipe, write, data } = memoryProject();
  for (const [name, content] of Object.entries(files)) write(name, content);
  await pipe.run(filesystem({ bucketUrl: data }).pipe(reader), { table: 't', ...options });
  return pipe;
}

test('a separator in one value of a single column', async () => {
  const pipe = await load({ 'a.csv': 'note\nfirst\nsecond\nred;green\n' }, readCsv());
  expect(await rowsIn(pipe, 't')).toEqual([{ note: 'first' }, { note: 'second' }, { note: 'red;green' }]);
});

test.each([
  [{}, 'DOUBLE', [2.75, 4]],
  [{ 'b.csv': 'qty\n0042\n' }, 'VARCHAR', ['0042', '2.75', '4']],
])('a late value sets the type of a CSV column, with %j', async (more, type, values) => {
  const pipe = await load({ 'a.csv': `qty\n${'4\n'.repeat(30_000)}2.75\n`, ...more }, readCsv());
  expect(await pipe.query('SELECT DISTINCT qty, typeof(qty) AS type FROM t ORDER BY qty')).toEqual(
    values.map((qty) => ({ qty, type })),
  );
});

test('late values and a late key in JSONL', async () => {
  const pipe = await load(
    { 'a.jsonl': `${'{"n":3}\n'.repeat(30_000)}{"n":0.25}\n{"n":true}\n{"late":"x"}\n` },
    readJsonl(),
  );
  expect(
    await pipe.query('SELECT n, n__v_bool AS flag, late, count(*) AS rows FROM t GROUP BY ALL ORDER BY min(_mr_id)'),
  ).toEqual([
    { n: 3, flag: null, late: null, rows: 30_000 },
    { n: 0.25, flag: null, late: null, rows: 1 },
    { n: null, flag: true, late: null, rows: 1 },
    { n: null, flag: null, late: 'x', rows: 1 },
  ]);
});

test('spaces in a cell stay, and a row with a cell too many is bad', async () => {
  const files = { 'a.csv': 'sku,label\nA1, pad \nA2,x,y\n' };
  await expect(load(files, readCsv())).rejects.toMatchObject({
    code: 'BAD_ROW',
    message: expect.stringContaining('a.csv, line 3'),
  });
  const pipe = await load(files, readCsv(), { onBadRow: 'quarantine' });
  expect(await rowsIn(pipe, 't')).toEqual([{ sku: 'A1', label: ' pad ' }]);
  expect(await pipe.query('SELECT position FROM _mr_quarantine')).toEqual([
    { position: expect.stringContaining('a.csv, line 3') },
  ]);
});

test('a decimal comma in a semicolon file', async () => {
  expect(await rowsIn(await load({ 'a.csv': 'probe;temp\np1;21,5\n' }, readCsv()), 't')).toEqual([
    { probe: 'p1', temp: 21.5 },
  ]);
});

test.each([
  ['readJson', readJson],
  ['readJsonl', readJsonl],
])('%s keeps long integers beside a fraction', async (_, reader) => {
  const keys = Array.from({ length: 249 }, (_each, index) => `k${index}`);
  const pipe = await load(
    { 'a.json': `{"half":0.5,${keys.map((key) => `"${key}":9007199254740995`).join(',')}}` },
    reader(),
  );
  expect(await rowsIn(pipe, 't')).toEqual([
    { half: 0.5, ...Object.fromEntries(keys.map((key) => [key, 9007199254740995n])) },
  ]);
});

test.each([
  ['CSV', readCsv(), '\uFEFFsign,n\r\n€🌍,1\r\n'],
  ['JSONL', readJsonl(), '\uFEFF{"sign":"€🌍","n":1}\r\n'],
  ['JSON', readJson(), '\uFEFF[{"sign":"€🌍","n":1}]'],
])('%s in a stream cut at every byte', async (_, reader, text) => {
  for (const [content, chunkBytes] of [
    [text, 1],
    [text, 2],
    [text, 3],
    [text, 5],
    [gzipSync(text), 1],
  ] as const) {
    const rows: unknown[] = [];
    for await (const page of bucketOf({ a: content }, { chunkBytes }).files().pipe(reader)) rows.push(...page);
    expect(rows).toEqual([{ sign: '€🌍', n: 1 }]);
  }
});

test('a JSON array of 600 MB gives its first rows long before its end', async () => {
  const element = `{"text":"${'x'.repeat(988)}"},`;
  const megabyte = Buffer.from(element.repeat(1000));
  let sent = 0;
  async function* array() {
    yield Buffer.from('[');
    for (; sent < 600; sent++) yield megabyte;
    yield Buffer.from('{}]');
  }
  const file = {
    url: 's3://bucket/a.json',
    name: 'a.json',
    size: 600e6,
    modifiedAt: new Date(0),
    open: () => Readable.from(array(), { objectMode: false }),
  };
  let rows = 0;
  for await (const page of flow([file as any]).pipe(readJson())) {
    rows += page.length;
    expect(sent - rows / 1000).toBeLessThan(16);
    if (rows > 48_000) break;
  }
  expect(rows).toBeGreaterThan(48_000);
});

test('a glob that matches nothing leaves the table alone', async () => {
  const { pipe, write, data } = memoryProject();
  write('a.csv', 'id,v\n1,x\n');
  const replace = (fileGlob: string) =>
    pipe.run(filesystem({ bucketUrl: data, fileGlob }).pipe(readCsv()), { table: 't', writeDisposition: 'replace' });
  await replace('*.csv');
  await expect(replace('*.tsv')).rejects.toMatchObject({ code: 'NO_FILES', message: expect.stringContaining(data) });
  expect(await rowsIn(pipe, 't')).toEqual([{ id: 1, v: 'x' }]);
});

const FORMATS = [
  ['CSV', readCsv(), async () => gzipSync(`id,v\n${lines(2000, (id) => `${id},x`)}`)],
  ['JSONL', readJsonl(), async () => gzipSync(lines(2000, (id) => `{"id":${id}}`))],
  ['Parquet', readParquet(), () => parquetOf('FROM range(2000) t(id)')],
] as const;

test.each(FORMATS)(
  'a truncated %s file is named, on disk and in a bucket, and nothing commits',
  async (_, reader, make) => {
    const { pipe, write, data, folder } = memoryProject();
    const whole = await make();
    const files = { a: whole, 'b.cut': whole.subarray(0, -6) };
    for (const [name, content] of Object.entries(files)) write(name, content);
    await expect(pipe.run(filesystem({ bucketUrl: data }).pipe(reader), { table: 't' })).rejects.toMatchObject({
      code: 'FILE_UNREADABLE',
      message: expect.stringContaining('b.cut'),
    });
    const error = await pipe.run(bucketOf(files).files().pipe(reader), { table: 't' }).catch((thrown) => thrown);
    expect(error).toMatchObject({ code: 'FILE_UNREADABLE', message: expect.stringContaining('s3://bucket/b.cut') });
    expect(error.message).not.toContain(folder);
    expect(await readTables(pipe)).toEqual({});
  },
);

test.each(FORMATS)(
  'a %s file that changes after it was listed is named, and nothing commits',
  async (_, reader, make) => {
    const { pipe, write, data } = memoryProject();
    const content = await make();
    write('a', content);
    const path = write('b.live', content);
    const grow = () => (appendFileSync(path, content), true);
    const run = pipe.run(filesystem({ bucketUrl: data }).filter(grow).pipe(reader), { table: 't' });
    await expect(run).rejects.toMatchObject({ code: 'FILE_CHANGED', message: expect.stringContaining('b.live') });
    expect(await readTables(pipe)).toEqual({});
  },
);
