import { defineChangeSource, type ChangeLog } from 'millrace/connector';
import { expect, test, vi } from 'vitest';
import { failureOf, mariadbDatabase } from '../sql/support.js';
import { capture, ROWS, SMALL, type Flavour } from './support.js';

export function testServer(flavour: Flavour) {
  test('the errors give the SQL for each setting and grant that is missing', async () => {
    const { name, at, run, load, follow, setGlobal, expectSame } = await capture(flavour, SMALL);
    const cure = async (url: string, expected: RegExp) => {
      const { message } = await failureOf(load({ url }));
      expect(message).toMatch(expected);
      await run(/run: (.*;)/.exec(message)![1].replaceAll('PERSIST', 'GLOBAL'));
    };
    await setGlobal('binlog_row_image', `'MINIMAL'`);
    await setGlobal('binlog_row_metadata', `'MINIMAL'`);
    await cure(at.url, /binlog_row_image = 'FULL'; SET \w+ binlog_row_metadata = 'FULL';/);

    await run(`CREATE USER ${name}@'%' IDENTIFIED BY 'a password'; GRANT INSERT ON ${name}.t TO ${name}@'%'`);
    const url = at.url.replace(/\/\/.*@/, `//${name}:a%20password@`);
    const needed = flavour === 'mysql' ? 'REPLICATION CLIENT, RELOAD, PROCESS' : 'REPLICATION CLIENT';
    await cure(url, new RegExp(`GRANT REPLICATION SLAVE, ${needed} ON \\*\\.\\* TO \`${name}\`@\`%\`;`));
    await cure(url, /GRANT SELECT ON `\w+`.`t` TO/);
    await load({ url });
    await run(`REVOKE REPLICATION SLAVE ON *.* FROM ${name}@'%'; DELETE FROM t WHERE id = 1`);
    await cure(url, /GRANT REPLICATION SLAVE ON/);
    await load({ url: `${url}?compress=true` });
    await expectSame(ROWS);

    await follow(
      `SET GLOBAL binlog_row_metadata = 'MINIMAL'; DELETE FROM t WHERE id = 2; SET GLOBAL binlog_row_metadata = 'FULL'`,
    );
  });

  test('what the log cannot keep right is refused', async () => {
    const { run, load } = await capture(
      flavour,
      `${SMALL} CREATE VIEW seen AS SELECT * FROM t; CREATE TABLE old (n int) ENGINE = MyISAM`,
    );
    expect((await failureOf(load({ tables: ['seen'] }))).message).toMatch(/"seen": its type is view/);
    expect((await failureOf(load())).message).toMatch(/"old" has the engine MyISAM.*ENGINE = InnoDB;/);
    expect(() => load({ changes: { slot: 'mine' } })).toThrow(/only PostgreSQL has slots/);
    if (flavour === 'mysql') return;
    await run('ALTER TABLE t ADD SYSTEM VERSIONING');
    expect((await failureOf(load({ tables: ['t'] }))).message).toMatch(/its type is system versioned/);
  });

  test('the position outlasts rotation. A purged or reset log stops the run, and a refresh recovers', async () => {
    const { run, pipe, source, load, follow, expectSame } = await capture(flavour, SMALL);
    const findLast = async () => (await run('SHOW BINARY LOGS')).at(-1).Log_name;
    // A file stays while a reader has it open, or while MariaDB may need it after a crash.
    const purge = () =>
      vi.waitFor(async () => {
        await run(`PURGE BINARY LOGS TO '${await findLast()}'`);
        expect(await run('SHOW BINARY LOGS')).toHaveLength(1);
      }, 60_000);
    const expectLost = async (cause: RegExp) => {
      expect((await failureOf(load())).message).toMatch(new RegExp(`${cause.source}.*refresh: true`));
      await pipe.run(source(), { refresh: true });
      await expectSame(ROWS);
    };
    const reset = () =>
      vi.waitFor(() => run(flavour === 'mysql' ? 'RESET BINARY LOGS AND GTIDS' : 'RESET MASTER'), 60_000);

    await load();
    expect(await follow(`FLUSH BINARY LOGS; INSERT INTO t VALUES (4, 'd'); FLUSH BINARY LOGS; FLUSH BINARY LOGS`)).toBe(
      1,
    );
    await purge();
    expect(await follow(`INSERT INTO t VALUES (5, 'e')`)).toBe(1);
    await run('DELETE FROM t WHERE id = 1; FLUSH BINARY LOGS');
    await purge();
    await expectLost(/has purged the file/);
    // The second reset comes as soon after the first as a refresh allows, which begins with a second.
    await run('DO SLEEP(1 - MICROSECOND(NOW(6)) / 1e6)');
    await reset();
    await expectLost(/has reset its log/);
    // The new file has the old one's name, and grows past the position.
    await reset();
    await run(`CREATE TABLE filler AS SELECT repeat('x', 50000) AS text`);
    await expectLost(/log has been reset/);
  });

  test('another server stops the run', async () => {
    const { load } = await capture(flavour, SMALL, { name: 'shop' });
    const { at } = await mariadbDatabase(SMALL, flavour === 'mysql' ? 'mariadb-binlog' : 'mysql-binlog');
    await load();
    expect((await failureOf(load(at))).message).toMatch(/made on another server.*refresh: true/);
  });

  // With one writer the server has quiet moments, and with three MySQL needs its lock.
  test.each([1, 3])(
    'a snapshot under %i writers has no gap and no overlap, and waits for no transaction',
    async (count) => {
      const { load, connect, expectSame, setGlobal } = await capture(flavour, `${SMALL} CREATE TABLE bag (n int)`);
      // Each commit is then in the log for a while before it can be seen.
      await setGlobal('sync_binlog', '1');
      if (flavour === 'mysql') await setGlobal('binlog_group_commit_sync_delay', '40000');
      const open = await connect();
      await open('BEGIN; DELETE FROM t WHERE id = 1');
      let isWriting = true;
      const writing = Array.from({ length: count }, async () => {
        const writer = await connect();
        for (let n = 0; isWriting; n++)
          await writer(`INSERT INTO bag VALUES (${n}); DO SLEEP(${count === 1 ? 0.01 : (n % 3) / 1000})`);
      });
      await load().finally(() => (isWriting = false));
      await Promise.all([...writing, open('COMMIT')]);
      await load();
      await expectSame(ROWS);
      await expectSame('SELECT n FROM bag ORDER BY n');
    },
  );

  test('a table that is swapped while the snapshot is open stops the run', async () => {
    const { run, pipe, source, load, expectSame } = await capture(
      flavour,
      `${SMALL} CREATE TABLE a LIKE t; CREATE TABLE next LIKE t`,
      { tables: ['a', 't'] },
    );
    const [resource] = await (source() as any).findResources({ signal: new AbortController().signal });
    const swapping = defineChangeSource({
      name: 'swapping',
      async open(context) {
        const log: ChangeLog = await resource.open(context);
        async function* read() {
          for await (const page of log.read(undefined)) {
            if (page.operation === 'truncate')
              await run(`INSERT INTO next VALUES (9, 'i'); RENAME TABLE t TO old, next TO t`);
            yield page;
          }
        }
        return { read, close: () => log.close?.() };
      },
    });
    expect((await failureOf(pipe.run(swapping))).message).toMatch(/altered while its changes were being read/);
    await load();
    await expectSame(ROWS);
  });

  test('follow takes changes and migrations as they come, and verify finds a write that was not logged', async () => {
    const { run, pipe, source, expectSame } = await capture(flavour, SMALL);
    const stop = new AbortController();
    const following = pipe.follow(source(), { every: '100ms', signal: stop.signal });
    try {
      for (const change of [
        'DO 0',
        'DELETE FROM t WHERE id = 1',
        'ALTER TABLE t MODIFY v varchar(0)',
        `INSERT INTO t VALUES (4, '')`,
      ]) {
        await run(change);
        await vi.waitFor(() => expectSame(ROWS), { timeout: 60_000, interval: 100 });
      }
    } finally {
      stop.abort();
      await following;
    }
    await run('DELETE FROM t WHERE id = 2');
    expect((await pipe.verify(source())).matches).toBe(true);
    await run('SET sql_log_bin = 0; DELETE FROM t WHERE id = 3');
    expect((await pipe.verify(source())).tables.t.extra.count).toBe(1);
  });
}
