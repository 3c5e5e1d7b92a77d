// node bench/temporal/run.mjs [--files 60] [--latency 250]
// One worker against four, on a source that mostly waits. It starts Temporal, MinIO and PostgreSQL as the service tests do.
import { copyFiles, filesystem } from 'millrace';
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { server, startServers } from '../../test/services/support/servers.mjs';
import { shipping } from './pipeline.mjs';

const ORDERS_IN_A_FILE = 16;
const TARGET = 3;

const { values } = parseArgs({
  options: { files: { type: 'string', default: '60' }, latency: { type: 'string', default: '250' } },
});
const [files, latency] = [Number(values.files), Number(values.latency)];
const orders = files * ORDERS_IN_A_FILE;
const pathOf = (relative) => fileURLToPath(new URL(relative, import.meta.url));
const folder = mkdtempSync(join(tmpdir(), 'millrace-bench-'));

const api = createServer(({ url }, response) =>
  setTimeout(
    () => response.end(JSON.stringify([1, 2].map((parcel) => ({ order: Number(url.slice(1)), parcel })))),
    latency,
  ),
);

async function uploadOrders(bucketUrl, credentials) {
  const data = join(folder, 'orders');
  mkdirSync(data);
  for (let file = 0; file < files; file++) {
    writeFileSync(
      join(data, `${file}.jsonl`),
      Array.from({ length: ORDERS_IN_A_FILE }, (_, row) => `{"id":${file * ORDERS_IN_A_FILE + row}}\n`).join(''),
    );
  }
  await copyFiles(filesystem({ bucketUrl: data }), `${bucketUrl}/orders`, { credentials });
}

function startWorker(setup) {
  const env = { ...process.env, BENCH_SETUP: JSON.stringify(setup), MILLRACE_PROGRESS: 'log' };
  const child = spawn(process.execPath, [pathOf('../../dist/cli.js'), 'worker', pathOf('pipeline.mjs')], {
    cwd: mkdtempSync(join(folder, 'worker-')),
    env,
  });
  const exited = once(child, 'exit');
  let log = '';
  const ready = new Promise((resolve, reject) => {
    child.stderr.on('data', (text) => (log += text).includes('is ready') && resolve());
    void exited.then(() => reject(new Error(`A worker exited:\n${log}`)));
  });
  return { child, ready, exited };
}

/** From the call of `run` to its report, with the workers already waiting. */
async function secondsWith(count, shared) {
  const setup = { ...shared, dataset: `workers_${count}` };
  const workers = Array.from({ length: count }, () => startWorker(setup));
  try {
    await Promise.all(workers.map(({ ready }) => ready));
    const fleet = shipping(setup);
    const started = performance.now();
    const { peakMemoryBytes } = await fleet.run();
    const seconds = (performance.now() - started) / 1000;
    const loaded = await fleet.query(
      'SELECT (SELECT count(*) FROM orders) AS orders, count(*) AS shipments, count(DISTINCT ("order", parcel)) AS different FROM shipments',
    );
    assert.deepEqual(loaded, [{ orders, shipments: 2 * orders, different: 2 * orders }]);
    console.log(
      `${count} ${count === 1 ? 'worker: ' : 'workers:'} ${seconds.toFixed(1)} s, at most ${Math.round(peakMemoryBytes / 2 ** 20)} MiB each`,
    );
    return seconds;
  } finally {
    for (const { child } of workers) child.kill();
    await Promise.all(workers.map(({ exited }) => exited));
  }
}

process.env.MILLRACE_PROGRESS = 'false';
const { stop } = await startServers(['temporal', 'minio', 'postgres']);
try {
  await once(api.listen(0, '127.0.0.1'), 'listening');
  const { bucket, credentials } = server('minio');
  const shared = {
    api: `http://127.0.0.1:${api.address().port}`,
    bucketUrl: `s3://${bucket}`,
    credentials,
    url: server('postgres').url,
    address: server('temporal').address,
  };
  await uploadOrders(shared.bucketUrl, credentials);
  console.log(
    `${files} files of ${ORDERS_IN_A_FILE} orders, and ${latency} ms for each order's shipments, four at a time in a worker`,
  );
  const ratio = (await secondsWith(1, shared)) / (await secondsWith(4, shared));
  console.log(`Four workers are ${ratio.toFixed(2)} times as fast as one. The target is ${TARGET}.`);
  if (ratio < TARGET) process.exitCode = 1;
} finally {
  api.close().closeAllConnections();
  await stop();
  rmSync(folder, { recursive: true, force: true });
}
