// What the servers see of a read, and what becomes of one that they end.
import { sqlDatabase, sqlTable } from 'millrace';
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { inspect, promisify } from 'node:util';
import { describe, expect, test, vi } from 'vitest';
import { memoryProject, tempFolder } from '../../support/project.js';
import { rowsIn } from '../../support/tables.js';
import { server } from '../support/servers.mjs';
import {
  failureOf,
  idsIn,
  mariadbDatabase,
  postgresClient,
  postgresDatabase,
  postgresUser,
  sqliteDatabase,
  type TestDatabase,
} from './support.js';

const PASSWORD = 'p@ss/w#rd 9x7Q';
const PEOPLE = `CREATE TABLE t (id integer PRIMARY KEY, c integer, hidden_ssn text); INSERT INTO t VALUES (1, 10, 'x'), (2, 20, 'y'), (3, 30, 'z')`;
/** Small blocks, so that a few megabytes make a large table. */
const SMALL = { memoryLimit: '256Mi' };

const logOf = (name: string, mark: string) =>
  readFileSync(server(name).logFile, 'utf8')
    .split('\n')
    .filter((line) => line.includes(mark));
const backendsOf = ({ name, run }: TestDatabase) =>
  run(`SELECT pid FROM pg_stat_activity WHERE application_name = '${name}'`);

async function mariadbUser({ name, run }: TestDatabase, grant: string) {
  await run(`CREATE USER ${name}@'127.0.0.1' IDENTIFIED BY '${PASSWORD}'; GRANT ${grant} ON t TO ${name}@'127.0.0.1'`);
  return { url: `mysql://${name}:${encodeURIComponent(PASSWORD)}@127.0.0.1:${server('mariadb').port}/${name}` };
}

