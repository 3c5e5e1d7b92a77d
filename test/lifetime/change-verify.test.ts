import { duckdb, hashed } from 'millrace';
import { defineChangeSource } from 'millrace/connector';
import { expect, test } from 'vitest';
import { setUp } from './support.js';

const target = { destination: () => duckdb(':memory:'), merges: true };

/** A table and its log. `rows` may also be changed behind the log's back. */
function createServer(options: object = {}, members: object = {}) {
  const table = { name: 't', primaryKey: 'id', ...options };
  const rows = new Map<unknown, any>();
  const log: any[] = [];
  const acknowledged: number[] = [];
  const after = (position = 0) => [...log.slice(position), { operation: 'checkpoint', position: log.length }];
  return {
    rows,
    log,
    table,
    acknowledged,
    put(...given: any[]) {
      for (const row of given) rows.set(row.id, row);
      log.push({ operation: 'update', table, rows: given });
    },
    remove(id: unknown) {
      rows.delete(id);
      log.push({ operation: 'delete', table, rows: [{ id }] });
    },
    source: defineChangeSource<number>({
      name: 'log',
      open: () => ({
        read: after,
        peek: after,
        acknowledge: (position) => void acknowledged.push(position),
        readTables: () => [
          { table, read: () => [{ rows: [...rows.values()] }] },
          { table: { name: 'bag' }, read: () => [] },
        ],
        ...members,
      }),
    }),
  };
}

const row = (id: unknown, v = 'a') => ({ id, v, tags: [v] });
const idsOf = (verdict: any) =>
  Object.fromEntries(
    ['missing', 'extra', 'different', 'newer'].map((kind) => [kind, verdict[kind].keys.map(({ id }: any) => id)]),
  );

test('rows that have changed since the last run are told from wrong ones, and a repair mends only the wrong', async () => {
  const { pipe } = await setUp(target);
  const server = createServer();
  server.put(...[1, 2, 3, 4, 5, 6].map((id) => row(id)));
  await pipe.run(server.source);
  expect(await pipe.verify(server.source)).toMatchObject({
    matches: true,
    tables: { t: { rows: 6 } },
    skipped: { bag: expect.stringContaining('no key') },
  });

  server.put(row(1, 'b'), row(7));
  server.remove(2);
  server.rows.delete(3);
  server.rows.set(8, row(8));
  server.log.push({ operation: 'patch', table: server.table, rows: [{ id: 8 }], previousKeys: [{ id: 3 }] });
  server.rows.set(4, { ...row(4), tags: ['x'] }).set(9, row(9));
  server.rows.delete(5);
  const newer = [1, 2, 3, 7, 8];
  const found = await pipe.verify(server.source);
  expect(idsOf(found.tables.t)).toEqual({ missing: [9], extra: [5], different: [4], newer });

  const repaired = await pipe.verify(server.source, { repair: true });
  expect(repaired).toMatchObject({ matches: true, tables: { t: { repairs: { count: 3 } } } });
  expect(idsOf(repaired.tables.t).newer).toEqual(newer);
  expect(server.acknowledged).toEqual([1]);
  await pipe.run(server.source);
  const last = await pipe.verify(server.source);
  expect(idsOf(last.tables.t)).toEqual({ missing: [], extra: [], different: [], newer: [] });
});

test.for(['remove', 'mark', 'keep'])(
  'a masked key is compared and repaired as it is stored, under %s',
  async (deletes) => {
    const { pipe } = await setUp(target);
    const server = createServer({ deletes, mask: { id: hashed('a secret of enough length'), v: null } });
    server.put(...['ann', 'bob', 'cy', 'di', 'eve'].map((id) => row(id)));
    server.remove('ann');
    await pipe.run(server.source);
    server.remove('bob');
    server.rows.delete('cy');
    server.rows.set('di', row('di', 'b'));
    const found = await pipe.verify(server.source);
    const gone = { count: deletes === 'keep' ? 0 : 1 };
    expect(found.tables.t).toMatchObject({ extra: gone, newer: gone, different: { count: 1 }, missing: { count: 0 } });
    expect(JSON.stringify(found)).not.toMatch(/"(bob|cy|di)"/);
    expect((await pipe.verify(server.source, { repair: true })).matches).toBe(true);
    expect(await pipe.query('SELECT count(*) AS n FROM t')).toEqual([{ n: deletes === 'remove' ? 3 : 5 }]);
  },
);

test('a table that is truncated, or due to be read again, is not compared', async () => {
  const { pipe } = await setUp(target);
  const server = createServer();
  server.put(row(1), row(2));
  await pipe.run(server.source);
  server.rows.clear();
  server.log.push({ operation: 'truncate', table: server.table });
  const readTables = () => [{ table: server.table, read: () => [] }];
  const verify = (reason?: string) =>
    pipe.verify(createServer({}, { readTables, peek: () => [{ ...server.log.at(-1), reason }] }).source);
  await expect(verify()).rejects.toThrow(/"t" cannot be verified. It has been truncated since the last run/);
  await expect(verify('it has moved')).rejects.toThrow(/reads it again, since it has moved. Run the pipeline/);
});

test('a row that changes just as it is repaired is left alone', async () => {
  const { pipe, read } = await setUp(target);
  let readings = 0;
  const readRows = () => {
    if (++readings === 2) server.put(row(1, 'c'));
    return [{ rows: [...server.rows.values()] }];
  };
  const server = createServer({}, { readTables: () => [{ table: server.table, read: readRows }] });
  server.put(row(1));
  await pipe.run(server.source);
  const before = await read('t');
  server.rows.set(1, row(1, 'b'));
  await expect(pipe.verify(server.source, { repair: true })).rejects.toThrow(/changed just as it was being repaired/);
  expect(await read('t')).toEqual(before);
});

test('a log without peek is not repaired, and one without readTables is not compared', async () => {
  const { pipe } = await setUp(target);
  const server = createServer({}, { peek: undefined });
  server.put(row(1));
  await pipe.run(server.source);
  server.put(row(2));
  expect(await pipe.verify(server.source, { repair: true })).toMatchObject({
    matches: false,
    tables: { t: { missing: { count: 1 }, repairObstacle: expect.stringContaining('cannot say') } },
  });
  await expect(pipe.verify(createServer({}, { readTables: undefined }).source)).rejects.toThrow(/no "readTables"/);
});
