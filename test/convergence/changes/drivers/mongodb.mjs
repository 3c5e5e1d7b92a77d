// MongoDB's change stream. Money moves between two collections, and orders come and go. The server keeps post-images for
// one collection and not for the others, and one has a filter, so that every way of reading a change is at work.
import { mongodb } from 'millrace';
import { Decimal128, Long, MongoClient } from 'mongodb';
import { setTimeout } from 'node:timers/promises';
import { relaunch } from '../../../services/support/launch.mjs';
import { server } from '../../../services/support/servers.mjs';

const ACCOUNTS = 200;
const OPENING_BALANCE = 100;
const ORDERS = 3000;
const WRITE_CONFLICT = 112;
const OPEN_TICKETS = { isOpen: true };
const COLUMNS = {
  checking: ['balance'],
  savings: ['balance', 'note'],
  orders: ['status', 'quantity', 'serial'],
  tickets: ['replies'],
  sessions: ['visits'],
};

export const servers = ['mongodb'];
export const total = { tables: ['checking', 'savings'], column: 'balance', value: 2 * ACCOUNTS * OPENING_BALANCE };

/** After SIGKILL the server recovers from its journal. */
export const restart = (random) => relaunch(server('mongodb').logFile, random.pick(['SIGTERM', 'SIGKILL']));

export function source(name) {
  const collections = { checking: {}, savings: {}, orders: {}, tickets: { filter: OPEN_TICKETS }, sessions: {} };
  return mongodb({ url: server('mongodb').url, database: name, changes: true, collections });
}

const open = () => new MongoClient(server('mongodb').url, { useBigInt64: true });

async function withDatabase(name, work) {
  const client = open();
  return work(client.db(name)).finally(() => client.close());
}

const fromOneTo = (last, make) => Array.from({ length: last }, (_, index) => make(index + 1));

const makeOrder = (_id, number) => ({
  _id,
  number,
  status: 'new',
  quantity: 1,
  serial: Long.fromBigInt(2n ** 60n + BigInt(number)),
  price: new Decimal128(`${number}.10`),
  placedAt: new Date(),
  items: [{ sku: `sku ${number}` }],
});

/** Orders have integer ids, and ids that are the same digits as text. */
const toOrderId = (number) => (number % 2 === 0 ? number / 2 : String((number + 1) / 2));

export const create = (name) =>
  withDatabase(name, async (db) => {
    await db.createCollection('checking', { changeStreamPreAndPostImages: { enabled: true } });
    for (const accounts of ['checking', 'savings'])
      await db
        .collection(accounts)
        .insertMany(fromOneTo(ACCOUNTS, (_id) => ({ _id, balance: OPENING_BALANCE, note: '' })));
    await db.collection('orders').insertMany(fromOneTo(ORDERS, (number) => makeOrder(toOrderId(number), number)));
    await db.collection('orders').createIndex({ number: 1 });
    await db
      .collection('tickets')
      .insertMany(fromOneTo(50, (place) => ({ place, isOpen: place % 2 === 0, replies: 0 })));
    await db.collection('sessions').insertOne({ _id: 0, visits: 1 });
  });

function pickStep(random, db, session, account) {
  const number = random.between(1, ORDERS * 2);
  const _id = toOrderId(number);
  const someOrders = { number: { $gte: number, $lte: number + random.between(0, 12) } };
  const [orders, savings, tickets] = ['orders', 'savings', 'tickets'].map((name) => db.collection(name));
  const status = random.pick(['paid', '', null]);
  const ticket = { place: (number % 50) + 1 };
  const options = { session };
  return random.pick([
    () => orders.replaceOne({ _id }, makeOrder(_id, number), { ...options, upsert: true }),
    () => orders.updateMany(someOrders, { $inc: { quantity: 1 }, $set: { status } }, options),
    () => orders.updateOne({ _id }, { $unset: { status: 1 }, $push: { items: { sku: 'more' } } }, options),
    () => orders.deleteOne({ _id }, options),
    async () => savings.insertOne(await savings.findOneAndDelete({ _id: account }, options), options),
    () => savings.updateOne({ _id: account }, { $set: { note: 'née '.repeat(number % 900) } }, options),
    () => tickets.updateOne(ticket, [{ $set: { isOpen: { $not: '$isOpen' } } }], options),
    () => tickets.updateOne(ticket, { $inc: { replies: 1 } }, options),
  ]);
}

async function moveMoney(random, db, session) {
  const [from, to, amount] = [random.between(1, ACCOUNTS), random.between(1, ACCOUNTS), random.between(1, 50)];
  await db.collection('checking').updateOne({ _id: from }, { $inc: { balance: -amount } }, { session });
  // Transactions overlap, and commit in another order than they began in.
  await setTimeout(random.between(0, 150));
  for (let steps = random.between(1, 3); steps > 0; steps--) await pickStep(random, db, session, to)();
  await db.collection('savings').updateOne({ _id: to }, { $inc: { balance: amount } }, { session });
}

export async function connect(name) {
  const client = await open().connect();
  const db = client.db(name);
  return {
    async transact(random) {
      const sessions = db.collection('sessions');
      // This has the pipeline take a snapshot in the middle of the stream.
      if (random.chance(0.003)) await sessions.drop();
      const _id = random.between(1, 50);
      await sessions.updateOne({ _id }, { $inc: { visits: 1 } }, { upsert: true });
      await client.withSession(async (session) => {
        session.startTransaction();
        try {
          await moveMoney(random, db, session);
          await (random.chance(0.1) ? session.abortTransaction() : session.commitTransaction());
        } catch (error) {
          if (error.code !== WRITE_CONFLICT && !error.hasErrorLabel?.('TransientTransactionError')) throw error;
        }
      });
    },
    close: () => client.close(),
  };
}

function toRow(document, columns) {
  const idType = { number: 'integer', string: 'string', object: 'objectId' }[typeof document._id];
  return { _id: document._id, _id_type: idType, ...Object.fromEntries(columns.map((key) => [key, document[key]])) };
}

export const readTruth = (name) =>
  withDatabase(name, async (db) => {
    const tables = {};
    for (const [table, columns] of Object.entries(COLUMNS)) {
      const documents = await db
        .collection(table)
        .find(table === 'tickets' ? OPEN_TICKETS : {})
        .toArray();
      tables[table] = documents.map((document) => toRow(document, columns));
      if (table === 'orders')
        tables.orders__items = documents.flatMap(({ items }) =>
          items.map(({ sku }, _mr_list_idx) => ({ sku, _mr_list_idx })),
        );
    }
    return tables;
  });

export const drop = (name) => withDatabase(name, (db) => db.dropDatabase());
