import { hashed, sqlDatabase } from 'millrace';
import { expect, test, vi } from 'vitest';
import { shopFolder } from '../../cli/support.js';
import { memoryProject } from '../../support/project.js';
import { failureOf, idsIn, postgresUser } from '../sql/support.js';
import { POSTGRES_PREAMBLE, POSTGRES_TYPES, tableOf, type TypeCase } from '../sql/type-cases.js';
import { capture, largeText } from './support.js';

const SMALL = `CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');`;
const ROWS = 'SELECT id, v FROM t ORDER BY id';

const odd = (declared: string, ...texts: string[]): TypeCase => [
  declared,
  '',
  ...texts.map((text): [string, string] => [`'${text}'`, text]),
];

test('the log and the snapshot give the values and types of a plain load', async () => {
  const cases = [
    ...POSTGRES_TYPES,
    odd('date', 'infinity', '0044-03-15 BC', '12345-01-01'),
    odd('timestamptz', '-infinity', '0001-12-31 23:00:00.5+00 BC', '294276-01-01 00:00:00.0001+00'),
    odd('time', '24:00:00', '01:02:03.4'),
    odd('numeric(6,2)', 'NaN', '-0.5'),
    odd('real', '7.038531e-26', 'NaN', '-Infinity'),
    odd('jsonb', 'null', '{"n": 0.10000000000000001234567}'),
    odd('char(3)[]', '{ab}'),
    odd('json', '{ "a" : 1,  "a": 1e2 }'),
  ];
  const { at, run, pipe, load } = await capture(
    `${POSTGRES_PREAMBLE} ${tableOf(cases)}; CREATE TABLE empty (id int PRIMARY KEY, at date)`,
  );
  const plain = memoryProject().pipe;
  await plain.run(sqlDatabase(at));
  const read = async (from: typeof pipe) => ({
    rows: await from.query(`SELECT COLUMNS('^(id|c[0-9].*)$') FROM t ORDER BY id`),
    texts: await from.query(`SELECT COLUMNS('^(id|c[0-9].*)$')::VARCHAR FROM t ORDER BY t.id`),
    types: await from.query(
      `SELECT table_name, column_name, data_type FROM information_schema.columns
       WHERE table_name IN ('t', 'empty') ORDER BY ALL`,
    ),
  });
  const expected = await read(plain);
  await load();
  expect(await read(pipe)).toEqual(expected);
  expect((await load()).tables).toEqual({});
  await run('CREATE TEMP TABLE kept AS TABLE t; DELETE FROM t; INSERT INTO t TABLE kept');
  expect((await load()).tables.t.rows).toBe(expected.rows.length);
  expect(await read(pipe)).toEqual(expected);
});

test('unchanged large values, changed keys, TRUNCATE, a table without a key and one added later', async () => {
  const { run, load, expectSame } = await capture(`
    CREATE TABLE t (id int PRIMARY KEY, v text, large text); INSERT INTO t SELECT n, 'a', ${largeText(1)} FROM generate_series(1, 4) n;
    CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL; INSERT INTO bag VALUES (1), (1);
    CREATE TABLE swap (id int PRIMARY KEY DEFERRABLE, n int); ALTER TABLE swap REPLICA IDENTITY FULL;
    INSERT INTO swap VALUES (1, 1), (2, 2)`);
  const compare = async () => {
    await load();
    await expectSame('SELECT id, v, large FROM t ORDER BY id');
    await expectSame('SELECT n FROM bag ORDER BY n');
    await expectSame('SELECT id, n FROM swap ORDER BY id');
  };
  await compare();
  await run(`UPDATE t SET v = 'b' WHERE id = 1; UPDATE t SET id = 9 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 3;
    DELETE FROM t WHERE id = 4; INSERT INTO bag VALUES (1), (2)`);
  await compare();
  await run(`INSERT INTO t VALUES (5); TRUNCATE t; INSERT INTO t VALUES (6, 'c', ${largeText(2)}); UPDATE t SET id = 7;
    INSERT INTO bag VALUES (3); DELETE FROM bag WHERE n = 2; UPDATE swap SET id = id + 1;
    CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)`);
  await compare();
  await run('INSERT INTO later VALUES (2)');
  await compare();
  await expectSame('SELECT id FROM later ORDER BY id');
});

