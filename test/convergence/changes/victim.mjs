// Starts the pipeline's process, follows its phases, and kills it.
import { spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

const STALL_MS = 600_000;

export class Victim {
  /** `extract` begins with the first rows read, and `committed` lasts until the next ones. */
  phase = 'start-up';
  loads = 0;
  errors = [];
  #phaseStartMs = performance.now();
  #phases = new EventEmitter();
  #ended = new AbortController();
  #child;
  #closed;

  /** `durations` gets the milliseconds that each phase last took. */
  constructor(job, method, durations) {
    const script = fileURLToPath(new URL('child.mjs', import.meta.url));
    const stdio = ['ignore', 'pipe', 'inherit'];
    this.#child = spawn(process.execPath, [script, JSON.stringify({ ...job, method })], { stdio });
    // The child would otherwise outlive a script that is interrupted.
    const kill = () => this.#child.kill('SIGKILL');
    process.once('exit', kill);
    this.#closed = once(this.#child, 'close').then(() => {
      process.off('exit', kill);
      this.#ended.abort();
    });
    createInterface(this.#child.stdout).on('line', (line) => {
      const { phase, error } = JSON.parse(line);
      if (error) return void this.errors.push(error);
      durations[this.phase] = performance.now() - this.#phaseStartMs;
      this.#phaseStartMs = performance.now();
      this.phase = phase;
      if (phase === 'load') this.loads++;
      this.#phases.emit(phase);
    });
  }

  /** Resolves when that phase next begins. */
  async reach(phase) {
    const stalled = new AbortController();
    const timer = setTimeout(() => stalled.abort(), STALL_MS);
    try {
      await once(this.#phases, phase, { signal: AbortSignal.any([this.#ended.signal, stalled.signal]) });
    } catch {
      const what = stalled.signal.aborted ? 'stalled' : 'ended by itself';
      throw new Error(`The process ${what} before "${phase}". Its last error: ${this.errors.at(-1)?.message}`);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Resolves once all that the process printed has been read, so that `phase` is the one in which it died. */
  async kill() {
    this.#child.kill('SIGKILL');
    await this.#closed;
  }
}
