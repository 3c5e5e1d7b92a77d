// The event trigger serves a whole database, so this test has one of its own.
import { sqlDatabase } from 'millrace';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { shopFolder } from '../../cli/support.js';
import { memoryProject } from '../../support/project.js';
import { postgresDatabase } from '../sql/support.js';

async function connect(url: string) {
  const client = new pg.Client(url);
  await client.connect();
  onTestFinished(() => client.end());
  return async (sql: string) => [await client.query(sql)].flat().at(-1)!.rows;
}

/** A database, with a superuser, a user who owns it, and one who owns neither it nor a publication. */
async function createDatabase() {
  const { name, at, run } = await postgresDatabase('', 'logical');
  await run(`CREATE ROLE ${name} LOGIN REPLICATION PASSWORD 'a-password'; CREATE ROLE ${name}_app ROLE ${name}`);
  await run(`CREATE DATABASE ${name} OWNER ${name}`);
  const adminUrl = at.url.replace('/postgres?', `/${name}?`);
  const ownerUrl = adminUrl.replace(/\/\/.*@/, `//${name}:a-password@`);
  const [asAdmin, asApp] = [await connect(adminUrl), await connect(adminUrl)];
  await asApp(`GRANT CREATE ON SCHEMA public TO ${name}_app; SET ROLE ${name}_app`);
  return { adminUrl, ownerUrl, asAdmin, asApp };
}

test("no migration makes the application's updates fail, and drop removes the event trigger", async () => {
  const { adminUrl: url, asAdmin, asApp } = await createDatabase();
  const migrations = {
    plain: 'ALTER TABLE plain DROP CONSTRAINT plain_pkey',
    indexed: 'DROP INDEX identity',
    cascaded: 'DROP DOMAIN code CASCADE',
    nothing: 'ALTER TABLE nothing REPLICA IDENTITY NOTHING',
    parts: 'ALTER TABLE parts DROP CONSTRAINT parts_pkey; CREATE TABLE part PARTITION OF parts DEFAULT',
    attached: 'ALTER TABLE attached ATTACH PARTITION loose DEFAULT',
  };
  await asApp(`CREATE DOMAIN code AS int; CREATE TABLE cascaded (id code PRIMARY KEY, v int);
    CREATE TABLE plain (id int PRIMARY KEY, v int); CREATE TABLE nothing (LIKE plain INCLUDING ALL);
    CREATE TABLE indexed (LIKE plain); CREATE UNIQUE INDEX identity ON indexed (id);
    ALTER TABLE indexed REPLICA IDENTITY USING INDEX identity; CREATE TABLE safe (LIKE plain INCLUDING ALL);
    CREATE TABLE parts (LIKE plain INCLUDING ALL) PARTITION BY LIST (id);
    CREATE TABLE attached (LIKE plain INCLUDING ALL) PARTITION BY LIST (id);
    CREATE TABLE loose (LIKE plain INCLUDING ALL); ALTER TABLE loose REPLICA IDENTITY NOTHING`);
  const marked = { deletes: 'mark' } as const;
  const tables = { plain: {}, indexed: {}, cascaded: {}, nothing: {}, safe: {}, parts: marked, attached: marked };
  const options = { url, changes: true, tables };
  const { pipe, cli, folder } = shopFolder();
  await pipe.run(sqlDatabase(options));
  await asAdmin('CREATE PUBLICATION theirs FOR TABLE loose WITH (publish = insert)');

  for (const [table, migration] of Object.entries(migrations)) await asApp(`${migration}; UPDATE ${table} SET v = 1`);
  await asApp('ALTER TABLE safe REPLICA IDENTITY FULL; ALTER TABLE safe DROP CONSTRAINT safe_pkey');
  expect(await asAdmin('SELECT prrelid::regclass::text AS name FROM pg_publication_rel ORDER BY 1')).toEqual([
    { name: 'loose' },
    { name: 'safe' },
  ]);

  await asApp('INSERT INTO plain VALUES (1, 1); UPDATE plain SET v = 2');
  const loadPlain = () => pipe.run(sqlDatabase({ ...options, tables: ['plain'] }));
  await expect(loadPlain()).rejects.toThrow(/ALTER TABLE public.plain REPLICA IDENTITY FULL/);
  await asApp('ALTER TABLE plain ADD PRIMARY KEY (id)');
  await loadPlain();
  expect(await pipe.query('SELECT id, v FROM plain')).toEqual([{ id: 1, v: 2 }]);

  const entry = new URL('../../../dist/index.js', import.meta.url);
  const module = `import { sqlDatabase } from '${entry}'; export default sqlDatabase(${JSON.stringify(options)});`;
  writeFileSync(join(folder, 'source.mjs'), module);
  expect(await cli('drop', '--all', '--source', 'source.mjs', '--yes')).toMatchObject({ status: 0 });
  expect(
    await asAdmin(
      `SELECT evtname FROM pg_event_trigger UNION SELECT nspname FROM pg_namespace WHERE nspname ~ 'millrace'`,
    ),
  ).toEqual([]);
});

test('a user who may not make the event trigger is given the SQL, and until then a rewrite is a gap', async () => {
  const { ownerUrl: url, asAdmin, asApp } = await createDatabase();
  await asApp('CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT');
  const { pipe } = memoryProject();
  const load = (more = {}) => pipe.run(sqlDatabase({ url, changes: true, defaults: { deletes: 'mark', ...more } }));
  const { warnings } = await load();
  await asApp('ALTER TABLE part SET UNLOGGED; INSERT INTO t VALUES (1); DELETE FROM t; ALTER TABLE part SET LOGGED');
  const sql = warnings.map(({ message }) => /Have a superuser run this once in the database: (.*)/.exec(message)?.[1]);
  await asAdmin(sql.join(''));
  await expect(load()).rejects.toThrow(/may have been unlogged.*onBadRow: 'quarantine'/);
  await load({ onBadRow: 'quarantine' });
  await asApp('VACUUM FULL part');
  await load();

  await asApp('ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET id = 1');
  expect(await asAdmin('TABLE pg_publication_rel')).toEqual([]);
});
