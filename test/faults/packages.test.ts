import { defineResource, duckdb, filesystem, readCsv } from 'millrace';
import { readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { memoryProject, project } from '../support/project.js';
import { column, failingCommits, failureOf, idsIn, packagesIn, rowsOf } from './support.js';

const withCursor = { table: 't', incremental: { cursor: 'id' } } as const;

/** One pipeline on two machines. */
function machines() {
  const { pipe, open, folder, workDir } = memoryProject();
  return { here: pipe, there: open({ workDir: join(folder, 'there') }), workDir };
}

function moveClock(days: number) {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + days * 86_400_000, shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
}

test('a run finishes an extracted package before it extracts', async () => {
  const { pipe } = memoryProject();
  const { loadIds } = await pipe.extract(rowsOf(1, 2), withCursor);
  const found: unknown[] = [];
  const report = await pipe.run(
    defineResource({ name: 't', ...withCursor }, async ({ incremental }) => {
      found.push(incremental.startValue, await idsIn(pipe));
      return rowsOf(2, 3);
    }),
  );
  expect(found).toEqual([2, [1, 2]]);
  expect(report).toMatchObject({ loadIds: [loadIds[0], expect.any(String)], tables: { t: { rows: 3 } } });
});

describe('extracting twice before loading', () => {
  test('carries on from the waiting cursor and schema', async () => {
    const { pipe } = memoryProject();
    await pipe.extract([{ id: 1, v: 1 }], withCursor);
    await pipe.extract(
      [
        { id: 1, v: 1 },
        { id: 2, v: 2.5 },
        { id: 3, v: 'x' },
      ],
      withCursor,
    );
    await pipe.normalize();
    await pipe.load();
    expect(await column(pipe, 'SELECT coalesce(v__v_text, CAST(v AS VARCHAR)) FROM t ORDER BY id')).toEqual([
      '1.0',
      '2.5',
      'x',
    ]);
  });

  test.each([1, 2])('keeps a change of type between the packages, with %i calls of normalize()', async (calls) => {
    const { pipe } = memoryProject();
    const declared = { table: 't', columns: { id: { type: 'text' } } } as const;
    await pipe.run(rowsOf(1), { table: 't' });
    await pipe.extract(rowsOf(2), declared);
    if (calls === 2) await pipe.normalize();
    await pipe.extract([{ id: 'three' }], declared);
    await pipe.normalize();
    await pipe.load();
    expect(await idsIn(pipe)).toEqual(['1', '2', 'three']);
  });
});

describe('a package that can never load', () => {
  const damages = {
    'a file cut short': (folder: string) =>
      truncateSync(
        join(
          folder,
          readdirSync(folder).find((name) => name.endsWith('.parquet'))!,
        ),
        10,
      ),
    'no manifest': (folder: string) => rmSync(join(folder, 'manifest.json')),
    'an empty manifest': (folder: string) => truncateSync(join(folder, 'manifest.json')),
  };

  test.each(Object.entries(damages))('with %s is set aside, and its rows are extracted again', async (_, damage) => {
    const { pipe, workDir } = memoryProject();
    const [loadId] = (await pipe.extract(rowsOf(1), withCursor)).loadIds;
    await pipe.extract(rowsOf(1, 2), withCursor);
    damage(packagesIn(workDir, 'extracted')[0]);
    const error = await failureOf(pipe.run(rowsOf(1, 2, 3), withCursor));
    expect(error.code).toBe('PACKAGE_UNUSABLE');
    expect(error.message).toContain(`"millrace retry ${loadId}", or delete it with "millrace drop --load ${loadId}"`);
    expect(await idsIn(pipe)).toEqual([1, 2, 3]);
    expect(packagesIn(workDir, 'failed').map((folder) => basename(folder))).toEqual([loadId]);
    expect((await pipe.run(rowsOf(4), withCursor)).warnings).toMatchObject([
      { message: expect.stringContaining(`millrace retry ${loadId}`) },
    ]);
  });

  test('does not hold up extract() either', async () => {
    const { pipe, workDir } = memoryProject();
    await pipe.extract(rowsOf(1), withCursor);
    damages['no manifest'](packagesIn(workDir, 'extracted')[0]);
    await failureOf(pipe.extract(rowsOf(1, 2), withCursor));
    await pipe.extract(rowsOf(1, 2, 3), withCursor);
    await pipe.run([]);
    expect(await idsIn(pipe)).toEqual([1, 2, 3]);
  });

  test('because a file that it refers to has changed loads the file as it is now', async () => {
    const { pipe, write, data } = memoryProject();
    const files = () => filesystem({ bucketUrl: data, fileGlob: '*.csv' }).pipe(readCsv());
    write('a.csv', 'id\n1\n');
    await pipe.extract(files(), { table: 't' });
    write('a.csv', 'id\n2\n3\n');
    expect(await failureOf(pipe.run(files(), { table: 't' }))).toMatchObject({
      code: 'FILE_CHANGED',
      message: expect.stringContaining('a.csv'),
    });
    expect(await idsIn(pipe)).toEqual([2, 3]);
  });

  test('does not stop the other resources of its run', async () => {
    const { destination, failNext } = failingCommits(duckdb(':memory:'));
    const { pipe } = project({ destination });
    failNext({ when: 'while publishing' });
    const { report } = await failureOf(
      pipe.run(['first', 't'].map((name) => defineResource({ name }, () => rowsOf(1)))),
    );
    expect(report!.resources).toMatchObject({ first: { status: 'failed' }, t: { status: 'loaded' } });
    expect(await idsIn(pipe)).toEqual([1]);
  });
});

describe('a package that waited while another machine ran', () => {
  test('is discarded when the cursor has moved', async () => {
    const { here, there } = machines();
    await here.extract(rowsOf(1, 2), withCursor);
    await there.run(rowsOf(1, 2, 3), withCursor);
    expect((await here.run(rowsOf(1, 2, 3, 4), withCursor)).warnings[0].message).toContain('was discarded');
    expect(await idsIn(here)).toEqual([1, 2, 3, 4]);
  });

  test('does not turn a merged row back, though it moved no cursor itself', async () => {
    const { here, there } = machines();
    const options = { table: 't', writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'at' } } as const;
    await here.run([{ id: 1, at: 1 }], options);
    await here.extract([{ id: 1, at: 1 }], options);
    await there.run(
      [
        { id: 1, at: 2 },
        { id: 2, at: 3 },
      ],
      options,
    );
    await here.run(
      [
        { id: 1, at: 2 },
        { id: 2, at: 3 },
      ],
      options,
    );
    expect(await column(here, 'SELECT "at" FROM t ORDER BY id')).toEqual([2, 3]);
  });

  test.each(['replace', 'scd2'] as const)(
    'does not bring an older snapshot back under %s',
    async (writeDisposition) => {
      const { here, there } = machines();
      await here.extract(rowsOf(1), { table: 't', writeDisposition });
      await there.run(rowsOf(2), { table: 't', writeDisposition });
      await here.run([]);
      expect(await idsIn(here)).toEqual([2]);
    },
  );

  test('loads its rows and leaves the cursor, when it is a backfill with an endValue', async () => {
    const { here, there } = machines();
    await here.extract(rowsOf(1), { table: 't', incremental: { cursor: 'id', initialValue: 0, endValue: 5 } });
    await there.run(rowsOf(5, 6), withCursor);
    await here.run(rowsOf(5, 6, 7), withCursor);
    expect(await idsIn(here)).toEqual([1, 5, 6, 7]);
  });

  test('takes the cursor away with the rows, when it is a refresh', async () => {
    const { here, there } = machines();
    await here.run(rowsOf(1), { table: 't' });
    await here.extract(rowsOf(), { ...withCursor, refresh: true });
    await there.run(rowsOf(2, 3), withCursor);
    await here.run(rowsOf(2, 3), withCursor);
    expect(await idsIn(here)).toEqual([2, 3]);
  });

  test('loads when it is a plain append, unless its idempotencyKey has committed', async () => {
    const { here, there } = machines();
    await here.extract(rowsOf(1), { table: 't' });
    await here.extract(rowsOf(2), { table: 't', idempotencyKey: 'k' });
    await there.run(rowsOf(2), { table: 't', idempotencyKey: 'k' });
    await here.run([]);
    expect(await idsIn(here)).toEqual([1, 2]);
  });
});

