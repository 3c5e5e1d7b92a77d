// Each workload as a user would write it, on the built package and with no setting changed.
//
//   node bench/millrace.mjs WORKLOAD DATA_DIR OUT.duckdb
//
// `merge` expects OUT.duckdb as `objects` left it; the others expect no file there. `postgres` loads into DATABASE_URL.
import { defineResource, duckdb, filesystem, pipeline, postgres, readCsv, readJsonl, readParquet } from 'millrace';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { PLAIN_WORKLOADS } from './inputs.mjs';
import { pages } from './pages.mjs';

const [workload, data, out] = process.argv.slice(2);
const files = (fileGlob) => filesystem({ bucketUrl: data, fileGlob });

const workloads = {
  tiny: (bench) =>
    bench.run(
      [1, 2, 3].map((id) => ({ id, name: `row ${id}` })),
      { table: 'items' },
    ),
  csv: (bench) => bench.run(files('csv/*.csv').pipe(readCsv()), { table: 'events' }),
  parquet: (bench) => bench.run(files('parquet/*.parquet').pipe(readParquet()), { table: 'events' }),
  nested: (bench) => bench.run(files('nested/*.jsonl').pipe(readJsonl()), { table: 'orders' }),
  ragged: (bench) => bench.run(files('ragged/*.jsonl').pipe(readJsonl()), { table: 'events' }),
  wide: (bench) => bench.run(files('wide/*.parquet').pipe(readParquet()), { table: 'events' }),
  tables: (bench) =>
    bench.run(
      readdirSync(join(data, 'tables')).map((name) =>
        defineResource({ name }, () => files(`tables/${name}/*.csv`).pipe(readCsv())),
      ),
    ),
  files: (bench) => bench.run(files('files/*.csv').pipe(readCsv()), { table: 'events' }),
  postgres: (bench) => workloads.csv(bench),
  objects: (bench) => bench.run(pages(data), { table: 'events' }),
  merge: (bench) => bench.run(pages(data), { table: 'events', writeDisposition: 'merge', primaryKey: 'id' }),
};

for (const name of Object.keys(PLAIN_WORKLOADS)) {
  workloads[name] = async (bench) => {
    const { SOURCES } = await import('./data/user-code.mjs');
    return bench.run(new SOURCES[name](data));
  };
}

if (!Object.hasOwn(workloads, workload) || !out) {
  console.error(`usage: node millrace.mjs ${Object.keys(workloads).join('|')} DATA_DIR OUT.duckdb`);
  process.exit(2);
}
const target =
  workload === 'postgres'
    ? { destination: postgres(process.env.DATABASE_URL), dataset: 'bench_data' }
    : { destination: duckdb(out) };
await workloads[workload](pipeline({ name: 'bench', ...target }));
