import { hashed } from 'millrace';
import { describe, expect, test } from 'vitest';
import { shopFolder } from '../../cli/support.js';
import { database, POST_IMAGES } from './support.js';

const MAX_DOCUMENT_BYTES = 16 * 1024 * 1024;
const numbered = (count: number) => Array.from({ length: count }, (_, index) => ({ _id: index + 1, n: 0 }));

/** Reads the log as the engine does, and calls `onPage` before it asks for the next. */
async function readLog(source: any, position: unknown, onPage: (page: any) => unknown = () => {}) {
  const { signal } = new AbortController();
  const [resource] = await source.findResources({ signal });
  const settings = { pageSize: 2, memoryLimit: 2 ** 30 };
  const log = await resource.open({
    signal,
    settings,
    report: { warn() {} },
    listOtherWriters: () => [],
    hasDroppedColumn: () => false,
  });
  const pages = [];
  try {
    for await (const page of log.read(position)) {
      pages.push(page);
      await onPage(page);
    }
    return { pages, position: pages.at(-1).position, lag: position && (await log.readLag(position)) };
  } finally {
    await log.close();
  }
}

/** Gives the sum of `n` over all the tables, and their number of rows, at each checkpoint. */
function sumAtCheckpoints(pages: any[]) {
  const rows = new Map<string, number>();
  const sums = [];
  for (const { operation, table, rows: given = [] } of pages) {
    if (operation === 'checkpoint') sums.push([...rows.values()].reduce((sum, n) => sum + n, 0));
    for (const row of given) rows.set(`${table.name} ${row._id}`, operation === 'delete' ? 0 : row.n);
  }
  return sums;
}

describe.each([false, true])('with post-images: %s', (hasImages) => {
  const options = hasImages ? POST_IMAGES : {};

  test('inserts, updates, replacements and deletes follow the snapshot', async () => {
    const { db, things, load, pipe, list, source } = database({ changes: true });
    await db.createCollection('things', options);
    await things.insertMany(numbered(4).map((each) => ({ ...each, old: 'x', tags: ['a', 'b'] })));
    await load();
    await things.insertOne({ _id: 5, n: 5 });
    await things.updateOne({ _id: 1 }, { $set: { n: 1 }, $unset: { old: 1 }, $pop: { tags: 1 } });
    await things.replaceOne({ _id: 2 }, { n: 2 });
    await things.updateMany({ _id: { $in: [3, 4] } }, { $set: { n: 9 } });
    await things.deleteMany({ _id: { $in: [3, 4] } });
    await things.insertOne({ _id: 4, n: 4 });
    expect(await pipe.verify(source())).toMatchObject({ matches: true, tables: { things: { newer: { count: 5 } } } });
    await load();
    expect(await pipe.query('SELECT _id, n, old FROM things ORDER BY 1')).toEqual(
      [1, 2, 4, 5].map((n) => ({ _id: n, n, old: null })),
    );
    expect(await list('SELECT value FROM things__tags')).toEqual(['a']);
    expect((await load()).tables).toEqual({});
  });

  test('each checkpoint has whole transactions, while more commit during the snapshot and the stream', async () => {
    const { client, db, source } = database({ changes: true });
    for (const name of ['a', 'b']) await (await db.createCollection<any>(name, options)).insertMany(numbered(6));
    let moves = 0;
    const move = () =>
      client.withSession((session) =>
        session.withTransaction(async () => {
          moves++;
          await db.collection<any>('a').updateMany({ _id: { $lte: 3 } }, { $inc: { n: -moves } }, { session });
          await db.collection<any>('b').updateOne({ _id: (moves % 6) + 1 }, { $inc: { n: 3 * moves } }, { session });
        }),
      );
    const first = await readLog(source(), undefined, move);
    const second = await readLog(source(), first.position, move);
    const sums = sumAtCheckpoints([...first.pages, ...second.pages]);
    expect(new Set(sums)).toEqual(new Set([0]));
    expect(sums.length > 2).toBe(hasImages);
  });

  test('an event of more than 16 MB is followed', async () => {
    const { db, things, load, list } = database({ changes: true });
    await db.createCollection('things', options);
    await things.insertMany([{ _id: 'a' }, { _id: 'b'.repeat(20_000) }]);
    await load();
    await things.updateOne({ _id: 'a' }, { $set: { text: 'x'.repeat(MAX_DOCUMENT_BYTES - 27) } });
    await things.updateOne({ _id: { $ne: 'a' } }, { $set: { text: 'x'.repeat(MAX_DOCUMENT_BYTES - 21_000) } });
    await load();
    expect(await list('SELECT length(text) FROM things ORDER BY _id')).toEqual([
      MAX_DOCUMENT_BYTES - 27,
      MAX_DOCUMENT_BYTES - 21_000,
    ]);
  });
});

