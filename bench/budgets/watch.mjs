import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { defaultEnvironment, script } from '../measure.mjs';

const POLL_MS = 10;

/** Files come and go while they are counted. */
function filesUnder(folder) {
  try {
    return readdirSync(folder, { recursive: true }).flatMap((name) => {
      const stats = statSync(join(folder, name), { throwIfNoEntry: false });
      return stats?.isFile() ? [{ name, size: stats.size }] : [];
    });
  } catch {
    return [];
  }
}

/** Runs a workload as a process of its own, and watches its working folder from here. Its peak memory is the kernel's count. */
export async function watch(workload, rows, settings) {
  const folder = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
  const args = [
    '--require',
    script('peak-memory.cjs'),
    script('budgets/workloads.mjs'),
    workload,
    String(rows),
    JSON.stringify(settings),
  ];
  let scratchBytes = 0;
  const parquetBytes = new Map();
  const poll = setInterval(() => {
    const files = filesUnder(join(folder, 'work'));
    scratchBytes = Math.max(
      scratchBytes,
      files.reduce((sum, { size }) => sum + size, 0),
    );
    for (const { name, size } of files)
      if (name.endsWith('.parquet')) parquetBytes.set(name.split(/[\\/]/).slice(-2).join('/'), size);
  }, POLL_MS);
  try {
    const started = performance.now();
    const child = spawn(process.execPath, args, {
      cwd: folder,
      env: defaultEnvironment,
      stdio: ['ignore', 'ignore', 'pipe', 'pipe'],
    });
    const [errors, memory, [status]] = await Promise.all([
      text(child.stdio[2]),
      text(child.stdio[3]),
      once(child, 'close'),
    ]);
    if (status !== 0) throw new Error(`${workload} ended with status ${status}:\n${errors}`);
    return {
      seconds: (performance.now() - started) / 1000,
      memoryBytes: Number(memory),
      scratchBytes,
      largestFileBytes: Math.max(0, ...parquetBytes.values()),
    };
  } finally {
    clearInterval(poll);
    rmSync(folder, { recursive: true });
  }
}
