import { hashed } from 'millrace';
import { BSON } from 'mongodb';
import { describe, expect, test } from 'vitest';
import { database, farDate } from './support.js';

const { Binary, BSONRegExp, BSONSymbol, Code, DBRef, Decimal128, Double, Long } = BSON;
const { MaxKey, MinKey, ObjectId, Timestamp, UUID } = BSON;
const HEX = '65a1b2c3d4e5f60718293a4b';
const A_UUID = '123e4567-e89b-42d3-a456-426614174000';

describe.each([false, true])('with changes: %s', (changes) => {
  test('values are exact, and documents unnest', async () => {
    const { things, load, pipe, source, list } = database({ changes });
    await things.insertOne({ _id: new ObjectId(), first: true });
    await load();
    await things.deleteMany({});
    await things.insertOne({
      _id: new ObjectId(HEX),
      price: new Decimal128('19.90'),
      fine: new Decimal128('0.1234567890123456789012345678901234'),
      huge: new Decimal128('1.5E+6000'),
      long: Long.fromBigInt(-(2n ** 63n)),
      ratio: 0.1 + 0.2,
      notANumber: NaN,
      at: new Date('1969-12-31T23:59:59.999Z'),
      bytes: new Binary(new Uint8Array([0, 255])),
      uuid: new UUID(A_UUID),
      oldUuid: new Binary(new Uint8Array([1, 2]), 3),
      stamp: new Timestamp({ t: 4_000_000_000, i: 7 }),
      regex: new BSONRegExp('^a(?#é)', 'ix'),
      code: new Code('f()'),
      scoped: new Code('g()', { x: 1 }),
      symbol: new BSONSymbol('s'),
      low: new MinKey(),
      high: new MaxKey(),
      link: new DBRef('others', new ObjectId(HEX)),
      items: [{ cost: new Decimal128('-0.01'), tags: ['a', 'b'] }],
    });
    await load();

    const [row] = await pipe.query('SELECT * FROM things');
    expect(row).toMatchObject({
      _id: HEX,
      _id_type: 'objectId',
      price: '19.900000000',
      fine: '0.1234567890123456789012345678901234',
      huge: '15e5999',
      long: -(2n ** 63n),
      ratio: 0.1 + 0.2,
      not_a_number: NaN,
      at: '1969-12-31T23:59:59.999Z',
      bytes: new Uint8Array([0, 255]),
      uuid: A_UUID,
      old_uuid__subtype: 3,
      old_uuid__data: new Uint8Array([1, 2]),
      stamp__t: 4_000_000_000,
      stamp__i: 7,
      regex__pattern: '^a(?#é)',
      regex__options: 'ix',
      code: 'f()',
      scoped__code: 'g()',
      scoped__scope__x: 1,
      symbol: 's',
      low__min_key: 1,
      high__max_key: 1,
      link__ref: 'others',
      link__id: HEX,
    });
    expect(await list('SELECT cost FROM things__items')).toEqual(['-0.010000000']);
    expect(await list('SELECT value FROM things__items__tags ORDER BY 1')).toEqual(['a', 'b']);
    expect(await pipe.verify(source())).toMatchObject({ matches: true, tables: { things: { rows: 1 } } });
  });

  test("dates outside JavaScript's range keep their values, also as an _id that is looked up", async () => {
    const { db, things, load, pipe, list } = database({ changes });
    const $documents = [
      { _id: 1, at: new Date(0) },
      { _id: 2, at: new Date(8.64e15) },
      { _id: 3, at: farDate(2n ** 63n - 1n) },
      { _id: farDate(2n ** 62n + 1n), at: farDate(-(2n ** 63n)) },
    ];
    await db.aggregate([{ $documents }, { $merge: 'things' }]).toArray();
    await load();
    await things.updateMany({}, { $set: { seen: true } });
    await load();
    expect(await pipe.query('SELECT _id, epoch_ms("at") AS ms, at__v_text AS far FROM things ORDER BY _id')).toEqual([
      { _id: '+146140482-04-24T15:36:27.905Z', ms: null, far: '-292275055-05-16T16:47:04.192Z' },
      { _id: '1', ms: 0, far: null },
      { _id: '2', ms: 8.64e15, far: null },
      { _id: '3', ms: null, far: '+292278994-08-17T07:12:55.807Z' },
    ]);
    expect(await list('SELECT count(seen) FROM things')).toEqual([4]);
  });

  test('ids of every type stay apart, through updates and deletes', async () => {
    const defaults = changes ? {} : ({ incremental: { cursor: 'version' }, deletes: 'remove' } as const);
    const { things, load, list, pipe, source } = database({ changes, defaults });
    const ordered = (...keys: string[]) => new Map(keys.map((key) => [key, 1]));
    const ids = [
      [7, '7', 7.5, '7.5', 0.1, new Decimal128('0.1'), new Double(8), new Decimal128('9.00'), NaN, 1e300],
      [Long.fromBigInt(2n ** 53n + 1n), new Double(2 ** 53), new ObjectId(HEX), HEX, new UUID(A_UUID), A_UUID],
      [new Binary(Buffer.from(HEX, 'hex')), new Binary(Buffer.from(HEX, 'hex'), 128), true, 'true', 'null', ''],
      [new Date(0), '1970-01-01T00:00:00.000Z', '1970-01-01T01:00:00+01:00', new Timestamp({ t: 1, i: 1 })],
      [{ a: 1 }, { a: '1' }, '{"a":1}', { a: new ObjectId(HEX) }, { a: HEX }, { a: [1, null] }, {}],
      [ordered('b', '1'), ordered('1', 'b'), new MinKey(), new MaxKey(), null],
    ].flat();
    await things.insertMany(
      ids.map((_id, place) => ({ _id, place, version: 1 })),
      { forceServerObjectId: true },
    );
    await load();
    expect(await list('SELECT place FROM things ORDER BY 1')).toEqual([...ids.keys()]);

    for (const remainder of [0, 1]) {
      await things.updateMany({}, { $inc: { version: 1 } });
      await things.deleteMany({ place: { $mod: [3, remainder] } });
      await load();
      const left = [...ids.keys()].filter((place) => place % 3 > remainder);
      expect(await list(`SELECT place FROM things WHERE version = ${remainder + 2} ORDER BY 1`)).toEqual(left);
      expect(await pipe.verify(source())).toMatchObject({ matches: true, tables: { things: { rows: left.length } } });
    }
  });

  test('integer ids load as integers, and become text when another kind joins them', async () => {
    const defaults = changes ? {} : { incremental: { cursor: 'version' } };
    const { things, load, list } = database({ changes, defaults });
    await things.insertOne({ _id: 1, version: 1 });
    await load();
    expect(await list('SELECT _id FROM things')).toEqual([1]);
    await things.insertOne({ _id: 'one', version: 2 });
    await things.updateOne({ _id: 1 }, { $set: { version: 2 } });
    await load();
    expect(await list('SELECT _id FROM things ORDER BY 1')).toEqual(['1', 'one']);
    await things.deleteOne({ _id: 'one' });
    await things.updateOne({ _id: 1 }, { $set: { version: 3 } });
    await load();
    expect(await list("SELECT version FROM things WHERE _id = '1'")).toEqual([3]);
  });

  test('an object whose keys are ids stays JSON', async () => {
    const { things, load, list } = database({ changes });
    await things.insertMany(Array.from({ length: 30 }, () => ({ votes: { [new ObjectId().toHexString()]: 1 } })));
    await load();
    expect(await list('SELECT count(votes) FROM things')).toEqual([30]);
  });

  test('odd keys survive, also beside a mask', async () => {
    const hash = hashed('a secret of some length');
    const { things, load, pipe, source } = database({ changes, defaults: { mask: { email: hash } } });
    const odd = {
      ['__proto__']: { x: 1 },
      constructor: 2,
      toJSON: 3,
      'a.b': 4,
      $c: 5,
      '': 6,
      _id_type: 'own',
      _bsontype: 7,
    };
    await things.insertOne(new Map<string, unknown>([['_id', 1], ['email', 'a@b.c'], ...Object.entries(odd)]), {
      forceServerObjectId: true,
    });
    await load();
    const [row] = await pipe.query('SELECT * EXCLUDE (_mr_id, _mr_load_id) FROM things');
    expect(Object.values(row!)).toEqual([1, 'integer', hash('a@b.c'), 1, 2, 3, 4, 5, 6, 'own', 7]);
    expect(await pipe.verify(source())).toMatchObject({ matches: true });
  });
});
