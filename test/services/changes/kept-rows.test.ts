import { expect, test } from 'vitest';
import { postgresClient } from '../sql/support.js';
import { capture, largeText } from './support.js';

const KINDS = { mark: { deletes: 'mark' }, keep: { deletes: 'keep' }, scd2: { writeDisposition: 'scd2' } } as const;
const GAP = /would lack .*run once with onBadRow: 'quarantine'/;

/** A table of each kind. `$` in a statement stands for each of their names. */
async function captureEach(shared: string, sql: string) {
  const forEach = (statement: string) => Object.keys(KINDS).map((kind) => statement.replaceAll('$', `t_${kind}`));
  const tables = Object.fromEntries(Object.entries(KINDS).map(([kind, options]) => [`t_${kind}`, options]));
  const captured = await capture([shared, ...forEach(sql)].join(';'), { tables });
  await captured.load();
  return {
    ...captured,
    runEach: (statement: string) => captured.run(forEach(statement).join(';')),
    list: async (kind: string, values: string) => {
      const order = kind === 'scd2' ? 'id, _mr_valid_from' : 'id';
      const rows = await captured.pipe.query(
        `SELECT concat_ws(' ', ${values}) AS line FROM t_${kind} ORDER BY ${order}`,
      );
      return rows.map(({ line }) => line);
    },
  };
}

test('the last changes of a partition load though it is dropped or detached, and later ones do not', async () => {
  const { name, load, runEach, list } = await captureEach(
    '',
    `CREATE TABLE $ (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE TABLE $_1 PARTITION OF $ FOR VALUES IN (1, 4);
     CREATE TABLE $_2 PARTITION OF $ FOR VALUES IN (2); CREATE TABLE $_3 PARTITION OF $ FOR VALUES IN (3);
     INSERT INTO $ VALUES (1, 'a'), (2, 'a'), (3, 'a')`,
  );
  await runEach(`UPDATE $ SET v = 'b' WHERE id < 3; INSERT INTO $ VALUES (4, 'b')`);
  const early = await postgresClient(name, 'logical');
  await early('BEGIN; SELECT pg_current_xact_id()');
  await runEach('ALTER TABLE $ DETACH PARTITION $_1; ALTER TABLE $ DETACH PARTITION $_2');
  await runEach(`UPDATE $_1 SET v = 'outside'; DROP TABLE $_1`);
  for (const kind of Object.keys(KINDS)) await early(`UPDATE t_${kind}_2 SET v = 'outside'`);
  await early('COMMIT');
  await load();
  expect(await list('mark', 'v, _mr_deleted_at IS NULL')).toEqual(['b false', 'b false', 'a true', 'b false']);
  expect(await list('keep', 'v')).toEqual(['b', 'b', 'a', 'b']);
  expect((await list('scd2', 'id, v, if(_mr_valid_to IS NULL, 1, NULL)')).join()).toBe('1 a,1 b,2 a,2 b,3 a 1,4 b');
});

test('a detached partition may become a table of its own, also through a run that fails', async () => {
  const { run, pipe, load } = await capture(
    `CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT;
     INSERT INTO t VALUES (1, 'a')`,
  );
  await load();
  await run(`INSERT INTO t VALUES (2, 'b'); DELETE FROM t WHERE id = 2`);
  await load({ defaults: KINDS.mark });
  await run(`UPDATE t SET v = 'c'`);
  await run('ALTER TABLE t DETACH PARTITION part');
  await expect(load({ defaults: { ...KINDS.mark, columns: { v: { type: 'bigint' } } } })).rejects.toThrow();
  await run(`UPDATE part SET v = 'outside'`);
  await load({ defaults: KINDS.mark });
  expect(await pipe.query('SELECT v FROM t WHERE _mr_deleted_at IS NOT NULL ORDER BY id')).toEqual([
    { v: 'c' },
    { v: 'b' },
  ]);
  expect(await pipe.query('SELECT v FROM part')).toEqual([{ v: 'outside' }]);
});

test('a new partition has each change, and one that comes with rows stops the run if those have changed', async () => {
  const { pipe, source, load, runEach, list } = await captureEach(
    '',
    'CREATE TABLE $ (id int PRIMARY KEY, v text, large text) PARTITION BY LIST (id)',
  );
  const attach = (id: number) => `CREATE TABLE $_${id} (LIKE $); INSERT INTO $_${id} VALUES (${id}, 'a');
    ALTER TABLE $ ATTACH PARTITION $_${id} FOR VALUES IN (${id})`;
  await runEach(`CREATE TABLE $_1 PARTITION OF $ FOR VALUES IN (1, 2); INSERT INTO $ VALUES (1, 'a', ${largeText(1)}), (2, 'a', '');
    UPDATE $ SET v = 'b'; DELETE FROM $ WHERE id = 2; ${attach(3)}`);
  await load();
  expect((await list('scd2', 'id, v')).join()).toBe('1 a,1 b,2 a,2 b,3 a');
  expect(await list('mark', 'v, length(large), _mr_deleted_at IS NULL')).toEqual([
    'b 3840 true',
    'b 0 false',
    'a true',
  ]);

  await runEach(`${attach(4)}; UPDATE $ SET v = 'b' WHERE id = 4`);
  await expect(load()).rejects.toThrow(/"t_scd2".*attached with rows.*onBadRow: 'quarantine'/);
  await load({ defaults: { onBadRow: 'quarantine' } });
  expect(await pipe.query('FROM _mr_quarantine')).toHaveLength(1);

  // The three tables have the same columns, so nothing says whose this partition was.
  await runEach(`CREATE TABLE $_5 PARTITION OF $ FOR VALUES IN (5); INSERT INTO $ VALUES (5, 'a'); DROP TABLE $_5`);
  await expect(load()).rejects.toThrow(/has come and gone.*onBadRow: 'quarantine'/);
  await load({ defaults: { onBadRow: 'quarantine' } });
  await runEach(`ALTER TABLE $ ADD $ int`);
  await load();
  await runEach(`CREATE TABLE $_6 PARTITION OF $ FOR VALUES IN (6); INSERT INTO $ VALUES (6, 'a'); DROP TABLE $_6`);
  await load();
  expect((await list('mark', 'id, _mr_deleted_at IS NULL')).slice(-2)).toEqual(['4 true', '6 false']);
  expect((await list('keep', 'id')).join()).toBe('1,2,3,4,6');
  expect((await pipe.verify(source())).matches).toBe(true);

  await runEach(`ALTER TABLE $_1 SET UNLOGGED; UPDATE $ SET v = 'c'; ALTER TABLE $_1 SET LOGGED`);
  await expect(load()).rejects.toThrow(/out of the publication for a time/);
});

