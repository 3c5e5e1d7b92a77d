import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { defaultEnvironment, script } from '../measure.mjs';

const POLL_MS = 10;

/** What `startServers` has set since this process began. */
function serverEnvironment() {
  const { TEST_SERVERS, AWS_EC2_METADATA_DISABLED, METADATA_SERVER_DETECTION } = process.env;
  return { TEST_SERVERS, AWS_EC2_METADATA_DISABLED, METADATA_SERVER_DETECTION };
}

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

export async function inTemporaryFolder(work) {
  const folder = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
  try {
    return await work(folder);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/**
 * Runs a script as a process of its own in `folder`, and watches its working folder from here. Its peak memory is the
 * kernel's count. `errors` is what it printed, if it failed.
 */
export async function watchScript(name, args, folder, { tsx = false, watchesScratch = true } = {}) {
  let scratchBytes = 0;
  const parquetBytes = new Map();
  const measureScratch = () => {
    const files = filesUnder(join(folder, 'work'));
    scratchBytes = Math.max(
      scratchBytes,
      files.reduce((sum, { size }) => sum + size, 0),
    );
    for (const { name, size } of files)
      if (name.endsWith('.parquet')) parquetBytes.set(name.split(/[\\/]/).slice(-2).join('/'), size);
  };
  const poll = watchesScratch ? setInterval(measureScratch, POLL_MS) : undefined;
  try {
    const started = performance.now();
    const preloads = [
      '--require',
      script('budgets/usage.cjs'),
      ...(tsx ? ['--import', import.meta.resolve('tsx')] : []),
    ];
    const child = spawn(process.execPath, [...preloads, script(name), ...args], {
      cwd: folder,
      env: { ...defaultEnvironment, ...serverEnvironment() },
      stdio: ['ignore', 'ignore', 'pipe', 'pipe'],
    });
    const [errors, usage, [status, signal]] = await Promise.all([
      text(child.stdio[2]),
      text(child.stdio[3]),
      once(child, 'close'),
    ]);
    // A process that is killed reports nothing.
    const { memoryBytes = NaN, cpuSeconds = NaN } = JSON.parse(usage || '{}');
    return {
      errors: status === 0 ? undefined : errors || `It ended with ${signal ?? status}.`,
      seconds: (performance.now() - started) / 1000,
      cpuSeconds,
      memoryBytes,
      scratchBytes,
      largestFileBytes: Math.max(0, ...parquetBytes.values()),
    };
  } finally {
    clearInterval(poll);
  }
}

/** Runs one of `workloads.mjs`, and throws if it fails. */
export async function watch(workload, rows, settings) {
  const args = [workload, String(rows), JSON.stringify(settings)];
  const result = await inTemporaryFolder((folder) => watchScript('budgets/workloads.mjs', args, folder));
  if (result.errors) throw new Error(`${workload} failed:\n${result.errors}`);
  return result;
}
