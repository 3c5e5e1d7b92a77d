import { execFileSync, spawnSync } from 'node:child_process';
import { copyFileSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const SIDES = ['baseline', 'millrace'];

export const script = (name) => fileURLToPath(new URL(name, import.meta.url));

// Settings in the environment would tune the run.
export const defaultEnvironment = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('MILLRACE_')));

function runProcess(side, workload, data, folder) {
  const args = ['--require', script('peak-memory.cjs'), script(`${side}.mjs`), workload, data, 'out.duckdb'];
  const started = performance.now();
  const { status, signal, output } = spawnSync(process.execPath, args, { cwd: folder, env: defaultEnvironment, encoding: 'utf8', stdio: ['ignore', 'ignore', 'pipe', 'pipe'] });
  const seconds = (performance.now() - started) / 1000;
  if (status !== 0) throw new Error(`${side} ended with ${signal ?? `status ${status}`}:\n${output[2]}`);
  return { seconds, bytes: Number(output[3]) };
}

// In a process of its own: Linux counts a parent's memory in its child's peak, so this process must stay small.
function summarize(workload, side, database) {
  return JSON.parse(execFileSync(process.execPath, [script('summarize.mjs'), workload, side, database], { encoding: 'utf8' }));
}

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Runs both sides in turns, each time into a new database, and gives their medians. Throws if they load different data. */
export function measure(workload, data, runs) {
  const scratch = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
  const newFolder = (name) => {
    mkdirSync(join(scratch, name));
    return join(scratch, name);
  };
  try {
    if (workload === 'merge') for (const side of SIDES) runProcess(side, 'objects', data, newFolder(`seed-${side}`));
    const samples = { baseline: [], millrace: [] };
    let expected;
    for (let run = 0; run < runs; run++) {
      for (const side of SIDES) {
        const folder = newFolder(side);
        const database = join(folder, 'out.duckdb');
        if (workload === 'merge') copyFileSync(join(scratch, `seed-${side}`, 'out.duckdb'), database);
        samples[side].push(runProcess(side, workload, data, folder));
        const loaded = summarize(workload, side, database);
        expected ??= loaded;
        if (loaded.sums !== expected.sums) throw new Error(`the counts or sums differ.\n  baseline: ${expected.sums}\n  ${side}: ${loaded.sums}`);
        rmSync(folder, { recursive: true });
      }
    }
    const medians = (side) => ({ seconds: median(samples[side].map(({ seconds }) => seconds)), bytes: median(samples[side].map(({ bytes }) => bytes)) });
    return { rows: expected.rows, baseline: medians('baseline'), millrace: medians('millrace') };
  } finally {
    rmSync(scratch, { recursive: true });
  }
}
