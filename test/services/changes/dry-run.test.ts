import { sqlDatabase } from 'millrace';
import { expect, test } from 'vitest';
import { capture } from './support.js';

test('a dry run makes no slot or publication, and later moves none', async () => {
  const { pipe, source, load, run, name, findSlot, expectSame } = await capture(
    'CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 3000)',
  );
  expect((await pipe.run(source(), { dryRun: true })).tables).toEqual({ t: { rows: 1000 } });
  expect(await run(`SELECT pubname FROM pg_publication_tables WHERE schemaname = '${name}'`)).toEqual([]);

  await load();
  const slotSql = `SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = '${await findSlot()}'`;
  const before = await run(slotSql);
  await run(
    `ALTER TABLE t ADD note text; UPDATE t SET note = 'x'; CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)`,
  );
  const { schemaChanges } = await pipe.run(source(), { dryRun: true });
  expect(schemaChanges).toMatchObject([
    { table: 't', column: 'note' },
    { table: 'u', change: 'new table' },
    { column: 'id' },
  ]);
  expect(await run(slotSql)).toEqual(before);
  expect(await run(`SELECT tablename FROM pg_publication_tables WHERE schemaname = '${name}'`)).toEqual([
    { tablename: 't' },
  ]);
  await load();
  await expectSame('SELECT id, note FROM t ORDER BY id');
});

test('a backfill of a SQL table without a key adds the rows that came late', async () => {
  const { pipe, at, run, expectSame } = await capture(
    `CREATE TABLE t (n int, price numeric(6, 2), doc jsonb, at timestamptz);
     INSERT INTO t SELECT n, n / 4.0, '{"a": [1]}', '2025-01-01'::timestamptz + n * interval '1.000001 day' FROM generate_series(1, 9) n`,
  );
  const source = sqlDatabase({ ...at, tables: { t: { incremental: { cursor: 'at' } } } });
  await pipe.run(source);
  await run('INSERT INTO t SELECT * FROM t WHERE n = 3');
  const { tables } = await pipe.run(source, { backfill: { from: '2025-01-01', to: '2025-02-01' } });
  expect(tables).toEqual({ t: { rows: 1 } });
  await pipe.run(source);
  await expectSame('SELECT n FROM t ORDER BY n');
});
