// A worker's own folder in the working folder.
import { systemErrorCode } from '@millrace/core';
import { randomBytes } from 'node:crypto';
import { readdir, rm } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';

const PREFIX = `worker-${hostname().replace(/[^\w.-]/g, '_')}-`;
/** A container that restarts has the same process id again, and must not load what the last one left. */
const PROCESS_NONCE = randomBytes(4).toString('hex');

let workerCount = 0;

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return systemErrorCode(error) !== 'ESRCH';
  }
}

function belongsToDeadWorker(name: string): boolean {
  if (!name.startsWith(PREFIX)) return false;
  const [, pid, nonce] = /^(\d+)-([0-9a-f]{8})-\d+$/.exec(name.slice(PREFIX.length)) ?? [];
  if (pid === undefined) return false;
  return Number(pid) === process.pid ? nonce !== PROCESS_NONCE : !isAlive(Number(pid));
}

/** Names a folder that no worker has used, and deletes those of this machine's workers that were killed. */
export async function newWorkerFolder(workDir: string): Promise<string> {
  for (const name of await readdir(workDir).catch(() => [])) {
    if (belongsToDeadWorker(name)) await rm(join(workDir, name), { recursive: true, force: true });
  }
  workerCount++;
  return join(workDir, `${PREFIX}${process.pid}-${PROCESS_NONCE}-${workerCount}`);
}