describe.each(['full', 'limited'] as const)(
  'under %s reflection, an excluded column is never selected and the cursor is pushed down',
  (reflectionLevel) => {
    const defaults = {
      reflectionLevel,
      excludeColumns: ['hidden_ssn'],
      primaryKey: 'id',
      incremental: { cursor: 'c', initialValue: 20 },
    };

    test('PostgreSQL', async () => {
      const database = await postgresDatabase(PEOPLE);
      const at = await postgresUser(database, PASSWORD, { log_statement: 'all' });
      await database.run(`GRANT SELECT (id, c) ON t TO ${database.name}`);
      const { pipe } = memoryProject();
      await pipe.run(sqlDatabase({ ...at, defaults }));
      expect(await rowsIn(pipe, 't')).toEqual([
        { id: 2, c: 20 },
        { id: 3, c: 30 },
      ]);
      const log = logOf('postgres', database.name);
      expect(log.filter((line) => line.includes('COPY'))).toEqual([expect.stringContaining('"c" >= 20')]);
      expect(log.join('\n')).not.toMatch(/hidden_ssn|(?<!')\*|OFFSET/);
      expect(await failureOf(pipe.run(sqlDatabase(at)))).toMatchObject({ code: 'ACCESS_DENIED' });
    });

    test('MariaDB', async () => {
      const database = await mariadbDatabase(PEOPLE);
      const { pipe } = memoryProject();
      await pipe.run(sqlDatabase({ ...(await mariadbUser(database, 'SELECT (id, c)')), defaults }));
      await pipe.run(sqlDatabase({ ...database.at, schema: database.name, defaults }));
      expect(await rowsIn(pipe, 't')).toEqual([
        { id: 2, c: 20 },
        { id: 3, c: 30 },
      ]);
      const log = logOf('mariadb', `FROM \`${database.name}\``).join('\n');
      expect(log).toContain('`c` >= 20');
      expect(log).not.toMatch(/hidden_ssn|(?:SELECT |\.)\*|OFFSET/);
    });
  },
);

describe('a large PostgreSQL table', () => {
  const large = (key: string, id: string) => `
    CREATE TABLE t (id ${key}, pad text); INSERT INTO t SELECT ${id}, repeat(n::text, 40) FROM generate_series(1, 40000) n; ANALYZE t`;
  const digestOf = async (pipe: any, table: string) =>
    pipe.query(`SELECT count(*) AS n, md5(string_agg(id || pad, ',' ORDER BY _mr_id)) AS digest FROM ${table}`);

  test.each([
    ['its key', large('bigint PRIMARY KEY', '9007199254740000 + n * n'), '"id" >= '],
    ['its place on disk, without an integer key', large('uuid PRIMARY KEY', 'md5(n::text)::uuid'), '"ctid" >= '],
  ])('is read in ranges of %s under one snapshot, with the result of a serial read', async (_, sql, bound) => {
    const database = await postgresDatabase(sql);
    const at = await postgresUser(database, PASSWORD, { log_statement: 'all' });
    await database.run(`GRANT SELECT ON t TO ${database.name}`);
    const { pipe } = memoryProject(SMALL);
    await pipe.run(sqlTable({ ...at, table: 't' }), { table: 'serial', extractParallelism: 1 });
    await pipe.run(sqlDatabase(at));
    let readers = 0;
    const changing = sqlTable({ ...at, table: 't' }).pipe(async function* (pages) {
      for await (const page of pages) {
        if (readers === 0) {
          readers = (await backendsOf(database)).length;
          await database.run(`UPDATE t SET pad = 'changed' WHERE length(pad) = 200`);
        }
        yield page;
      }
    });
    await pipe.run(changing, { table: 'changing' });
    expect(readers).toBeGreaterThan(1);
    expect(
      logOf('postgres', database.name).filter((line) => line.includes('COPY') && line.includes(bound)).length,
    ).toBeGreaterThan(4);
    const serial = await digestOf(pipe, 'serial');
    expect([serial[0].n, await digestOf(pipe, 't'), await digestOf(pipe, 'changing')]).toEqual([
      40_000,
      serial,
      serial,
    ]);
    await vi.waitFor(async () => expect(await backendsOf(database)).toEqual([]), 10_000);
  });

  test('loads over one connection if the server allows no more, and outlasts its timeouts while it waits', async () => {
    const database = await postgresDatabase(large('int PRIMARY KEY', 'n'));
    const { name } = database;
    const at = await postgresUser(database, PASSWORD);
    await database.run(
      `GRANT SELECT ON t TO ${name}; ALTER ROLE ${name} CONNECTION LIMIT 1; ALTER ROLE ${name} SET statement_timeout = '1s'`,
    );
    const { pipe } = memoryProject(SMALL);
    const slow = sqlTable<{ id: number }>({ ...at, table: 't' }).map((row) =>
      row.id === 1 ? setTimeout(1100, row) : row,
    );
    expect((await pipe.run(slow, { table: 't' })).tables).toEqual({ t: { rows: 40_000 } });
  });

  test('a row past maxRowBytes is refused, and one larger than a block loads', async () => {
    const { at } = await postgresDatabase(
      `CREATE TABLE t AS SELECT n AS id, repeat('é', n * 700000) AS pad FROM generate_series(1, 3) n`,
    );
    const { pipe, open } = memoryProject(SMALL);
    await pipe.run(sqlDatabase(at));
    expect(await pipe.query(`SELECT count(*) AS n FROM t WHERE pad = repeat('é', id * 700000)`)).toEqual([{ n: 3 }]);
    expect(await failureOf(open({ maxRowBytes: '1Mi' }).run(sqlDatabase(at)))).toMatchObject({
      code: 'LIMIT_EXCEEDED',
    });
  });
});

test.each(['its name', 'a query', 'a user who may not lock it'])(
  'a PostgreSQL table that is being emptied and filled again is not seen empty by %s',
  async (way) => {
    const database = await postgresDatabase(PEOPLE);
    const { name } = database;
    const at = await postgresUser(database, PASSWORD);
    await database.run(`GRANT SELECT ${way === 'its name' ? '' : '(id)'} ON t TO ${name}`);
    const options =
      way === 'a query'
        ? { url: at.url, query: `SELECT id FROM ${name}.t` }
        : { ...at, table: 't', includeColumns: ['id'] };
    const writer = await postgresClient(database.name);
    await writer(`BEGIN; TRUNCATE t; INSERT INTO t VALUES (7, 70, 'new')`);
    const { pipe } = memoryProject();
    const running = pipe.run(sqlTable(options), { table: 't' });
    const waiting = `SELECT FROM pg_stat_activity WHERE application_name = '${database.name}' AND wait_event_type = 'Lock'`;
    await vi.waitFor(async () => expect(await database.run(waiting)).toHaveLength(1), 60_000);
    await writer('COMMIT');
    await running;
    expect(await idsIn(pipe)).toEqual([7]);
  },
);

test('a table that waits for its turn holds no connection', async () => {
  const database = await postgresDatabase(
    'CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id; CREATE TABLE c AS SELECT 3 AS id',
  );
  const change = async (row: unknown) => ({
    value: (await setTimeout(200), await database.run('INSERT INTO b VALUES (4)'), row),
  });
  const { pipe } = memoryProject();
  await pipe.run(
    sqlDatabase({
      ...database.at,
      tables: { a: { validate: { '~standard': { version: 1, vendor: 'test', validate: change } } }, b: {}, c: {} },
    }),
  );
  expect(await idsIn(pipe, 'b')).toEqual([2, 4]);
});

describe.each([
  {
    kind: 'PostgreSQL',
    open: postgresDatabase,
    endless: `SELECT generate_series(1, 1000000000) AS id, repeat('x', 200) AS pad`,
    asleep: 'SELECT pg_sleep(20)::text AS slept',
    busy: ({ name, run }: TestDatabase) =>
      run(`SELECT pid FROM pg_stat_activity WHERE application_name = '${name}' AND query LIKE 'COPY%'`),
    end: (pid: number) => `SELECT pg_terminate_backend(${pid})`,
  },
  {
    kind: 'MariaDB',
    open: mariadbDatabase,
    endless: `SELECT seq AS id, repeat('x', 200) AS pad FROM seq_1_to_1000000000`,
    asleep: 'SELECT sleep(20) AS slept FROM seq_1_to_1',
    busy: ({ name, run }: TestDatabase) =>
      run(`SELECT id AS pid FROM information_schema.processlist WHERE db = '${name}' AND info LIKE 'SELECT q.%AS q'`),
    end: (pid: number) => `KILL ${pid}`,
  },
])('$kind', ({ open, endless, asleep, busy, end }) => {
  test('a connection that is lost fails the table, and nothing of it loads', async () => {
    const database = await open();
    const { pipe } = memoryProject(SMALL);
    const cut = sqlTable({ url: database.at.url, query: endless }).map(async (row) => {
      if (Number(row.id) === 1) await database.run(end((await busy(database))[0].pid));
      return row;
    });
    expect(await failureOf(pipe.run(cut, { table: 't' }))).toMatchObject({
      code: 'SOURCE_FAILED',
      message: expect.stringContaining('Cannot read the query from'),
    });
    expect(await pipe.query(`FROM information_schema.tables WHERE table_name = 't'`)).toEqual([]);
  });

  test('an abort ends a query that has given no row', async () => {
    const database = await open();
    const stop = new AbortController();
    const failure = failureOf(
      memoryProject().pipe.run(sqlTable({ url: database.at.url, query: asleep }), { table: 't', signal: stop.signal }),
    );
    await vi.waitFor(async () => expect(await busy(database)).toHaveLength(1), 60_000);
    stop.abort();
    expect(await failure).toMatchObject({ code: 'ABORTED' });
    expect(await failureOf(memoryProject().pipe.run(sqlDatabase(database.at), { signal: stop.signal }))).toMatchObject({
      code: 'ABORTED',
    });
  });

  test('a reader that stops early lets go of the server', async () => {
    const database = await open();
    const { pipe } = memoryProject(SMALL);
    expect(
      (await pipe.run(sqlTable({ url: database.at.url, query: endless }).limit(3), { table: 't' })).tables,
    ).toEqual({ t: { rows: 3 } });
    await vi.waitFor(async () => expect(await busy(database)).toEqual([]), 30_000);
  });
});

test('no password appears in an error, a log or a trace, and the process exits by itself', async () => {
  const [postgres, mariadb, sqlite] = [
    await postgresDatabase(PEOPLE),
    await mariadbDatabase(PEOPLE),
    await sqliteDatabase(PEOPLE),
  ];
  const good = [(await postgresUser(postgres, PASSWORD)).url, (await mariadbUser(mariadb, 'SELECT')).url];
  await postgres.run(
    `GRANT SELECT ON t TO ${postgres.name}; ALTER ROLE ${postgres.name} SET search_path = ${postgres.name}`,
  );
  const encoded = encodeURIComponent(PASSWORD);
  const cases = [
    ...[...good, sqlite.at.url].map((url) => ({ url, expected: 'loaded' })),
    ...good.flatMap((url) => [
      // The server's error quotes the unknown column.
      { url, where: url.startsWith('mysql') ? `\`${PASSWORD}\`` : `"${PASSWORD}"`, expected: 'SOURCE_FAILED' },
      { url: url.replace(encoded, 'wrong-9x7Q'), expected: 'ACCESS_DENIED' },
      {
        url: `${url.replace(`:${encoded}`, '').replace(/\?.*/, '')}?password=in-query-9x7Q`,
        expected: 'ACCESS_DENIED',
      },
      ...[PASSWORD, '12/9x7Q', '12?9x7Q'].map((raw) => ({
        url: url.replace(encoded, raw),
        expected: 'INVALID_OPTION',
      })),
      { url: url.replace(/^\w+:\/\//, ''), expected: 'INVALID_OPTION' },
    ]),
  ];
  const workDir = tempFolder();
  const program = `
    import { duckdb, pipeline, sqlDatabase } from 'millrace';
    const pipe = pipeline({ name: 'secrets', destination: duckdb(':memory:'), workDir: ${inspect(workDir)}, progress: 'json' });
    for (const { url, where } of ${JSON.stringify(cases)}) {
      try {
        const source = sqlDatabase({ url, defaults: { where } });
        console.error(source, await pipe.run(source));
        console.log('loaded');
      } catch (error) {
        console.error(error, JSON.stringify(error.report));
        console.log(error.code);
      }
    }`;
  const { stdout, stderr } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', program], {
    cwd: import.meta.dirname,
  });
  expect(stdout.trim().split('\n')).toEqual(cases.map(({ expected }) => expected));
  const kept = readdirSync(workDir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => readFileSync(join(entry.parentPath, entry.name), 'utf8'));
  expect(kept.join()).toContain('ACCESS_DENIED');
  expect(
    [stderr, ...kept]
      .join('\n')
      .split('\n')
      .filter((line) => line.includes('9x7Q')),
  ).toEqual([]);
});
