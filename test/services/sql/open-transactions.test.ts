// A transaction is open during a run, and then commits a row that lies behind the cursor.
import { defineResource, sqlDatabase, sqlTable, type SqlDatabaseTableOptions } from 'millrace';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { server } from '../support/servers.mjs';
import {
  idsIn,
  mariadbClient,
  mariadbDatabase,
  mysqlClient,
  mysqlDatabase,
  postgres18Client,
  postgres18Database,
  postgresClient,
  postgresDatabase,
  postgresUser,
  type TestDatabase,
} from './support.js';

const source = (at: TestDatabase['at'], options: SqlDatabaseTableOptions) =>
  sqlDatabase({ ...at, tables: { t: options } });
const insert = (id: number, time: string) => `INSERT INTO t VALUES (${id}, '2025-01-01 ${time}', 0)`;

describe.each([
  { kind: 'PostgreSQL', open: postgresDatabase, other: postgresClient, datetime: 'timestamp' },
  { kind: 'MariaDB', open: mariadbDatabase, other: mariadbClient, datetime: 'datetime(6)' },
  { kind: 'MySQL', open: mysqlDatabase, other: mysqlClient, datetime: 'datetime(6)' },
])('$kind', ({ kind, open, other, datetime }) => {
  test('the late row loads once, by a time or an id, merged or appended', async () => {
    const database = await open(
      `CREATE TABLE t (id integer PRIMARY KEY, c ${datetime}, n integer); ${insert(1, '10:00:00.5')}`,
    );
    const late = await other(database.name);
    await late(`BEGIN; ${insert(2, '10:01:00.5')}`);
    await database.run(insert(3, '10:02:00.5'));
    if (kind !== 'PostgreSQL') {
      // The server renews its list only after a pause.
      const listed = () => database.run('SELECT 1 FROM information_schema.innodb_trx WHERE trx_rows_modified > 0');
      await vi.waitFor(async () => expect(await listed()).not.toEqual([]), { interval: 150, timeout: 30_000 });
    }
    const table = sqlTable({ ...database.at, table: 't' });
    const resources = [
      defineResource(
        { name: 'merged', writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'c' } },
        () => table.map((row) => row),
      ),
      defineResource({ name: 'by_time', incremental: { cursor: 'c' } }, () => table),
      defineResource({ name: 'by_id', incremental: { cursor: 'id' } }, () => table),
    ];
    const { pipe } = memoryProject({ chunkedLoad: false });
    await pipe.run(resources);
    await database.run(`${insert(4, '10:03:00.5')}; UPDATE t SET n = 1 WHERE id = 1`);
    await pipe.run(resources);
    await late('COMMIT');
    await pipe.run(resources);
    expect((await pipe.run(resources)).tables).toEqual({});
    for (const name of ['merged', 'by_time', 'by_id']) expect(await idsIn(pipe, name), name).toEqual([1, 2, 3, 4]);
  });
});

