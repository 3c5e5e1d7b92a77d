import { defineResource, duckdb, filesystem, pipeline, readCsv, readJsonl } from 'millrace';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { memoryProject, project, tempFolder } from '../support/project.js';
import { column, idsIn, range, rowsOf, startProgram } from './support.js';

test('decimals come back exactly', async () => {
  const { pipe } = memoryProject();
  const values = ['-0.0500', '12345678901234567890.1234'];
  await pipe.run(
    values.map((v) => ({ v })),
    { table: 't', columns: { v: { type: 'decimal', precision: 30, scale: 4 } } },
  );
  expect(await column(pipe, 'SELECT v FROM t ORDER BY v')).toEqual(values);
  expect(await column(pipe, 'SELECT DISTINCT typeof(v) FROM t')).toEqual(['DECIMAL(30,4)']);
});

test('times at the ends of the calendar come back exactly', async () => {
  const { pipe } = memoryProject();
  const row = { early: '1955-07-01T00:00:00.000001Z', late: '9999-12-31T23:59:59.999999Z', first: '0001-01-01' };
  await pipe.run([row], { table: 't' });
  expect(await pipe.query('SELECT early, late, "first", typeof(late) AS a, typeof("first") AS b FROM t')).toEqual([
    { ...row, a: 'TIMESTAMP WITH TIME ZONE', b: 'DATE' },
  ]);
});

test('integers at and past 64 bits come back exactly', async () => {
  const { pipe } = memoryProject();
  const row = { most: 2n ** 63n - 1n, least: -(2n ** 63n), beyond: -(2n ** 70n) };
  await pipe.run([row], { table: 't' });
  const [stored] = await pipe.query('SELECT most, least, beyond FROM t');
  expect(stored).toEqual({ ...row, beyond: String(row.beyond) });
});

test.each(['Pacific/Auckland', 'America/New_York'])(
  'dates and zoneless times are unchanged under TZ=%s',
  async (TZ) => {
    const { stdout, stderr } = await startProgram('times', project(), { env: { TZ } }).ended;
    expect(stderr).toBe('');
    expect(JSON.parse(stdout)).toEqual([
      { day: '2024-02-29', local: '2024-03-10T02:30:00', instant: '2024-03-10T07:30:00Z' },
    ]);
  },
);

const AWKWARD = `../../a'b"; DROP TABLE kept; -- $1 ?`;
const quoted = (name: string) => `"${name.replaceAll('"', '""')}"`;

test.each(['append', 'replace', 'merge', 'scd2'] as const)(
  'quotes, semicolons and ../ stay names under %s',
  async (writeDisposition) => {
    const folder = tempFolder();
    const home = join(folder, 'one', 'two', `it's "[a]*"; here`);
    const pipe = pipeline({
      name: AWKWARD,
      dataset: AWKWARD,
      destination: duckdb(join(home, `it's; a.duckdb`)),
      workDir: home,
      naming: 'direct',
      progress: false,
    });
    await pipe.run(rowsOf(1), { table: 'kept' });
    const rows = [{ [AWKWARD]: AWKWARD, n: 1, [`${AWKWARD}s`]: [AWKWARD] }];
    const resource = defineResource(
      { name: AWKWARD, writeDisposition, primaryKey: AWKWARD, mergeKey: AWKWARD, incremental: { cursor: 'n' } },
      () => rows,
    );
    for (const idempotencyKey of [AWKWARD, undefined]) await pipe.run(resource, { idempotencyKey });

    expect(await column(pipe, `SELECT ${quoted(AWKWARD)} FROM ${quoted(AWKWARD)}`)).toEqual([AWKWARD]);
    expect(await column(pipe, `SELECT value FROM ${quoted(`${AWKWARD}__${AWKWARD}s`)}`)).toEqual([AWKWARD]);
    expect(await idsIn(pipe, 'kept')).toEqual([1]);
    const outside = readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter(
      (path) => !join(folder, path).startsWith(home),
    );
    expect(outside).toEqual(['one', join('one', 'two')]);
  },
);

test('quotes and semicolons stay file names', async () => {
  const { pipe, write, data } = memoryProject();
  const name = `a..'); DROP TABLE t; --"[1]`;
  write(`${name}.csv`, 'id\n1\n');
  write(`${name}.jsonl`, '{"id":2}\n');
  await pipe.run(filesystem({ bucketUrl: data, fileGlob: '*.csv' }).pipe(readCsv()), { table: 't' });
  await pipe.run(filesystem({ bucketUrl: data, fileGlob: '*.jsonl' }).pipe(readJsonl()), { table: 't' });
  expect(await idsIn(pipe)).toEqual([1, 2]);
});

test('500,000 rows that raise one warning give one warning with a count', async () => {
  const { pipe } = memoryProject();
  const { warnings } = await pipe.run([{ n: 1 }, ...range(500_000).map(() => ({ n: 'many' }))], { table: 't' });
  expect(warnings).toEqual([{ resource: 't', message: expect.stringContaining('n__v_text'), count: 500_000 }]);
});
