// Loads small and large documents into DuckDB, and then an update of each. It starts a MongoDB server of its own on this
// machine, and fails if a load passes its memory limit.
//
//   node bench/mongodb/run.mjs [--small 300000] [--large 50]
import { Decimal128, MongoClient } from 'mongodb';
import { spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { server, startServers } from '../../test/services/support/servers.mjs';
import { defaultEnvironment, script } from '../measure.mjs';

const MEMORY_LIMIT_MIB = 512;

const SHAPES = {
  small: {
    perInsert: 5000,
    make: (n) => ({ n, name: `name ${n}`, at: new Date(), price: new Decimal128(`${n}.25`), items: [{ sku: n % 97 }] }),
  },
  large: { perInsert: 1, make: (n) => ({ n, text: randomBytes(7_500_000).toString('hex') }) },
};

const { values } = parseArgs({
  options: { small: { type: 'string', default: '300000' }, large: { type: 'string', default: '50' } },
});
const servers = await startServers(['mongodb']);
const { url } = server('mongodb');
const client = new MongoClient(url);

function measure(shape, step, mode, cwd) {
  const args = ['--require', script('peak-memory.cjs'), script('mongodb/load.mjs'), shape, mode];
  const env = { ...defaultEnvironment, MONGODB_URL: url };
  const { status, output } = spawnSync(process.execPath, args, {
    cwd,
    env,
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'pipe', 'pipe'],
  });
  if (status !== 0) throw new Error(`${step} of ${shape} documents failed:\n${output[2]}`);
  const { rows, cpuSeconds } = JSON.parse(output[1]);
  const mebibytes = Math.round(Number(output[3]) / 2 ** 20);
  console.log(`${shape}, ${step}: ${rows} rows, ${cpuSeconds.toFixed(1)} CPU s, ${mebibytes} MiB`);
  if (mode !== 'drain' && mebibytes > MEMORY_LIMIT_MIB) process.exitCode = 1;
}

async function measureShape(shape, count) {
  const { perInsert, make } = SHAPES[shape];
  const things = client.db(shape).collection('things');
  for (let first = 0; first < count; first += perInsert)
    await things.insertMany(
      Array.from({ length: Math.min(perInsert, count - first) }, (_, index) => make(first + index)),
    );
  const folder = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
  try {
    measure(shape, 'the driver alone', 'drain', folder);
    measure(shape, 'a plain read', 'plain', folder);
    measure(shape, 'a snapshot', 'changes', folder);
    await things.updateMany({}, { $inc: { n: 1 } });
    measure(shape, 'a backlog of updates', 'changes', folder);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

try {
  for (const shape of Object.keys(SHAPES))
    if (Number(values[shape]) > 0) await measureShape(shape, Number(values[shape]));
} finally {
  await client.close();
  await servers.stop();
}
