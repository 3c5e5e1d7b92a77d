// Plays one history: new tables, concurrent writers, some kills and restarts, and a comparison.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { seededRandom } from '../random.mjs';
import { loadDriver, openJob, workDirOf } from './job.mjs';
import { compareWithTruth, verify, watchTotal } from './oracle.mjs';
import { Victim } from './victim.mjs';

const WRITERS = 3;
const RECONNECT_MS = 200;
/** A writer pauses for this share of a process's start-up, so a busy machine gets no more changes for each kill. */
const WRITER_PAUSE_SHARE = 1 / 30;
const MAX_AIM_MS = 3000;
/** A restart, or a table that changes under a snapshot, fails a run. A killed process's lock may outlive it a little. */
const EXPECTED_ERRORS = ['SOURCE_FAILED', 'ALREADY_RUNNING'];
/** The milliseconds that each phase last took. These are first guesses. */
const durations = { 'start-up': 1000, extract: 20, load: 100, committed: 20 };

class History {
  steps = [];
  isWriting = true;
  isRestarting = false;
  restarts = 0;
  /** Until a load has begun, every run is the first snapshot. */
  hasBegunLoad = false;

  constructor(driver, job, seed, count) {
    Object.assign(this, { driver, job, seed, count, random: seededRandom(seed) });
  }

  async keepWriting(index) {
    const random = seededRandom(this.seed * 100 + index);
    while (this.isWriting) {
      const { restarts } = this;
      let writer;
      try {
        writer = await this.driver.connect(this.job.name);
        while (this.isWriting) {
          await writer.transact(random);
          this.count('transactions');
          await setTimeout(durations['start-up'] * WRITER_PAUSE_SHARE);
        }
      } catch (error) {
        if (!this.isRestarting && this.restarts === restarts) throw error;
        await setTimeout(RECONNECT_MS);
      } finally {
        await writer?.close();
      }
    }
  }

  async restartServer() {
    this.isRestarting = true;
    await this.driver.restart(this.random);
    this.isRestarting = false;
    this.restarts++;
    this.steps.push('the server restarts');
    this.count('server restarts');
  }

  /** Waits for a random moment of that phase. */
  async aimAt(victim, phase) {
    await victim.reach(phase);
    await setTimeout((Math.min(durations[phase], MAX_AIM_MS) * this.random.between(0, 100)) / 100);
  }

  async killOnce(mustRestart) {
    const { random } = this;
    const method = random.pick(['run', 'follow']);
    const pickPhase = () => random.weighted({ extract: 4, load: 3, committed: this.hasBegunLoad && 1 });
    const victim = new Victim(this.job, method, durations);
    try {
      if (mustRestart || random.chance(0.1)) {
        await this.aimAt(victim, pickPhase());
        await this.restartServer();
      }
      if (this.hasBegunLoad && random.chance(0.4)) await victim.reach('committed');
      await this.aimAt(victim, pickPhase());
    } finally {
      await victim.kill();
    }

    const isInSnapshot = !this.hasBegunLoad && victim.loads <= (victim.phase === 'load' ? 1 : 0);
    this.hasBegunLoad ||= victim.loads > 0;
    this.steps.push(`${method}() is killed in the phase "${victim.phase}"`);
    for (const name of ['', ` in ${method}()`, ` in the phase "${victim.phase}"`]) this.count(`kills${name}`);
    if (isInSnapshot) this.count('kills in the first snapshot');
    for (const { code, message } of victim.errors) {
      if (!EXPECTED_ERRORS.includes(code)) throw new Error(`A run failed with ${code}: ${message}`);
      this.count(`runs that failed with ${code}`);
      this.steps.push(`a run fails: ${message}`);
    }
    if (random.chance(0.5)) return;
    rmSync(workDirOf(this.job), { recursive: true, force: true });
    this.steps.push('the working folder is lost');
    this.count('lost working folders');
  }

  async disturb(kills) {
    const writers = Promise.allSettled(Array.from({ length: WRITERS }, (_, index) => this.keepWriting(index)));
    const restartAt = this.random.between(0, kills - 1);
    try {
      for (let kill = 0; kill < kills; kill++) await this.killOnce(kill === restartAt);
    } finally {
      this.isWriting = false;
      await writers;
    }
    for (const { reason } of await writers) if (reason) throw reason;
  }

  async play(kills) {
    const { driver, job } = this;
    const stopWatching = job.targetName === 'postgres' && driver.total && (await watchTotal(job.name, driver.total));
    let totals = [];
    try {
      await this.disturb(kills);
      const { pipe, source } = await openJob(job);
      await pipe.run(source);
      this.count('rows that matched the server', await compareWithTruth(pipe, await driver.readTruth(job.name)));
      this.count('rows that verify matched', await verify(pipe, source));
    } finally {
      if (stopWatching) totals = await stopWatching();
    }
    const wrong = totals.find((total) => total !== driver.total.value);
    if (wrong !== undefined) throw new Error(`A reader saw the total ${wrong}, not ${driver.total.value}.`);
    if (stopWatching) this.count('readings of the same total', totals.length);
  }
}

/** Calls `count(what, number = 1)` for all that happens. Gives a description if the history failed. */
export async function playHistory({ driverName, targetName, seed, kills }, count) {
  const driver = await loadDriver(driverName);
  const folder = mkdtempSync(join(tmpdir(), 'millrace-changes-'));
  const history = new History(driver, { driverName, targetName, name: `history_${seed}`, folder }, seed, count);
  try {
    await driver.create(history.job.name);
    await history.play(kills);
  } catch (error) {
    return [`Seed ${seed} failed.`, ...history.steps.map((step) => `  ${step}`), error.stack].join('\n');
  } finally {
    rmSync(folder, { recursive: true, force: true });
    await driver.drop(history.job.name);
  }
}