describe('idempotencyKey', () => {
  test('skips, without calling them, only the resources that have committed under it', async () => {
    const { pipe, open } = memoryProject();
    const first = vi.fn(() => rowsOf(1));
    const second = vi.fn(() => rowsOf(2)).mockImplementationOnce(() => JSON.parse('{'));
    const both = [defineResource({ name: 'a', table: 't' }, first), defineResource({ name: 'b', table: 't' }, second)];
    await failureOf(pipe.run(both, { idempotencyKey: 'monday' }));
    expect((await pipe.run(both, { idempotencyKey: 'monday' })).resources).toEqual({
      a: { status: 'skipped' },
      b: { status: 'loaded' },
    });
    expect(first).toHaveBeenCalledOnce();
    await pipe.run(both, { idempotencyKey: 'tuesday' });
    await open({ name: 'other' }).run(both, { idempotencyKey: 'monday' });
    expect(await idsIn(pipe)).toEqual([1, 1, 1, 2, 2, 2]);
  });

  test('counts a package that is still waiting', async () => {
    const { pipe } = memoryProject();
    for (const stage of ['extract', 'extract', 'run'] as const)
      await pipe[stage](rowsOf(1), { table: 't', idempotencyKey: 'k' });
    expect(await idsIn(pipe)).toEqual([1]);
  });
});