describe('PostgreSQL', () => {
  const TABLE = 'CREATE TABLE t (id integer PRIMARY KEY, c timestamptz DEFAULT now())';

  test.each(['merge', 'append'] as const)('%s: a run that stops while looking back goes on there', async (mode) => {
    const database = await postgresDatabase(TABLE);
    const late = await postgresClient(database.name);
    await late('BEGIN; INSERT INTO t SELECT i, clock_timestamp() FROM generate_series(1, 4) AS i');
    await database.run('INSERT INTO t VALUES (5)');
    const incremental = { cursor: 'c', rowOrder: 'asc', commitEvery: 2 } as const;
    const table = source(database.at, { writeDisposition: mode, incremental });
    const { pipe } = memoryProject();
    await pipe.run(table);
    await late('COMMIT');
    const stop = new AbortController();
    pipe.events$.subscribe(({ type }) => type === 'committed' && stop.abort());
    await expect(pipe.run(table, { signal: stop.signal })).rejects.toMatchObject({ code: 'ABORTED' });
    await pipe.run(table);
    expect(await idsIn(pipe)).toEqual([1, 2, 3, 4, 5]);
  });

  test('a transaction that has not written yet counts too, for a user who cannot see its age', async () => {
    const database = await postgresDatabase(TABLE);
    const limited = await postgresUser(database, 'late-password');
    await database.run(`GRANT SELECT ON t TO ${database.name}`);
    const late = await postgresClient(database.name);
    await late('BEGIN; SELECT now()');
    await database.run('INSERT INTO t VALUES (2)');
    const runs = [database.at, limited].map((at) => ({
      ...memoryProject(),
      shop: source(at, { incremental: { cursor: 'c' } }),
    }));
    for (const { pipe, shop } of runs) await pipe.run(shop);
    await late('INSERT INTO t VALUES (1); COMMIT');
    for (const { pipe, shop } of runs) {
      await pipe.run(shop);
      expect(await idsIn(pipe)).toEqual([1, 2]);
    }
  });

  test('an appended table takes a late row that ties with a loaded one', async () => {
    const database = await postgresDatabase('CREATE TABLE t (id integer, c integer)');
    const late = await postgresClient(database.name);
    await late('BEGIN; INSERT INTO t VALUES (1, 5)');
    await database.run('INSERT INTO t VALUES (2, 5), (3, 6)');
    const { pipe } = memoryProject();
    const shop = source(database.at, { writeDisposition: 'append', incremental: { cursor: 'c' } });
    await pipe.run(shop);
    await late('COMMIT');
    await pipe.run(shop);
    expect(await idsIn(pipe)).toEqual([1, 2, 3]);
  });

  test('a view without a key stops where a late row may be a changed one, and a key cures that', async () => {
    const database = await postgresDatabase('CREATE TABLE base (id integer, c integer); CREATE VIEW t AS TABLE base');
    const late = await postgresClient(database.name);
    await late('BEGIN; INSERT INTO base VALUES (1, 5)');
    await database.run('INSERT INTO base VALUES (2, 5), (3, 6)');
    const { pipe } = memoryProject();
    const incremental = { cursor: 'c' };
    await pipe.run(source(database.at, { writeDisposition: 'append', incremental }));
    await late('DELETE FROM base WHERE id = 2; COMMIT');
    const stopped = pipe.run(source(database.at, { writeDisposition: 'append', incremental }));
    await expect(stopped).rejects.toThrow(/"c" at 5 is no longer as it was.*"primaryKey"/);
    await pipe.run(source(database.at, { writeDisposition: 'merge', primaryKey: 'id', incremental }));
    expect(await idsIn(pipe)).toEqual([1, 2, 3]);
  });

  test('an appended table tells a late row from a changed one by its key', async () => {
    const database = await postgresDatabase('CREATE TABLE t (id integer PRIMARY KEY, c integer, n integer)');
    const late = await postgresClient(database.name);
    await late('BEGIN; INSERT INTO t VALUES (1, 5), (2, 6)');
    await database.run('INSERT INTO t VALUES (3, 5), (4, 6), (5, 7)');
    const { pipe } = memoryProject();
    const shop = source(database.at, { writeDisposition: 'append', incremental: { cursor: 'c' } });
    await pipe.run(shop);
    await late('DELETE FROM t WHERE id = 3; UPDATE t SET n = 1 WHERE id = 4; COMMIT');
    await pipe.run(shop);
    expect(await idsIn(pipe)).toEqual([1, 2, 3, 4, 5]);
  });

  test.each(['merge', 'append'] as const)('%s: a late row loads behind a cursor of text', async (writeDisposition) => {
    const database = await postgresDatabase('CREATE TABLE t (id integer PRIMARY KEY, c text)');
    const late = await postgresClient(database.name);
    const { pipe } = memoryProject();
    const shop = source(database.at, { writeDisposition, incremental: { cursor: 'c' } });
    for (const id of [1, 3]) {
      await late(`BEGIN; INSERT INTO t VALUES (${id}, 'ulid${id}')`);
      await database.run(`INSERT INTO t VALUES (${id + 1}, 'ulid${id + 1}')`);
      await pipe.run(shop);
      await late('COMMIT');
      await pipe.run(shop);
    }
    expect(await idsIn(pipe)).toEqual([1, 2, 3, 4]);
  });

  test('a writer that stays open holds the start, however far the cursor goes', async () => {
    const database = await postgresDatabase(TABLE);
    const late = await postgresClient(database.name);
    await late('BEGIN; INSERT INTO t VALUES (1)');
    const { pipe } = memoryProject();
    const shop = source(database.at, { incremental: { cursor: 'id' } });
    for (const id of [2, 1_000_000_000]) {
      await database.run(`INSERT INTO t VALUES (${id})`);
      await pipe.run(shop);
    }
    await late('COMMIT');
    await pipe.run(shop);
    expect(await idsIn(pipe)).toEqual([1, 2, 1_000_000_000]);
  });
});

