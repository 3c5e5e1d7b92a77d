// Runs a program, and watches it from outside through Linux's /proc.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { defaultEnvironment } from '../measure.mjs';

const POLL_MS = 20;
const TICKS_PER_SECOND = 100;
export const MIB = 2 ** 20;

/** Gives nothing for a process that has ended. */
function readUsage(pid) {
  try {
    const status = readFileSync(`/proc/${pid}/status`, 'utf8');
    const readBytes = (name) => new RegExp(`${name}:\\s+(\\d+)`).exec(status)[1] * 1024;
    const [userTicks, systemTicks] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ').slice(13, 15).map(Number);
    const cpuSeconds = (userTicks + systemTicks) / TICKS_PER_SECOND;
    return { bytes: readBytes('VmRSS'), peakBytes: readBytes('VmHWM'), cpuSeconds };
  } catch {
    return {};
  }
}

/** `usage` stays current while the program runs. `ended` gives it with the seconds taken, or rejects on a failure. */
export function startWatched(program, args, cwd) {
  const started = performance.now();
  const child = spawn(program, args, { cwd, env: defaultEnvironment, stdio: ['ignore', 'ignore', 'pipe'] });
  const usage = {};
  const poll = setInterval(() => Object.assign(usage, readUsage(child.pid)), POLL_MS);
  const ended = Promise.all([text(child.stderr), once(child, 'close')])
    .then(([errors, [status, signal]]) => {
      if (status !== 0) throw new Error(`${program} ended with ${signal ?? `status ${status}`}:\n${errors}`);
      return { ...usage, seconds: (performance.now() - started) / 1000 };
    })
    .finally(() => clearInterval(poll));
  return { child, usage, ended };
}