test('partitions may be made, attached, truncated and dropped, and rows may move between them', async () => {
  const { run, load, expectSame } = await capture(`
    CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 'a'), (2, 'b'), (11, 'c')`);
  await load();
  await run(`CREATE TABLE t2 (v text, id int NOT NULL); INSERT INTO t2 VALUES ('d', 21);
    ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (20) TO (30); UPDATE t SET id = 22 WHERE id = 1`);
  expect((await load()).tables.t.rows).toBe(2);
  await expectSame(ROWS);
  for (const change of [`UPDATE t SET id = 23 WHERE id = 2`, 'TRUNCATE t1', 'DROP TABLE t2']) {
    await run(`${change}; INSERT INTO t SELECT coalesce(max(id), 2) + 1, 'e' FROM t0`);
    await load();
    await expectSame(ROWS);
  }
});

test('masks, excluded columns and deletes apply to the snapshot and to the log', async () => {
  const people = {
    mask: { email: hashed('a secret of enough length') },
    excludeColumns: ['pin', 'twice'],
    deletes: 'mark',
  } as const;
  const { run, pipe, load } = await capture(
    `${SMALL} CREATE TABLE people (id int PRIMARY KEY, email text, pin int, twice int GENERATED ALWAYS AS (id * 2) STORED);
     INSERT INTO people VALUES (1, 'a@example.com', 1234), (2, 'b@example.com', 1234)`,
    { tables: { people, t: { deletes: 'keep' } } },
  );
  await load();
  await run(`INSERT INTO people VALUES (3, 'a@example.com', 1234); DELETE FROM people WHERE id = 2;
    DELETE FROM t WHERE id = 1; TRUNCATE t`);
  await load();
  const [first, marked, third] = await pipe.query('SELECT * FROM people ORDER BY id');
  expect(third).toMatchObject({ email: first.email, _mr_deleted_at: null });
  expect(marked).toMatchObject({ email: expect.any(String), _mr_deleted_at: expect.any(String) });
  expect(JSON.stringify([first, marked, third])).not.toMatch(/example|pin/);
  expect(await idsIn(pipe)).toEqual([1, 2, 3]);

  await run('TRUNCATE people; INSERT INTO people VALUES (4)');
  await load();
  expect(await idsIn(pipe, 'people')).toEqual([1, 2, 3, 4]);
  expect(await pipe.query('SELECT id FROM people WHERE _mr_deleted_at IS NULL')).toEqual([{ id: 4 }]);
  expect(await pipe.query('SELECT * FROM people WHERE id = 2')).toEqual([{ ...marked }]);
  await load({ tables: { people: { ...people, deletes: 'remove' } } });
  expect(await idsIn(pipe, 'people')).toEqual([4]);

  // It has missed these changes, and must not go on as if it had not.
  await run(`INSERT INTO t VALUES (8, 'x')`);
  await expect(load()).rejects.toThrow(/"t".*it was not read for a time.*onBadRow: 'quarantine'/);
  await load({ defaults: { onBadRow: 'quarantine' } });
  expect(await idsIn(pipe)).toEqual([1, 2, 3, 8]);
  await expect(load({ tables: { t: { deletes: 'keep', mask: { v: null } } } })).rejects.toThrow(/refresh: true/);
});

test('a migration is followed, or stops the run with a cure', async () => {
  const { run, pipe, load, expectSame } = await capture(
    `CREATE TYPE mood AS ENUM ('sad'); ${SMALL} ALTER TABLE t ADD secret text DEFAULT 'x', ADD m mood[] DEFAULT '{sad}'`,
    { defaults: { excludeColumns: ['secret'] } },
  );
  await load();
  await run(`UPDATE t SET v = 'd' WHERE id = 1; ALTER TABLE t ADD n int DEFAULT 7; DELETE FROM t WHERE id = 2`);
  await expect(load({ onSchemaChange: 'fail' })).rejects.toThrow(/onSchemaChange: 'follow'/);
  for (const migration of [
    'SELECT',
    'ALTER TABLE t ALTER n TYPE int USING n + id',
    'ALTER TABLE t RENAME n TO was; UPDATE t SET was = 0 WHERE id = 1; ALTER TABLE t RENAME was TO n',
    `UPDATE t SET n = 1; ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'`,
    'ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v); UPDATE t SET id = id + 1',
  ]) {
    await run(migration);
    await load();
    await expectSame('SELECT id, v, n FROM t ORDER BY id');
  }
  expect(await pipe.query('SELECT DISTINCT m FROM t')).toEqual([{ m: ['glad'] }]);

  await run('ALTER TABLE t RENAME secret TO hidden');
  await expect(load()).rejects.toThrow(/"secret" of "t" was masked or left out, and is now called "hidden"/);
  await run('ALTER TABLE t DROP hidden, ALTER n TYPE text');
  await load();
  await expectSame('SELECT id, v, n FROM t ORDER BY id');
});

