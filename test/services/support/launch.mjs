import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, openSync, readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';

const START_SECONDS = 120;
const running = new Set();
const handedOut = new Set();
/** The latest launch of each program, by its log file. */
const launches = new Map();

export async function freePort() {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address();
  await once(probe.close(), 'close');
  if (handedOut.has(port)) return freePort();
  handedOut.add(port);
  return port;
}

/** Spawn options for a server that refuses to run as root. It gets the folder. */
export function unprivileged(folder) {
  if (process.getuid() !== 0) return { cwd: folder };
  const [uid, gid] = ['-u', '-g'].map((flag) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' })));
  chownSync(folder, uid, gid);
  return { cwd: folder, uid, gid };
}

/** Starts a program, and waits until `isReady` gives true. It may throw until then. A failure shows the end of the program's log. */
export async function launch(folder, command, args, { isReady, ...options }) {
  const logFile = join(folder, 'server.log');
  const log = openSync(logFile, 'a');
  // In a group of its own, so that its children end with it.
  const child = spawn(command, args, { cwd: folder, ...options, detached: true, stdio: ['ignore', log, log] });
  await once(child, 'spawn');
  running.add(child);
  launches.set(logFile, { child, again: () => launch(folder, command, args, { isReady, ...options }) });
  child.once('exit', () => running.delete(child));
  let problem = 'it never became ready';
  for (
    const deadline = Date.now() + START_SECONDS * 1000;
    running.has(child) && Date.now() < deadline;
    await setTimeout(100)
  ) {
    try {
      if (await isReady()) return { logFile };
    } catch (error) {
      problem = error.message;
    }
  }
  throw new Error(
    `${command} did not start: ${running.has(child) ? problem : 'it exited'}.\n${readFileSync(logFile, 'utf8').slice(-3000)}`,
  );
}

/** Ends a program that this process launched, and starts it again on the same data and port. */
export async function relaunch(logFile, signal) {
  const { child, again } = launches.get(logFile);
  const exit = once(child, 'exit');
  child.kill(signal);
  await exit;
  await again();
}

/** Their data is thrown away, so none needs a clean shutdown. */
export function killLaunched() {
  for (const child of running) process.kill(-child.pid, 'SIGKILL');
  running.clear();
}

export async function stopLaunched() {
  const exits = [...running].map((child) => once(child, 'exit'));
  killLaunched();
  await Promise.all(exits);
}
