import { expect, test } from 'vitest';
import { capture } from './support.js';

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
  const { pipe, load, runEach, list } = await captureEach(
    '',
    `CREATE TABLE $ (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE TABLE $_1 PARTITION OF $ FOR VALUES IN (1, 4);
     CREATE TABLE $_2 PARTITION OF $ FOR VALUES IN (2); CREATE TABLE $_3 PARTITION OF $ FOR VALUES IN (3);
     INSERT INTO $ VALUES (1, 'a'), (2, 'a'), (3, 'a')`,
  );
  await runEach(`UPDATE $ SET v = 'b' WHERE id < 3; INSERT INTO $ VALUES (4, 'b')`);
  await runEach('DROP TABLE $_1; ALTER TABLE $ DETACH PARTITION $_2');
  await runEach('DELETE FROM $_2');
  await load();
  expect(await list('mark', 'v, _mr_deleted_at IS NULL')).toEqual(['b false', 'b false', 'a true', 'b false']);
  expect(await list('keep', 'v')).toEqual(['b', 'b', 'a', 'b']);
  expect((await list('scd2', 'id, v, if(_mr_valid_to IS NULL, 1, NULL)')).join()).toBe('1 a,1 b,2 a,2 b,3 a 1,4 b');

  await runEach(`ALTER TABLE $ DETACH PARTITION $_3; UPDATE $_3 SET v = 'outside'`);
  await expect(load()).rejects.toThrow(GAP);
  await load({ defaults: { onBadRow: 'quarantine' } });
  expect(await list('keep', 'v')).toEqual(['b', 'b', 'a', 'b']);
  expect(await pipe.query('FROM _mr_quarantine')).toHaveLength(3);
});

test('the last changes of a table load though it is made anew, and stop the run if it is gone', async () => {
  const create = 'CREATE TABLE t (id int PRIMARY KEY, v text)';
  const { run, pipe, load } = await capture(
    `${create}; INSERT INTO t VALUES (1, 'a'); CREATE TABLE other (id int PRIMARY KEY); CREATE TABLE idle (id int PRIMARY KEY)`,
    { defaults: KINDS.mark },
  );
  await load();
  await run(`UPDATE t SET v = 'b'; DROP TABLE t, idle; ${create}; INSERT INTO t VALUES (2, 'a')`);
  await load();
  await run(`UPDATE t SET v = 'c'`);
  await run(`ALTER TABLE t RENAME TO old; ${create}`);
  await load();
  expect(await pipe.query('SELECT v FROM t WHERE _mr_deleted_at IS NOT NULL ORDER BY id')).toEqual([
    { v: 'b' },
    { v: 'c' },
  ]);
  await run('INSERT INTO other VALUES (1); DROP TABLE other');
  await expect(load()).rejects.toThrow(/"other".*it was dropped before/);
  await load({ defaults: { ...KINDS.mark, onBadRow: 'quarantine' } });
  await load();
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
