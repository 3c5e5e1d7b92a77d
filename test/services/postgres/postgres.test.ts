import { defineResource, postgres } from 'millrace';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, onTestFinished, test, vi } from 'vitest';
import { memoryProject, tempFolder } from '../../support/project.js';
import { startProxy } from '../support/proxy.mjs';
import { dataset, newName, port, range, session, url } from './support.js';

const MILLRACE = new URL('../../../dist/index.js', import.meta.url).href;
const REPLACE = { table: 't', writeDisposition: 'replace' } as const;
const until = (check: () => Promise<void>) => vi.waitFor(check, { timeout: 20_000 });
const waitingIn = (name: string) =>
  `SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%"${name}"%' AND pid <> pg_backend_pid()`;

test("replace keeps the user's view, index and grant, an older snapshot's rows, and the table's size", async () => {
  const { name, pipe } = dataset();
  const [sql, reader] = [await session(), await session()];
  await pipe.run(range(20_000), REPLACE);
  await sql(
    `CREATE VIEW ${name}.v AS SELECT id FROM ${name}.t; CREATE UNIQUE INDEX mine ON ${name}.t (id); GRANT SELECT ON ${name}.t TO PUBLIC`,
  );
  await reader('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
  await pipe.run(range(20_001), REPLACE);
  expect(await reader(`SELECT count(*)::int AS n FROM ${name}.v`)).toEqual([{ n: 20_000 }]);
  await reader('COMMIT');
  const facts = `count(*)::int AS n, to_regclass('${name}.mine') IS NOT NULL AS indexed, has_table_privilege('public', '${name}.t', 'SELECT') AS granted`;
  expect(await sql(`SELECT ${facts} FROM ${name}.v`)).toEqual([{ n: 20_001, indexed: true, granted: true }]);
  await until(async () =>
    expect(
      await sql(`SELECT vacuum_count::int AS n FROM pg_stat_user_tables WHERE relid = '${name}.t'::regclass`),
    ).toEqual([{ n: 1 }]),
  );
  await expect(pipe.run([{ id: 0.5 }], { table: 't' })).rejects.toThrow(/view .*Drop the view/);
});

test("a role with few rights and odd settings gets DuckDB's values, as rows and as Arrow", async () => {
  const { name, open } = dataset();
  const role = newName();
  const settings = {
    TimeZone: 'Pacific/Auckland',
    DateStyle: 'SQL, DMY',
    search_path: 'nowhere',
    extra_float_digits: '-5',
    bytea_output: 'escape',
    standard_conforming_strings: 'off',
  };
  const alters = Object.entries(settings).map(([key, value]) => `ALTER ROLE ${role} SET ${key} = '${value}'`);
  await (
    await session()
  )(
    `CREATE ROLE ${role} LOGIN PASSWORD 'role-password'; CREATE SCHEMA ${name} AUTHORIZATION ${role}; ${alters.join('; ')}`,
  );
  const rows = [
    {
      id: 1,
      at: '0001-01-01T00:00:00Z',
      day: '9999-12-31',
      n: 0.1 + 0.2,
      bytes: new Uint8Array([0, 92, 255]),
      doc: { z: 'a\0b', a: 2n ** 70n },
      price: '-0.05',
      whole: '10000',
      xmin: 1,
    },
    {
      id: 2,
      at: new Date('-000043-03-15T12:00:00.120Z'),
      day: '2000-01-01',
      n: -0,
      bytes: new Uint8Array(300),
      doc: ['\\u0000'],
      price: '12345678901234567890.10001',
      whole: '0',
    },
    ...[NaN, Infinity, -Infinity].map((n, index) => ({ id: index + 3, n })),
  ];
  const columns = {
    price: { type: 'decimal', precision: 30, scale: 5 },
    whole: { type: 'decimal', precision: 5, scale: 0 },
  } as const;
  const pipes = [
    open({ destination: postgres(url.replace(/\/\/.*@/, `//${role}:role-password@`)) }),
    memoryProject().pipe,
  ];
  for (const pipe of [...pipes, ...pipes])
    await pipe.run(rows, { table: 't', writeDisposition: 'scd2', maxTableNesting: 0, columns });
  const sql = 'SELECT id, "at", day, n, bytes, doc, price, whole, sum(id) OVER () AS total FROM t ORDER BY id';
  const [ours, theirs] = await Promise.all(pipes.map((pipe) => pipe.query(sql)));
  expect([ours, ours!.length]).toEqual([theirs, 5]);
  const tables = await Promise.all(pipes.map((pipe) => pipe.queryArrow(sql)));
  const [arrow, expected] = tables.map((table) => [
    table.schema.fields.map(String),
    table.toArray().map((row) => Object.values(row.toJSON()).map(String)),
  ]);
  expect(arrow).toEqual(expected);
  expect(await pipes[0]!.query('SELECT xmin_2 FROM t WHERE id = $1', [1])).toEqual([{ xmin_2: 1 }]);
  await expect(pipes[0]!.query('DELETE FROM t')).rejects.toThrow('read-only');
});

test('a row that fits no page is refused in words', async () => {
  const row = Object.fromEntries(range(1200).map(({ id }) => [`c${id}`, id]));
  await expect(dataset().pipe.run([row], { table: 't' })).rejects.toMatchObject({
    code: 'LIMIT_EXCEEDED',
    message: expect.stringMatching(/"t": row is too big.*one Postgres page/),
  });
});

test('a merge and an scd2 on both keys stay joins when work_mem is tiny', async () => {
  const { open } = dataset();
  const pipe = open({ destination: postgres(`${url}?options=-c%20work_mem=64kB`) });
  const rows = (version: number) => range(20_000).map(({ id }) => ({ id, twin: id, group: id >> 1, version }));
  for (const writeDisposition of ['merge', 'scd2'] as const) {
    const options = {
      table: writeDisposition,
      writeDisposition,
      primaryKey: ['id', 'twin'],
      mergeKey: 'group',
      columns: { version: { dedupSort: 'desc' } },
    } as const;
    for (const version of [1, 2]) await pipe.run(rows(version), options);
  }
  expect(
    await pipe.query(
      'SELECT (SELECT sum(version) FROM merge) AS merged, (SELECT count(_mr_valid_to) FROM scd2) AS retired',
    ),
  ).toEqual([{ merged: 40_000, retired: 20_000 }]);
});

test.each(['in the COPY', 'at the answer to COMMIT', 'in the COPY as the server ends the session'])(
  'a connection lost %s loads the rows once',
  async (moment) => {
    const proxy = await startProxy(port);
    onTestFinished(() => proxy.close());
    const { name, open, pipe } = dataset();
    const sql = await session();
    if (moment.includes('COMMIT')) proxy.loseAnswerTo(/COMMIT/);
    else if (moment === 'in the COPY') proxy.cutAfter(300_000, 'up');
    else proxy.stallAfter(300_000, 'up');
    const run = open({ name, destination: postgres(url.replace(`:${port}`, `:${proxy.port}`)) }).run(range(20_000), {
      table: 't',
    });
    if (moment.includes('ends')) {
      await until(async () => expect(proxy.counts.faults).toBe(1));
      await sql(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'millrace ${name}'`);
    }
    await run;
    expect([proxy.counts.faults, await pipe.query('SELECT count(*) AS n FROM t')]).toEqual([1, [{ n: 20_000 }]]);
  },
);

test('a run that lost its connection does not commit after another that took its place', async () => {
  const { name, open } = dataset();
  const sql = await session();
  const events = (before: () => Promise<unknown>) =>
    defineResource({ name: 't', incremental: { cursor: 'id' } }, async function* () {
      await before();
      yield range(3);
    });
  const overtake = async () => {
    await sql(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'millrace ${name}'`);
    await open({ name, workDir: tempFolder() }).run(events(async () => {}));
  };
  await expect(open({ name }).run(events(overtake))).rejects.toMatchObject({ code: 'ALREADY_RUNNING' });
  expect(await open().query('SELECT count(*) AS n FROM t')).toEqual([{ n: 3 }]);
});

test('an abort or a SIGKILL in a statement that waits frees the lock, and a deadlock is tried again', async () => {
  const { name, pipe, workDir } = dataset();
  const [sql, other] = [await session(), await session()];
  await pipe.run(range(1), { table: 't' });
  await other(`BEGIN; LOCK ${name}.t`);
  const waiting = async (known?: number) =>
    (await vi.waitUntil(async () => (await sql(waitingIn(name))).find(({ pid }) => pid !== known), { timeout: 20_000 }))
      .pid;

  const program = `import { pipeline, postgres } from '${MILLRACE}';
    await pipeline({ name: 'test', dataset: '${name}', destination: postgres('${url}'), workDir: ${JSON.stringify(tempFolder())} }).run([{ id: 9 }], { table: 't' });`;
  const child = spawn(process.execPath, ['--input-type=module', '-e', program], { stdio: 'ignore' });
  const killed = await waiting();
  child.kill('SIGKILL');
  await once(child, 'exit');

  const controller = new AbortController();
  const aborted = pipe.run([{ id: 1 }], { table: 't', signal: controller.signal }).catch(({ code }) => code);
  const stopped = await waiting(killed);
  controller.abort();
  expect(await aborted).toBe('ABORTED');

  // The load holds t and then waits for _mr_loads, while the other session does the reverse.
  await other(`COMMIT; BEGIN; SET LOCAL deadlock_timeout = '1min'; LOCK ${name}._mr_loads IN SHARE MODE`);
  const slow = dataset().open({
    dataset: name,
    workDir,
    destination: postgres(`${url}?options=-c%20deadlock_timeout=3s`),
  });
  const retries: string[] = [];
  slow.events$.subscribe((event) => event.type === 'retry' && retries.push(event.message));
  const finished = slow.load();
  await waiting(stopped);
  await other(`LOCK ${name}.t; COMMIT`);
  await finished;
  expect([retries, await pipe.query('SELECT id FROM t ORDER BY id')]).toEqual([
    [expect.stringContaining('deadlock')],
    [{ id: 0 }, { id: 1 }],
  ]);
});

test('a wrong URL, password or dataset is refused in words, which show no password', async () => {
  const { open } = dataset();
  expect(() => postgres('mysql://ada:hunter2@db/shop')).toThrow(/^postgres\(\) takes a URL(?!.*hunter2)/);
  expect(() => postgres(`${url}?sslmode=disable`, { ssl: true })).toThrow('Keep one of them');
  expect(postgres('postgresql://ada:hunter2@/shop?host=/run/pg&port=6000').id).toBe('postgres:/run/pg:6000/shop');
  const denied = await open({ destination: postgres(url.replace(/:[^:]*@/, ':wrong-one@')) })
    .query('SELECT 1')
    .catch((error) => error);
  expect([denied.code, denied.message]).toEqual([
    'ACCESS_DENIED',
    expect.stringMatching(/^Cannot connect to postgres:127.0.0.1:\d+\/postgres: (?!.*wrong-one)/),
  ]);
  await expect(open({ dataset: 'é'.repeat(32) }).query('SELECT 1')).rejects.toThrow('more than 63 bytes');
});

test('the command line reaches it through a module', async () => {
  const database = newName();
  await (
    await session()
  )(`CREATE DATABASE ${database}`);
  const at = url.replace(/postgres$/, database);
  const { open, workDir } = dataset();
  await open({ destination: postgres(at), dataset: undefined }).run(range(2), { table: 't' });
  const module = join(tempFolder(), 'warehouse.mjs');
  writeFileSync(module, `import { postgres } from '${MILLRACE}';\nexport default postgres('${at}');`);
  const bin = fileURLToPath(new URL('cli.js', MILLRACE));
  const cli = async (...args: string[]) =>
    JSON.parse(
      (
        await promisify(execFile)(process.execPath, [
          bin,
          ...args,
          '--json',
          '--destination',
          module,
          '--work-dir',
          workDir,
        ])
      ).stdout,
    );
  expect(await cli('status')).toMatchObject({ resources: [{ tables: [{ name: 't', rows: 2 }] }] });
  expect(await cli('query', 'SELECT sum(id) AS total FROM t')).toEqual([{ total: 1 }]);
  expect(await cli('drop', '--all', '--yes')).toMatchObject({ tables: [{ name: 't' }] });
});

test('a COPY that the server refuses at once fails the load, and not the process', async () => {
  const { name, open } = dataset();
  const sql = await session();
  await open().run(range(1), { table: 't' });
  await sql(`CREATE FUNCTION ${name}.refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'planned'; END$$;
    CREATE TRIGGER refuse BEFORE INSERT ON ${name}.t FOR EACH STATEMENT EXECUTE FUNCTION ${name}.refuse()`);
  for (let attempt = 0; attempt < 3; attempt++)
    await expect(open().run(range(50_000), { table: 't' })).rejects.toThrow('planned');
});

test('a password with a bare slash is refused, not taken for the host', () => {
  expect(() => postgres('postgres://me:12/9x7Q@127.0.0.1/shop')).toThrow(/^(?!.*9x7Q).*percent escape/);
});
