import { flow, readCsv, readJson, readJsonl, readParquet } from 'millrace';
import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { bucketOf, parquetOf } from './support.js';

const LIMITS = { maxRowBytes: 100_000, maxColumns: 20, maxNestingDepth: 5, maxTables: 3 };
const many = (count: number, textOf: (index: number) => string) =>
  Array.from({ length: count }, (_, index) => textOf(index)).join(',');
const refusal = (setting: string) => ({ code: 'LIMIT_EXCEEDED', message: expect.stringContaining(setting) });

test.each([
  ['maxRowBytes', 'a CSV header', readCsv(), '', 'x'],
  ['maxRowBytes', 'a CSV row', readCsv(), `a,b\n${'1,2\n'.repeat(9000)}`, 'x'],
  ['maxRowBytes', 'a CSV quote', readCsv(), `a,b\n${'1,2\n'.repeat(9000)}1,"`, '1,2\n'],
  ['maxColumns', 'a CSV header', readCsv(), `${many(21, (at) => `k${at}`)}\n`, `${many(21, String)}\n`],
  ['maxRowBytes', 'a JSONL line', readJsonl(), '{"a":"', 'x'],
  ['maxColumns', 'JSONL keys', readJsonl(), '', `{${many(21, (at) => `"k${at}":1`)}}\n`],
  ['maxNestingDepth', 'JSONL objects', readJsonl(), '', `${'{"a":'.repeat(7)}1${'}'.repeat(7)}\n`],
  ['maxTables', 'JSONL lists', readJsonl(), '', `{${many(4, (at) => `"k${at}":[1]`)}}\n`],
  ['maxRowBytes', 'a JSON element', readJson(), '["', 'x'],
  ['maxNestingDepth', 'JSON lists', readJson(), '', '['],
])('%s refuses %s near the start of a terabyte', async (setting, _, reader, head, filler) => {
  const start = Buffer.from(head + filler.repeat(Math.ceil(2 ** 20 / filler.length)));
  const more = start.subarray(head.length);
  let sent = 0;
  function* send(range?: { start: number; end: number }) {
    if (range) return yield start.subarray(range.start, range.end);
    for (yield start; ; sent += more.length) yield more;
  }
  const file: any = {
    url: 's3://bucket/a',
    name: 'a',
    size: 2 ** 40,
    open: (range?: any) => Readable.from(send(range), { objectMode: false }),
  };
  await expect(
    memoryProject({ ...LIMITS, memoryLimit: '256Mi' }).pipe.run(flow([file]).pipe(reader), { table: 't' }),
  ).rejects.toMatchObject(refusal(setting));
  expect(sent).toBeLessThan(16 * 2 ** 20);
});

test.each([
  ['maxColumns', many(21, (at) => `1 AS k${at}`)],
  ['maxNestingDepth', `${'{a:'.repeat(7)}1${'}'.repeat(7)} AS deep`],
  ['maxTables', many(4, (at) => `[1] AS k${at}`)],
])('%s refuses a Parquet file', async (setting, columns) => {
  const { files } = bucketOf({ 'a.parquet': await parquetOf(`SELECT ${columns}`) });
  await expect(memoryProject(LIMITS).pipe.run(files().pipe(readParquet()), { table: 't' })).rejects.toMatchObject(
    refusal(setting),
  );
});