async function limitedUser({ at, run }: TestDatabase, limits = ''): Promise<{ url: string }> {
  const user = new URL(at.url);
  user.username = user.pathname.slice(1);
  user.password = `${user.username}x`;
  await run(
    `CREATE USER ${user.username}@'127.0.0.1' IDENTIFIED BY '${user.password}' ${limits}; GRANT SELECT ON * TO ${user.username}@'127.0.0.1'`,
  );
  return { url: user.href };
}

/** Each of these reads a table in which a row is written hours before its neighbours, and commits runs later. */
function lateReaders(at: TestDatabase['at']) {
  const table = sqlTable({ ...at, table: 't' });
  const view = sqlTable({ url: at.url, query: `SELECT * FROM ${at.schema ? `${at.schema}.` : ''}t` });
  const merged = { writeDisposition: 'merge', primaryKey: 'id' } as const;
  return [
    defineResource({ name: 'merged', ...merged, incremental: { cursor: 'c' } }, () => table),
    defineResource({ name: 'mapped', ...merged, incremental: { cursor: 'c' } }, () => table.map((row) => row)),
    defineResource({ name: 'computed', ...merged, incremental: { cursor: 'n' } }, () =>
      table.map((row: any) => ({ ...row, n: row.id })),
    ),
    defineResource({ name: 'by_time', incremental: { cursor: 'c' } }, () => table),
    defineResource({ name: 'by_id', incremental: { cursor: 'id' } }, () => table),
    defineResource({ name: 'by_text', incremental: { cursor: 'code' } }, () => table),
    defineResource({ name: 'downwards', incremental: { cursor: 'down', direction: 'desc' } }, () => table),
    defineResource({ name: 'queried', incremental: { cursor: 'c' } }, () => view),
  ];
}

const HOURLY = 'CREATE TABLE t (id integer PRIMARY KEY, c timestamp(6) NULL, code varchar(9), down integer)';
const atHour = (hour: number) =>
  `INSERT INTO t VALUES (${hour * 100_000}, '2025-01-01 0${hour}:00:00', 'ulid${hour}', ${-hour})`;

async function expectLateRowLoads(
  database: TestDatabase,
  late: TestDatabase['run'],
  at: TestDatabase['at'],
  settle = async () => {},
) {
  const resources = lateReaders(at);
  const { pipe } = memoryProject({ chunkedLoad: false });
  await database.run(atHour(1));
  await late(`BEGIN; ${atHour(2)}`);
  for (const hour of [3, 4, 5]) {
    await database.run(atHour(hour));
    await settle();
    await pipe.run(resources);
  }
  await late('COMMIT');
  await settle();
  await pipe.run(resources);
  const ids = [1, 2, 3, 4, 5].map((hour) => hour * 100_000);
  for (const { name } of resources) expect(await idsIn(pipe, name), name).toEqual(ids);
}

