import { defineResource } from 'millrace';
import { describe, expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { column, failureOf, idsIn, range, rowsOf } from './support.js';

const incremental = { cursor: 'id' } as const;

test('a cursor keeps six digits, and nothing loads again', async () => {
  const { pipe } = memoryProject();
  const starts: unknown[] = [];
  const t = defineResource({ name: 't', incremental: { cursor: 'at' } }, (context) => {
    starts.push(context.incremental.startValue);
    return [{ at: '2025-01-01T10:00:00.123455Z' }, { at: '2025-01-01T10:00:00.123456Z' }];
  });
  await pipe.run(t);
  expect((await pipe.run(t)).loadIds).toEqual([]);
  expect(starts).toEqual([undefined, '2025-01-01T10:00:00.123456Z']);
  expect(await column(pipe, 'SELECT state FROM _mr_state')).toEqual([expect.stringContaining('10:00:00.123456')]);
  expect(await column(pipe, 'SELECT count(*) FROM t')).toEqual([2]);
});

test('200,000 rows on one date load once in three runs, and the state stays small', async () => {
  const { pipe } = memoryProject();
  for (const count of [200_000, 200_000, 200_001])
    await pipe.run(
      range(count).map((id) => ({ id, day: '2025-01-01' })),
      { table: 't', incremental: { cursor: 'day' } },
    );
  expect(await pipe.query('SELECT count(*) AS n, count(DISTINCT id) AS ids FROM t')).toEqual([
    { n: 200_001, ids: 200_001 },
  ]);
  expect((await column(pipe, 'SELECT length(state) FROM _mr_state'))[0]).toBeLessThan(200);
});

test.each(['merge', 'scd2'] as const)(
  'keys that join to the same text stay apart under %s',
  async (writeDisposition) => {
    const { pipe } = memoryProject();
    const tables = {
      numbers: [
        { a: 4, b: 56 },
        { a: 45, b: 6 },
      ],
      texts: [
        { a: 'x|', b: 'y' },
        { a: 'x', b: '|y' },
      ],
    };
    for (const [table, rows] of Object.entries<{ a: unknown; b: unknown }[]>(tables)) {
      for (const load of [[rows[0]], [rows[1]], rows])
        await pipe.run(load, { table, writeDisposition, primaryKey: ['a', 'b'], mergeKey: ['a', 'b'] });
      expect(
        await pipe.query(
          `SELECT a, b FROM ${table} ORDER BY length(CAST(b AS VARCHAR)) * ${table === 'texts' ? 1 : -1}`,
        ),
      ).toEqual(rows);
    }
  },
);

test('a day that is both merge key and cursor comes again with one more row', async () => {
  const { pipe } = memoryProject();
  const options = { table: 't', writeDisposition: 'merge', mergeKey: 'day', incremental: { cursor: 'day' } } as const;
  const lastDay = [2, 3].map((id) => ({ id, day: '2025-01-02' }));
  await pipe.run([{ id: 1, day: '2025-01-01' }, ...lastDay], options);
  await pipe.run([...lastDay, { id: 4, day: '2025-01-02' }], options);
  expect(await idsIn(pipe)).toEqual([1, 2, 3, 4]);
});

test('an incremental transformer keeps a cursor for each parent', async () => {
  const { pipe } = memoryProject();
  const byParent = { A: rowsOf(90), B: rowsOf(20) };
  const parents = defineResource({ name: 'parents', primaryKey: 'key', writeDisposition: 'merge' }, () => [
    { key: 'A' },
    { key: 'B' },
  ]);
  const t = defineResource({ name: 't', from: parents, incremental }, ({ key }) => byParent[key]);
  await pipe.run([parents, t]);
  byParent.B.push({ id: 30 });
  await pipe.run([parents, t]);
  expect(await idsIn(pipe)).toEqual([20, 30, 90]);
});

describe('ctx.state', () => {
  const counter = (during = (_state: any) => {}) =>
    defineResource({ name: 't' }, function* ({ state }: any) {
      state.next = (state.next ?? 0) + 1;
      yield { id: state.next };
      during(state);
    });

  test('commits with the rows, not without them, and goes with a refresh', async () => {
    const { pipe, open, folder } = memoryProject();
    await pipe.run(counter());
    await failureOf(pipe.run(counter(() => JSON.parse('{'))));
    await open({ workDir: `${folder}/other` }).run(counter());
    expect(await idsIn(pipe)).toEqual([1, 2]);
    await pipe.run(counter(), { refresh: true });
    expect(await idsIn(pipe)).toEqual([1]);
  });

  test('is saved by a run with no rows, exactly, and for one pipeline only', async () => {
    const { pipe, open } = memoryProject();
    const found: unknown[] = [];
    const kept = { big: 2n ** 70n, text: `é'"\0`, list: [1.5, null, { deep: true }] };
    const t = defineResource({ name: 't' }, ({ state }) => {
      found.push({ ...state });
      Object.assign(state, kept);
      return [];
    });
    for (const each of [pipe, pipe, open({ name: 'other' })]) await each.run(t);
    expect(found).toEqual([{}, kept, {}]);
  });

  test('refuses a value that would come back as another', async () => {
    const error = await failureOf(memoryProject().pipe.run(counter((state) => (state.at = new Date()))));
    expect(error.message).toContain('ctx.state.at holds a Date');
  });
});

describe('commitEvery', () => {
  const events = range(20).map((id) => ({ id, day: Math.floor(id / 3) }));
  const backfill = (failsAt: number, starts: unknown[] = []) =>
    defineResource(
      { name: 't', incremental: { cursor: 'day', initialValue: 0, rowOrder: 'asc', commitEvery: 4 } },
      async function* (context) {
        starts.push(context.incremental.startValue);
        for (const event of events.filter(({ day }) => day >= (context.incremental.startValue as number))) {
          if (event.id === failsAt) throw new Error('planned');
          yield [event];
        }
      },
    );

  test('resumes within a run of equal cursor values', async () => {
    const { pipe } = memoryProject();
    const starts: unknown[] = [];
    const { report } = await failureOf(pipe.run(backfill(10, starts)));
    expect(report).toMatchObject({ tables: { t: { rows: 8 } }, resources: { t: { status: 'failed' } } });
    expect(await idsIn(pipe)).toEqual(range(8));
    await pipe.run(backfill(-1, starts));
    expect(starts).toEqual([0, 2]);
    expect(await idsIn(pipe)).toEqual(range(20));
  });

  test("commits a transformer's rows with the piece that they came from", async () => {
    const { pipe } = memoryProject();
    const details = (failsAt: number) =>
      defineResource({ name: 'details', from: 't', concurrency: 3 }, ({ id }: any) =>
        id === failsAt ? JSON.parse('{') : [{ id }],
      );
    await failureOf(pipe.run([backfill(-1), details(13)]));
    expect([await idsIn(pipe), await idsIn(pipe, 'details')]).toEqual([range(12), range(12)]);
    await pipe.run([backfill(-1), details(-1)]);
    expect([await idsIn(pipe), await idsIn(pipe, 'details')]).toEqual([range(20), range(20)]);
  });

  test('empties the table once under a refresh, and a plain run finishes a refresh that failed', async () => {
    const { pipe } = memoryProject();
    await pipe.run(backfill(-1));
    await failureOf(pipe.run(backfill(10), { refresh: true }));
    expect(await idsIn(pipe)).toEqual(range(8));
    await pipe.run(backfill(-1));
    expect(await idsIn(pipe)).toEqual(range(20));
  });

  test('uses up an idempotencyKey only with the last piece', async () => {
    const { pipe } = memoryProject();
    await failureOf(pipe.run(backfill(10), { idempotencyKey: 'k' }));
    await pipe.run(backfill(-1), { idempotencyKey: 'k' });
    expect(await idsIn(pipe)).toEqual(range(20));
    expect((await pipe.run(backfill(19), { idempotencyKey: 'k' })).resources.t.status).toBe('skipped');
  });

  test('extracts into several packages that load in order', async () => {
    const { pipe } = memoryProject();
    expect((await pipe.extract(backfill(-1))).loadIds).toHaveLength(5);
    await pipe.run(backfill(-1));
    expect(await idsIn(pipe)).toEqual(range(20));
  });
});

describe('refresh', () => {
  const feeding = (name: string, ids: number[], table: any = 't') =>
    defineResource({ name, table, incremental }, () => rowsOf(...ids));
  const byParity = ({ id }) => (id % 2 === 0 ? 't' : 'odd');

  test('of a merge resource happens once: a later run with nothing new keeps the rows', async () => {
    const { pipe } = memoryProject();
    const options = { table: 't', writeDisposition: 'merge', primaryKey: 'id', incremental } as const;
    await pipe.run(rowsOf(1, 2, 9), options);
    await pipe.run(rowsOf(2, 3), { ...options, refresh: true });
    await pipe.run(rowsOf(), options);
    expect(await idsIn(pipe)).toEqual([2, 3]);
    await pipe.run(rowsOf(4), options);
    expect(await idsIn(pipe)).toEqual([2, 3, 4]);
  });

  test('of two resources that share a table empties it once', async () => {
    const { pipe } = memoryProject();
    await pipe.run([feeding('a', [1, 2]), feeding('b', [11, 12])]);
    const both = [feeding('a', [1]), feeding('b', [11])];
    expect((await pipe.run(both, { refresh: true })).warnings).toEqual([]);
    await pipe.run(both);
    expect(await idsIn(pipe)).toEqual([1, 11]);
  });

  test('of one of them leaves the rows of the other', async () => {
    const { pipe } = memoryProject();
    const both = [feeding('a', [1, 2]), feeding('b', [11, 12])];
    await pipe.run(both);
    expect((await pipe.run(both, { refresh: true, resources: ['a'] })).warnings[0].message).toContain('"data.b"');
    expect((await pipe.run(both)).loadIds).toEqual([]);
    expect(await idsIn(pipe)).toEqual([1, 2, 11, 12]);
  });

  test('of one of them leaves the other alone in a second table too', async () => {
    const { pipe } = memoryProject();
    const both = [feeding('a', [2]), feeding('b', [11, 12], byParity)];
    await pipe.run(both);
    await pipe.run(both, { refresh: true, resources: ['a'] });
    await pipe.run(both);
    expect([await idsIn(pipe), await idsIn(pipe, 'odd')]).toEqual([[2, 12], [11]]);
  });

  test('leaves the new cursor of a resource that has moved to another table', async () => {
    const { pipe } = memoryProject();
    await pipe.run([feeding('a', [1]), feeding('b', [11])]);
    const moved = [feeding('a', [1], 'own'), feeding('b', [11])];
    await pipe.run(moved, { refresh: true });
    await pipe.run(moved);
    expect([await idsIn(pipe, 'own'), await idsIn(pipe)]).toEqual([[1], [11]]);
  });

  test('empties the tables that a table function no longer names', async () => {
    const { pipe } = memoryProject();
    await pipe.run(feeding('a', [1, 2], byParity));
    await pipe.run(feeding('a', [2], byParity), { refresh: true });
    expect([await idsIn(pipe), await idsIn(pipe, 'odd')]).toEqual([[2], []]);
  });

  test('that fails leaves the rows and the cursor', async () => {
    const { pipe } = memoryProject();
    await pipe.run(feeding('a', [1, 2]));
    await failureOf(pipe.run([{ id: 1 }, { id: null }], { name: 'a', table: 't', incremental, refresh: true }));
    await pipe.run(feeding('a', [1, 2, 3]));
    expect(await idsIn(pipe)).toEqual([1, 2, 3]);
  });
});
