import { hashed } from 'millrace';
import { expect, test } from 'vitest';
import { failureOf } from '../sql/support.js';
import { capture, ROWS, SMALL, type Flavour } from './support.js';

export function testMigrations(flavour: Flavour) {
  test('a migration that changes no row costs no snapshot', async () => {
    const { load, follow } = await capture(flavour, `${SMALL} ALTER TABLE t ADD spare int`);
    await load();
    const change = `CREATE INDEX one ON t (v); ALTER TABLE t ADD UNIQUE two (v), DROP INDEX one, COMMENT 'it''s; DROP TABLE t\\';
      ANALYZE TABLE t; ALTER TABLE t ALTER v SET DEFAULT 'x', ENGINE = InnoDB; CREATE VIEW seen AS SELECT * FROM t;
      CREATE TABLE IF NOT EXISTS t (id int); INSERT INTO t VALUES (4, 'd', 1); ALTER TABLE t DROP spare; INSERT INTO t VALUES (5, 'e')`;
    expect(await follow(change)).toBe(2);
  });

  test('columns that are added, renamed, swapped, cut short or converted, and a new key', async () => {
    const { load, follow } = await capture(flavour, SMALL);
    const rows = 'SELECT id, v, w FROM t ORDER BY id';
    await load();
    await follow(
      `UPDATE t SET v = 'née' WHERE id = 1; DELETE FROM t WHERE id = 2; ALTER TABLE t ADD w varchar(20) DEFAULT 'new' FIRST`,
      rows,
    );
    await follow('ALTER TABLE t CHANGE v w varchar(20), CHANGE w v varchar(20)', rows);
    await follow(`ALTER TABLE t DROP w; ALTER TABLE t ADD (w varchar(20) DEFAULT 'añother')`, rows);
    await follow('ALTER TABLE t MODIFY V varchar(1); ALTER TABLE t MODIFY v varchar(20)', rows);
    await follow(
      'ALTER TABLE t ALTER w SET DEFAULT NULL; ALTER TABLE t CONVERT TO CHARACTER SET ascii; ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4',
      rows,
    );
    await follow(
      `INSERT INTO t (id, v) VALUES (4, 'é'); ALTER TABLE t MODIFY v varchar(20) CHARACTER SET latin1`,
      rows,
    );
    await follow(
      `ALTER TABLE t DROP PRIMARY KEY; INSERT INTO t (id, v) VALUES (1, 'twin'); DELETE FROM t WHERE v = 'twin'; ALTER TABLE t ADD PRIMARY KEY (id)`,
      rows,
    );
    await follow(
      `ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, v); INSERT INTO t (id, v) VALUES (1, 'z')`,
      `${rows}, v`,
    );
  });

  test('a column that loads as another type', async () => {
    const { run, pipe, load } = await capture(
      flavour,
      `CREATE TABLE t (id int PRIMARY KEY, n int, flag int, day date); INSERT INTO t VALUES (1, 5, 1, '2024-02-29'), (2, 6, 0, NULL);
       CREATE TABLE marked LIKE t; INSERT INTO marked SELECT * FROM t`,
      { tables: { t: {}, marked: { deletes: 'mark' } } },
    );
    const read = (table: string) =>
      pipe.query(`SELECT concat_ws(' ', n, flag, day, added) AS line FROM ${table} ORDER BY id`);
    await load();
    for (const table of ['t', 'marked'])
      await run(`UPDATE ${table} SET n = 7 WHERE id = 2; DELETE FROM ${table} WHERE id = 2;
        ALTER TABLE ${table} MODIFY n decimal(12, 2), MODIFY day datetime, ADD added time DEFAULT '25:00:00';
        UPDATE ${table} SET n = 1.25`);
    await run('ALTER TABLE t MODIFY flag tinyint(1)');
    await load();
    expect(await read('t')).toEqual([{ line: '1.25 true 2024-02-29 00:00:00 25:00:00' }]);
    expect(await read('marked')).toEqual([{ line: '1.25 1 2024-02-29 00:00:00 25:00:00' }, { line: '7.00 0' }]);
  });

  test('a deleted row and a version have their last values, though their columns have been altered since', async () => {
    const { run, pipe, load } = await capture(
      flavour,
      `CREATE TABLE t (id int PRIMARY KEY, day date, n int, word varchar(9) CHARACTER SET latin1, kind enum('a', 'b'), was text);
       INSERT INTO t VALUES (1, '2024-01-01', 1, 'a', 'a', 'a'), (2, '2024-01-01', 1, 'a', 'a', 'a');
       CREATE TABLE history LIKE t; INSERT INTO history SELECT * FROM t`,
      { tables: { t: { deletes: 'mark' }, history: { writeDisposition: 'scd2' } } },
    );
    await load();
    for (const table of ['t', 'history'])
      await run(`UPDATE ${table} SET day = '2024-02-02', n = -2, word = 'é', kind = 'b', was = 'b' WHERE id = 1;
        DELETE FROM ${table} WHERE id = 1;
        ALTER TABLE ${table} MODIFY day datetime, MODIFY n varchar(9), MODIFY word varchar(9) CHARACTER SET utf8mb4,
          MODIFY kind text, CHANGE was now text, ADD flag tinyint(1);
        UPDATE ${table} SET word = 'ñ', flag = 1; DELETE FROM ${table}`);
    await load();
    const list = async (from: string) =>
      (await pipe.query(`SELECT concat_ws(' ', day, n, word, kind, was, '/', now, flag) AS line FROM ${from}`)).map(
        ({ line }) => line,
      );
    const first = '2024-01-01 00:00:00 1 a a a /';
    const last = ['2024-02-02 00:00:00 -2 é b b /', '2024-01-01 00:00:00 1 ñ a / a true'];
    expect(await list('t ORDER BY id')).toEqual(last);
    expect(await list('history ORDER BY id, _mr_valid_from')).toEqual([first, last[0], first, last[1]]);
  });

  test('a deleted row keeps its last value in a column that has been dropped', async () => {
    const { run, pipe, load } = await capture(flavour, SMALL, { defaults: { deletes: 'mark' } });
    await load();
    await run(`UPDATE t SET v = 'last' WHERE id = 1; DELETE FROM t WHERE id = 1; ALTER TABLE t DROP v`);
    await load();
    await run('ALTER TABLE t ADD n int DEFAULT 7; DELETE FROM t WHERE id = 2');
    await load();
    expect(await pipe.query('SELECT v, n FROM t WHERE _mr_deleted_at IS NOT NULL ORDER BY id')).toEqual([
      { v: 'last', n: null },
      { v: 'b', n: 7 },
    ]);
  });

  test('a deleted row has its last values through a reload, and the run stops if the log lacks them', async () => {
    const { run, pipe, load } = await capture(flavour, SMALL, { defaults: { deletes: 'mark' } });
    await load();
    await run(`UPDATE t SET v = 'old' WHERE id = 1; CREATE TABLE copy (id int PRIMARY KEY, v text CHARACTER SET latin1);
      INSERT INTO copy VALUES (2, 'é'), (3, 'c'); DROP TABLE t; RENAME TABLE copy TO t; DELETE FROM t WHERE id = 2`);
    await load();
    const minimal = (sql: string) => run(`SET binlog_row_image = 'MINIMAL'; ${sql}; SET binlog_row_image = 'FULL'`);
    await minimal('INSERT INTO t (id) VALUES (4); DELETE FROM t WHERE id = 3');
    await load();
    await minimal('INSERT INTO t (id) VALUES (5); DELETE FROM t WHERE id = 5');
    await expect(load()).rejects.toThrow(/would lack .* whole value of "v".*run once with onBadRow: 'quarantine'/);
    await load({ defaults: { deletes: 'mark', onBadRow: 'quarantine' } });
    const deleted = await pipe.query('SELECT v FROM t WHERE _mr_deleted_at IS NOT NULL ORDER BY id');
    expect(deleted.map(({ v }) => v)).toEqual(['old', 'é', 'c', null]);
  });

  test('a table that is swapped by RENAME, or made anew', async () => {
    const { name, load, follow } = await capture(
      flavour,
      `${SMALL} CREATE TABLE "t new" LIKE t; INSERT INTO "t new" VALUES (7, 'g')`,
      { tables: ['t'] },
    );
    await load();
    await follow(
      `INSERT INTO t VALUES (4, 'd'); RENAME /* swap */ TABLE t TO old, ${name}."t new" TO \`t\`; INSERT INTO t VALUES (8, 'h')`,
    );
    await follow(
      `USE mysql; ALTER TABLE ${name}.t RENAME ${name}.older; /*!50100 ALTER TABLE ${name}.old RENAME TO ${name}.t */; USE ${name}`,
    );
    await follow(
      `DROP TABLE IF EXISTS older, t; CREATE TABLE IF NOT EXISTS t (id int PRIMARY KEY, v varchar(20)); INSERT INTO t VALUES (9, 'i')`,
    );
    await follow(
      `DROP DATABASE ${name}; CREATE DATABASE ${name} CHARACTER SET utf8mb4; USE ${name}; ${SMALL.replace('TABLE', 'TABLE IF NOT EXISTS')}`,
    );
    if (flavour === 'mariadb')
      await follow(
        `UPDATE t SET v = 'same'; SET STATEMENT lock_wait_timeout = 9 FOR ALTER IGNORE TABLE t ADD UNIQUE (v)`,
      );
  });

  test('partitions may be added, exchanged, truncated and dropped, and rows may move between them', async () => {
    const { load, follow } = await capture(
      flavour,
      `${SMALL} CREATE TABLE loose LIKE t; INSERT INTO loose VALUES (15, 'loose');
       ALTER TABLE t PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20))`,
    );
    const rows = `${ROWS.replace(' ORDER', ' UNION ALL SELECT -id, v FROM loose ORDER')}`;
    await load();
    expect(
      await follow(
        'ALTER TABLE t ADD PARTITION (PARTITION p2 VALUES LESS THAN (30)); UPDATE t SET id = id * 11 WHERE id < 3',
      ),
    ).toBe(2);
    for (const change of ['EXCHANGE PARTITION p1 WITH TABLE loose', 'TRUNCATE PARTITION p0', 'DROP PARTITION p2'])
      await follow(`ALTER TABLE t ${change}`, rows);
  });

  test('a migration from a client with another character set', async () => {
    const { run, load, follow } = await capture(
      flavour,
      `CREATE TABLE "Ã©" (id int PRIMARY KEY, v text); INSERT INTO "Ã©" VALUES (1, 'a')`,
      { tables: { 'Ã©': { table: 't' } } },
    );
    await load();
    await run(`ALTER TABLE "Ã©" COMMENT 'é'`);
    expect((await load()).tables).toEqual({});
    // The whole text is sent as UTF-8, and the server reads the two bytes of that letter as two letters.
    await run('SET NAMES latin1; TRUNCATE "é"; SET NAMES utf8mb4');
    await follow(`CREATE VIEW t AS SELECT * FROM "Ã©"`);
  });

  test('a table that was left out for a time is loaded anew', async () => {
    const { run, load, follow } = await capture(flavour, `${SMALL} CREATE TABLE other (id int PRIMARY KEY)`);
    await load();
    await run('DELETE FROM t WHERE id = 1');
    await load({ tables: ['other'] });
    await follow('DO 0');
  });

  test('masked and excluded values stay out, also after their column is renamed', async () => {
    const defaults = { mask: { email: hashed('a key of sufficient length') }, excludeColumns: ['card'] };
    const { run, pipe, load } = await capture(
      flavour,
      `CREATE TABLE t (id int PRIMARY KEY, email text, card text, note text); INSERT INTO t VALUES (1, 'secret', 'secret', 'n');
       CREATE TABLE other (id int PRIMARY KEY, email text, card text)`,
      { defaults },
    );
    await load();
    await run(`INSERT INTO t VALUES (2, 'secret', 'secret', 'n')`);
    await load();
    expect(await pipe.query('SELECT DISTINCT email FROM t')).toEqual([
      { email: expect.stringMatching(/^[0-9a-f]{64}$/) },
    ]);

    await run('ALTER TABLE t CHANGE card note text, CHANGE note card text');
    expect((await failureOf(load())).message).toMatch(/"card" of "t" was masked or left out, and is now called "note"/);
    await load({
      defaults: { ...defaults, excludeColumns: ['note'] },
      tables: { t: {}, other: { excludeColumns: ['card'] } },
    });
    await run(`CREATE TABLE copy (id int PRIMARY KEY, contact text); INSERT INTO copy SELECT id, email FROM t;
      DROP TABLE t; RENAME TABLE copy TO t`);
    expect((await failureOf(load())).message).toMatch(
      /"email" of "t" was masked or left out, and is gone. "contact" is new/,
    );
    expect(JSON.stringify(await pipe.query('SELECT * FROM t'))).not.toContain('secret');
  });
}
