// Kills runs at random times, and checks that the next run gives the tables of an undisturbed one. Build first.
// Usage: node test/crash/random-kills.mjs [kills = 200] [seed = 1] [a suite in test/services; default DuckDB]
import fc from 'fast-check';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { isDeepStrictEqual } from 'node:util';
import { startServers } from '../services/support/servers.mjs';
import { contentOf, newJob, open, runDay, WAYS, workDirOf } from './scenario.mjs';

const [wanted = '200', seed = '1', suite] = process.argv.slice(2);
const target = new URL(suite ? `../services/${suite}/target.mjs` : 'duckdb.mjs', import.meta.url);
const servers = suite && (await startServers(JSON.parse(readFileSync(new URL('servers.json', target), 'utf8'))));
const { destination, release } = await import(target.href);
const root = mkdtempSync(join(tmpdir(), 'millrace-kills-'));

const jobOf = (way) => newJob(target.href, way, 2000, mkdtempSync(join(root, 'job-')));
const reopen = async (job) => open(job, await destination(job.folder));

/** The clock starts once the child has loaded its modules. A kill has landed only if the child had not finished its run. */
async function runChild(job, day, killAfter) {
  await release?.();
  const child = spawn(
    process.execPath,
    [fileURLToPath(new URL('child.mjs', import.meta.url)), JSON.stringify({ ...job, day })],
    { stdio: ['ignore', 'pipe', 'inherit'] },
  );
  let output = '';
  let started, timer;
  child.stdout.on('data', (text) => {
    if (output === '' && killAfter !== undefined) timer = setTimeout(() => child.kill('SIGKILL'), killAfter);
    started ??= performance.now();
    output += text;
  });
  const [code, signal] = await once(child, 'close');
  clearTimeout(timer);
  if (code !== 0 && signal !== 'SIGKILL') throw new Error(`A run of "${job.way}" failed by itself.`);
  return { hasLanded: !output.includes('finished'), milliseconds: performance.now() - started };
}

async function rehearse(way) {
  const job = jobOf(way);
  const days = [];
  for (const day of [1, 2]) {
    const { milliseconds } = await runChild(job, day);
    days.push({ way, day, milliseconds, expected: await contentOf(await reopen(job)) });
  }
  return days;
}

const trials = [];
const { dispositions } = (await destination(root)).abilities;
for (const way of Object.keys(WAYS))
  if (dispositions.includes(way.split(' ')[0])) trials.push(...(await rehearse(way)));

const draw = fc.noBias(
  fc.record({ trial: fc.nat(trials.length - 1), thousandths: fc.nat(1000), losesFolder: fc.boolean() }),
);
const counts = { kills: 0, late: 0, wrong: 0 };
for (const { trial, thousandths, losesFolder } of fc.sample(draw, {
  seed: Number(seed),
  numRuns: Number(wanted) * 10,
})) {
  if (counts.kills === Number(wanted)) break;
  const { way, day, milliseconds, expected } = trials[trial];
  const job = jobOf(way);
  if (day === 2) await runDay(await reopen(job), job, 1);
  if (!(await runChild(job, day, (milliseconds * thousandths) / 1000)).hasLanded) {
    counts.late++;
    continue;
  }
  counts.kills++;
  if (losesFolder) rmSync(workDirOf(job.folder), { recursive: true, force: true });
  const pipe = await reopen(job);
  const problem = await runDay(pipe, job, day).then(
    async () => !isDeepStrictEqual(await contentOf(pipe), expected) && 'the tables differ',
    (error) => error.message,
  );
  if (!problem) continue;
  counts.wrong++;
  console.error(
    `${job.way}, day ${day}, killed at ${thousandths / 10}%, working folder ${losesFolder ? 'lost' : 'kept'}: ${problem}`,
  );
}
await release?.();
if (servers) await servers.stop();
rmSync(root, { recursive: true, force: true });

console.log(
  `${counts.kills} kills, ${counts.kills - counts.wrong} recovered exactly, ${counts.wrong} did not. ${counts.late} more came after the run and are not counted. Seed ${seed}.`,
);
process.exitCode = counts.wrong === 0 && counts.kills === Number(wanted) ? 0 : 1;
