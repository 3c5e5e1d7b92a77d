// The tables of each backlog, and the transactions that make it. `tables` gives what is summed on both sides.
const STORED_ROWS = 200_000;

/** Runs `body` for each `n` from 1, as a transaction of its own. */
const repeat = (count, body) => `DO $$ BEGIN FOR n IN 1..${count} LOOP ${body}; COMMIT; END LOOP; END $$`;

const ORDERS = `CREATE TABLE orders (
  id bigint PRIMARY KEY, customer_id int, status text, total numeric(12, 2), is_gift boolean, note text, updated_at timestamptz)`;
const insertOrders = (first, last) => `
  INSERT INTO orders SELECT i, i % 50021, 'new', i % 99991 / 100.0, i % 7 = 0, md5(i::text), clock_timestamp()
  FROM generate_series(${first}, ${last}) i`;
const ORDER_SUMS = { orders: 'sum(id), sum(total), sum(length(status)), sum(length(note))' };

const insertEvents = (first, last) => `
  INSERT INTO events SELECT md5(i::text)::uuid, i, 'Zoë ' || i % 977, repeat(md5(i::text), 1 + i % 8),
    jsonb_build_object('page', '/p/' || i % 500, 'ms', i % 1000, 'tags', jsonb_build_array('a', i % 3)),
    i / 7.0, i / 3.0, current_date - i % 900, clock_timestamp(), CASE WHEN i % 5 = 0 THEN 'eu' END, i % 100, 0
  FROM generate_series(${first}, ${last}) i`;
const eventIds = (first, count) =>
  `id = ANY (ARRAY(SELECT md5((${first} + i)::text)::uuid FROM generate_series(1, ${count}) i))`;

export const SHAPES = {
  /** Narrow rows, in transactions of 5 inserts, 4 updates and a delete. */
  orders: {
    tables: ORDER_SUMS,
    create: `${ORDERS}; ${insertOrders(1, STORED_ROWS)}`,
    change: (changes) =>
      repeat(
        changes / 10,
        `${insertOrders(`${STORED_ROWS} + n * 5 - 4`, `${STORED_ROWS} + n * 5`)};
        UPDATE orders SET status = 'shipped', total = total + 1, updated_at = clock_timestamp()
        WHERE id = ANY (ARRAY(SELECT n + 1 + (n::bigint * 7919 + i * 45007) % 190000 FROM generate_series(1, 4) i));
        DELETE FROM orders WHERE id = n`,
      ),
  },
  /** Wider rows with JSON and a UUID key, and a second table that logs its old rows, in transactions of 200 changes. */
  events: {
    tables: {
      events: 'sum(number), sum(views), sum(length(body)), count(region), count(details)',
      stock: 'sum(quantity)',
    },
    create: `
      CREATE TABLE events (id uuid PRIMARY KEY, number int, author text, body text, details jsonb, score float8,
        weight real, day date, seen_at timestamp, region varchar(8), rank smallint, views int);
      ${insertEvents(1, STORED_ROWS)};
      CREATE TABLE stock (shop int, item text, quantity int, PRIMARY KEY (shop, item));
      ALTER TABLE stock REPLICA IDENTITY FULL;
      INSERT INTO stock SELECT i / 40, 'item ' || i % 40, 0 FROM generate_series(0, 39999) i`,
    change: (changes) =>
      repeat(
        changes / 200,
        `${insertEvents(`${STORED_ROWS} + n * 60 - 59`, `${STORED_ROWS} + n * 60`)};
        UPDATE events SET views = views + 1 WHERE ${eventIds('n * 20 + n * 7919 % 150000', 80)};
        DELETE FROM events WHERE ${eventIds('(n - 1) * 20', 20)};
        UPDATE stock SET quantity = quantity + 1 WHERE shop = n % 1000`,
      ),
  },
  /** One transaction inserts all the rows. */
  transaction: {
    tables: ORDER_SUMS,
    create: `${ORDERS}; ${insertOrders(1, 1)}`,
    change: (changes) => insertOrders(2, changes + 1),
  },
};
