// node bench/temporal/commit-bytes.mjs [--rows 1000000] [--files 20] [--one-writer]
// The bytes that the commit steps of a distributed append receive from the staging, the catalog and the store, against
// the bytes of the table's data files. It starts Temporal, MinIO and SeaweedFS as the service tests do.
// With --one-writer, the committing worker writes all the files, for comparison.
import { S3, paginateListObjectsV2 } from '@aws-sdk/client-s3';
import { Client, Connection } from '@temporalio/client';
import { defineResource, defineSource, files, filesystem, iceberg, readJsonl } from 'millrace';
import { distributedPipeline } from 'millrace/temporal';
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { server, startServers } from '../../test/services/support/servers.mjs';

const TARGET_SHARE = 0.01;

const { values } = parseArgs({
  options: {
    rows: { type: 'string', default: '1000000' },
    files: { type: 'string', default: '20' },
    'one-writer': { type: 'boolean' },
  },
});
const fileCount = Number(values.files);
const folder = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
const randomText = (bytes) => randomBytes(bytes).toString('hex');

const SHAPES = {
  narrow: {
    rowCount: Number(values.rows),
    makeRow: (id) => ({ id, user: randomText(8), amount: Math.random(), kind: `kind-${id % 7}` }),
  },
  nested: {
    rowCount: Number(values.rows) / 5,
    makeRow: (id) => ({
      id,
      ...Object.fromEntries(Array.from({ length: 20 }, (_, column) => [`measure_${column}`, Math.random()])),
      lines: [1, 2, 3].map((line) => ({ line, sku: `sku-${randomText(4)}`, price: Math.random() })),
    }),
  },
};

function writeSource(shape, { rowCount, makeRow }) {
  const rowsInFile = Math.ceil(rowCount / fileCount);
  mkdirSync(join(folder, shape));
  for (let file = 0; file < fileCount; file++) {
    const lines = Array.from({ length: rowsInFile }, (_, row) => JSON.stringify(makeRow(file * rowsInFile + row)));
    writeFileSync(join(folder, shape, `${file}.jsonl`), lines.join('\n'));
  }
  return rowsInFile * fileCount;
}

/** Every chunk that a server has sent to the worker, with its headers. */
const received = [];

// This lone worker finds the staging's documents in its cache, where one of many would fetch them. So each counts as
// received whenever it is parsed.
const STAGED_DOCUMENT = /^\{"formatVersion":\d+,"content":/;
const parseJson = JSON.parse;
JSON.parse = (text, reviver) => {
  if (STAGED_DOCUMENT.test(text)) received.push({ at: Date.now(), bytes: Buffer.byteLength(text) });
  return parseJson(text, reviver);
};

/** Gives the URL of a proxy that counts what the server at `url` sends. */
async function countThrough(url) {
  const proxy = createServer((client) => {
    const upstream = connect(Number(new URL(url).port), '127.0.0.1');
    upstream.on('data', ({ length }) => received.push({ at: Date.now(), bytes: length }));
    client.on('error', () => upstream.destroy());
    upstream.on('error', () => client.destroy());
    client.pipe(upstream).pipe(client);
  });
  await once(proxy.listen(0, '127.0.0.1').unref(), 'listening');
  return `http://127.0.0.1:${proxy.address().port}`;
}

const countedCredentials = async (credentials) => ({
  ...credentials,
  endpoint: await countThrough(credentials.endpoint),
});

/** A run of one resource does nothing else during a commit step, so all that arrives meanwhile is that step's. */
async function countCommitBytes(temporal, workflowId) {
  const { events } = await temporal.workflow.getHandle(workflowId).fetchHistory();
  const findEvent = (id) => events[Number(id) - 1];
  const toMs = ({ eventTime }) => Number(eventTime.seconds) * 1000 + Math.floor(eventTime.nanos / 1e6);
  let total = 0;
  for (const event of events) {
    const completed = event.activityTaskCompletedEventAttributes;
    const scheduled = completed && findEvent(completed.scheduledEventId);
    if (scheduled?.activityTaskScheduledEventAttributes.activityType.name !== 'commit') continue;
    const during = received.filter(({ at }) => at >= toMs(scheduled) && at <= toMs(event));
    total += during.reduce((sum, { bytes }) => sum + bytes, 0);
  }
  assert(total > 0, 'No commit step was found.');
  return total;
}

async function countDataBytes({ bucket, credentials }, dataset) {
  const { endpoint, region } = credentials;
  const client = new S3({ endpoint, region, credentials, forcePathStyle: true });
  let total = 0;
  for await (const { Contents = [] } of paginateListObjectsV2({ client }, { Bucket: bucket, Prefix: `${dataset}/` })) {
    for (const { Key, Size } of Contents) if (Key.endsWith('.parquet')) total += Size;
  }
  return total;
}

async function connectWithoutExporter(destination, options) {
  return Object.assign(await destination.connect(options), { exporter: undefined });
}

async function measure({ label, destination, store }, shape, rowCount, { temporal, ...staging }) {
  const name = `${label}_${shape}`;
  const rows = defineResource({ name: 'events' }, () =>
    filesystem({ bucketUrl: join(folder, shape), filesPerPage: 1 }).pipe(readJsonl()),
  );
  const oneWriter = { ...destination, connect: (options) => connectWithoutExporter(destination, options) };
  const fleet = distributedPipeline({
    ...staging,
    name,
    dataset: name,
    destination: values['one-writer'] ? oneWriter : destination,
    source: defineSource({ name: 'bench' }, [rows]),
    workDir: join(folder, 'work'),
    temporal: { address: server('temporal').address, taskQueue: name },
  });
  const stopping = new AbortController();
  const working = fleet.work({ signal: stopping.signal });
  try {
    await fleet.run();
  } finally {
    stopping.abort();
    await working;
  }
  assert.deepEqual(await fleet.query('SELECT count(DISTINCT id) AS ids, count(*) AS n FROM events'), [
    { ids: rowCount, n: rowCount },
  ]);
  const commitBytes = await countCommitBytes(temporal, `${name}@${name}`);
  const dataBytes = await countDataBytes(store, name);
  const share = commitBytes / dataBytes;
  console.log(
    `${label}, ${shape} rows: the commit read ${commitBytes} of ${dataBytes} bytes, ${(100 * share).toFixed(2)}%`,
  );
  if (share >= TARGET_SHARE) process.exitCode = 1;
}

process.env.MILLRACE_PROGRESS = 'false';
const { stop } = await startServers(['temporal', 'minio', 'seaweedfs']);
try {
  const [minio, seaweed] = [server('minio'), server('seaweedfs')];
  const credentials = await countedCredentials(minio.credentials);
  const connection = await Connection.connect({ address: server('temporal').address });
  const shared = {
    temporal: new Client({ connection }),
    stagingUrl: `s3://${minio.bucket}/staging`,
    stagingCredentials: credentials,
  };
  const lake = iceberg({
    catalogUrl: await countThrough(seaweed.catalogUrl),
    warehouse: seaweed.warehouse,
    credentials: await countedCredentials(seaweed.credentials),
  });
  const targets = [
    { label: 'iceberg', destination: lake, store: { bucket: seaweed.warehouse, credentials: seaweed.credentials } },
    { label: 'files', destination: files({ bucketUrl: `s3://${minio.bucket}`, credentials }), store: minio },
  ];
  for (const [shape, description] of Object.entries(SHAPES)) {
    const rowCount = writeSource(shape, description);
    for (const target of targets) await measure(target, shape, rowCount, shared);
  }
  await connection.close();
} finally {
  await stop();
  rmSync(folder, { recursive: true, force: true });
}
