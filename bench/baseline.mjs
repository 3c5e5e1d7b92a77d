// Each workload as a hand-written script on bare DuckDB: no type checks, no lineage columns, no recovery.
//
//   node bench/baseline.mjs WORKLOAD DATA_DIR OUT.duckdb
//
// `merge` expects OUT.duckdb as `objects` left it; the others expect no file there. `postgres` is psql's \copy into DATABASE_URL.
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { PLAIN_WORKLOADS } from './inputs.mjs';
import { pages } from './pages.mjs';

const [workload, data, out] = process.argv.slice(2);

const COLUMNS = `(id BIGINT, customer_id BIGINT, email TEXT, city TEXT, status TEXT, amount DOUBLE PRECISION,
  quantity BIGINT, is_gift BOOLEAN, created_at TIMESTAMPTZ, note TEXT)`;

async function append(db, table) {
  const appender = await db.createAppender(table);
  for (const page of pages(data)) {
    for (const row of page) {
      appender.appendBigInt(BigInt(row.id));
      appender.appendBigInt(BigInt(row.customerId));
      appender.appendVarchar(row.email);
      appender.appendVarchar(row.city);
      appender.appendVarchar(row.status);
      appender.appendDouble(row.amount);
      appender.appendBigInt(BigInt(row.quantity));
      appender.appendBoolean(row.isGift);
      appender.appendVarchar(row.createdAt);
      if (row.note === null) appender.appendNull();
      else appender.appendVarchar(row.note);
      appender.endRow();
    }
  }
  appender.closeSync();
}

const workloads = {
  tiny: (db) => db.run("CREATE TABLE items AS SELECT range AS id, 'row ' || range AS name FROM range(1, 4)"),
  csv: (db) => db.run('CREATE TABLE events AS FROM read_csv($1)', [join(data, 'csv/*.csv')]),
  parquet: (db) => db.run('CREATE TABLE events AS FROM read_parquet($1)', [join(data, 'parquet/*.parquet')]),
  async nested(db) {
    await db.run('CREATE TEMP TABLE raw AS FROM read_json($1)', [join(data, 'nested/*.jsonl')]);
    await db.run(`
      CREATE TEMP TABLE items AS SELECT id, unnest(lineItems) AS item, generate_subscripts(lineItems, 1) AS position FROM raw;
      CREATE TABLE orders AS SELECT id, createdAt, status, total, customer.id AS customer_id, customer.email, customer.address.city, customer.address.postCode FROM raw;
      CREATE TABLE tags AS SELECT id, unnest(tags) AS value, generate_subscripts(tags, 1) AS position FROM raw;
      CREATE TABLE line_items AS SELECT id, position, item.sku, item.quantity, item.unitPrice FROM items;
      CREATE TABLE discounts AS SELECT id, position, unnest(item.discounts, recursive := true) FROM items`);
  },
  async ragged(db) {
    // Without these, DuckDB drops the keys that its sample lacks, or makes a map of them.
    await db.run(
      'CREATE TEMP TABLE raw AS FROM read_json($1, union_by_name = true, sample_size = -1, field_appearance_threshold = 0, map_inference_threshold = -1)',
      [join(data, 'ragged/*.jsonl')],
    );
    await db.run(`
      CREATE TABLE events AS SELECT id, "at", kind, amount, user.id AS user__id, user.geo.city AS user__geo__city, unnest(props) FROM raw;
      CREATE TABLE items AS SELECT id, generate_subscripts(items, 1) AS position, unnest(items, recursive := true) FROM raw;
      CREATE TABLE labels AS SELECT id, unnest(labels) AS value, generate_subscripts(labels, 1) AS position FROM raw`);
  },
  wide: (db) => db.run('CREATE TABLE events AS FROM read_parquet($1)', [join(data, 'wide/*.parquet')]),
  async tables(db) {
    for (const table of readdirSync(join(data, 'tables')))
      await db.run(`CREATE TABLE ${table} AS FROM read_csv($1)`, [join(data, 'tables', table, '*.csv')]);
  },
  files: (db) => db.run('CREATE TABLE events AS FROM read_csv($1)', [join(data, 'files/*.csv')]),
  postgres() {
    const copies = readdirSync(join(data, 'csv')).map(
      (name) => `\\copy bench_data.events FROM '${name}' (FORMAT csv, HEADER)`,
    );
    const commands = ['CREATE SCHEMA bench_data', `CREATE TABLE bench_data.events ${COLUMNS}`, ...copies].flatMap(
      (command) => ['-c', command],
    );
    execFileSync(process.env.PSQL, [process.env.DATABASE_URL, '-Xq1', '-v', 'ON_ERROR_STOP=1', ...commands], {
      cwd: join(data, 'csv'),
    });
  },
  async objects(db) {
    await db.run(`CREATE TABLE events ${COLUMNS}`);
    await append(db, 'events');
  },
  async merge(db) {
    await db.run(`CREATE TEMP TABLE incoming ${COLUMNS}`);
    await append(db, 'incoming');
    await db.run(
      'BEGIN; DELETE FROM events WHERE id IN (SELECT id FROM incoming); INSERT INTO events FROM incoming; COMMIT',
    );
  },
};

for (const [name, plain] of Object.entries(PLAIN_WORKLOADS)) workloads[name] = workloads[plain];

if (!Object.hasOwn(workloads, workload) || !out) {
  console.error(`usage: node baseline.mjs ${Object.keys(workloads).join('|')} DATA_DIR OUT.duckdb`);
  process.exit(2);
}
const duckDB = workload === 'postgres' ? undefined : createRequire(import.meta.url)('@duckdb/node-api');
const instance = await duckDB?.DuckDBInstance.create(out, { storage_compatibility_version: 'v1.0.0' });
const connection = await instance?.connect();
await workloads[workload](connection);
connection?.closeSync();
instance?.closeSync();