describe('retention', () => {
  test("prunes the pipeline's old load records, and never rows, cursors or another pipeline's records", async () => {
    const { pipe, open } = memoryProject({ retention: '7d' });
    await open({ name: 'other' }).run(rowsOf(1), { table: 'other' });
    await pipe.run(rowsOf(1), withCursor);
    moveClock(5);
    const kept = await pipe.run(rowsOf(1), { table: 'second' });
    moveClock(5);
    const last = await pipe.run(rowsOf(1, 2), withCursor);
    expect(await column(pipe, `SELECT load_id FROM _mr_loads WHERE pipeline = 'test' ORDER BY 1`)).toEqual([
      ...kept.loadIds,
      ...last.loadIds,
    ]);
    expect(await column(pipe, `SELECT count(*) FROM _mr_loads WHERE pipeline = 'other'`)).toEqual([1]);
    expect(await idsIn(pipe)).toEqual([1, 2]);
  });

  test('sets aside a package whose record may have been pruned', async () => {
    const { here, there } = machines();
    await here.extract(rowsOf(1), { table: 't' });
    moveClock(60);
    await there.run(rowsOf(2), { table: 't' });
    expect(await failureOf(here.run([]))).toMatchObject({
      code: 'PACKAGE_UNUSABLE',
      message: expect.stringContaining('"retention"'),
    });
    expect(await idsIn(here)).toEqual([2]);
  });
});

describe('a newer format is refused', () => {
  const TOO_NEW = { code: 'FORMAT_TOO_NEW', message: expect.stringContaining('Upgrade millrace') };

  test.each([
    ['dataset', 'UPDATE _mr_format SET version = 3'],
    ['state', `UPDATE _mr_state SET state = '{"formatVersion":3}'`],
  ])('in the %s', async (_, sql) => {
    const { pipe, file } = project();
    await pipe.run(rowsOf(1), withCursor);
    await runByHand(sql, file);
    for (const refresh of [false, true])
      expect(await failureOf(pipe.run(rowsOf(2), { ...withCursor, refresh }))).toMatchObject(TOO_NEW);
  });

  test('in a package, which stays for the version that can load it', async () => {
    const { pipe, workDir } = memoryProject();
    await pipe.extract(rowsOf(1), withCursor);
    const manifest = join(packagesIn(workDir, 'extracted')[0], 'manifest.json');
    const text = readFileSync(manifest, 'utf8');
    writeFileSync(manifest, '{"formatVersion":3}');
    for (const stage of ['run', 'extract'] as const)
      expect(await failureOf(pipe[stage](rowsOf(2), withCursor))).toMatchObject(TOO_NEW);
    writeFileSync(manifest, text);
    await pipe.run([]);
    expect(await idsIn(pipe)).toEqual([1]);
  });
});

// Last, since load ids never go back within a process.
test('a snapshot is not taken for older because the clock of the last load was ahead', async () => {
  const { pipe, file } = project();
  const options = { table: 't', writeDisposition: 'replace' } as const;
  await pipe.run(rowsOf(1), options);
  await runByHand(`UPDATE _mr_loads SET load_id = '${new Date().getUTCFullYear() + 4}' || load_id[5:]`, file);
  await pipe.extract(rowsOf(2), options);
  await pipe.run([]);
  expect(await idsIn(pipe)).toEqual([2]);
});