test('a deleted row and a version keep their last values in a column that has been dropped', async () => {
  const { load, runEach, list } = await captureEach(
    '',
    `CREATE TABLE $ (id int PRIMARY KEY, v text, n numeric, l int[], j jsonb); INSERT INTO $ VALUES (1, 'a', 1.5, '{1}', '1')`,
  );
  await runEach(
    `UPDATE $ SET v = 'b', n = 2.5, l = '{2}', j = '[2]'; DELETE FROM $; ALTER TABLE $ DROP v, DROP n, DROP l, DROP j`,
  );
  await load();
  const values = 'v, n::double, l, j';
  for (const kind of ['mark', 'keep']) expect(await list(kind, values)).toEqual(['b 2.5 [2] [2]']);
  expect(await list('scd2', values)).toEqual(['a 1.5 [1] 1', 'b 2.5 [2] [2]']);
});

test('the last changes of a table load though it is made anew, which is a gap, as it is if the table is gone', async () => {
  const create = 'CREATE TABLE t (id int PRIMARY KEY, v text)';
  const { run, pipe, load } = await capture(
    `${create}; INSERT INTO t VALUES (1, 'a'); CREATE TABLE other (id int PRIMARY KEY); CREATE TABLE idle (id int PRIMARY KEY)`,
    { defaults: KINDS.mark },
  );
  await load();
  await run(`UPDATE t SET v = 'b'; DROP TABLE t, idle; ${create}; INSERT INTO t VALUES (2, 'a')`);
  await expect(load()).rejects.toThrow(/"t".*it was made anew/);
  const accept = () => load({ defaults: { ...KINDS.mark, onBadRow: 'quarantine' } });
  await accept();
  await run(`UPDATE t SET v = 'c'`);
  await run(`ALTER TABLE t RENAME TO old; ${create}`);
  await run(`UPDATE old SET v = 'outside'`);
  await accept();
  expect(await pipe.query('SELECT v FROM t WHERE _mr_deleted_at IS NOT NULL ORDER BY id')).toEqual([
    { v: 'b' },
    { v: 'c' },
  ]);
  await run('INSERT INTO other VALUES (1); DROP TABLE other');
  await expect(load()).rejects.toThrow(/"other".*it was dropped before/);
  await accept();
  await load();
  expect(await pipe.query('FROM _mr_quarantine')).toHaveLength(3);
});

test('a list, money or a user-defined value loads from the log after its type has changed', async () => {
  const { run, load, runEach, list } = await captureEach(
    `CREATE TYPE mood AS ENUM ('sad', 'odd'); CREATE TYPE pair AS (a int); CREATE DOMAIN amount AS int`,
    `CREATE TABLE $ (id int PRIMARY KEY, l int[], c money, m mood, p pair, d amount);
     INSERT INTO $ VALUES (1, '{1}', 1, 'sad', '(1)', 1)`,
  );
  await runEach(`UPDATE $ SET l = '{2}', c = 2.5, m = 'odd', p = '(2)', d = 2; DELETE FROM $;
    ALTER TABLE $ ALTER l TYPE bigint[], ALTER c TYPE numeric(20,2), ALTER m TYPE text, ALTER p TYPE text, ALTER d TYPE int`);
  await run('DROP TYPE mood');
  await load();
  const last = '[2] 2.50 odd {"a":2} 2';
  for (const kind of ['mark', 'keep']) expect(await list(kind, 'l, c, m, p, d')).toEqual([last]);
  expect(await list('scd2', 'l, c, m, p, d')).toEqual(['[1] 1.00 sad {"a":1} 1', last]);
});

test('a value whose type is gone stops the run only if a deleted row needs it', async () => {
  const { run, pipe, load } = await capture(
    `CREATE TYPE one AS (a int); CREATE TYPE two AS (a int); CREATE TABLE t (id int PRIMARY KEY, p one, q two);
     INSERT INTO t SELECT n, '(1)', '(1)' FROM generate_series(1, 3) n`,
    { defaults: KINDS.mark },
  );
  const migrate = (column: string, type: string) =>
    `ALTER TABLE t ALTER ${column} TYPE json USING to_json(${column}); DROP TYPE ${type}`;
  await load();
  await run(`UPDATE t SET p = '(2)' WHERE id = 1; DELETE FROM t WHERE id = 2; ${migrate('p', 'one')}`);
  await load();
  await run(`UPDATE t SET q = '(2)' WHERE id = 3; DELETE FROM t WHERE id = 3; ${migrate('q', 'two')}`);
  await expect(load()).rejects.toThrow(GAP);
  await load({ defaults: { ...KINDS.mark, onBadRow: 'quarantine' } });
  expect(await pipe.query(`SELECT list(p->>'a' ORDER BY id)::text AS p FROM t`)).toEqual([{ p: '[2, 1, 1]' }]);
});
