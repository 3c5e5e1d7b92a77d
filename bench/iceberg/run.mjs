// Checks that 1,000,000 rows of 400 columns go into Iceberg within the memory limit, with small files and with large ones.
//
//   node bench/iceberg/run.mjs [--scale 0.05]
import { Command } from 'commander';
import { iceberg, pipeline } from 'millrace';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { server, startServers } from '../../test/services/support/servers.mjs';
import { defaultEnvironment, script } from '../measure.mjs';

const MIB = 2 ** 20;
const LIMIT_MIB = 1024;

const { scale } = new Command('node bench/iceberg/run.mjs')
  .option('--scale <factor>', 'size of the data', Number, 1)
  .parse()
  .opts();
const rows = Math.round(1_000_000 * scale);

/** The load is a process of its own, so that its peak memory is the kernel's count. */
async function measure(fileMaxBytes, workDir) {
  const options = {
    name: 'bench',
    dataset: `bench_${fileMaxBytes.toLowerCase()}`,
    workDir,
    memoryLimit: `${LIMIT_MIB}Mi`,
    fileMaxBytes,
  };
  const { TEST_SERVERS, AWS_EC2_METADATA_DISABLED } = process.env;
  const args = [
    '--require',
    script('peak-memory.cjs'),
    script('iceberg/load.mjs'),
    String(rows),
    JSON.stringify(options),
  ];
  const started = performance.now();
  const child = spawn(process.execPath, args, {
    env: { ...defaultEnvironment, TEST_SERVERS, AWS_EC2_METADATA_DISABLED },
    stdio: ['ignore', 'ignore', 'pipe', 'pipe'],
  });
  const [errors, memory, [status]] = await Promise.all([
    text(child.stdio[2]),
    text(child.stdio[3]),
    once(child, 'close'),
  ]);
  const seconds = (performance.now() - started) / 1000;
  if (status !== 0) throw new Error(`The load ended with status ${status}:\n${errors}`);

  const lake = server('seaweedfs');
  const [{ count, sum }] = await pipeline({ ...options, destination: iceberg(lake) }).query(
    'SELECT count(*) AS count, sum(id)::DOUBLE AS sum FROM wide',
  );
  if (count !== rows || sum !== (rows * (rows - 1)) / 2)
    throw new Error(`The table has ${Number(count)} rows, whose ids sum to ${Number(sum)}.`);
  const { metadata } = await (await fetch(`${lake.catalogUrl}/v1/namespaces/${options.dataset}/tables/wide`)).json();
  const [{ summary }] = metadata.snapshots;
  const files = `${summary['total-data-files']} files of ${(summary['total-files-size'] / MIB).toFixed(0)} MiB in all`;
  const ratio = Number(memory) / MIB / LIMIT_MIB;
  console.log(
    `${rows.toLocaleString('en-US')} rows, fileMaxBytes ${fileMaxBytes}: ${seconds.toFixed(1)} s, ${files}, memory ${(Number(memory) / MIB).toFixed(0)} MiB`,
  );
  console.log(`  memory ÷ limit: ${ratio.toFixed(2)}, at most 1${ratio <= 1 ? '' : '  MISSED'}`);
  if (!(ratio <= 1)) process.exitCode = 1;
}

const { stop } = await startServers(['seaweedfs']);
const folder = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
try {
  for (const fileMaxBytes of ['128Mi', '2Gi']) await measure(fileMaxBytes, folder);
} finally {
  rmSync(folder, { recursive: true });
  await stop();
}
