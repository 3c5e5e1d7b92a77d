// node bench/files/run.mjs [latency] [tiny] [--runs 3] [--scale 1]
// Times loads of many small CSV files, each in a process of its own, and exits with 1 if a ratio misses its bound.
import { PutObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { DuckDBInstance } from '@duckdb/node-api';
import { Argument, Command } from 'commander';
import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { startProxy } from '../../test/services/support/proxy.mjs';
import { server, startServers } from '../../test/services/support/servers.mjs';
import { defaultEnvironment, median, script } from '../measure.mjs';

const ROWS_IN_FILE = 10;

const command = new Command('node bench/files/run.mjs')
  .addArgument(new Argument('[checks...]', 'default: both').choices(['latency', 'tiny']))
  .option('--runs <count>', 'runs of each side', Number, 3)
  .option('--scale <factor>', 'number of files, as a share of the full one', Number, 1)
  .parse();
const { runs, scale } = command.opts();
const scratch = mkdtempSync(join(tmpdir(), 'millrace-bench-'));

function* filesOf(count) {
  for (let file = 0; file < count; file++) {
    const rows = Array.from({ length: ROWS_IN_FILE }, (_, row) => {
      const id = file * ROWS_IN_FILE + row;
      return `${id},sensor ${id % 97},${(id % 4000) / 8 + 0.125},${new Date(1_735_689_600_000 + id * 60_000).toISOString()},${id % 3 === 0}\n`;
    });
    yield [`${String(file).padStart(6, '0')}.csv`, `id,sensor,level,taken_at,is_valid\n${rows.join('')}`];
  }
}

async function sumsIn(database) {
  const instance = await DuckDBInstance.create(database);
  const connection = await instance.connect();
  const sums = await connection.runAndReadAll(
    'SELECT count(*), sum(id), count(DISTINCT sensor), sum(level), sum(epoch_ms(taken_at)), count_if(is_valid) FROM readings',
  );
  connection.closeSync();
  instance.closeSync();
  return sums.getRows()[0].map(String).join(' ');
}

/** The median seconds of the process and of run() for two sides, which run in turns and must load the same rows. */
async function timeSides(sides, fileCount, bucketUrl, ...more) {
  const seconds = sides.map(() => []);
  let expected;
  for (let run = 0; run < runs; run++) {
    for (const [index, side] of sides.entries()) {
      const cwd = mkdtempSync(join(scratch, side));
      const started = performance.now();
      const { stdout } = await promisify(execFile)(
        process.execPath,
        [script('files/load.mjs'), side, bucketUrl, 'out.duckdb', ...more],
        { cwd, env: defaultEnvironment },
      );
      seconds[index].push({ whole: (performance.now() - started) / 1000, run: Number(stdout) });
      const sums = await sumsIn(join(cwd, 'out.duckdb'));
      if (sums !== (expected ??= sums) || !sums.startsWith(`${fileCount * ROWS_IN_FILE} `))
        throw new Error(`${side} loaded other rows: ${sums}, against ${expected}`);
    }
  }
  return seconds.map((own) => ({
    whole: median(own.map(({ whole }) => whole)),
    run: median(own.map(({ run }) => run)),
  }));
}

function report(line, holds) {
  console.log(`${holds ? 'ok    ' : 'MISSED'} ${line}`);
  if (!holds) process.exitCode = 1;
}

const CHECKS = {
  async latency() {
    const count = Math.ceil(200 * scale);
    const { stop } = await startServers(['minio']);
    const { port, bucket, credentials } = server('minio');
    const proxy = await startProxy(port, { latencyMs: 50 });
    const { endpoint, region, ...keys } = credentials;
    const client = new S3Client({ endpoint, region, credentials: keys, forcePathStyle: true });
    try {
      for (const [name, Body] of filesOf(count))
        await client.send(new PutObjectCommand({ Bucket: bucket, Key: `readings/${name}`, Body }));
      const [serial, parallel] = await timeSides(
        ['serial', 'parallel'],
        count,
        `s3://${bucket}/readings`,
        JSON.stringify({ ...credentials, endpoint: proxy.url }),
      );
      const times = (part) =>
        `${serial[part].toFixed(2)} s, and ${parallel[part].toFixed(2)} s with .parallelize(): ${(serial[part] / parallel[part]).toFixed(2)} times as fast`;
      report(`${count} files behind 50 ms: run() takes ${times('run')} (at least 4)`, serial.run / parallel.run >= 4);
      console.log(`       With Node's start and the import of Millrace: ${times('whole')}`);
    } finally {
      client.destroy();
      await proxy.close();
      await stop();
    }
  },

  async tiny() {
    const count = Math.ceil(10_000 * scale);
    const folder = join(scratch, 'tiny');
    mkdirSync(folder);
    for (const [name, text] of filesOf(count)) writeFileSync(join(folder, name), text);
    const [{ whole: baseline }, { whole: millrace }] = await timeSides(['duckdb', 'serial'], count, folder);
    const times = `DuckDB ${baseline.toFixed(2)} s, Millrace ${millrace.toFixed(2)} s`;
    report(
      `${count} tiny local files: ${times}: ${(millrace / baseline).toFixed(2)} times as long (at most 3)`,
      millrace / baseline <= 3,
    );
  },
};

try {
  for (const name of command.args.length > 0 ? command.args : Object.keys(CHECKS)) await CHECKS[name]();
} finally {
  rmSync(scratch, { recursive: true });
}