test("documents enter and leave a filter, under the collection's collation", async () => {
  const filter = { status: 'open', $expr: { $lt: ['$n', 5] } };
  const { db, things, load, list } = database({ changes: true, defaults: { filter } });
  await db.createCollection('things', { collation: { locale: 'en', strength: 2 } });
  await things.insertMany(['a', 'b', 'c', 'd'].map((_id) => ({ _id, n: 0, status: _id === 'd' ? 'shut' : 'Open' })));
  await load();
  await things.updateOne({ _id: 'a' }, { $set: { n: 5 } });
  await things.updateOne({ _id: 'd' }, { $set: { status: 'OPEN' } });
  await things.deleteOne({ _id: 'b' });
  await things.insertMany([{ _id: 'B', n: 0, status: 'open' }, { _id: 'e' }]);
  await load();
  expect(await list('SELECT _id FROM things ORDER BY 1')).toEqual(['B', 'c', 'd']);
  await load({ defaults: { filter: { n: 5 } } });
  expect(await list('SELECT _id FROM things')).toEqual(['a']);
  await expect(load({ defaults: { filter: { $expr: { $lt: ['$at', '$$NOW'] } } } })).rejects.toThrow(
    /without a change/,
  );
});

test('a mask and marked deletes apply, also to a hashed _id', async () => {
  const hash = hashed('a secret of some length');
  const { things, load, pipe } = database({
    changes: true,
    defaults: { mask: { _id: hash, 'home.phone': null }, deletes: 'mark' },
  });
  await things.insertMany(numbered(2).map((each) => ({ ...each, home: { phone: '555', town: 'Bergen' } })));
  await load();
  await things.updateOne({ _id: 1 }, { $set: { n: 1 } });
  await things.deleteOne({ _id: 2 });
  await load();
  const rows = await pipe.query('SELECT * FROM things ORDER BY n');
  expect(rows).toMatchObject([
    { _id: hash(2), _mr_deleted_at: expect.any(String) },
    { _id: hash(1), _mr_deleted_at: null },
  ]);
  expect(Object.values(rows[1]!)).not.toContain('555');
  await things.drop();
  await things.insertOne({ _id: 2, n: 2 });
  await load();
  expect(await pipe.query('SELECT n, _mr_deleted_at IS NULL AS live FROM things ORDER BY n')).toEqual([
    { n: 1, live: false },
    { n: 2, live: true },
  ]);
});

test('scd2 asks for post-images, and then keeps a version for each change', async () => {
  const { db, things, load, pipe, list, source } = database({ changes: true, defaults: { writeDisposition: 'scd2' } });
  await things.insertMany(numbered(2));
  await expect(load()).rejects.toThrow('{ collMod: "things", changeStreamPreAndPostImages: { enabled: true } }');
  await db.command({ collMod: 'things', ...POST_IMAGES });
  await load();
  for (const n of [1, 2]) await things.updateMany({}, { $set: { n } });
  await things.deleteOne({ _id: 2 });
  await load();
  expect(await list('SELECT n FROM things ORDER BY _id, _mr_valid_from')).toEqual([0, 1, 2, 0, 1, 2]);
  expect(await pipe.query('SELECT _id, n FROM things WHERE _mr_valid_to IS NULL')).toEqual([{ _id: 1, n: 2 }]);

  await db.command({ collMod: 'things', changeStreamPreAndPostImages: { enabled: false } });
  await things.updateMany({}, { $set: { n: 3 } });
  await db.command({ collMod: 'things', ...POST_IMAGES });
  for (const n of [4, 5]) await things.updateMany({}, { $set: { n } });
  await expect(load()).rejects.toThrow(/no post-image.*onBadRow: 'quarantine'/);
  await load({ defaults: { writeDisposition: 'scd2', onBadRow: 'quarantine' } });
  expect(await list('SELECT n FROM things WHERE _id = 1 ORDER BY _mr_valid_from')).toEqual([0, 1, 2, 5]);
  expect(await pipe.verify(source())).toMatchObject({ matches: true });
});