test('the slot moves when only other tables change, and a lost position stops the run until a refresh', async () => {
  const { run, pipe, source, load, expectSame, findSlot } = await capture(`${SMALL} CREATE TABLE other (n int)`, {
    tables: ['t'],
  });
  await load();
  const slot = await findSlot();
  await run('INSERT INTO other SELECT generate_series(1, 100)');
  const [{ lsn }] = await run('SELECT pg_current_wal_lsn() AS lsn');
  await load();
  expect(
    await run(
      `SELECT confirmed_flush_lsn >= '${lsn}' AS moved, active FROM pg_replication_slots WHERE slot_name = '${slot}'`,
    ),
  ).toEqual([{ moved: true, active: false }]);

  for (const [loss, cause] of [
    [`SELECT pg_drop_replication_slot('${slot}')`, 'is gone'],
    [`SELECT pg_replication_slot_advance('${slot}', pg_current_wal_lsn())`, 'is past the stored position'],
    [`DROP PUBLICATION ${slot}`, 'did not go through the publication'],
  ]) {
    await run(`UPDATE t SET v = v || '!'; DELETE FROM t WHERE id = 2`);
    await run(loss);
    await expect(load()).rejects.toThrow(new RegExp(`${cause}.*refresh: true`));
    await pipe.run(source(), { refresh: true });
    await run(`SET synchronous_commit = off; UPDATE t SET v = v || '?'`);
    await run('RESET synchronous_commit');
    await load();
    await expectSame(ROWS);
  }
});

test('each missing grant or identity is named in SQL that mends it, and no write of the application fails', async () => {
  const { database, name, run, load, expectSame } = await capture(
    `${SMALL} ALTER TABLE t ADD day date DEFAULT '2024-02-03'; CREATE TABLE bag (n int); INSERT INTO bag VALUES (1)`,
  );
  const user = await postgresUser(database, 'a password', { DateStyle: 'German', default_transaction_read_only: 'on' });
  const options = { ...user, changes: { slot: name } };
  for (const expected of [
    /ALTER ROLE \w+ REPLICATION;/,
    /GRANT.*;/,
    /ALTER TABLE \S+ REPLICA IDENTITY FULL;/,
    /CREATE PUBL.*;/,
  ]) {
    const { message } = await failureOf(load(options));
    expect(message).toMatch(expected);
    await run('UPDATE bag SET n = n + 1');
    await run(expected.exec(message)[0]);
  }
  await load(options);
  await run(`UPDATE t SET v = 'z'`);
  await load(options);
  await expectSame('SELECT v, day::text AS day FROM t');

  await run('ALTER TABLE bag REPLICA IDENTITY DEFAULT');
  await expect(load()).rejects.toThrow(/REPLICA IDENTITY FULL/);
  await run('UPDATE bag SET n = 0');
  await run('ALTER TABLE bag REPLICA IDENTITY FULL');
  await load();
  await expectSame('SELECT n FROM bag');
});

test('a table that has loaded without changes must be dropped first, and a dropped column comes back whole', async () => {
  const { at, name, run, source } = await capture(SMALL);
  const { pipe, cli } = shopFolder();
  await pipe.run(sqlDatabase(at));
  await expect(pipe.run(source())).rejects.toThrow(`"millrace drop postgres.${name}.t"`);
  await cli('drop', `postgres.${name}.t`, '--yes');
  await pipe.run(source());
  expect(await cli('drop', '--column', 't.v', '--yes')).toMatchObject({ status: 0 });
  await pipe.run(source());
  expect(await pipe.query(ROWS)).toEqual(await run(ROWS));
  await cli('drop', '--column', 't.v', '--yes');
  await pipe.run(source({ defaults: { schemaContract: { dataType: 'freeze' } } }));
  expect(await pipe.query(ROWS)).toEqual(await run(ROWS));
});

test('a named publication is never altered, and a table that was not read for a time loads anew', async () => {
  const { name, run, load, expectSame } = await capture(`${SMALL} CREATE TABLE u (id int PRIMARY KEY)`);
  const changes = { publication: name };
  await run(`CREATE PUBLICATION ${name} FOR TABLE t WHERE (id > 1)`);
  await expect(load({ changes })).rejects.toThrow(/leaves out some operations, rows or columns/);
  await run(`ALTER PUBLICATION ${name} SET TABLE t`);
  await run(/ALTER PUBLICATION.*;/.exec((await failureOf(load({ changes }))).message)[0]);
  await load({ changes });
  await run('DELETE FROM t WHERE id = 1');
  await load({ changes, tables: ['u'] });
  await load({ changes });
  await expectSame(ROWS);
});

