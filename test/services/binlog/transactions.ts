import { expect, test } from 'vitest';
import { failureOf } from '../sql/support.js';
import { capture, ROWS, series, SMALL, type Flavour } from './support.js';

/** With GTIDs, MySQL lets no transaction write both InnoDB and MyISAM. */
async function turnGtidsOff(setGlobal: (setting: string, value: string) => Promise<void>) {
  for (const mode of ['ON_PERMISSIVE', 'OFF_PERMISSIVE', 'OFF']) await setGlobal('gtid_mode', `'${mode}'`);
  await setGlobal('enforce_gtid_consistency', `'OFF'`);
}

export function testTransactions(flavour: Flavour) {
  test('changed keys, TRUNCATE, a table without a key, one added later, and a namesake in another database', async () => {
    const { name, run, load, follow, expectSame } = await capture(
      flavour,
      `${SMALL} CREATE TABLE bag (n int); INSERT INTO bag VALUES (1), (1)`,
    );
    await load();
    expect((await load()).tables).toEqual({});
    await follow(
      'UPDATE t SET id = id + 1 ORDER BY id DESC; DELETE FROM t WHERE id = 3; INSERT INTO bag VALUES (1), (2)',
    );
    await expectSame('SELECT n FROM bag ORDER BY n');
    await follow(`INSERT INTO t VALUES (5, 'e'); /* empty it */ truncate t; INSERT INTO t VALUES (6, 'f'); REPLACE INTO t VALUES (6, 'g');
      DELETE FROM bag WHERE n = 1 LIMIT 1; CREATE TABLE later (id int PRIMARY KEY) SELECT 1 AS id`);
    await run(`CREATE DATABASE ${name}_2; USE ${name}_2; ${SMALL} TRUNCATE t; DROP TABLE t; USE ${name}`);
    expect(await follow('INSERT INTO later VALUES (2)')).toBe(0);
    await expectSame('SELECT n FROM bag ORDER BY n');
    await expectSame('SELECT id FROM later ORDER BY id');
  });

  test('savepoints, also when a table that cannot roll back puts the undone rows in the log', async () => {
    const { load, follow, setGlobal } = await capture(flavour, `${SMALL} CREATE TABLE notes (n int) ENGINE = MyISAM`, {
      tables: ['t'],
    });
    if (flavour === 'mysql') await turnGtidsOff(setGlobal);
    const undo = (more: string) =>
      `SAVEPOINT part; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9, 'undone'); ${more} ROLLBACK TO part`;
    await load();
    expect(await follow(`BEGIN; INSERT INTO t VALUES (4, 'd'); ${undo('')}; COMMIT`)).toBe(1);
    await follow(`BEGIN; INSERT INTO t VALUES (5, 'e'); ${undo('INSERT INTO notes VALUES (1);')}; COMMIT`);
    await follow(
      `BEGIN; DELETE FROM t; CREATE TEMPORARY TABLE scratch (n int); INSERT INTO notes VALUES (2); ROLLBACK`,
    );
  });

  test('an XA transaction loads when it commits, whatever its size and however many runs lie between', async () => {
    const { run, load, follow, connect } = await capture(flavour, `${SMALL} CREATE TABLE other (id int PRIMARY KEY)`);
    const [early, small, large, undone] = [await connect(), await connect(), await connect(), await connect()];
    const prepare = (xid: string, change: string) =>
      `XA START '${xid}'; ${change}; XA END '${xid}'; XA PREPARE '${xid}'`;
    await early(prepare('early', `INSERT INTO t VALUES (4, 'early')`));
    await load();
    await early(`XA COMMIT 'early'`);
    await follow('DO 0');

    await small(prepare('small', `UPDATE t SET v = 'x' WHERE id = 1`));
    await large(prepare('large', `INSERT INTO t SELECT n + 100, repeat('l', 20) FROM ${series(flavour, 4000)}`));
    await undone(prepare('undone', 'DELETE FROM t WHERE id = 2'));
    expect(await follow('FLUSH BINARY LOGS')).toBe(0);
    await Promise.all([small(`XA COMMIT 'small'`), large(`XA COMMIT 'large'`), undone(`XA ROLLBACK 'undone'`)]);
    expect(await follow('DO 0')).toBe(4001);

    await run(`${prepare('quick', `INSERT INTO t VALUES (5, 'q')`)}; XA COMMIT 'quick'`);
    expect(await follow(`XA START 'one'; INSERT INTO t VALUES (6, 'o'); XA END 'one'; XA COMMIT 'one' ONE PHASE`)).toBe(
      2,
    );
  });

  test('compressed transactions, and a log without checksums', async () => {
    const { run, load, follow, setGlobal } = await capture(flavour, SMALL);
    await load();
    if (flavour === 'mysql') await run('SET binlog_transaction_compression = ON');
    else await Promise.all([setGlobal('log_bin_compress', 'ON'), setGlobal('log_bin_compress_min_len', '10')]);
    await run(`INSERT INTO t SELECT n + 10, left(sha2(n, 256), 20) FROM ${series(flavour, 20_000)}`);
    await setGlobal('binlog_checksum', `'NONE'`);
    expect(await follow(`UPDATE t SET v = 'a longer value' WHERE id = 1; DELETE FROM t WHERE id = 11`)).toBe(20_001);
    await follow(`XA START 'z'; DELETE FROM t WHERE id > 2; XA END 'z'; XA PREPARE 'z'; XA COMMIT 'z'`);
    await follow('TRUNCATE TABLE t');
  });

  test('a session that logs statements, some columns only, or the edits to a JSON value', async () => {
    const { name, run, pipe, load, follow } = await capture(
      flavour,
      `CREATE TABLE t (id int PRIMARY KEY, v varchar(9) DEFAULT 'usual', doc json); CREATE DATABASE IF NOT EXISTS elsewhere;
       INSERT INTO t VALUES (1, 'a', JSON_OBJECT('n', 1, 'rest', repeat('x', 200))), (2, 'b', NULL), (3, 'c', NULL)`,
    );
    await load();
    await run(`CREATE TABLE elsewhere.${name} (n int);
      CREATE TRIGGER elsewhere.${name} AFTER INSERT ON elsewhere.${name} FOR EACH ROW DELETE FROM ${name}.t WHERE id = NEW.n`);
    await run(
      `SET binlog_format = 'STATEMENT'; USE elsewhere; INSERT INTO ${name} VALUES (3); USE ${name}; SET binlog_format = 'ROW'`,
    );
    const { warnings } = await load();
    expect(JSON.stringify(warnings)).toMatch(/read again in full.*binlog_format = 'ROW'/);
    await follow(
      `SET binlog_format = 'STATEMENT'; CREATE TEMPORARY TABLE t (n int); TRUNCATE t; DROP TEMPORARY TABLE t; SET binlog_format = 'ROW'`,
    );

    await follow(
      `SET binlog_row_image = 'MINIMAL'; INSERT INTO t (id) VALUES (4); UPDATE t SET id = 5 WHERE id = 2; UPDATE t SET v = 'x' WHERE id = 1`,
    );
    expect(await follow(`DELETE FROM t WHERE id = 4; SET binlog_row_image = 'FULL'`)).toBe(0);
    if (flavour === 'mysql') await run(`SET binlog_row_value_options = 'PARTIAL_JSON'`);
    await follow(`UPDATE t SET doc = JSON_SET(doc, '$.n', 2)`);
    expect(await pipe.query(`SELECT doc->>'n' AS n FROM t WHERE id = 1`)).toEqual([{ n: '2' }]);
  });

  test("a foreign key's actions are followed, through tables that are not read", async () => {
    const { run, load, follow, expectSame } = await capture(
      flavour,
      `CREATE TABLE top (id int PRIMARY KEY, v int); INSERT INTO top VALUES (1, 0), (2, 0), (3, 0), (4, 0), (5, 0);
       CREATE TABLE middle (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE ON UPDATE CASCADE);
       CREATE TABLE t (id int PRIMARY KEY, v int, CONSTRAINT up FOREIGN KEY (v) REFERENCES middle (id) ON DELETE CASCADE ON UPDATE CASCADE);
       CREATE TABLE tree (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES tree (id) ON DELETE SET NULL);
       INSERT INTO middle SELECT id FROM top; INSERT INTO t SELECT id, id FROM top; INSERT INTO tree VALUES (1, NULL), (2, 1)`,
      { tables: ['t', 'tree'] },
    );
    await load();
    expect(await follow('UPDATE top SET v = 1; INSERT INTO top VALUES (6, 0)')).toBe(0);
    // MySQL logs the one row that this changes, and for MariaDB the table is read again.
    expect(await follow('UPDATE top SET id = 9 WHERE id = 1')).toBe(flavour === 'mysql' ? 1 : 5);
    await follow('DELETE FROM top WHERE id = 2; DELETE FROM tree WHERE id = 1');
    await expectSame('SELECT id, v FROM tree');
    await follow('DELETE FROM top WHERE id = 3; ALTER TABLE t DROP FOREIGN KEY up');
    expect(await follow('DELETE FROM top WHERE id = 6')).toBe(0);
    await run('ALTER TABLE t ADD CONSTRAINT brief FOREIGN KEY (v) REFERENCES top (id) ON DELETE CASCADE');
    await follow('DELETE FROM top WHERE id = 4; ALTER TABLE t DROP FOREIGN KEY brief');
    if (flavour === 'mysql') return;
    await follow(`CREATE TABLE history (id int PRIMARY KEY) WITH SYSTEM VERSIONING; INSERT INTO history SELECT v FROM t;
      ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES history (id) ON DELETE CASCADE`);
    await follow('DELETE FROM history WHERE id = 5');
  });

  test('a history has what cascades did, and the run stops if one may have hidden what another did', async () => {
    const { run, pipe, load } = await capture(
      flavour,
      `CREATE TABLE top (id int PRIMARY KEY); CREATE TABLE side LIKE top;
       INSERT INTO top VALUES (1), (2), (3), (4), (5); INSERT INTO side VALUES (1), (2);
       CREATE TABLE t (id int PRIMARY KEY, v text, up int, beside int,
         FOREIGN KEY (up) REFERENCES top (id) ON DELETE SET NULL ON UPDATE CASCADE,
         FOREIGN KEY (beside) REFERENCES side (id) ON DELETE CASCADE);
       INSERT INTO t VALUES (1, 'a', 1, 1), (2, 'a', 2, NULL), (3, 'a', 3, 2), (4, 'a', 4, NULL), (5, 'a', 5, NULL)`,
      { tables: { t: { writeDisposition: 'scd2' } } },
    );
    const readHistory = async (ids: string) => {
      const sql = `SELECT concat(id, v, up) AS line FROM t WHERE id IN (${ids}) ORDER BY id, _mr_valid_from`;
      return (await pipe.query(sql)).map(({ line }) => line).join(' ');
    };
    await load();
    await run(`DELETE FROM side WHERE id = 1; DELETE FROM top WHERE id = 2; UPDATE t SET v = 'b' WHERE id = 2;
      DELETE FROM top WHERE id = 5; DELETE FROM t WHERE id = 5`);
    await load();
    await run(
      `UPDATE top SET id = 13 WHERE id = 3; UPDATE top SET id = 14 WHERE id = 4; UPDATE t SET v = 'b' WHERE id = 3`,
    );
    await load();
    expect(await readHistory('1, 2, 3, 4, 5')).toBe('1a1 2a2 2a 2b 3a3 3a13 3b13 4a4 4a14 5a5 5a');

    for (const changes of [
      'UPDATE top SET id = 24 WHERE id = 14; UPDATE top SET id = 34 WHERE id = 24',
      'DELETE FROM top WHERE id = 13; DELETE FROM side',
    ]) {
      await run(changes);
      if (flavour === 'mariadb')
        await expect(load()).rejects.toThrow(/"top" may have cascaded.*onBadRow: 'quarantine'/);
      await load(flavour === 'mariadb' ? { defaults: { onBadRow: 'quarantine' } } : {});
    }
    expect(await readHistory('3, 4')).toBe(
      flavour === 'mysql' ? '3a3 3a13 3b13 3b 4a4 4a14 4a24 4a34' : '3a3 3a13 3b13 4a4 4a14 4a34',
    );
  });

  test('a kept table stops the run for a statement, a time when it was not read, a swap, and its last changes', async () => {
    const { run, pipe, load } = await capture(flavour, `${SMALL} CREATE TABLE other LIKE t; CREATE TABLE idle LIKE t`, {
      defaults: { deletes: 'keep' },
    });
    const expectGap = async (cause: string) => {
      await expect(load()).rejects.toThrow(new RegExp(`${cause}.*onBadRow: 'quarantine'`));
      await load({ defaults: { deletes: 'keep', onBadRow: 'quarantine' } });
    };
    await load();
    await run(`DROP TABLE idle; DELETE FROM t WHERE id = 1`);
    await load({ tables: ['other'] });
    await expectGap('"t".*not read for a time');
    await run(`SET binlog_format = 'STATEMENT'; UPDATE t SET v = 'x' WHERE id = 2; SET binlog_format = 'ROW'`);
    await expectGap('logged its changes as statements');
    await run('RENAME TABLE t TO away; RENAME TABLE away TO t');
    await load();
    await run('RENAME TABLE t TO away, away TO t; TRUNCATE t');
    await expectGap('"t".*swapped rows into it');
    await run(`INSERT INTO other VALUES (1, 'a'); DROP TABLE other`);
    await expectGap('"other".*dropped before');
    await load();
    expect((await pipe.query(ROWS)).map(({ v }) => v)).toEqual(['a', 'x', 'c']);
  });

  test("deletes: 'mark' and 'keep'", async () => {
    const { run, pipe, load } = await capture(
      flavour,
      `${SMALL} CREATE TABLE kept LIKE t; INSERT INTO kept SELECT * FROM t`,
      {
        tables: { t: { deletes: 'mark' }, kept: { deletes: 'keep' } },
      },
    );
    await load();
    await run(
      `DELETE FROM t WHERE id = 1; ALTER TABLE t ADD n int DEFAULT 1, MODIFY id int AUTO_INCREMENT; TRUNCATE kept; INSERT INTO kept VALUES (4, 'd')`,
    );
    await load();
    expect(await pipe.query('SELECT id, v FROM t WHERE _mr_deleted_at IS NOT NULL')).toEqual([{ id: 1, v: 'a' }]);
    expect(await pipe.query('SELECT id FROM kept')).toHaveLength(4);
    await run(`TRUNCATE t; ALTER TABLE t MODIFY n decimal(30,2); INSERT INTO t VALUES (5, 'e', 0.25)`);
    await load();
    const rows = await pipe.query('SELECT id, n, _mr_deleted_at IS NOT NULL AS gone FROM t WHERE id > 1 ORDER BY id');
    expect(rows.map(Object.values)).toEqual([
      [2, '1.00', true],
      [3, '1.00', true],
      [5, '0.25', false],
    ]);
  });

  test('scd2 has a version for each change, through a wider key, a cascade and a session that logs some columns', async () => {
    const { run, pipe, load } = await capture(
      flavour,
      `CREATE TABLE top (id int PRIMARY KEY); INSERT INTO top VALUES (1), (2); CREATE TABLE notes (n int) ENGINE = MyISAM;
       CREATE TABLE t (id int unsigned PRIMARY KEY, v text, price decimal(6, 2), up int, FOREIGN KEY (up) REFERENCES top (id) ON DELETE CASCADE);
       INSERT INTO t VALUES (4000000000, 'a', 1.5, 1), (2, 'b', 2, 2), (3, 'c', 3, 1)`,
      { tables: { t: { writeDisposition: 'scd2' } } },
    );
    await load();
    await run(`UPDATE t SET v = 'a2' WHERE v = 'a'; ALTER TABLE t MODIFY id bigint, MODIFY price decimal(12, 3);
      UPDATE t SET price = 1234567.891 WHERE v = 'a2'; SET binlog_row_image = 'MINIMAL'; UPDATE t SET v = 'b2' WHERE id = 2;
      SET binlog_row_image = 'FULL'; DELETE FROM top WHERE id = 2`);
    await load();
    const listVersions = async (condition: string) => {
      const sql = `SELECT concat_ws(' ', id, v, price) AS line FROM t WHERE ${condition} ORDER BY id, _mr_valid_from`;
      return (await pipe.query(sql)).map(({ line }) => line);
    };
    const current = ['3 c 3.000', '4000000000 a2 1234567.891'];
    expect(await listVersions('_mr_valid_to IS NULL')).toEqual(current);
    const ended = await listVersions('_mr_valid_to IS NOT NULL');
    expect(ended).toEqual(['2 b 2.000', '2 b2 2.000', '4000000000 a 1.500', '4000000000 a2 1.500']);

    // MySQL leaves the undone rows out of its log.
    if (flavour === 'mysql') return;
    await run(
      `BEGIN; UPDATE t SET v = 'done'; SAVEPOINT part; UPDATE t SET v = 'undone'; INSERT INTO notes VALUES (1); ROLLBACK TO part; COMMIT`,
    );
    expect((await failureOf(load())).message).toMatch(/"t" would keep rows that never existed/);
  });
}
