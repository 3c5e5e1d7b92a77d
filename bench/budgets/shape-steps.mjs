// The steps of loading one shape. Each is a process of its own, so that only the load counts against its budget.
//
//   node bench/budgets/shape-steps.mjs write|load|check SHAPE_JSON
import * as millrace from 'millrace';
import { createWriteStream, rmSync } from 'node:fs';
import { pipeline as pipeStreams } from 'node:stream/promises';
import { server } from '../../test/services/support/servers.mjs';
import { firstColumnLength, generateRows, largestRowBytes, MIB } from './shapes.mjs';

const [step, json] = process.argv.slice(2);
const shape = JSON.parse(json);
const columnNames = Array.from({ length: shape.columns }, (_, column) => `c${column}`);

const DESTINATIONS = {
  duckdb: () => millrace.duckdb('out.duckdb'),
  files: () => millrace.files({ bucketUrl: 'out' }),
  postgres: () => millrace.postgres(server('postgres').url),
  clickhouse: () => millrace.clickhouse(server('clickhouse')),
  iceberg: () => millrace.iceberg(server('seaweedfs')),
};
const READERS = { csv: millrace.readCsv, jsonl: millrace.readJsonl, parquet: millrace.readParquet };

const openPipeline = (settings) =>
  millrace.pipeline({
    name: 'shapes',
    dataset: shape.dataset,
    destination: DESTINATIONS[shape.destination](),
    workDir: 'work',
    progress: false,
    ...settings,
  });

function* textLines(format) {
  const header = ['id', ...columnNames];
  if (format === 'csv') yield `${header.join()}\n`;
  let lines = '';
  for (const row of generateRows(shape)) {
    lines += `${format === 'csv' ? header.map((name) => row[name]).join() : JSON.stringify(row)}\n`;
    if (lines.length < MIB) continue;
    yield lines;
    lines = '';
  }
  yield lines;
}

/** DuckDB writes the file, in its default row groups. */
async function convertToParquet(from, to) {
  const { DuckDBInstance } = await import('@duckdb/node-api');
  const connection = await (await DuckDBInstance.create(':memory:', { threads: '1' })).connect();
  const columns = shape.isNested
    ? `items: 'STRUCT(${columnNames.map((name) => `${name} VARCHAR`).join()})[]'`
    : columnNames.map((name) => `${name}: 'VARCHAR'`).join();
  const options = `columns = {id: 'BIGINT', ${columns}}, maximum_object_size = ${2 * largestRowBytes(shape) + 16 * MIB}`;
  await connection.run(`COPY (FROM read_ndjson('${from}', ${options})) TO '${to}'`);
  rmSync(from);
}

const STEPS = {
  async write() {
    const format = shape.format === 'csv' ? 'csv' : 'jsonl';
    await pipeStreams(textLines(format), createWriteStream(`in.${format}`));
    if (shape.format === 'parquet') await convertToParquet('in.jsonl', 'in.parquet');
  },
  /** A merge loads twice, so that it has stored rows to replace. */
  async load() {
    const { format, memoryMiB, storageMiB, isMerged } = shape;
    const shapes = openPipeline({
      ...(memoryMiB && { memoryLimit: memoryMiB * MIB }),
      ...(storageMiB && { storageLimit: storageMiB * MIB }),
    });
    const read = () =>
      format === 'rows'
        ? generateRows(shape)
        : millrace.filesystem({ bucketUrl: '.', fileGlob: `in.${format}` }).pipe(READERS[format]());
    const options = { table: 'shape', ...(isMerged && { writeDisposition: 'merge', primaryKey: 'id' }) };
    for (let load = 0; load < (isMerged ? 2 : 1); load++) await shapes.run(read(), options);
  },
  async check() {
    const shapes = openPipeline({ memoryLimit: '8Gi' });
    const [root] = await shapes.query('SELECT count(*) AS count, sum(id) AS sum FROM shape');
    const [text] = await shapes.query(`SELECT sum(length(c0)) AS length FROM shape${shape.isNested ? '__items' : ''}`);
    const found = [root.count, root.sum, text.length].map(Number).join();
    const expected = [shape.rows, (shape.rows * (shape.rows - 1)) / 2, firstColumnLength(shape)].join();
    if (found !== expected) throw new Error(`The rows, their ids and their text come to ${found}, not ${expected}.`);
  },
};

try {
  await STEPS[step]();
} catch (error) {
  console.error(error.code ? `${error.code}: ${error.message}` : error);
  for (let { cause } = error; cause; cause = cause.cause) console.error(`Caused by: ${cause.message?.split('\n')[0]}`);
  process.exitCode = 1;
}
