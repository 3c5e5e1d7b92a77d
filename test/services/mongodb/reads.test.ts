import { mongodb } from 'millrace';
import { BSON } from 'mongodb';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { describe, expect, test } from 'vitest';
import { database } from './support.js';

const { Decimal128, Long, ObjectId } = BSON;
const day = (number: number) => new Date(Date.UTC(2025, 0, number));
const idAt = (seconds: number, rest: string) => new ObjectId(seconds.toString(16) + rest.repeat(16));

test('every collection is replaced, and a view loads when it is named', async () => {
  const { db, things, load, list } = database();
  await things.insertMany([{ n: 1 }, { n: 2 }]);
  await db.createCollection('big', { viewOn: 'things', pipeline: [{ $match: { n: 2 } }, { $project: { _id: 0 } }] });
  await db.createCollection('readings', { timeseries: { timeField: 'at' } });
  await db.collection('readings').insertOne({ at: day(1) });
  expect(Object.keys((await load()).tables).sort()).toEqual(['readings', 'things']);
  await things.deleteOne({ n: 1 });
  await load({ collections: ['things', 'big'] });
  expect([await list('SELECT n FROM things'), await list('SELECT n FROM big')]).toEqual([[2], [2]]);
  await expect(load({ collections: { big: { incremental: { cursor: 'n' } } } })).rejects.toThrow(/no key of its own/);
});

test('a collection that is missing fails alone', async () => {
  const { things, load, list } = database();
  await things.insertOne({ n: 1 });
  await expect(load({ collections: ['thing', 'things'] })).rejects.toThrow(
    /no collection "thing".*Did you mean "things"/,
  );
  expect(await list('SELECT n FROM things')).toEqual([1]);
});

describe('a cursor', () => {
  test.each([
    ['dates', (n: number) => day(n)],
    ['ObjectIds', (n: number) => idAt(1_700_000_000 + n * 3600, 'a')],
    ['numbers', (n: number) => [n * 5000, Long.fromNumber(n * 5000), new Decimal128(`${n * 5000}`)][n % 3]],
    ['text that spells times', (n: number) => day(n * 3).toISOString()],
  ])('of %s has the server send only its range', async (kind, make) => {
    const { db, things, load, list } = database({ defaults: { incremental: { cursor: 'meta.at' } } });
    await things.createIndex({ 'meta.at': 1 });
    await things.insertMany(Array.from({ length: 100 }, (_, n) => ({ n, meta: { at: make(n) } })));
    await load();
    await things.updateOne({ n: 3 }, { $set: { n: 100, 'meta.at': make(100) } });
    await db.command({ profile: 2 });
    await load();
    expect(await list('SELECT max(n) + count(*) FROM things')).toEqual([200]);
    const scan = await db
      .collection('system.profile')
      .findOne({ 'command.find': 'things', 'command.filter.$and': { $exists: true } });
    expect(scan?.nreturned).toBe(2);
    if (!kind.startsWith('text')) expect(scan?.docsExamined).toBe(2);
  });

  test.each([false, true])(
    'lets the engine judge other types and missing values, with an index: %s',
    async (isIndexed) => {
      const incremental = { cursor: 'updatedAt', onNull: 'include', lag: '0s' } as const;
      const { things, load, list } = database({ defaults: { incremental, onBadRow: 'quarantine' } });
      if (isIndexed) await things.createIndex({ updatedAt: 1 });
      await things.insertOne({ _id: 1, updatedAt: day(10) });
      await load();
      await things.insertMany([
        { _id: 2, updatedAt: '2025-01-09T23:00:00-05:00' },
        { _id: 3, updatedAt: 'Sat, 11 Jan 2025 00:00:00 GMT' },
        { _id: 4, updatedAt: null },
        { _id: 5 },
        { _id: 6, updated_at: day(11) },
        { _id: 7, updatedAt: day(10) },
        { _id: 20, updatedAt: day(9) },
        { _id: 21, updatedAt: '2025-01-09' },
        ...[5, true, [day(1)], '2 days ago', new ObjectId()].map((updatedAt, n) => ({ _id: 30 + n, updatedAt })),
      ]);
      await load();
      expect(await list('SELECT _id FROM things ORDER BY 1')).toEqual([1, 2, 3, 4, 5, 6, 7]);
      expect(await list('SELECT count(*) FROM _mr_quarantine')).toEqual([5]);
    },
  );

  test('finds a transaction that commits late', async () => {
    const { client, things, load, list } = database({ defaults: { incremental: { cursor: 'at' } } });
    await things.insertOne({ _id: 1, at: new Date(Date.now() - 5000) });
    await client.withSession((session) =>
      session.withTransaction(async () => {
        await things.insertOne({ _id: 2, at: new Date(Date.now() - 60_000) }, { session });
        await load();
      }),
    );
    await load();
    expect(await list('SELECT _id FROM things ORDER BY 1')).toEqual([1, 2]);
  });

  test.each(['merge', 'append'] as const)(
    'of ObjectIds under %s finds late ones, whatever a clock says',
    async (writeDisposition) => {
      const { things, load, list } = database({ defaults: { incremental: { cursor: '_id' }, writeDisposition } });
      const now = Math.floor(Date.now() / 1000) - 5;
      await things.insertMany([
        { _id: idAt(now, 'f'), n: 1 },
        { _id: idAt(now + 86_400, 'f'), n: 2 },
      ]);
      await load();
      await things.insertMany([
        { _id: idAt(now, '0'), n: 3 },
        { _id: idAt(now - 300, 'a'), n: 4 },
      ]);
      await load();
      await load();
      expect(await list('SELECT n FROM things ORDER BY 1')).toEqual([1, 2, 3, 4]);
    },
  );

  test('of numbers does not pass a document that changes behind the scan', async () => {
    let change: (() => Promise<unknown>) | undefined;
    const validate = async (value: any) => {
      const work = change;
      change = undefined;
      await work?.();
      return { value };
    };
    const defaults = {
      incremental: { cursor: 'version' },
      validate: { '~standard': { version: 1, vendor: 'test', validate } },
    } as const;
    const { things, load, list } = database({ defaults }, { pageSize: 1 });
    // Each of these fills a batch, so that the last is read after the first has loaded.
    await things.insertMany([1, 2, 3, 4, 5].map((_id) => ({ _id, version: _id, text: 'x'.repeat(9e6) })));
    change = async () => {
      await things.updateOne({ _id: 1 }, { $set: { version: 10 }, $unset: { text: 1 } });
      await things.updateOne({ _id: 5 }, { $set: { version: 90_000 }, $unset: { text: 1 } });
    };
    await load();
    await load();
    expect(await list('SELECT version FROM things ORDER BY _id')).toEqual([10, 2, 3, 4, 90_000]);
  });

  test('sorts for rowOrder, unless its values are of several kinds', async () => {
    const incremental = { cursor: 'at', rowOrder: 'asc', commitEvery: 2, endValue: day(6) } as const;
    const { things, load, list } = database({ defaults: { incremental } }, { pageSize: 2 });
    await things.insertMany([9, 5, 3, 4, 1, 2].map((n, _id) => ({ _id, n, at: day(n) })));
    await load();
    expect(await list('SELECT n FROM things ORDER BY 1')).toEqual([1, 2, 3, 4, 5]);
    await things.insertOne({ _id: 7, at: '2025-01-08' });
    await expect(load()).rejects.toThrow(/"rowOrder" needs a cursor that the database can sort by/);
  });

  test('with deletes sees what was deleted or left the filter, down to the last document', async () => {
    const collections = {
      things: { incremental: { cursor: 'at' }, deletes: 'mark', filter: { n: { $lt: 9 } } },
    } as const;
    const { things, load, list, pipe, source } = database({ collections });
    await things.insertMany([1, 2, 3, 9].map((n) => ({ n, at: day(n) })));
    await load();
    await things.deleteOne({ n: 1 });
    await things.updateOne({ n: 2 }, { $set: { n: 20 } });
    await load();
    expect(await list('SELECT n FROM things WHERE _mr_deleted_at IS NULL')).toEqual([3]);
    await things.updateOne({ n: 3 }, { $set: { n: 4 } });
    expect((await pipe.verify(source())).tables.things?.newer.count).toBe(1);
    await things.deleteMany({});
    await load();
    expect(await list('SELECT count(_mr_deleted_at) FROM things')).toEqual([3]);
  });
});

