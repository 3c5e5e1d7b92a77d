import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const script = (name) => fileURLToPath(new URL(name, import.meta.url));

// Settings in the environment would tune the run.
export const defaultEnvironment = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !name.startsWith('MILLRACE_')),
);

/** Each side prints its peak resident bytes on descriptor 3. */
function commandOf(side, { python, profile }) {
  if (side.startsWith('dlt'))
    return { command: [python, script('dlt_bench.py'), side === 'dlt' ? 'tuned' : 'default'] };
  return {
    command: [process.execPath, '--require', script('peak-memory.cjs'), script(`${side}.mjs`)],
    env: profile && { MILLRACE_PROFILE: profile },
  };
}

function runProcess(side, workload, folder, options) {
  const {
    command: [program, ...args],
    env,
  } = commandOf(side, options);
  const spawning = {
    cwd: folder,
    env: { ...defaultEnvironment, ...options.env, ...env },
    encoding: 'utf8',
    stdio: ['ignore', 'ignore', 'pipe', 'pipe'],
  };
  const started = performance.now();
  const { status, signal, output } = spawnSync(program, [...args, workload, options.data, 'out.duckdb'], spawning);
  const seconds = (performance.now() - started) / 1000;
  if (status !== 0) throw new Error(`${side} ended with ${signal ?? `status ${status}`}:\n${output[2]}`);
  return { seconds, bytes: Number(output[3]) };
}

// In a process of its own: Linux counts a parent's memory in its child's peak, so this process must stay small.
function summarize(workload, side, database, env) {
  return JSON.parse(
    execFileSync(process.execPath, [script('summarize.mjs'), workload, side, database], {
      encoding: 'utf8',
      env: { ...process.env, ...env },
    }),
  );
}

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Runs the sides in turns, each time into a new database, and gives their medians. Throws if they load different data. */
export function measure(workload, sides, options) {
  const scratch = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
  try {
    const seedOf = (side) => join(scratch, `seed-${side}`);
    for (const side of sides) {
      mkdirSync(seedOf(side));
      if (workload === 'merge') runProcess(side, side.startsWith('dlt') ? 'merge' : 'objects', seedOf(side), options);
    }
    const samples = new Map(sides.map((side) => [side, []]));
    let expected;
    for (let run = 0; run < options.runs; run++) {
      for (const side of sides) {
        const folder = join(scratch, side);
        cpSync(seedOf(side), folder, { recursive: true });
        samples.get(side).push(runProcess(side, workload, folder, options));
        const loaded = summarize(workload, side.replace('-default', ''), join(folder, 'out.duckdb'), options.env);
        expected ??= loaded;
        if (loaded.sums !== expected.sums)
          throw new Error(`the counts or sums differ.\n  ${sides[0]}: ${expected.sums}\n  ${side}: ${loaded.sums}`);
        rmSync(folder, { recursive: true });
      }
    }
    const medians = (own) => ({
      seconds: median(own.map(({ seconds }) => seconds)),
      bytes: median(own.map(({ bytes }) => bytes)),
    });
    return {
      workload,
      rows: expected.rows,
      ...Object.fromEntries(sides.map((side) => [side, medians(samples.get(side))])),
    };
  } finally {
    rmSync(scratch, { recursive: true });
  }
}