describe('a transaction of hidden age, which has been open for hours', () => {
  test.each([
    { kind: 'MariaDB', open: mariadbDatabase, other: mariadbClient },
    { kind: 'MySQL', open: mysqlDatabase, other: mysqlClient },
  ])('$kind, for a user without PROCESS', async ({ open, other }) => {
    const database = await open(HOURLY);
    await expectLateRowLoads(database, await other(database.name), await limitedUser(database));
  });

  test("PostgreSQL, for a user who cannot see another's sessions", async () => {
    const database = await postgresDatabase(HOURLY);
    const limited = await postgresUser(database, 'late-password');
    await database.run(`GRANT SELECT ON t TO ${database.name}`);
    await expectLateRowLoads(database, await postgresClient(database.name), limited);
  });

  test('a PostgreSQL standby', async () => {
    const database = await postgres18Database(HOURLY);
    const at = { url: server('standby').url, schema: database.name };
    async function waitForReplay() {
      const [{ lsn }] = await database.run('SELECT pg_current_wal_lsn() AS lsn');
      const replayed = () => database.run(`SELECT 1 FROM pg_stat_replication WHERE replay_lsn >= '${lsn}'`);
      await vi.waitFor(async () => expect(await replayed()).not.toEqual([]), { timeout: 30_000 });
    }
    await expectLateRowLoads(database, await postgres18Client(database.name), at, waitForReplay);
  });

  test('MariaDB: the look-back ends with the transaction, and other writers cause none', async () => {
    const database = await mariadbDatabase(`${HOURLY}; ${[1, 3, 4, 5].map(atHour).join(';')}`);
    const late = await mariadbClient(database.name);
    const { pipe } = memoryProject();
    const shop = source(await limitedUser(database), { incremental: { cursor: 'c' } });
    const readStart = async () => JSON.stringify(await pipe.query('SELECT state FROM _mr_state'));
    await late(`BEGIN; ${atHour(2)}`);
    await pipe.run(shop);
    expect(await readStart()).toContain('2025-01-01T01:49:59');
    await late(`COMMIT; BEGIN; DELETE FROM t WHERE id = 300000; UPDATE t SET c = '2025-01-02' WHERE id = 400000`);
    await pipe.run(shop);
    expect(await readStart()).toContain('2025-01-01T04:50:00');
  });

  test('MariaDB, for a user with one connection', async () => {
    const database = await mariadbDatabase(`${HOURLY}; ${atHour(3)}`);
    const late = await mariadbClient(database.name);
    const { pipe } = memoryProject();
    const table = sqlTable({ ...(await limitedUser(database, 'WITH MAX_USER_CONNECTIONS 1')), table: 't' });
    const resource = defineResource({ name: 't', incremental: { cursor: 'c' } }, () => table);
    await late(`BEGIN; ${atHour(1)}`);
    await pipe.run(resource);
    await late('COMMIT');
    await pipe.run(resource);
    expect(await idsIn(pipe)).toEqual([100_000, 300_000]);
  });
});

test('an appended table looks back where the server cannot tell, over a bounded number of rows', async () => {
  const database = await mariadbDatabase(
    `CREATE TABLE t (id integer PRIMARY KEY, c datetime(6));
     INSERT INTO t SELECT seq, '2025-01-01 10:00' + INTERVAL (seq DIV 1000) SECOND FROM seq_1_to_55000`,
  );
  const { pipe } = memoryProject();
  const shop = source(await limitedUser(database), { writeDisposition: 'append', incremental: { cursor: 'c' } });
  await pipe.run(shop);
  await database.run(`INSERT INTO t VALUES (0, '2025-01-01 10:00:20')`);
  expect((await pipe.run(shop)).tables).toMatchObject({ t: { rows: 1 } });
  expect(await pipe.query(`SELECT count(*) < 52000 AS "isBounded" FROM _mr_seen WHERE scope <> 'undo'`)).toEqual([
    { isBounded: true },
  ]);
});

test('a default look-back ends once the cursor has stood still for as long', async () => {
  const database = await mariadbDatabase(
    `CREATE TABLE t (id integer PRIMARY KEY, c datetime); INSERT INTO t SELECT seq, '2025-01-01 10:00' FROM seq_1_to_10050;
     INSERT INTO t VALUES (0, '2025-01-01 10:01')`,
  );
  const { pipe } = memoryProject();
  const shop = source(await limitedUser(database), { incremental: { cursor: 'c' } });
  await pipe.run(shop);
  await database.run(`INSERT INTO t VALUES (-1, '2025-01-01 09:52')`);
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 11 * 60_000 });
  onTestFinished(() => void vi.useRealTimers());
  await pipe.run(shop);
  expect(await pipe.query('SELECT count(*) AS n FROM t')).toEqual([{ n: 10_052 }]);
  expect((await pipe.run(shop)).tables).toEqual({});
});