test('a user who may read one collection loads it', async () => {
  const { client, db, name, things, load, list, createUser } = database();
  await things.insertOne({ n: 1 });
  await db.collection('others').insertOne({});
  const privileges = [{ resource: { db: name, collection: 'things' }, actions: ['find'] }];
  await client.db('admin').command({ createRole: name, privileges, roles: [] });
  const url = await createUser([{ role: name, db: 'admin' }]);
  await load({ url, defaults: { incremental: { cursor: 'n' } } });
  expect(await list('SELECT n FROM things')).toEqual([1]);
  await expect(load({ url, collections: ['others'] })).rejects.toThrow(
    /no collection "others" in .* this user can see/,
  );
});

test.each([false, true])('the password reaches no error and no file, with changes: %s', async (changes) => {
  const { url, load, workDir } = database({ changes });
  const [password, host] = ['wr0ng/p@ss-word', new URL(url).host];
  const signIn = `mongodb://millrace:${encodeURIComponent(password)}@`;
  const failures = [];
  for (const rest of [host, `${host},${host}/?replicaSet=other&serverSelectionTimeoutMS=100`, `${host}/?noSuch=1`])
    failures.push(await load({ url: signIn + rest }).catch((error) => error));
  expect(failures.map(({ code }) => code)).toEqual(['ACCESS_DENIED', 'SOURCE_FAILED', 'INVALID_OPTION']);
  for (const stray of [password, 'wr0ng/word', 'wr0ng?word', 'wr0ng#word', 'wr0ng@word', '12/wr0ng'])
    expect(() => mongodb({ url: `mongodb://millrace:${stray}@${host}/shop` })).toThrow(/^(?!.*wr0ng).*not a valid URL/);

  const files = readdirSync(workDir, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const written = files.map((file) => readFileSync(join(file.parentPath, file.name), 'latin1'));
  expect(written.join()).toContain('Cannot connect to MongoDB');
  expect(inspect([failures, written], { depth: 9, maxStringLength: null })).not.toContain('wr0ng');
});
