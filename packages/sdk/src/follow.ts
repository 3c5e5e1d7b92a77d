// `pipeline.follow()`: one run after another, until it is stopped.
import {
  checkOptions,
  listOf,
  parseDuration,
  PipelineError,
  rules,
  RUN_RULES,
  type ChangeLogResource,
  type ErrorCode,
  type OptionRule,
  type Unit,
} from '@millrace/core';
import { shieldFromProcessSignals, watchForStop, type Engine } from '@millrace/engine';
import { FollowedLog, pause } from './followed-log.js';
import { isDeclared, type PreparedRun, type SourceRunOptions } from './prepared-run.js';

export interface FollowOptions extends Pick<SourceRunOptions, 'resources'> {
  /** From the start of one run to that of the next, and the longest that a log's changes gather. Default `'30s'`. */
  every?: string;
  /** Stops it. So do SIGINT and SIGTERM. */
  signal?: AbortSignal;
}

/** The failures that may pass by themselves. Any other needs a person. */
const TRANSIENT_CODES: readonly ErrorCode[] = [
  'SOURCE_FAILED',
  'DESTINATION_FAILED',
  'FILE_CHANGED',
  'ALREADY_RUNNING',
];
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 60_000;
/** A run's report and trace grow with each commit, so a run must end, and hand its open log to the next. */
const MAX_RUN_MS = 300_000;
const MAX_RUN_INTERVALS = 200;
/** It leaves time to abort before a process's stop signal has its usual effect. */
const LAST_COMMIT_MS = 3000;
const READINGS_PER_INTERVAL = 4;
const MAX_READING_PAUSE_MS = 5000;
/** Node fires a timer with a longer delay at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

const INTERVAL: OptionRule = {
  expected: "a duration such as '5s', above zero and of at most 24 days",
  accepts(value) {
    const ms = parseDuration(value) ?? 0;
    return ms > 0 && ms <= MAX_TIMER_MS;
  },
};

const FOLLOW_RULES = { every: INTERVAL, signal: RUN_RULES.signal!, resources: listOf(rules.text) };

/** A log stays open only if it is alone, since other units would have to wait for it. */
const findLoneLog = ([unit, ...others]: readonly Unit[]): ChangeLogResource | undefined =>
  others.length === 0 ? unit?.changeLog : undefined;

/** A position that has moved without a change commits when the run ends, so that a quiet source costs few loads. */
function commitAtLeastEvery(resource: ChangeLogResource, everyMs: number): ChangeLogResource {
  const { commitEvery } = resource;
  const commitsSooner = (parseDuration(commitEvery?.time) ?? Infinity) < everyMs;
  const time = commitsSooner ? commitEvery?.time : `${everyMs}ms`;
  return { ...resource, commitEvery: { idleTime: `${MAX_RUN_MS}ms`, ...commitEvery, time } };
}

class Follower {
  private readonly log: FollowedLog;

  constructor(
    private readonly engine: Engine,
    private readonly prepare: (signal: AbortSignal) => Promise<PreparedRun>,
    private readonly everyMs: number,
    private readonly stop: AbortSignal,
  ) {
    this.log = new FollowedLog({
      pauseMs: Math.min(everyMs / READINGS_PER_INTERVAL, MAX_READING_PAUSE_MS),
      runMs: Math.min(everyMs * MAX_RUN_INTERVALS, MAX_RUN_MS),
      stop,
    });
  }

  async runUntilStopped(): Promise<void> {
    const { everyMs, stop } = this;
    const firstRetryMs = Math.min(everyMs, FIRST_RETRY_MS);
    let retryMs = firstRetryMs;
    while (!stop.aborted) {
      const startedMs = performance.now();
      const setAside = await this.countSetAside();
      try {
        const isLogOpen = await this.runOnce();
        retryMs = firstRetryMs;
        // A run that has read an open log has used up this interval already.
        const intervalMs = isLogOpen ? Math.min(everyMs, MAX_RUN_MS) : everyMs;
        await pause(startedMs + intervalMs - performance.now(), stop);
      } catch (error) {
        await this.log.close();
        if (stop.aborted) return;
        if (!(error instanceof PipelineError && TRANSIENT_CODES.includes(error.code))) throw error;
        // The destination has refused this load for good, and each further try would keep another on disk.
        if ((await this.countSetAside()) > setAside) throw error;
        // A run that went on for long had got over the last failure.
        if (performance.now() - startedMs > MAX_RETRY_MS) retryMs = firstRetryMs;
        await pause(retryMs, stop);
        retryMs = Math.min(retryMs * 2, MAX_RETRY_MS);
      }
    }
  }

  close(): Promise<void> {
    return this.log.close();
  }

  /** Tells whether it read a log that stays open. On a stop, such a run has a moment to commit what it has read. */
  private async runOnce(): Promise<boolean> {
    const { engine, everyMs, stop } = this;
    const aborting = new AbortController();
    shieldFromProcessSignals(aborting.signal);
    const abort = (): void => aborting.abort(stop.reason);
    let abortTimer: NodeJS.Timeout | undefined;
    let log: ChangeLogResource | undefined;
    const onStop = (): void => {
      if (log) abortTimer = setTimeout(abort, LAST_COMMIT_MS);
      else abort();
    };
    stop.addEventListener('abort', onStop);
    try {
      stop.throwIfAborted();
      const { units, options } = await this.prepare(aborting.signal);
      log = findLoneLog(units);
      if (!log) await this.log.close();
      const changeLog = log && this.log.lend(commitAtLeastEvery(log, everyMs));
      await engine.run(changeLog ? units.map((unit) => ({ ...unit, changeLog })) : units, options);
      return log !== undefined;
    } finally {
      stop.removeEventListener('abort', onStop);
      clearTimeout(abortTimer);
    }
  }

  /** A working folder that cannot be read is for the run to report. */
  private async countSetAside(): Promise<number> {
    return (await this.engine.store.list('failed').catch(() => [])).length;
  }
}

function checkIsRepeatable(input: unknown): void {
  const inputs: unknown[] = Array.isArray(input) ? input : [input];
  // `prepare` has the better words for a class or a function.
  if (inputs.length > 0 && inputs.every((each) => isDeclared(each) || typeof each === 'function')) return;
  throw new PipelineError(
    'INVALID_SOURCE',
    'follow() takes sources and resources, which can be read again. Wrap data in defineResource().',
  );
}

export async function follow(
  engine: Engine,
  input: unknown,
  given: unknown,
  prepare: (options: SourceRunOptions) => Promise<PreparedRun>,
): Promise<void> {
  checkOptions('follow()', given, FOLLOW_RULES);
  checkIsRepeatable(input);
  const { every = '30s', resources, signal: outer } = given as FollowOptions;
  const watch = watchForStop(outer, { endsByStop: true });
  const prepareRun = (signal: AbortSignal): Promise<PreparedRun> => prepare({ resources, signal });
  const follower = new Follower(engine, prepareRun, parseDuration(every) ?? 0, watch.signal);
  try {
    await follower.runUntilStopped();
  } finally {
    await follower.close();
    watch.release();
  }
}
