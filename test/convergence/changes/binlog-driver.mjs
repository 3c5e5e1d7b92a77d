// The log of MySQL or MariaDB. Money moves between two tables, orders come and go, and a table without
// a key records each move.
import { sqlDatabase } from 'millrace';
import { relaunch } from '../../services/support/launch.mjs';
import { server } from '../../services/support/servers.mjs';

const ACCOUNTS = 200;
const OPENING_BALANCE = 100;
const ORDERS = 3000;
const CONFLICTS = ['ER_LOCK_DEADLOCK', 'ER_LOCK_WAIT_TIMEOUT', 'ER_DUP_ENTRY'];
const COLUMNS = {
  checking: 'id, place, balance, note',
  savings: 'id, place, balance, note',
  orders: 'region, id, status, quantity, note',
  transfers: 'amount',
  baskets: 'id',
  items: 'id, basket',
  sessions: 'id, visits',
};

const DIGITS = `(${Array.from({ length: 10 }, (_, digit) => `SELECT ${digit} AS d`).join(' UNION ALL ')})`;
const upTo = (count) => `(
  SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 1 AS n FROM ${DIGITS} a, ${DIGITS} b, ${DIGITS} c, ${DIGITS} e
  HAVING n <= ${count}) AS numbers`;
const largeText = (seed) => `repeat(sha2(${seed}, 256), 45)`;

/** An account has a lasting `place`, by which the writers find it whatever its key has become. */
const createAccounts = (table) => `
  CREATE TABLE ${table} (id int PRIMARY KEY, place int UNIQUE, balance int, note text);
  INSERT INTO ${table} SELECT n, n, ${OPENING_BALANCE}, IF(n % 2 = 0, ${largeText('n')}, NULL) FROM ${upTo(ACCOUNTS)};`;

const CREATE_TABLES = `
  ${createAccounts('checking')} ${createAccounts('savings')}
  CREATE TABLE orders (
    region int, id bigint AUTO_INCREMENT, status varchar(20) CHARACTER SET latin1, quantity int, note text,
    price decimal(12, 2) DEFAULT 19.99, placed_at timestamp(6) DEFAULT now(6), details json, PRIMARY KEY (id, region)
  ) PARTITION BY LIST (region) (PARTITION even VALUES IN (0), PARTITION odd VALUES IN (1));
  INSERT INTO orders (region, id, status, quantity, note, details)
  SELECT n % 2, n, 'new', 1, IF(n % 20 = 0, ${largeText('n')}, NULL), '{"gift": true}' FROM ${upTo(ORDERS)};
  CREATE TABLE transfers (amount int);
  CREATE TABLE baskets (id int PRIMARY KEY);
  CREATE TABLE items (id int AUTO_INCREMENT PRIMARY KEY, basket int, FOREIGN KEY (basket) REFERENCES baskets (id) ON DELETE CASCADE);
  CREATE TABLE sessions (id int PRIMARY KEY, visits int)`;

