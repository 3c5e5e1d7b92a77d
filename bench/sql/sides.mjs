// One measured process: node sides.mjs SIDE TABLE, in the folder that gets out.duckdb. DATABASE_URL and PSQL come from run.mjs.
import { execFileSync } from 'node:child_process';
import { createRequire } from 'node:module';

const [side, table] = process.argv.slice(2);
const url = process.env.DATABASE_URL;

async function load(reflectionLevel) {
  const { duckdb, pipeline, sqlDatabase } = await import('millrace');
  const pipe = pipeline({ name: 'bench', destination: duckdb('out.duckdb'), progress: false });
  const started = performance.now();
  let firstRows;
  // The events are an Observable, and only the wide table is worth the time that RxJS takes to load.
  if (reflectionLevel) pipe.events$.subscribe(({ type }) => type === 'progress' && (firstRows ??= performance.now()));
  await pipe.run(sqlDatabase({ url, tables: [table], defaults: { reflectionLevel } }));
  if (reflectionLevel) console.log((firstRows - started) / 1000);
}

const sides = {
  async baseline() {
    execFileSync(process.env.PSQL, [
      url,
      '-Xq',
      '-v',
      'ON_ERROR_STOP=1',
      '-c',
      `\\copy ${table} TO 'rows.csv' (FORMAT csv, HEADER)`,
    ]);
    const { DuckDBInstance } = createRequire(import.meta.url)('@duckdb/node-api');
    const instance = await DuckDBInstance.create('out.duckdb', { storage_compatibility_version: 'v1.0.0' });
    const connection = await instance.connect();
    await connection.run(`CREATE TABLE ${table} AS FROM read_csv('rows.csv')`);
    connection.closeSync();
    instance.closeSync();
  },
  millrace: () => load(),
  full: () => load('full'),
  limited: () => load('limited'),
  // In a process of its own, since Linux counts a parent's memory in its child's peak.
  async summary() {
    const { duckdb, pipeline } = await import('millrace');
    const sums =
      table === 'wide'
        ? 'sum(id), sum(c1), max(c1499)'
        : `sum(id), sum(customer_id), sum(length(email || city || status)), sum(amount::DECIMAL(12,2)), sum(quantity),
         count_if(is_gift), sum(epoch_us(created_at)), sum(length(note))`;
    const [row] = await pipeline({ name: 'bench', destination: duckdb('out.duckdb') }).query(
      `SELECT count(*), ${sums} FROM ${table}`,
    );
    console.log(Object.values(row).join());
  },
};

await sides[side]();
