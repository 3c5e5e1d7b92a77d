// What happens to a server. These tests share one of their own, since they stop it and change its settings.
import type { Db, Timestamp } from 'mongodb';
import { cpSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { startAgain, startStandalone, startWith } from '../servers/mongodb.mjs';
import { stopLaunched } from '../support/launch.mjs';
import { database } from './support.js';

const SETTINGS = ['--oplogSize=1', '--syncdelay=1', '--setParameter=minSnapshotHistoryWindowInSeconds=0'];
const folder = mkdtempSync(join(tmpdir(), 'millrace-mongodb-'));
let own: { url: string; port: number };

beforeAll(async () => void (own = await startWith(SETTINGS, folder)), 120_000);
afterAll(async () => {
  await stopLaunched();
  rmSync(folder, { recursive: true, force: true });
});

async function restart(meanwhile: () => void) {
  await stopLaunched();
  meanwhile();
  await startAgain(SETTINGS, folder, own.port);
}

/** A reply's `operationTime` will not do: a server leaves it out until it has loaded the keys that sign its times. */
const readLastWriteTime = async (db: Db): Promise<Timestamp> => (await db.command({ hello: 1 })).lastWrite.opTime.ts;

test('another server stops the run, and a refresh recovers', async () => {
  const { name, things, load, list, pipe, source } = database({ changes: true });
  const elsewhere = database({ url: own.url }).client.db(name).collection<any>('things');
  await things.insertOne({ _id: 1 });
  await load();
  await new Promise((resolve) => setTimeout(resolve, 1000));
  await elsewhere.insertOne({ _id: 2 });
  await expect(load({ url: own.url })).rejects.toThrow(/It is another one.*refresh: true/);
  expect(await list('SELECT _id FROM things')).toEqual([1]);
  await pipe.run(source({ url: own.url }), { refresh: true });
  expect(await list('SELECT _id FROM things')).toEqual([2]);
});

test('a restart loses nothing, and a restore from a backup stops the run', async () => {
  const { things, load, list, pipe, source } = database({ url: own.url, changes: true });
  const [data, backup] = [join(folder, 'data'), join(folder, 'backup')];
  await things.insertOne({ _id: 1 });
  await load();
  await things.insertOne({ _id: 2 });
  await restart(() => cpSync(data, backup, { recursive: true, filter: (path) => !/Preplog|Tmplog/.test(path) }));
  await things.insertOne({ _id: 3 });
  await load();
  expect(await list('SELECT _id FROM things ORDER BY 1')).toEqual([1, 2, 3]);
  const bySnapshot = memoryProject().pipe;
  await bySnapshot.run(source());

  await restart(() => {
    rmSync(data, { recursive: true });
    renameSync(backup, data);
  });
  for (const each of [pipe, bySnapshot])
    await expect(each.run(source())).rejects.toThrow(/restored from a backup.*refresh: true/);
  await pipe.run(source(), { refresh: true });
  expect(await list('SELECT _id FROM things ORDER BY 1')).toEqual([1, 2]);
});

test('a reading that outlasts the old versions of its documents moves on to a later moment', async () => {
  const { db, things, source } = database({ url: own.url, changes: true });
  await things.insertMany([1, 2].map((_id) => ({ _id, n: 0 })));
  const { signal } = new AbortController();
  const [resource]: any = await source().findResources({ signal, selected: undefined });
  const log = await resource.open({
    signal,
    settings: { pageSize: 1, memoryLimit: 2 ** 30 },
    listOtherWriters: () => [],
    hasDroppedColumn: () => false,
  });
  let position;
  for await (const page of log.read(undefined)) position = page.position;
  await things.updateMany({}, { $set: { n: 1 } });
  const atClusterTime = await readLastWriteTime(db);
  const isDiscarded = async () => {
    await things.updateMany({}, { $set: { n: 2, at: new Date() } });
    return db.command({ find: 'things', readConcern: { level: 'snapshot', atClusterTime } }).then(
      () => false,
      (error) => error.codeName === 'SnapshotTooOld',
    );
  };
  const rows = new Map();
  for await (const page of log.read(position)) {
    if (rows.size === 0) await expect.poll(isDiscarded, { timeout: 30_000, interval: 300 }).toBe(true);
    for (const { _id, n } of page.rows ?? []) rows.set(_id, n);
  }
  await log.close();
  expect([...rows.values()]).toEqual([2, 2]);
});

test('a position that the oplog has lost stops the run, and a refresh recovers', async () => {
  const { client, db, things, load, list, pipe, source } = database({
    url: own.url,
    changes: true,
    collections: ['things'],
  });
  await things.insertOne({ _id: 1 });
  await load();
  await things.deleteOne({ _id: 1 });
  await things.insertOne({ _id: 2 });
  const lastWrite = await readLastWriteTime(db);
  const isLost = async () => {
    await db.collection('filler').insertOne({ text: 'x'.repeat(500_000) });
    const oldest = await client
      .db('local')
      .collection('oplog.rs')
      .findOne({}, { projection: { ts: 1 } });
    return oldest?.ts.greaterThan(lastWrite);
  };
  await expect.poll(isLost, { timeout: 60_000, interval: 200 }).toBe(true);
  await expect(load()).rejects.toThrow(/discarded that part of its oplog.*refresh: true/);
  expect(await list('SELECT _id FROM things')).toEqual([1]);
  await pipe.run(source(), { refresh: true });
  expect(await list('SELECT _id FROM things')).toEqual([2]);
});

test('a standalone server gives plain reads, and is told how to give changes', async () => {
  const { url } = await startStandalone(join(folder, 'standalone'));
  const { things, load, list } = database({ url });
  await things.insertOne({ n: 1 });
  await expect(load({ changes: true })).rejects.toThrow(/--replSet rs0.*rs\.initiate\(\)/);
  await load({ defaults: { incremental: { cursor: 'n' } } });
  expect(await list('SELECT n FROM things')).toEqual([1]);
});