function pickStatement(random, place) {
  const first = random.between(1, ORDERS * 2);
  const someOrders = `id BETWEEN ${first} AND ${first + random.between(0, 12)}`;
  const account = `place = ${place}`;
  const newOrders = Array.from({ length: random.between(1, 8) }, (_, n) => `(${n % 2}, 'née ''x''', ${n})`);
  const statements = {
    insert: `INSERT INTO orders (region, status, quantity) VALUES ${newOrders.join(', ')}`,
    update: `UPDATE orders SET quantity = quantity + 1, status = ${random.pick(["'paid'", "''", 'NULL'])} WHERE ${someOrders}`,
    delete: `DELETE FROM orders WHERE id = ${first}`,
    moveToOtherPartition: `UPDATE orders SET region = 1 - region WHERE ${someOrders}`,
    changeKey: `UPDATE savings SET id = id + ${ACCOUNTS} WHERE ${account}`,
    changeKeyAndBack: `UPDATE savings SET id = -id WHERE ${account}; UPDATE savings SET id = -id WHERE ${account}`,
    changeLargeValue: `UPDATE savings SET note = ${random.chance(0.8) ? largeText(first) : 'NULL'} WHERE ${account}`,
    rollBackPart: `SAVEPOINT part; DELETE FROM savings WHERE ${account}; ROLLBACK TO part`,
    addItem: `INSERT IGNORE INTO baskets VALUES (${first % 20}); INSERT IGNORE INTO items (basket) VALUES (${first % 20})`,
    upsert: `INSERT INTO sessions VALUES (${first % 50}, 1) ON DUPLICATE KEY UPDATE visits = visits + 1`,
  };
  // These have the pipeline take a snapshot in the middle of the log.
  if (random.chance(0.002)) return 'UPDATE transfers SET amount = 0 WHERE amount > 0 LIMIT 1';
  if (random.chance(0.002)) return `DELETE FROM baskets WHERE id = ${first % 20}`;
  return random.pick(Object.values(statements));
}

/** Gives statements that are sent one by one. */
function pickTransaction(random) {
  if (random.chance(0.005)) return [random.pick(['TRUNCATE sessions', 'FLUSH BINARY LOGS'])];
  const [from, to, amount] = [random.between(1, ACCOUNTS), random.between(1, ACCOUNTS), random.between(1, 50)];
  return [
    `BEGIN; UPDATE checking SET balance = balance - ${amount} WHERE place = ${from}`,
    // Transactions overlap, and commit in another order than they began in.
    `DO SLEEP(${random.between(0, 150) / 1000})`,
    ...Array.from({ length: random.between(1, 3) }, () => pickStatement(random, to)),
    `UPDATE savings SET balance = balance + ${amount} WHERE place = ${to}; INSERT INTO transfers VALUES (${amount})`,
    random.chance(0.1) ? 'ROLLBACK' : 'COMMIT',
  ];
}

/** Gives a driver's exports, for one of the servers. */
export function defineDriver(serverName) {
  async function open(name) {
    const { createConnection } = await import('mysql2/promise');
    const options = { uri: `${server(serverName).url}/${name}`, multipleStatements: true, charset: 'utf8mb4' };
    const ssl = server(serverName).caFile && { rejectUnauthorized: false };
    const client = await createConnection({ ...options, ssl });
    // The next query reports a lost connection.
    client.on('error', () => {});
    return client;
  }

  async function query(name, sql) {
    const client = await open(name);
    return (await client.query(sql).finally(() => client.end()))[0];
  }

  async function connect(name) {
    const client = await open(name);
    await client.query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET innodb_lock_wait_timeout = 2');
    return {
      async transact(random) {
        try {
          for (const sql of pickTransaction(random)) await client.query(sql);
        } catch (error) {
          if (!CONFLICTS.includes(error.code)) throw error;
          await client.query('ROLLBACK');
        }
      },
      close: () => client.destroy(),
    };
  }

  async function readTruth(name) {
    const tables = {};
    for (const [table, columns] of Object.entries(COLUMNS))
      tables[table] = await query(name, `SELECT ${columns} FROM ${table}`);
    return tables;
  }

  return {
    servers: [serverName],
    total: { tables: ['checking', 'savings'], column: 'balance', value: 2 * ACCOUNTS * OPENING_BALANCE },
    // SIGTERM is a clean shutdown. After SIGKILL the server recovers from a crash, and may cut its last file short.
    restart: (random) => relaunch(server(serverName).serverLog, random.pick(['SIGTERM', 'SIGKILL'])),
    source: (name) => sqlDatabase({ url: `${server(serverName).url}/${name}`, changes: true }),
    create: (name) => query('', `CREATE DATABASE ${name} CHARACTER SET utf8mb4; USE ${name}; ${CREATE_TABLES}`),
    connect,
    readTruth,
    drop: (name) => query('', `DROP DATABASE ${name}`),
  };
}
