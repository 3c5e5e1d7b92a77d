// Checks that a run costs what changed, however much the destination remembers.
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { defaultEnvironment, script } from '../measure.mjs';
import { openDestination } from './relay.mjs';

const MIB = 2 ** 20;
const LIMIT = { memoryLimit: '256Mi' };

const formatBytes = (bytes) => (bytes < MIB ? `${(bytes / 1024).toFixed(0)} KiB` : `${(bytes / MIB).toFixed(1)} MiB`);

/** A dataset, and a folder to run its loads in. */
class Site {
  folder = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
  dataset = `bench_${randomBytes(4).toString('hex')}`;
  runs = 0;

  constructor(destination) {
    this.destination = destination;
  }

  /** Runs a job as a process of its own, prints its cost, and throws unless it gave this many rows. */
  async run(label, job, expectedRows) {
    const { name, options, traffic } = this.destination;
    for (const figure of Object.keys(traffic)) traffic[figure] = 0;
    const whole = { ...job, destination: name, options, dataset: this.dataset, run: this.runs++ };
    const args = ['--require', script('peak-memory.cjs'), script('budgets/record-loads.mjs'), JSON.stringify(whole)];
    const stdio = ['ignore', 'pipe', 'pipe', 'pipe'];
    const started = performance.now();
    const child = spawn(process.execPath, args, { cwd: this.folder, env: defaultEnvironment, stdio });
    const [[status], output, errors, memory] = await Promise.all([
      once(child, 'close'),
      ...child.stdio.slice(1).map(text),
    ]);
    if (status !== 0) throw new Error(`${label} ended with status ${status}:\n${String(errors)}`);
    const { rows, cpu } = JSON.parse(output);
    if (rows !== expectedRows) throw new Error(`${label} gave ${rows} rows, not ${expectedRows}.`);
    const seconds = (performance.now() - started) / 1000;
    const cost = { ...traffic, seconds, cpuSeconds: (cpu.user + cpu.system) / 1e6, memory: Number(memory) };
    const { requests, sentBytes, receivedBytes } = cost;
    const network = `, ${requests} requests, ${formatBytes(sentBytes)} sent, ${formatBytes(receivedBytes)} received`;
    const own = `${seconds.toFixed(1)} s, ${cost.cpuSeconds.toFixed(1)} s of CPU, memory ${formatBytes(cost.memory)}`;
    console.log(`  ${name}, ${label}: ${own}${requests > 0 ? network : ''}`);
    return cost;
  }

  /** Writes the files with these numbers, a thousand to a folder. */
  writeFiles(from, to, format) {
    for (let id = from; id < to; id++) {
      const folder = join(this.folder, 'in', String(Math.floor(id / 1000)));
      if (id === from || id % 1000 === 0) mkdirSync(folder, { recursive: true });
      const content = { csv: `id,name\n${id},row ${id}\n`, jsonl: `{"id":${id}}\n` }[format] ?? '';
      writeFileSync(join(folder, `${id}.${format}`), content);
    }
  }
}

/** `check` compares a ratio with its bound. `options` are those of the command. */
export function recordChecks(check, options) {
  const scaled = (count) => Math.round(count * options.scale);
  const checkMemory = (...costs) =>
    check('memory ÷ limit', Math.max(...costs.map(({ memory }) => memory)) / (256 * MIB), 1);

  /** `work` is given a function that makes sites. */
  const onEachDestination = (work) => async () => {
    for (const name of options.into) {
      const destination = await openDestination(name);
      const sites = [];
      try {
        await work(() => sites[sites.push(new Site(destination)) - 1]);
      } finally {
        await destination.stop();
        for (const { folder } of sites) rmSync(folder, { recursive: true });
      }
    }
  };

  async function loadFiles(site, count, format) {
    const job = { workload: 'files', format, settings: LIMIT };
    site.writeFiles(0, count, format);
    const first = await site.run(`${count} new files`, job, count);
    site.writeFiles(count, count + 1, format);
    const next = await site.run('one more', job, 1);
    checkMemory(first, next);
    return next;
  }

  return {
    'many-tables': onEachDestination(async (newSite) => {
      const costs = [];
      for (const count of [scaled(50), 10 * scaled(50)]) {
        const site = newSite();
        const load = (label) => site.run(`${count} tables, ${label}`, { workload: 'tables', count }, 3 * count);
        costs.push([await load('first run'), await load('second run')]);
      }
      const [few, many] = costs;
      const ratio = (figure) => Math.max(...many.map((cost, run) => figure(cost) / figure(few[run])));
      const figures = {
        time: ({ seconds }) => seconds,
        CPU: ({ cpuSeconds }) => cpuSeconds,
        requests: ({ requests }) => requests,
        bytes: ({ sentBytes, receivedBytes }) => sentBytes + receivedBytes,
      };
      for (const [name, figure] of Object.entries(figures))
        if (figure(few[0]) > 0) check(`${name} at ten times the tables`, ratio(figure), 11);
    }),
    'csv-files': onEachDestination((newSite) => loadFiles(newSite(), scaled(200_000), 'csv')),
    'jsonl-files': onEachDestination((newSite) => loadFiles(newSite(), scaled(200_000), 'jsonl')),
    'remembered-files': onEachDestination(async (newSite) => {
      const site = newSite();
      const count = scaled(1_000_000);
      const oneMore = await loadFiles(site, count, 'empty');
      const listing = await site.run('the bare listing', { workload: 'listing' }, count + 1);
      check('time ÷ that of the listing', oneMore.seconds / listing.seconds, 1.5);
      check('CPU ÷ that of the listing', oneMore.cpuSeconds / listing.cpuSeconds, 1.5);
    }),
    'parent-cursors': onEachDestination(async (newSite) => {
      const site = newSite();
      const job = { workload: 'parents', count: scaled(100_000), settings: LIMIT };
      const first = await site.run(`${job.count} parents`, job, job.count);
      const next = await site.run('one has changed', job, 1);
      checkMemory(first, next);
      if (first.sentBytes > 0) check('bytes sent ÷ those of the first run', next.sentBytes / first.sentBytes, 0.02);
    }),
    'seen-rows': onEachDestination(async (newSite) => {
      const site = newSite();
      const job = { workload: 'boundary', count: scaled(500_000), settings: LIMIT };
      const first = await site.run(`${job.count} rows on one cursor value`, job, job.count);
      checkMemory(first, await site.run('one more', job, 1));
    }),
  };
}