test('a marked or kept row has its last values, or the run stops', async () => {
  const collections = { things: { deletes: 'mark' }, kept: { deletes: 'keep' } } as const;
  const { db, things, load, list } = database({ changes: true, collections });
  const kept = await db.createCollection<any>('kept', POST_IMAGES);
  const updateAndDelete = async (_id: number) => {
    for (const each of [things, kept]) await each.updateOne({ _id }, { $set: { n: 1 } });
    for (const each of [things, kept]) await each.deleteOne({ _id });
  };
  const accept = () => load({ defaults: { onBadRow: 'quarantine' } });
  for (const each of [things, kept]) await each.insertMany(numbered(2));
  await load();
  await updateAndDelete(1);
  await expect(load()).rejects.toThrow(/"things".*no post-image.*collMod: "things".*onBadRow: 'quarantine'/);
  await db.command({ collMod: 'things', ...POST_IMAGES });
  await accept();
  await updateAndDelete(2);
  await kept.drop();
  await load();
  await kept.insertOne({ _id: 3, n: 3 });
  await kept.deleteOne({ _id: 3 });
  await load();
  expect(await list('SELECT n FROM things ORDER BY _id')).toEqual([0, 1]);
  expect(await list('SELECT n FROM kept ORDER BY _id')).toEqual([1, 1, 3]);

  await load({ collections: { kept: collections.kept } });
  await expect(load()).rejects.toThrow(/"things" was not read for a time.*onBadRow: 'quarantine'/);
  await accept();
  await load();
  expect(await list('SELECT count(*) FROM _mr_quarantine')).toEqual([2]);

  const replaceKept = async (_id: number) => {
    await db.collection<any>('next').insertOne({ _id });
    await db.renameCollection('next', 'kept', { dropTarget: true });
  };
  await replaceKept(4);
  await load();
  for (const loseDocument of [() => kept.deleteOne({ _id: 5 }), () => replaceKept(6)]) {
    await replaceKept(5);
    await loseDocument();
    await expect(load()).rejects.toThrow(/"kept".*another collection took its place/);
    await accept();
  }
  await expect(load({ defaults: { filter: { n: 1 } } })).rejects.toThrow(/both a "filter" and deletes: 'mark'/);
});

test('a history has each change that is made during its scan', async () => {
  const { db, things, source } = database({ changes: true, defaults: { writeDisposition: 'scd2' } });
  await db.createCollection('things', POST_IMAGES);
  await things.insertMany(numbered(1));
  let n = 0;
  const { pages } = await readLog(source(), undefined, async () => {
    while (n < 2) await things.updateMany({}, { $set: { n: ++n } });
  });
  expect(pages.flatMap(({ rows = [] }) => rows.map((row: any) => row.n))).toEqual([0, 1, 2]);
});

test('a column that is dropped from the destination comes back whole', async () => {
  const { things, source } = database({ changes: true });
  const { pipe, cli } = shopFolder();
  await things.insertMany([
    { _id: 1, n: 1, items: [{ sku: 'a' }] },
    { _id: 2, n: 'two' },
  ]);
  await pipe.run(source());
  const read = async () => [
    await pipe.query(`SELECT COLUMNS('^n') FROM things ORDER BY _id`),
    await pipe.query('SELECT sku FROM things__items'),
  ];
  const before = await read();
  for (const column of ['things.n__v_text', 'things.n', 'things__items.sku']) {
    expect(await cli('drop', '--column', column, '--yes')).toMatchObject({ status: 0 });
    await pipe.run(source());
    expect(await read()).toEqual(before);
  }
  expect((await pipe.run(source())).tables).toEqual({});
  expect((await cli('drop', '--column', 'things._id', '--yes')).error).toMatch(/is a key/);

  await things.updateOne({ _id: 1 }, { $set: { note: 'gone' } });
  await pipe.run(source());
  await things.updateOne({ _id: 1 }, { $unset: { note: 1 } });
  await cli('drop', '--column', 'things.note', '--yes');
  await pipe.run(source());
  expect((await pipe.run(source())).tables).toEqual({});
});

test('drops, renames and new collections are followed', async () => {
  const { client, db, name, things, load, list } = database({ changes: true });
  const ids = (table: string) => list(`SELECT _id FROM ${table} ORDER BY 1`);
  await things.insertMany(numbered(2));
  await load();

  await things.drop();
  await things.insertOne({ _id: 3 });
  await db.collection<any>('later').insertOne({ _id: 4 });
  await db.createCollection('empty');
  await load();
  expect([await ids('things'), await ids('later')]).toEqual([[3], [4]]);

  const away = await things.rename('away');
  await away.insertOne({ _id: 5 as any });
  await away.rename('things');
  await db.collection('later').rename('renamed');
  await db.collection<any>('empty').insertOne({ _id: 6 });
  expect((await load()).warnings).toMatchObject([{ message: expect.stringMatching(/"later" was dropped or renamed/) }]);
  expect([await ids('things'), await ids('later'), await ids('renamed'), await ids('empty')]).toEqual([
    [3, 5],
    [],
    [4],
    [6],
  ]);

  await db
    .collection('renamed')
    .aggregate([{ $out: 'things' }])
    .toArray();
  await client.db(`${name}_other`).collection<any>('things').insertOne({ _id: 7 });
  await client
    .db('admin')
    .command({ renameCollection: `${name}_other.things`, to: `${name}.renamed`, dropTarget: true });
  await load();
  expect([await ids('things'), await ids('renamed')]).toEqual([[4], [7]]);

  await db.dropDatabase();
  await load();
  expect([await ids('things'), await ids('renamed')]).toEqual([[], []]);
  await things.insertOne({ _id: 8 });
  await load();
  await db.dropDatabase();
  await things.insertOne({ _id: 9 });
  await load();
  await things.insertOne({ _id: 10 });
  await load();
  expect(await ids('things')).toEqual([9, 10]);
});

