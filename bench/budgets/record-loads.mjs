// One run of a load whose records are large, as a process of its own. Its argument is the job, in JSON.
import {
  clickhouse,
  duckdb,
  files,
  filesystem,
  iceberg,
  pipeline,
  postgres,
  readCsv,
  readJsonl,
  resource,
  source,
  transformer,
} from 'millrace';

const job = JSON.parse(process.argv[2]);

/** Applies decorators as a compiler would. */
function defineSource(resources) {
  class Bench {}
  for (const [name, decorator, method] of resources) {
    Bench.prototype[name] = method;
    decorator(Bench.prototype, name, Object.getOwnPropertyDescriptor(Bench.prototype, name));
  }
  source({ name: 'bench' })(Bench);
  return new Bench();
}

function* pages(count, makeRow) {
  for (let start = 0; start < count; start += 1000)
    yield Array.from({ length: Math.min(1000, count - start) }, (_, index) => makeRow(start + index));
}

const listFiles = (incremental) => filesystem({ bucketUrl: 'in', fileGlob: '**/*', incremental });

const SOURCES = {
  tables() {
    const columns = Object.fromEntries(Array.from({ length: 20 }, (_, index) => [`column_${index}`, index]));
    const rows = () => [1, 2, 3].map((id) => ({ ...columns, id: id + 3 * job.run }));
    return Array.from({ length: job.count }, (_, index) => [
      `table_${index}`,
      resource({ incremental: { cursor: 'id' } }),
      rows,
    ]);
  },
  files() {
    const reader = { csv: readCsv, jsonl: readJsonl }[job.format];
    return [['events', resource(), () => (reader ? listFiles(true).pipe(reader()) : listFiles(true))]];
  },
  parents: () => [
    ['accounts', resource({ primaryKey: 'id', selected: false }), () => pages(job.count, (id) => ({ id }))],
    [
      'events',
      transformer({ from: 'accounts', writeDisposition: 'append', incremental: { cursor: 'at' } }),
      ({ id }) => [{ account: id, at: id === 7 ? job.run : 0 }],
    ],
  ],
  boundary: () => [
    [
      'events',
      resource({ incremental: { cursor: 'day' } }),
      () => pages(job.count + job.run, (id) => ({ id, day: '2025-03-09' })),
    ],
  ],
};

if (job.workload === 'listing') {
  let count = 0;
  for await (const page of listFiles(false)) count += page.length;
  console.log(JSON.stringify({ rows: count, cpu: process.cpuUsage() }));
} else {
  const destination = { clickhouse, duckdb, files, iceberg, postgres }[job.destination](job.options);
  const bench = pipeline({ name: 'bench', destination, dataset: job.dataset, workDir: 'work', ...job.settings });
  const report = await bench.run(defineSource(SOURCES[job.workload]()));
  const rows = Object.values(report.tables).reduce((sum, table) => sum + table.rows, 0);
  console.log(JSON.stringify({ rows, cpu: process.cpuUsage() }));
}
