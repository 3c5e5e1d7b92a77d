// How long changes take to be readable in Postgres under follow() with every: '1s', and whether memory stays flat.
// It starts a server for the source and one for the destination.
//
//   node bench/changes/follow.mjs [--minutes 20] [--rate 1000]
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import pg from 'pg';
import { server, startServers } from '../../test/services/support/servers.mjs';
import { median, script } from '../measure.mjs';
import { SHAPES } from './shapes.mjs';
import { MIB, startWatched } from './watched.mjs';

const CHANGES_PER_TRANSACTION = 10;
const POLL_MS = 25;
const MAX_DELAY_SECONDS = 3;
const MAX_GROWTH = 1.1;
const PERIODS = 10;

const { values } = parseArgs({
  options: { minutes: { type: 'string', default: '20' }, rate: { type: 'string', default: '1000' } },
});
const [minutes, rate] = [values.minutes, values.rate].map(Number);
const transactions = Math.round((minutes * 60 * rate) / CHANGES_PER_TRANSACTION);
if (!(rate > 0 && transactions >= PERIODS)) throw new Error('Give --minutes and --rate as numbers above zero.');
const intervalMs = (1000 * CHANGES_PER_TRANSACTION) / rate;

const servers = await startServers(['logical', 'postgres']);
const urls = [server('logical').url, server('postgres').url];
const [source, destination] = urls.map((url) => new pg.Client(url));
const folder = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
/** By transaction: when it was sent to the source, and the seconds until the destination showed it. */
const [sentMs, delays] = [[], []];
const periods = Array.from({ length: PERIODS }, () => ({ bytes: [] }));
let follower;

const measureFolder = () =>
  readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith('.json'))
    .reduce((sum, name) => sum + (statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0), 0);

/** Each transaction has 4 inserts, 4 updates, a delete, and an update of `clock` to its own number. */
async function write() {
  const startMs = performance.now();
  for (let number = 1; number <= transactions; number++) {
    const waitMs = startMs + number * intervalMs - performance.now();
    if (waitMs > 0) await setTimeout(waitMs);
    sentMs.push(performance.now());
    const updated = [1, 2, 3, 4].map((part) => number + 1 + ((number * 7919 + part * 45_007) % 190_000));
    await source.query(`
      INSERT INTO orders SELECT 200000 + ${number * 4} - i, i, 'new', 9.99, false, md5(i::text), now() FROM generate_series(0, 3) i;
      UPDATE orders SET status = 'shipped', total = total + 1, updated_at = now() WHERE id IN (${updated.join(', ')});
      DELETE FROM orders WHERE id = ${number}; UPDATE clock SET number = ${number}`);
  }
  return (transactions * CHANGES_PER_TRANSACTION * 1000) / (performance.now() - startMs);
}

/** Transactions commit whole and in order, so the clock's number shows which of them are readable. */
async function read() {
  while (delays.length < transactions) {
    const [{ number }] = (await destination.query('SELECT number FROM copy.clock')).rows;
    while (delays.length < Number(number)) delays.push((performance.now() - sentMs[delays.length]) / 1000);
    const period = periods[Math.min(Math.floor((sentMs.length / transactions) * PERIODS), PERIODS - 1)];
    period.bytes.push(follower.usage.bytes);
    await setTimeout(POLL_MS);
  }
}

async function waitForSnapshot() {
  while (!(await destination.query(`SELECT to_regclass('copy.clock') AS found`)).rows[0].found) await setTimeout(100);
}

async function checkSums() {
  const select = async (client, schema) =>
    (await client.query(`SELECT concat_ws(' ', ${SHAPES.orders.tables.orders}) AS sums FROM ${schema}.orders`)).rows[0];
  const [expected, found] = [await select(source, 'public'), await select(destination, 'copy')];
  if (found.sums !== expected.sums) throw new Error(`The sums differ: ${found.sums}, not ${expected.sums}.`);
}

async function measure() {
  await waitForSnapshot();
  const [reached] = await Promise.all([write(), read()]);
  await checkSums();
  return reached;
}

let reachedRate, documentBytes;
try {
  await Promise.all([source.connect(), destination.connect()]);
  await source.query(`${SHAPES.orders.create};
    CREATE TABLE clock (id int PRIMARY KEY, number int); INSERT INTO clock VALUES (1, 0); ANALYZE`);
  follower = startWatched(process.execPath, [script('changes/load.mjs'), ...urls], folder);
  reachedRate = await Promise.race([measure(), follower.ended]);
  documentBytes = measureFolder();
} finally {
  follower?.child.kill('SIGKILL');
  await Promise.all([source.end(), destination.end(), follower?.ended.catch(() => {})]);
  await servers.stop();
  rmSync(folder, { recursive: true });
}

const findPercentile = (numbers, share) => numbers.toSorted((a, b) => a - b)[Math.ceil(numbers.length * share) - 1];
console.log(`${reachedRate.toFixed(0)} changes a second for ${minutes} minutes\n`);
console.log('| Up to minute | 99th percentile, seconds | Median MiB | Most MiB |\n|---|---|---|---|');
for (const [index, { bytes }] of periods.entries()) {
  const own = delays.slice((transactions * index) / PERIODS, (transactions * (index + 1)) / PERIODS);
  const memory = [median(bytes), findPercentile(bytes, 1)].map((each) => (each / MIB).toFixed(0));
  const minute = ((minutes * (index + 1)) / PERIODS).toFixed(1);
  console.log(`| ${minute} | ${findPercentile(own, 0.99).toFixed(2)} | ${memory.join(' | ')} |`);
}
const [half, most, all] = [0.5, 0.99, 1].map((share) => findPercentile(delays, share).toFixed(2));
// The first periods have the snapshot's memory, and the heap's first growth.
const growth = median(periods.at(-1).bytes) / median(periods[2].bytes);
console.log(`\nReadable: half in ${half} s, 99% in ${most} s (at most ${MAX_DELAY_SECONDS}), all in ${all} s.`);
console.log(`Memory in the last tenth ÷ the third: ${growth.toFixed(2)} (at most ${MAX_GROWTH}).`);
console.log(`${follower.usage.cpuSeconds} CPU seconds. Traces on disk: ${(documentBytes / 1024).toFixed(0)} KiB.`);
if (Number(most) > MAX_DELAY_SECONDS || growth > MAX_GROWTH) process.exitCode = 1;
