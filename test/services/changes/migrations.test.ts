import { postgres, sqlDatabase } from 'millrace';
import { expect, test } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { server } from '../support/servers.mjs';
import { capture, largeText } from './support.js';

test('a wider type alters the column and reads no row again, and the report says what changed', async () => {
  const { run, pipe, load, expectSame } = await capture(`
    CREATE TABLE t (id int PRIMARY KEY, price numeric(6,2), gone int, large text);
    INSERT INTO t SELECT n, n + 0.25, n, ${largeText(1)} FROM generate_series(1, 50) n`);
  await load();
  await run(`UPDATE t SET price = 9.99 WHERE id = 1; ALTER TABLE t ALTER price TYPE numeric(12,2), DROP gone;
    UPDATE t SET price = 1234567890.12 WHERE id = 2; UPDATE t SET id = 99 WHERE id = 3`);
  const report = await load();
  expect(report.tables.t.rows).toBe(3);
  expect(report.schemaChanges).toEqual([
    { table: 't', change: 'dropped column', column: 'gone' },
    { table: 't', change: 'new type', column: 'price', from: 'decimal(6,2)', to: 'decimal(12,2)' },
  ]);
  await expectSame('SELECT id, price, large FROM t ORDER BY id');
  expect((await load()).schemaChanges).toBeUndefined();

  await run(`ALTER TABLE t ALTER large TYPE int USING id, ALTER price TYPE numeric; UPDATE t SET price = 0.5`);
  await load();
  expect(await pipe.query('SELECT DISTINCT large = id AS same, price::double AS price FROM t')).toEqual([
    { same: true, price: 0.5 },
  ]);
});

test('a marked row keeps its last values through a migration, and a type that would lose them stops the run', async () => {
  const { run, pipe, source, load } = await capture(
    `CREATE TYPE mood AS ENUM ('sad', 'odd');
     CREATE TABLE t (id int PRIMARY KEY, day date, n int, was text, m mood, large text);
     INSERT INTO t SELECT n, '2024-01-01', 1, 'a', 'sad', ${largeText(1)} FROM generate_series(1, 3) n`,
    { defaults: { deletes: 'mark' } },
  );
  await load();
  await run(`UPDATE t SET day = '2024-02-02', n = 2, was = 'b', m = 'odd' WHERE id = 1; DELETE FROM t WHERE id = 1;
    ALTER TABLE t ALTER id TYPE bigint, ALTER day TYPE timestamptz, ALTER n TYPE text, ADD cost numeric`);
  await run(`ALTER TABLE t RENAME was TO now; ALTER TYPE mood RENAME VALUE 'sad' TO 'glad';
    UPDATE t SET cost = 1.5, n = 'x' WHERE id = 2; DELETE FROM t WHERE id = 2`);
  await load();
  const rows = await pipe.query(`SELECT id, day::date AS day, n, now, m, cost::double AS cost, length(large) AS large,
    _mr_deleted_at IS NOT NULL AS gone FROM t ORDER BY id`);
  expect(rows.map(Object.values)).toEqual([
    [1, '2024-02-02', '2', 'b', 'odd', null, 3840, true],
    [2, '2024-01-01', 'x', 'a', 'glad', 1.5, 3840, true],
    [3, '2024-01-01', '1', 'a', 'glad', null, 3840, false],
  ]);
  expect((await pipe.verify(source())).matches).toBe(true);

  await run('ALTER TABLE t ALTER n TYPE int USING 0');
  await expect(load()).rejects.toThrow(/"n" of "t" is now bigint.*Declare it in "columns" with type: 'text'/);
  await load({ defaults: { deletes: 'mark', columns: { n: { type: 'text' } } } });
  expect(await pipe.query('SELECT n FROM t ORDER BY id')).toEqual([{ n: '2' }, { n: 'x' }, { n: '0' }]);
});

