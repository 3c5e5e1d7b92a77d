import { hashed } from 'millrace';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { shopFolder } from '../../cli/support.js';
import { capture, largeText } from './support.js';

const TABLE = `CREATE TABLE t (id int PRIMARY KEY, v text, large text);
  INSERT INTO t SELECT n, 'a', ${largeText(1)} FROM generate_series(1, 6) n;`;

const idsOf = (verdict: any) =>
  ['missing', 'extra', 'different', 'newer'].map((kind) => verdict[kind].keys.map(({ id }: any) => id));

/** A project whose module exports the source. */
async function project(changes: unknown = true) {
  const captured = await capture(TABLE, { changes } as object);
  const shop = shopFolder();
  const entry = new URL('../../../dist/index.js', import.meta.url);
  const options = JSON.stringify({ ...captured.at, changes });
  const module = `import { sqlDatabase } from '${entry}'; export default sqlDatabase(${options});`;
  writeFileSync(join(shop.folder, 'source.mjs'), module);
  await shop.pipe.run(captured.source());
  const slot = await captured.findSlot();
  const listHeld = (name = slot) =>
    captured.run(`SELECT 'slot' AS kind FROM pg_replication_slots WHERE slot_name = '${name}'
      UNION ALL SELECT 'publication' FROM pg_publication WHERE pubname = '${slot}'`);
  return { ...captured, ...shop, slot, listHeld };
}

test('verify tells newer rows from wrong ones and moves nothing, and a repair leaves the log to go on', async () => {
  const { run, pipe, source, load, expectSame, findSlot } = await capture(
    `${TABLE} CREATE TABLE people (email text PRIMARY KEY); INSERT INTO people VALUES ('a'), ('b'), ('c');
     CREATE TABLE altered (id int PRIMARY KEY); INSERT INTO altered VALUES (1)`,
    {
      tables: { t: {}, altered: {}, people: { mask: { email: hashed('a secret of enough length') }, deletes: 'mark' } },
    },
  );
  await load();
  const slot = await findSlot();
  // These changes reach the table and never the log.
  const [{ entry }] = await run(`SELECT r.oid AS entry FROM pg_publication_rel r WHERE prrelid = 't'::regclass`);
  await run(`ALTER PUBLICATION ${slot} DROP TABLE t`);
  await run(`UPDATE t SET v = 'lost' WHERE id = 4; DELETE FROM t WHERE id = 5; INSERT INTO t VALUES (7)`);
  await run(`ALTER PUBLICATION ${slot} ADD TABLE t; DELETE FROM people WHERE email = 'a';
    UPDATE pg_publication_rel SET oid = ${entry} WHERE prrelid = 't'::regclass`);
  await load();
  await run(`SET LOCAL synchronous_commit = off; UPDATE t SET v = 'b' WHERE id = 1; UPDATE t SET id = 8 WHERE id = 2;
    DELETE FROM t WHERE id = 3; DELETE FROM people WHERE email = 'b'; ALTER TABLE altered ADD n int DEFAULT 1`);
  const readSlot = () => run(`SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '${slot}'`);
  const before = await readSlot();

  const { tables, skipped } = await pipe.verify(source());
  expect(idsOf(tables.t)).toEqual([[7], [5], [4], [1, 2, 3, 8]]);
  expect(tables.altered).toBeUndefined();
  expect(skipped).toEqual({ altered: expect.stringContaining('reads it again, since its column "n" has changed') });
  expect(tables.people).toMatchObject({ extra: { count: 0 }, newer: { count: 1 } });
  const repaired = await pipe.verify(source(), { repair: true });
  expect(repaired).toMatchObject({ matches: true, tables: { t: { repairs: { count: 3 } } } });
  expect(await readSlot()).toEqual(before);
  await load();
  await expectSame('SELECT id, v, large FROM t ORDER BY id');
  expect(idsOf((await pipe.verify(source())).tables.t).flat()).toEqual([]);
});

test('verify finds no fault while the table is written and followed', async () => {
  const { run, pipe, source, expectSame } = await capture(TABLE);
  const stop = new AbortController();
  const following = pipe.follow(source(), { every: '50ms', signal: stop.signal });
  await vi.waitFor(() => expectSame('SELECT id FROM t ORDER BY id'), { timeout: 30_000, interval: 100 });
  const writing = (async () => {
    while (!stop.signal.aborted) await run(`UPDATE t SET v = random() WHERE random() < 0.3; SELECT pg_sleep(0.02)`);
  })();
  try {
    for (let round = 0; round < 3; round++) expect((await pipe.verify(source())).matches).toBe(true);
  } finally {
    stop.abort();
    await Promise.all([following, writing]);
  }
});

test('status shows the lag, and drop removes the slot and the publication, or says that they stay', async () => {
  const { run, cli, json, slot, listHeld, tables } = await project();
  await run('INSERT INTO t SELECT generate_series(10, 5000)');
  const [{ lag, held }] = (await json('status', '--source', 'source.mjs')).resources;
  expect(lag.bytes).toBeGreaterThan(200_000);
  expect(lag.keptBytes).toBeGreaterThanOrEqual(lag.bytes);
  expect(held).toHaveLength(3);

  const asked = await cli('drop', '--all');
  expect(asked.error).toContain(`SELECT pg_drop_replication_slot('${slot}');`);
  expect(asked.error).toContain(`DROP PUBLICATION ${slot};`);
  const dropped = await cli('drop', 'changes', '--source', 'source.mjs', '--yes');
  expect(dropped).toMatchObject({ status: 0, out: expect.not.stringContaining('warning') });
  expect([await listHeld(), await tables()]).toEqual([[], []]);
});

test('drop leaves a slot that the user named, and status fails once the slot is gone', async () => {
  const named = `mine_${Date.now()}`;
  const { run, cli, listHeld, pipe, source } = await project({ slot: named });
  const { out } = await cli('drop', '--all', '--source', 'source.mjs', '--yes');
  expect(out).toMatch(new RegExp(`leaves the replication slot "${named}".*since you named it`));
  expect(await listHeld(named)).toEqual([{ kind: 'slot' }]);

  await pipe.run(source());
  await run(`SELECT pg_drop_replication_slot('${named}')`);
  const lost = await cli('status', '--source', 'source.mjs');
  expect(lost).toMatchObject({ status: 1, error: expect.stringMatching(/is gone.*refresh: true/s) });
});
