// Tables that something other than the one pipeline also touches.
import { duckdb } from 'millrace';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { runByHand } from '../support/by-hand.js';
import { memoryProject, project, tempFolder } from '../support/project.js';
import { column, failureOf, idsIn, range, rowsOf } from './support.js';

const withCursor = { table: 't', incremental: { cursor: 'id' } } as const;
const CONTENT = `SELECT COLUMNS(lambda name: name NOT LIKE '_mr%') FROM t ORDER BY id`;

describe('two pipelines that share a table', () => {
  test('each add columns and nested tables, and widen, while the other has a package waiting', async () => {
    const { pipe, open } = memoryProject();
    await pipe.run([{ id: 1, n: 1 }], { table: 't' });
    await pipe.extract([{ id: 2, n: 2, mine: true, tags: ['a'] }], { table: 't' });
    await open({ name: 'other' }).run([{ id: 3, n: 3.5, theirs: 'x', notes: ['b'] }], { table: 't' });
    await pipe.run([]);
    expect(await pipe.query(CONTENT)).toEqual([
      { id: 1, n: 1, mine: null, theirs: null },
      { id: 2, n: 2, mine: true, theirs: null },
      { id: 3, n: 3.5, mine: null, theirs: 'x' },
    ]);
    expect(
      await pipe.query(
        'SELECT id, value FROM t JOIN (FROM t__tags UNION ALL FROM t__notes) ON _mr_parent_id = t._mr_id ORDER BY id',
      ),
    ).toEqual([
      { id: 2, value: 'a' },
      { id: 3, value: 'b' },
    ]);
  });

  test('lose nothing when they give a new column different types', async () => {
    const { pipe, open } = memoryProject();
    const rows = [{ id: 1, v: true }];
    await pipe.extract(rows, withCursor);
    await open({ name: 'other' }).run([{ id: 2, v: 5 }], { table: 't' });
    expect((await failureOf(pipe.run(rows, withCursor))).code).toBe('SCHEMA_CONFLICT');
    expect(await pipe.query(CONTENT)).toEqual([
      { id: 1, v: null, v__v_bool: true },
      { id: 2, v: 5, v__v_bool: null },
    ]);
  });

  test('all get their columns in when eight run at once', async () => {
    const { pipe, open } = memoryProject();
    await Promise.all(range(8).map((id) => open({ name: `p${id}` }).run([{ id, [`c${id}`]: id }], { table: 't' })));
    expect(
      await column(
        pipe,
        `SELECT coalesce(${range(8)
          .map((id) => `c${id}`)
          .join()}) FROM t ORDER BY id`,
      ),
    ).toEqual(range(8));
  });
});

describe('a table that the user', () => {
  test.each(['CREATE TABLE t AS SELECT 7 AS id', 'CREATE VIEW "T" AS SELECT 7 AS id'])(
    'made (%s) is never changed',
    async (sql) => {
      const { pipe, file } = project();
      await runByHand(sql, file);
      expect((await failureOf(pipe.run(rowsOf(1), { table: 't', writeDisposition: 'replace' }))).message).toContain(
        'Millrace did not make it',
      );
      expect(await pipe.query('FROM t')).toEqual([{ id: 7 }]);
    },
  );

  test.each(['append', 'merge', 'scd2'] as const)(
    'gave a column and took one from still loads under %s',
    async (writeDisposition) => {
      const { pipe, file } = project();
      const options = { table: 't', writeDisposition, mergeKey: 'id' } as const;
      await pipe.run([{ id: 1, v: 'a' }], options);
      await runByHand(`ALTER TABLE t ADD COLUMN own VARCHAR DEFAULT 'mine'; ALTER TABLE t DROP COLUMN v`, file);
      await pipe.run([{ id: 2, v: 'b' }], options);
      expect(await pipe.query(CONTENT)).toEqual([
        { id: 1, own: 'mine', v: null },
        { id: 2, own: 'mine', v: 'b' },
      ]);
    },
  );

  test('retyped is refused until a refresh, since values could be rounded', async () => {
    const { pipe, file } = project();
    await pipe.run([{ id: 1, v: 1.5 }], { table: 't' });
    await runByHand('ALTER TABLE t ALTER v TYPE INTEGER', file);
    expect((await failureOf(pipe.run([{ id: 2, v: 2.5 }], { table: 't' }))).message).toMatch(
      /"v" of "t" was made INTEGER.*refresh: true/,
    );
    await pipe.run([{ id: 2, v: 2.5 }], { table: 't', refresh: true });
    expect(await pipe.query(CONTENT)).toEqual([{ id: 2, v: 2.5 }]);
  });

  test('indexed and built a view on still merges and grows', async () => {
    const { pipe, file } = project();
    const options = { table: 't', writeDisposition: 'merge', primaryKey: 'id' } as const;
    await pipe.run(rowsOf(1), options);
    await runByHand('CREATE UNIQUE INDEX by_id ON t (id); CREATE VIEW ids AS SELECT id FROM t', file);
    await pipe.run(
      [
        { id: 1, v: 1 },
        { id: 2, v: 2 },
      ],
      options,
    );
    expect(await idsIn(pipe, 'ids')).toEqual([1, 2]);
  });

  test.each([
    ['flat', {}],
    ['nested', { tags: ['a'] }],
  ])('dropped (%s) is loaded again, with a warning', async (_, more) => {
    const { pipe, file } = project();
    const rows = [1, 2, 3].map((id) => ({ id, ...more }));
    await pipe.run(rows.slice(0, 2), withCursor);
    await runByHand('DROP TABLE t; DROP TABLE IF EXISTS t__tags', file);
    expect((await pipe.run(rows, withCursor)).warnings).toMatchObject([
      { message: expect.stringMatching(/from the beginning, since the table "t" was dropped/) },
    ]);
    expect(await idsIn(pipe)).toEqual([1, 2, 3]);
  });

  test('dropped without its nested table is made again, and a refresh clears the rows left there', async () => {
    const { pipe, file } = project();
    await pipe.run([{ id: 1, tags: ['old'] }], withCursor);
    await runByHand('DROP TABLE t', file);
    await pipe.run([{ id: 1, tags: ['new'] }], { ...withCursor, refresh: true });
    expect([await idsIn(pipe), await column(pipe, 'SELECT value FROM t__tags')]).toEqual([[1], ['new']]);
  });

  test('dropped with its whole dataset starts from the beginning', async () => {
    const { pipe, file } = project({ dataset: 'shop' });
    await pipe.run(rowsOf(1, 2), withCursor);
    await runByHand('DROP SCHEMA shop CASCADE', file);
    await pipe.run(rowsOf(1, 2), withCursor);
    expect(await idsIn(pipe)).toEqual([1, 2]);
  });
});

test.each(['shop', 'main', 'temp', 'system', 'my.shop'])(
  'a dataset and its file can both be named "%s"',
  async (name) => {
    const { pipe } = project({ dataset: name, destination: duckdb(join(tempFolder(), `${name}.duckdb`)) });
    for (const id of [1, 2])
      await pipe.run([{ id, tags: ['a'] }], { ...withCursor, writeDisposition: 'merge', primaryKey: 'id' });
    expect(await idsIn(pipe)).toEqual([1, 2]);
  },
);
