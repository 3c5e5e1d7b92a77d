// A backlog of PostgreSQL's changes into DuckDB, against pg_recvlogical draining it to nowhere. It starts its own server.
//
//   node bench/changes/backlog.mjs [orders | events | transaction] [--changes 1000000] [--runs 3] [--profile FOLDER]
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import pg from 'pg';
import { server, startServers } from '../../test/services/support/servers.mjs';
import { median } from '../measure.mjs';
import { SHAPES } from './shapes.mjs';
import { drainToDuckDb, drainToNowhere, makeBacklog } from './sides.mjs';
import { MIB } from './watched.mjs';

const MAX_RATIO = 2;
const MAX_BYTES = 512 * MIB;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { changes: { type: 'string' }, runs: { type: 'string', default: '3' }, profile: { type: 'string' } },
});
const [shapeName = 'orders'] = positionals;
const isOneTransaction = shapeName === 'transaction';
const changes = Number(values.changes ?? (isOneTransaction ? 5_000_000 : 1_000_000));
const runs = Number(values.runs);
if (!Object.hasOwn(SHAPES, shapeName) || !(changes > 0 && changes % 200 === 0) || !(runs >= 1))
  throw new Error(`Give one of ${Object.keys(SHAPES).join(', ')}, a multiple of 200 for --changes, and some --runs.`);
const nodeOptions = values.profile ? ['--cpu-prof', `--cpu-prof-dir=${resolve(values.profile)}`] : [];

const servers = await startServers(['logical']);
const client = new pg.Client(server('logical').url);
const root = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
const sides = { pg_recvlogical: [], Millrace: [] };
try {
  await client.connect();
  const backlog = await makeBacklog(client, server('logical'), SHAPES[shapeName], changes, root);
  for (let run = 0; run < runs; run++) {
    sides.pg_recvlogical.push(await drainToNowhere(client, backlog));
    sides.Millrace.push(await drainToDuckDb(client, backlog, nodeOptions));
  }
} finally {
  await client.end();
  await servers.stop();
  rmSync(root, { recursive: true });
}

const findMedian = (side, measure) => median(sides[side].map((usage) => usage[measure] ?? 0));
const findPeak = (side) => Math.max(...sides[side].map(({ peakBytes = 0 }) => peakBytes));
console.log(`${changes.toLocaleString('en-US')} changes of the shape "${shapeName}", in ${runs} runs\n`);
console.log('| Reader | Median seconds | Median CPU seconds | Peak MiB |\n|---|---|---|---|');
for (const side of Object.keys(sides)) {
  const times = ['seconds', 'cpuSeconds'].map((measure) => findMedian(side, measure).toFixed(2));
  console.log(`| ${side} | ${times.join(' | ')} | ${(findPeak(side) / MIB).toFixed(0)} |`);
}
const ratio = findMedian('Millrace', 'seconds') / findMedian('pg_recvlogical', 'seconds');
const bound = isOneTransaction ? '' : `, which should be at most ${MAX_RATIO}`;
console.log(`\nMillrace ÷ pg_recvlogical: ${ratio.toFixed(2)}${bound}. The peak should be at most 512 MiB.`);
if ((!isOneTransaction && ratio > MAX_RATIO) || findPeak('Millrace') > MAX_BYTES) process.exitCode = 1;