test('a collection that was left out for a time is read again, and kept rows outlast a drop', async () => {
  const { db, things, load, list } = database({ changes: true });
  await things.insertMany(numbered(2));
  await db.collection<any>('kept').insertOne({ _id: 1 });
  const kept = { deletes: 'keep' } as const;
  await load({ collections: { things: {}, kept } });
  await things.deleteOne({ _id: 1 });
  await db.collection<any>('kept').insertOne({ _id: 2 });
  await db.collection('kept').drop();
  await load({ collections: { kept } });
  await db.collection<any>('kept').insertOne({ _id: 3 });
  await load({ collections: { things: {}, kept } });
  expect([await list('SELECT _id FROM things'), await list('SELECT _id FROM kept ORDER BY 1')]).toEqual([
    [2],
    [1, 2, 3],
  ]);
});

test('a capped collection loses the rows that the server removes', async () => {
  const { db, things, load, list } = database({ changes: true });
  await db.createCollection('things', { capped: true, size: 4096, max: 2 });
  await things.insertMany(numbered(2));
  await load();
  await things.insertOne({ _id: 3 });
  await load();
  expect(await list('SELECT _id FROM things ORDER BY 1')).toEqual([2, 3]);
});

test('the position moves when only other collections change, and only its own count as lag', async () => {
  const { db, things, source } = database({ changes: true, collections: ['things'] });
  await things.insertOne({});
  const first = await readLog(source(), undefined);
  await db.collection('others').insertOne({});
  const second = await readLog(source(), first.position);
  expect(second).toMatchObject({ pages: [{ operation: 'checkpoint' }], lag: { seconds: 0 } });
  expect(BigInt(second.position.time)).toBeGreaterThan(BigInt(first.position.time));
  await things.insertOne({});
  const third = await readLog(source(), second.position, () => new Promise((resolve) => setTimeout(resolve, 550)));
  expect(third.lag.seconds).toBeGreaterThan(0);
});

test('follow() brings changes until it is stopped', async () => {
  const { things, pipe, source, list } = database({ changes: true });
  await things.insertOne({ _id: 1, n: 0 });
  const stop = new AbortController();
  const following = pipe.follow(source(), { every: '100ms', signal: stop.signal });
  for (const n of [1, 2]) {
    await things.updateOne({}, { $set: { n } });
    await expect.poll(() => list('SELECT n FROM things'), { timeout: 30_000 }).toEqual([n]);
  }
  stop.abort();
  await following;
});

test('a missing privilege stops the run before the snapshot, with the command that grants it', async () => {
  const { client, name, things, load, list, createUser } = database({ changes: true });
  await things.insertOne({ n: 1 });
  const privileges = [{ resource: { db: name, collection: '' }, actions: ['find', 'listCollections'] }];
  await client.db('admin').command({ createRole: name, privileges, roles: [] });
  const url = await createUser([{ role: name, db: 'admin' }]);
  const grant = `db.getSiblingDB("admin").grantRolesToUser("${name}", [{ role: "read", db: "${name}" }])`;
  await expect(load({ url })).rejects.toMatchObject({ code: 'ACCESS_DENIED', message: expect.stringContaining(grant) });
  await client.db('admin').command({ grantRolesToUser: name, roles: [{ role: 'read', db: name }] });
  await load({ url });
  await things.updateOne({}, { $set: { n: 2 } });
  await load({ url });
  expect(await list('SELECT n FROM things')).toEqual([2]);
});

test('what cannot be followed is refused', async () => {
  const { db, things, load, source } = database({ changes: true });
  await things.insertOne({});
  await db.createCollection('seen', { viewOn: 'things', pipeline: [] });
  expect(() => source({ defaults: { incremental: { cursor: 'at' } } })).toThrow(
    /"incremental" does not go with "changes"/,
  );
  await expect(load({ collections: ['seen'] })).rejects.toThrow(/has no change stream/);
  await expect(load({ collections: ['thing'] })).rejects.toThrow(/Did you mean "things"/);
  await load({ changes: false });
  await expect(load()).rejects.toThrow(/has rows that were loaded without "changes"/);
  await db.collection('Things').insertOne({});
  await expect(load({ name: 'other' })).rejects.toThrow(/would load into one table/);
});