test('scd2 has a version for each change, and none for a row that is only read again', async () => {
  const { run, pipe, source, load } = await capture(
    `CREATE TABLE t (id int PRIMARY KEY, v text, large text) PARTITION BY RANGE (id);
     CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE t1 PARTITION OF t DEFAULT;
     INSERT INTO t SELECT n, 'a', ${largeText(1)} FROM unnest('{1,2,3,11}'::int[]) n`,
    { defaults: { writeDisposition: 'scd2' } },
  );
  const readHistory = async () => {
    await load();
    const rows = await pipe.query(`SELECT id || v || if(_mr_valid_to IS NULL, '*', '') AS version FROM t
      WHERE length(large) = 3840 ORDER BY id, _mr_valid_from`);
    return rows.map(({ version }) => version).join(' ');
  };
  await load();
  await run(`UPDATE t SET v = 'b' WHERE id IN (1, 11); UPDATE t SET v = 'c' WHERE id = 1; UPDATE t SET v = v;
    DELETE FROM t WHERE id = 2`);
  expect(await readHistory()).toBe('1a 1b 1c* 2a 3a* 11a 11b*');
  await run(`UPDATE t SET v = 'd' WHERE id = 11; TRUNCATE t1`);
  expect(await readHistory()).toBe('1a 1b 1c* 2a 3a* 11a 11b 11d');
  expect((await pipe.verify(source())).matches).toBe(true);
  await run(`UPDATE t SET v = 'e' WHERE id = 3; TRUNCATE t; INSERT INTO t VALUES (2, 'f', ${largeText(1)})`);
  expect(await readHistory()).toBe('1a 1b 1c 2a 2f* 3a 3e 11a 11b 11d');
  await run(`UPDATE t SET v = 'g'`);
  await expect(load({ defaults: {} })).rejects.toThrow(/writeDisposition of "t" is now 'merge'.*refresh: true/);
});

test('a Postgres destination gets the columns and the texts of a plain load', async () => {
  const { at, name, run, source } = await capture(`
    CREATE TABLE t (id uuid PRIMARY KEY, b jsonb, j json, n int NOT NULL, large text);
    INSERT INTO t SELECT gen_random_uuid(), '{"b": 1.50, "a": [1]}', '{ "b" : 1e2 }', n, ${largeText(1)}
    FROM generate_series(1, 3) n`);
  const open = (dataset: string) => memoryProject({ destination: postgres(server('logical').url), dataset }).pipe;
  const [plain, captured] = [open(`${name}_plain`), open(`${name}_log`)];
  await captured.run(source());
  await run(`UPDATE t SET j = '[ 1 ]' WHERE n = 1; DELETE FROM t WHERE n = 2;
    INSERT INTO t VALUES (gen_random_uuid(), '[1]', '{"a":1,  "a":2}', 4)`);
  await captured.run(source());
  await plain.run(sqlDatabase(at));
  const read = async (schema: string) => [
    await run(`SELECT id, b::text, j::text, n, large FROM ${schema}.t ORDER BY n`),
    await run(`SELECT column_name, data_type, is_nullable FROM information_schema.columns
      WHERE table_schema = '${schema}' AND table_name = 't' ORDER BY ordinal_position`),
  ];
  expect(await read(`${name}_log`)).toEqual(await read(`${name}_plain`));
});

test('half of a surrogate pair in JSON makes one bad row, in the snapshot and in the log', async () => {
  const rows = (first: number) =>
    String.raw`INSERT INTO t SELECT n, (CASE n % 50 WHEN 7 THEN '["\ud83c"]' ELSE '[ "\ud83c\udf0d" ]' END)::json
      FROM generate_series(${first}, ${first} + 49) n`;
  const { run, pipe, load } = await capture(`CREATE TABLE t (id int PRIMARY KEY, doc json); ${rows(1)}`, {
    defaults: { onBadRow: 'quarantine' },
  });
  await load();
  await run(rows(51));
  await load();
  expect(await pipe.query('SELECT doc::VARCHAR AS doc, count(*) AS n FROM t GROUP BY 1')).toEqual([
    { doc: String.raw`[ "\ud83c\udf0d" ]`, n: 98 },
  ]);
  expect(await pipe.query('FROM _mr_quarantine')).toHaveLength(2);
});
