// The kills themselves are in test/crash.
import { defineResource, duckdb } from 'millrace';
import { readdirSync, rmSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { memoryProject, project } from '../support/project.js';
import {
  beforeStatements,
  column,
  failingCommits,
  failureOf,
  idsIn,
  packagesIn,
  range,
  rowsOf,
  startProgram,
} from './support.js';

const withCursor = { table: 't', incremental: { cursor: 'id' } } as const;
const merging = { table: 't', writeDisposition: 'merge', primaryKey: 'id' } as const;

test('the cursor comes back from the destination when the working folder is gone', async () => {
  const { pipe, open, workDir } = project();
  await pipe.run(rowsOf(1, 2), withCursor);
  rmSync(workDir, { recursive: true });
  expect((await open().run(rowsOf(1, 2, 3), withCursor)).tables).toEqual({ t: { rows: 1 } });
  expect(await idsIn(pipe)).toEqual([1, 2, 3]);
});

test('two pipelines merge into one new table at once', async () => {
  const { pipe, open } = project();
  await Promise.all([
    pipe.run(rowsOf(...range(60)), merging),
    open({ name: 'other' }).run(rowsOf(...range(60, 40)), merging),
  ]);
  expect(await idsIn(pipe)).toEqual(range(100));
});

test('a reader sees 100 rows or 120 while they are replaced', async () => {
  const { pipe } = project({ loaderFileSize: 3 });
  const options = { table: 't', writeDisposition: 'replace' } as const;
  await pipe.run(rowsOf(...range(100)), options);
  const counts = new Set();
  const count = async () => counts.add((await column(pipe, 'SELECT count(*) FROM t'))[0]);
  // The first transaction is the load's.
  let transactions = 0;
  beforeStatements(
    (sql) => (transactions += Number(sql === 'BEGIN')) === 1 && /^(DELETE|INSERT|COMMIT)/.test(sql) && count(),
  );
  await pipe.run(rowsOf(...range(120)), options);
  expect([...counts]).toEqual([100]);
  expect([...(await count())]).toEqual([100, 120]);
});

test('a merge that fails after its delete leaves the old row, and a retry leaves no staging table', async () => {
  const { pipe } = project();
  await pipe.run([{ id: 1, v: 'old', tags: ['old'] }], merging);
  const content = () => pipe.query('SELECT v, value FROM t FULL JOIN t__tags ON _mr_root_id = t._mr_id');
  const between: unknown[] = [];
  beforeStatements(async (sql) => {
    if (between.length === 0 && /^INSERT INTO \S+"t" /.test(sql)) {
      between.push(await content());
      throw new Error('TransactionContext Error: planned conflict');
    }
    if (sql === 'BEGIN' && between.length === 1) between.push(await content());
  });
  await pipe.run([{ id: 1, v: 'new', tags: ['new'] }], merging);
  expect(between).toEqual([[{ v: 'old', value: 'old' }], [{ v: 'old', value: 'old' }]]);
  expect(await content()).toEqual([{ v: 'new', value: 'new' }]);
  expect(await column(pipe, 'SELECT table_name FROM duckdb_tables() ORDER BY 1')).toEqual([
    '_mr_format',
    '_mr_loads',
    '_mr_runs',
    '_mr_schemas',
    '_mr_seen',
    '_mr_state',
    't',
    't__tags',
  ]);
});

test.each([/^BEGIN/, /^ALTER/, /^INSERT INTO \S+"orders"/, /^INSERT INTO \S+"_mr_state"/, /^COMMIT/])(
  'a load that throws at %s names the table and changes nothing',
  async (statement) => {
    const { pipe } = memoryProject();
    const options = { ...withCursor, name: 'feed', table: 'orders' };
    await pipe.run(rowsOf(1), options);
    const mend = beforeStatements((sql) => statement.test(sql) && Promise.reject(new Error('planned')));
    const error = await failureOf(pipe.run([{ id: 2, added: true }], options));
    mend();
    expect(error).toMatchObject({
      name: 'PipelineError',
      code: 'DESTINATION_FAILED',
      message: expect.stringMatching(/"orders": planned\. /),
      cause: { message: 'planned' },
    });
    expect(await pipe.query('SELECT * EXCLUDE (_mr_id, _mr_load_id) FROM orders')).toEqual([{ id: 1 }]);
    await pipe.run(rowsOf(1, 2), options);
    expect(await idsIn(pipe, 'orders')).toEqual([1, 2]);
  },
);

describe('when no more can be written', () => {
  // 2 or 4 MiB, by the shell's block size.
  const limited = { launcher: ['sh', '-c', 'ulimit -f 4096 && exec "$0" "$@"', process.execPath] };

  test('to the working folder, the error is clear and the cursor has not moved', async () => {
    const place = project();
    await place.pipe.run(rowsOf(1), withCursor);
    const { code, stderr } = await startProgram('large', place, limited).ended;
    expect(stderr).toMatch(/The disk is full[^]*DISK_FULL/);
    expect(code).toBe(1);
    expect(packagesIn(place.workDir, 'extracting')).toEqual([]);
    await place.pipe.run(rowsOf(1, 2), withCursor);
    expect(await idsIn(place.pipe)).toEqual([1, 2]);
  });

  test('to the destination, the package waits for space', async () => {
    const place = project();
    await place.pipe.run(rowsOf(1), withCursor);
    await startProgram('extract large', place).ended;
    const { code, stderr } = await startProgram('only finish', place, limited).ended;
    expect(stderr).toMatch(/The disk is full.*The next run will finish load/);
    expect(code).toBe(1);
    expect(await idsIn(place.pipe)).toEqual([1]);
    expect(await column(place.pipe, `SELECT state ->> '$.cursor.values.*' FROM _mr_state`)).toEqual([['1']]);
    await place.pipe.run([]);
    expect(await idsIn(place.pipe)).toEqual(range(8001, 1));
  });
});

describe('transient errors', () => {
  test('are retried, also one that hid a commit', async () => {
    const { destination, failNext } = failingCommits(duckdb(':memory:'));
    const { pipe } = project({ destination });
    const attempts: number[] = [];
    pipe.events$.subscribe((event) => event.type === 'retry' && attempts.push(event.attempt));
    failNext({ when: 'while publishing', isTransient: true }, { when: 'after the commit', isTransient: true });
    await pipe.run(rowsOf(1), { table: 't' });
    expect(attempts).toEqual([1, 2]);
    expect(await idsIn(pipe)).toEqual([1]);
  });

  test('that last leave the package to the next run, and later resources behind it', async () => {
    const { destination, failNext } = failingCommits(duckdb(':memory:'));
    const { pipe } = project({ destination });
    failNext(...range(6).map(() => ({ when: 'before the commit', isTransient: true }) as const));
    const error = await failureOf(pipe.run(['t', 'later'].map((name) => defineResource({ name }, () => rowsOf(1)))));
    expect(error.message).toContain('The next run will finish load');
    expect(error.report!.warnings).toMatchObject([{ resource: 'later' }]);
    expect((await pipe.run([])).tables).toEqual({ t: { rows: 1 } });
  });

  test('stop being retried when the run is aborted', async () => {
    const { destination, failNext } = failingCommits(duckdb(':memory:'));
    const { pipe, workDir } = project({ destination });
    const stop = new AbortController();
    pipe.events$.subscribe((event) => event.type === 'retry' && stop.abort());
    failNext({ when: 'before the commit', isTransient: true });
    expect((await failureOf(pipe.run(rowsOf(1), { table: 't', signal: stop.signal }))).code).toBe('ABORTED');
    expect(packagesIn(workDir, 'normalized')).toHaveLength(1);
  });
});

test('an abort inside the transaction rolls it back, and the next run finishes the package', async () => {
  const { pipe, folder } = project();
  await pipe.run(rowsOf(1), withCursor);
  const stop = new AbortController();
  beforeStatements((sql) => /^INSERT INTO \S+"_mr_state"/.test(sql) && stop.abort());
  expect((await failureOf(pipe.run(rowsOf(2), { ...withCursor, signal: stop.signal }))).code).toBe('ABORTED');
  expect(await idsIn(pipe)).toEqual([1]);
  await pipe.run([]);
  expect(await idsIn(pipe)).toEqual([1, 2]);
  expect(readdirSync(folder).sort()).toEqual(['test.duckdb', 'work']);
});