test('a named publication must list a partitioned table that keeps its rows, and a partition may return', async () => {
  const { name, run, load, expectSame } =
    await capture(`CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id);
    CREATE TABLE t0 PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a')`);
  const changes = { publication: name };
  await run(`CREATE PUBLICATION ${name} FOR TABLES IN SCHEMA ${name}`);
  await expect(load({ changes, defaults: { deletes: 'mark' } })).rejects.toThrow(/lists this table itself/);
  await run(`ALTER PUBLICATION ${name} SET TABLE t`);
  await load({ changes });
  for (const unsent of [
    `ALTER TABLE t DETACH PARTITION t0; UPDATE t0 SET v = 'b'; ALTER TABLE t ATTACH PARTITION t0 DEFAULT`,
    `ALTER TABLE t0 SET UNLOGGED; UPDATE t SET v = 'c'; ALTER TABLE t0 SET LOGGED`,
  ]) {
    await run(unsent);
    await load({ changes });
    await expectSame(ROWS);
  }
});

test('what the log cannot keep right is refused', async () => {
  const { run, source, load, expectSame } = await capture(`${SMALL} CREATE VIEW seen AS TABLE t;
    CREATE UNLOGGED TABLE fleeting (id int PRIMARY KEY); CREATE TABLE "T" (id int PRIMARY KEY);
    CREATE TABLE computed (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)`);
  expect(() => sqlDatabase({ url: 'sqlite:shop.db', changes: true })).toThrow(/needs PostgreSQL/);
  expect(() => source({ defaults: { writeDisposition: 'append' } })).toThrow(/"writeDisposition" does not go with/);
  expect(() => source({ changes: { slot: 'a"b' } })).toThrow(/lower-case letters/);
  await expect(load({ tables: ['seen'] })).rejects.toThrow(/no changes of "seen"/);
  await expect(load({ tables: ['fleeting'] })).rejects.toThrow(/no changes of "fleeting"/);
  await expect(load({ tables: ['t', 'T'] })).rejects.toThrow(/would load into one table/);
  const [{ server_version_num: version }] = await run('SHOW server_version_num');
  if (Number(version) < 180_000)
    return expect(load({ tables: ['computed'] })).rejects.toThrow(/generated column "twice".*excludeColumns/);
  await load({ tables: ['computed'] });
  await run('INSERT INTO computed VALUES (4)');
  await load({ tables: ['computed'] });
  await expectSame('SELECT id, twice FROM computed');
});

test('follow() keeps the log open, takes up migrations, reconnects, and stops on its signal', async () => {
  const { name, run, pipe, source, expectSame } = await capture(SMALL);
  const stop = new AbortController();
  const following = pipe.follow(source(), { every: '200ms', signal: stop.signal });
  const eventually = (query: string) => vi.waitFor(() => expectSame(query), { timeout: 30_000, interval: 100 });
  const readers = `FROM pg_stat_replication WHERE application_name = '${name}' AND state <> 'startup'`;
  try {
    await eventually(ROWS);
    await run('DELETE FROM t WHERE id = 1');
    await eventually(ROWS);
    await run('ALTER TABLE t ADD n int DEFAULT 5');
    await eventually('SELECT id, n FROM t ORDER BY id');
    expect(await run(`SELECT pg_terminate_backend(pid) ${readers}`)).toHaveLength(1);
    await run(`INSERT INTO t VALUES (4, 'd')`);
    await eventually(ROWS);
  } finally {
    stop.abort();
    await following;
  }
  await vi.waitFor(async () => expect(await run(`SELECT ${readers}`)).toEqual([]), { timeout: 30_000 });
});

test('the runs of follow() share one connection, and move the slot while only other tables change', async () => {
  const { run, pipe, source, load, findSlot } = await capture(`${SMALL} CREATE TABLE other (n int)`, { tables: ['t'] });
  await load();
  const readSlot = async (columns: string) =>
    (await run(`SELECT ${columns} FROM pg_replication_slots WHERE slot_name = '${await findSlot()}'`))[0];
  const types: string[] = [];
  pipe.events$.subscribe(({ type }) => types.push(type));
  const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 120_000, interval: 100 });
  const stop = new AbortController();
  const following = pipe.follow(source(), { every: '2ms', signal: stop.signal });
  try {
    await eventually(() => expect(types).toContain('lag'));
    const reader = await readSlot('active_pid');
    await run('INSERT INTO other VALUES (1)');
    const [{ lsn }] = await run('SELECT pg_current_wal_flush_lsn()::text AS lsn');
    await eventually(async () =>
      expect(await readSlot(`confirmed_flush_lsn >= '${lsn}' AS moved`)).toEqual({ moved: true }),
    );
    await eventually(() => expect(types.filter((type) => type === 'finished').length).toBeGreaterThan(2));
    expect(await readSlot('active_pid')).toEqual(reader);
  } finally {
    stop.abort();
    await following;
  }
});
