// PostgreSQL's log. Money moves between two tables, orders come and go, and a table without a key records each move.
import { sqlDatabase } from 'millrace';
import pg from 'pg';
import { relaunch } from '../../../services/support/launch.mjs';
import { server } from '../../../services/support/servers.mjs';

const ACCOUNTS = 200;
const OPENING_BALANCE = 100;
const ORDERS = 3000;
/** The class of SQLSTATE for a deadlock, and for a row that has just moved to another partition. */
const CONFLICT_CLASS = '40';
const COLUMNS = {
  checking: 'id, place, balance, note',
  savings: 'id, place, balance, note',
  orders: 'region, id, status, quantity, note',
  transfers: 'id, amount',
  sessions: 'id, visits',
};

export const servers = ['logical'];
export const total = { tables: ['checking', 'savings'], column: 'balance', value: 2 * ACCOUNTS * OPENING_BALANCE };

/** SIGINT is a clean shutdown. After SIGQUIT the server recovers as from a crash, and a slot's position may go back. */
export const restart = (random) => relaunch(server('logical').logFile, random.pick(['SIGINT', 'SIGQUIT']));

export const source = (name) => sqlDatabase({ url: server('logical').url, schema: name, changes: true });

/** SQL for text that does not compress, and so is stored out of line. */
const largeText = (seed) => `(SELECT string_agg(md5(part || '-' || ${seed}), '') FROM generate_series(1, 90) AS part)`;

async function open(name) {
  const types = { getTypeParser: () => (text) => text };
  const client = new pg.Client({ connectionString: server('logical').url, options: `-c search_path=${name}`, types });
  // The next query reports a lost connection.
  client.on('error', () => {});
  await client.connect();
  return client;
}

async function query(name, sql) {
  const client = await open(name);
  return (await client.query(sql).finally(() => client.end())).rows;
}

/** An account has a lasting `place`, by which the writers find it whatever its key has become. */
const createAccounts = (table) => `
  CREATE TABLE ${table} (id int PRIMARY KEY, place int UNIQUE, balance int, note text);
  INSERT INTO ${table} SELECT n, n, ${OPENING_BALANCE}, CASE WHEN n % 2 = 0 THEN ${largeText('n')} END
  FROM generate_series(1, ${ACCOUNTS}) n;`;

export const create = (name) =>
  query(
    name,
    `CREATE SCHEMA ${name}; CREATE SEQUENCE ids START ${ORDERS + 1};
    ${createAccounts('checking')} ${createAccounts('savings')}
    CREATE TABLE orders (
      region int, id bigint, status text, quantity int, note text, price numeric(12, 2) DEFAULT random() * 1000,
      placed_at timestamptz DEFAULT clock_timestamp(), details jsonb DEFAULT '{"gift": true}', PRIMARY KEY (id, region)
    ) PARTITION BY LIST (region);
    CREATE TABLE orders_0 PARTITION OF orders FOR VALUES IN (0);
    CREATE TABLE orders_1 PARTITION OF orders FOR VALUES IN (1);
    INSERT INTO orders SELECT n % 2, n, 'new', 1, CASE WHEN n % 20 = 0 THEN ${largeText('n')} END
    FROM generate_series(1, ${ORDERS}) n;
    CREATE TABLE transfers (id int, amount int); ALTER TABLE transfers REPLICA IDENTITY FULL;
    CREATE TABLE sessions (id int PRIMARY KEY, visits int)`,
  );

function pickStatement(random, place) {
  const first = random.between(1, ORDERS * 2);
  const someOrders = `id BETWEEN ${first} AND ${first + random.between(0, 12)}`;
  const account = `place = ${place}`;
  const statements = {
    insert: `INSERT INTO orders SELECT n % 2, nextval('ids'), 'née ''x''', n FROM generate_series(1, ${random.between(1, 8)}) n`,
    update: `UPDATE orders SET quantity = quantity + 1, status = ${random.pick(["'paid'", "''", 'NULL'])} WHERE ${someOrders}`,
    delete: `DELETE FROM orders WHERE id = ${first}`,
    moveToOtherPartition: `UPDATE orders SET region = 1 - region WHERE ${someOrders}`,
    changeKey: `UPDATE savings SET id = nextval('ids') WHERE ${account}`,
    changeKeyAndBack: `UPDATE savings SET id = -id WHERE ${account}; UPDATE savings SET id = -id WHERE ${account}`,
    changeLargeValue: `UPDATE savings SET note = ${random.chance(0.8) ? largeText(first) : 'NULL'} WHERE ${account}`,
    deleteAndInsert: `WITH gone AS (DELETE FROM savings WHERE ${account} RETURNING *) INSERT INTO savings TABLE gone`,
    rollBackPart: `SAVEPOINT part; DELETE FROM savings WHERE ${account}; ROLLBACK TO part`,
    upsert: `INSERT INTO sessions VALUES (${first % 50}, 1) ON CONFLICT (id) DO UPDATE SET visits = sessions.visits + 1`,
  };
  if (random.chance(0.003)) return 'TRUNCATE sessions';
  // This has the pipeline take a snapshot in the middle of the log.
  if (random.chance(0.001)) return 'UPDATE transfers SET amount = 0 WHERE id = (SELECT max(id) FROM transfers)';
  return random.pick(Object.values(statements));
}

function pickTransaction(random) {
  const [from, to, amount] = [random.between(1, ACCOUNTS), random.between(1, ACCOUNTS), random.between(1, 50)];
  return [
    'BEGIN',
    `UPDATE checking SET balance = balance - ${amount} WHERE place = ${from}`,
    // This lock stands in for that of a row which may be deleted and inserted anew.
    `SELECT pg_advisory_xact_lock(${to})`,
    // Transactions overlap, and commit in another order than they began in.
    `SELECT pg_sleep(${random.between(0, 150) / 1000})`,
    ...Array.from({ length: random.between(1, 3) }, () => pickStatement(random, to)),
    `UPDATE savings SET balance = balance + ${amount} WHERE place = ${to}`,
    `INSERT INTO transfers VALUES (nextval('ids'), ${amount})`,
    random.chance(0.1) ? 'ROLLBACK' : 'COMMIT',
  ].join('; ');
}

export async function connect(name) {
  const client = await open(name);
  return {
    async transact(random) {
      try {
        await client.query(pickTransaction(random));
      } catch (error) {
        if (!error.code?.startsWith(CONFLICT_CLASS)) throw error;
        await client.query('ROLLBACK');
      }
    },
    close: () => client.end(),
  };
}

export async function readTruth(name) {
  const tables = {};
  for (const [table, columns] of Object.entries(COLUMNS))
    tables[table] = await query(name, `SELECT ${columns} FROM ${table}`);
  return tables;
}

export const drop = (name) =>
  query(
    name,
    `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active; DROP SCHEMA ${name} CASCADE`,
  );
