// The engine's steps as Temporal activities.
import { checkFormatVersion, PipelineError, redact, type Destination, type ErrorCode, type Unit } from '@millrace/core';
import {
  concludeRun,
  toPipelineError,
  ShardEngine,
  type Job,
  type Ref,
  type RunPlan,
  type StoredFailure,
  type WorkerPlace,
} from '@millrace/engine';
import { prepare } from '@millrace/sdk';
import type * as Sdk from '@temporalio/activity';
import { hostname } from 'node:os';
import type { WorkerLog } from './log.js';
import { PROTOCOL_VERSION, type RunRequest, type Trouble } from './messages.js';
import type { Fleet } from './options.js';
import { Staging, type Attempt } from './staging.js';

/** The SDK sends only some of them on. */
const HEARTBEAT_MS = 200;
/** Failures that another try, or another worker, may not meet. */
const MAY_PASS: readonly ErrorCode[] = ['SOURCE_FAILED', 'FILE_UNREADABLE', 'DESTINATION_FAILED', 'DISK_FULL'];
const TRIES_FOR_AN_ERROR = 3;

interface RunRecord extends Pick<RunPlan, 'units'> {
  readonly options: RunRequest['options'];
  readonly destination: string;
}

type RestOf<Name extends keyof ShardEngine> = Parameters<ShardEngine[Name]> extends [Job, ...infer Rest] ? Rest : never;
type Step<Name extends keyof ShardEngine> = (run: string, ...rest: RestOf<Name>) => ReturnType<ShardEngine[Name]>;
export type TallyRef = Awaited<ReturnType<ShardEngine['begin']>>['tally'];

/** Each takes the name of the run first. Units go by their place in it. */
export interface Activities {
  begin(run: string, request: RunRequest): Promise<{ groups: readonly number[]; tally: TallyRef }>;
  assign(run: string, first: number, count: number, tally: TallyRef): ReturnType<ShardEngine['assign']>;
  plan: Step<'plan'>;
  extract: Step<'extract'>;
  settle: Step<'settle'>;
  commit: Step<'commit'>;
  fail(run: string, unit: number, trouble: Trouble, tally: TallyRef): Promise<TallyRef>;
  /** Gives the code that the run fails with. */
  report(
    run: string,
    reportId: string | undefined,
    seconds: number,
    tally: TallyRef | undefined,
    fatal: Trouble | undefined,
  ): Promise<ErrorCode | undefined>;
  sweep(run: string): Promise<void>;
}

/** The same path on two machines is two places. */
function placeOf({ id }: Destination): string {
  const isOnDisk = /^(?:duckdb|files):(?!\w+:\/\/)/.test(id);
  return redact(isOnDisk ? `${id} on ${hostname()}` : id);
}

const storedFailure = (
  { code, message, stored }: Trouble,
  shelf: Job['shelf'],
): Promise<StoredFailure> | StoredFailure => (stored ? shelf.get(stored) : { code, message });

export function activitiesOf(
  fleet: Fleet,
  place: WorkerPlace,
  log: WorkerLog,
  { Context, ApplicationFailure }: typeof Sdk,
): Activities {
  const { name, dataset, destination } = fleet.engine;
  const engine = new ShardEngine(fleet.engine, place, fleet.rowsPerShard);
  const staging = new Staging(fleet);
  /** A database's tables are looked up once for a run, and not for each step. */
  let compiled: { run: string; units: readonly Unit[] } | undefined;
  let known: { run: string; record: RunRecord | undefined } | undefined;

  async function jobOf(
    run: string,
    { options: { resources, ...options }, units: wanted }: Omit<RunRecord, 'destination'>,
    shelf: Attempt,
  ): Promise<Job> {
    const signal = Context.current().cancellationSignal;
    const has = ({ source, resource }: RunRecord['units'][number]): boolean =>
      compiled!.units.some((unit) => unit.source === source && unit.resource.name === resource);
    if (compiled?.run !== run || !wanted.every(has))
      compiled = { run, units: (await prepare('distributedPipeline()', fleet.source, { resources, signal })).units };
    return { units: compiled.units, options, shelf, signal };
  }

  /** A message may quote a row, so Temporal is told only where it is. One about the staging itself cannot go there, and holds no row. */
  async function failureFor(run: string, error: unknown): Promise<Error> {
    const { attempt, activityType } = Context.current().info;
    const { code, message } = toPipelineError(error, 'SOURCE_FAILED');
    log.failure(`${activityType} failed at attempt ${attempt}: ${message}`);
    // A lock may be that of a worker that died. A commit also waits for a live one, since its shards are worth keeping.
    const isRetried =
      code === 'ALREADY_RUNNING'
        ? activityType !== 'assign' || attempt > 1
        : MAY_PASS.includes(code) && attempt < TRIES_FOR_AN_ERROR;
    try {
      const shelf = staging.attempt(run);
      const stored: Ref<StoredFailure> = await shelf.put({ code, message });
      // Before a run is open, its sweep is still to come.
      const isLate = activityType === 'sweep' || (activityType !== 'begin' && !(await staging.isOpen(run)));
      if (isLate) await shelf.discard();
      return ApplicationFailure.create({
        type: code,
        message: `${code}. The message is in the worker's log.`,
        nonRetryable: !isRetried,
        details: isLate ? [] : [stored],
      });
    } catch (unstored) {
      const failure = toPipelineError(unstored, 'DESTINATION_FAILED');
      return ApplicationFailure.create({
        type: failure.code,
        message: `The staging cannot be written: ${failure.message}`,
        nonRetryable: attempt >= TRIES_FOR_AN_ERROR,
      });
    }
  }

  function activity<Rest extends unknown[], Result>(
    work: (run: string, shelf: Attempt, ...rest: Rest) => Promise<Result>,
  ): (run: string, ...rest: Rest) => Promise<Result> {
    return async (run, ...rest) => {
      const context = Context.current();
      const beating = setInterval(() => context.heartbeat(), HEARTBEAT_MS);
      const shelf = staging.attempt(run);
      try {
        return await work(run, shelf, ...rest);
      } catch (error) {
        // The sweep takes what cannot be deleted now.
        await shelf.discard().catch(() => {});
        context.cancellationSignal.throwIfAborted();
        throw await failureFor(run, error);
      } finally {
        clearInterval(beating);
      }
    };
  }

  /** For the steps between `begin` and `report`. */
  function step<Rest extends unknown[], Result>(
    work: (job: Job, record: RunRecord, ...rest: Rest) => Promise<Result>,
  ): (run: string, ...rest: Rest) => Promise<Result> {
    return activity(async (run, shelf, ...rest: Rest) => {
      const isOver = (): PipelineError =>
        new PipelineError(
          'ABORTED',
          `The run ${run} is over, or is not in ${staging.location}. Give every worker the same staging.`,
        );
      if (known?.run !== run || !known.record) known = { run, record: await staging.recordOf<RunRecord>(run) };
      const { record } = known;
      if (!record || (Context.current().info.activityType === 'commit' && !(await staging.isOpen(run)))) throw isOver();
      if (record.destination !== placeOf(destination)) {
        throw new PipelineError(
          'INVALID_OPTION',
          `One worker loads into ${record.destination}, and another into ${placeOf(destination)}. Give them one destination that all can reach.`,
        );
      }
      const result = await work(await jobOf(run, record, shelf), record, ...rest);
      // This worker may have been stalled while the run went on without it, and was swept.
      if (!(await staging.isOpen(run))) throw isOver();
      return result;
    });
  }

  return {
    begin: activity(async (run, shelf, request: RunRequest) => {
      checkFormatVersion('The request for this run', request.formatVersion, PROTOCOL_VERSION);
      if (request.pipeline !== name || request.dataset !== dataset) {
        throw new PipelineError(
          'INVALID_OPTION',
          `A worker for "${name}" was asked to run another pipeline or dataset. Give each a task queue of its own.`,
        );
      }
      log.note(`The run ${run} begins.`);
      await staging.sweepBefore(run);
      const { options } = request;
      const { units, groups, tally } = await engine.begin(await jobOf(run, { options, units: [] }, shelf));
      await staging.open(run, { options, units, destination: placeOf(destination) } satisfies RunRecord);
      return { groups, tally };
    }),
    assign: step((job, { units }, first: number, count: number, tally: TallyRef) =>
      engine.assign(job, units.slice(first, first + count), tally),
    ),
    plan: step((job, _record, ...rest: RestOf<'plan'>) => engine.plan(job, ...rest)),
    extract: step((job, _record, ...rest: RestOf<'extract'>) => engine.extract(job, ...rest)),
    settle: step((job, _record, ...rest: RestOf<'settle'>) => engine.settle(job, ...rest)),
    commit: step((job, _record, ...rest: RestOf<'commit'>) => engine.commit(job, ...rest)),
    fail: step(async (job, { units }, unit: number, trouble: Trouble, tally: TallyRef) =>
      engine.fail(job, units[unit]!, await storedFailure(trouble, job.shelf), tally),
    ),
    report: activity(
      async (
        _run,
        shelf,
        reportId: string | undefined,
        seconds: number,
        tally: TallyRef | undefined,
        fatal: Trouble | undefined,
      ) => {
        const outcome = {
          tally: tally ? await shelf.get(tally) : undefined,
          fatal: fatal ? await storedFailure(fatal, shelf) : undefined,
        };
        const { report, error } = concludeRun(outcome);
        if (reportId) await staging.putOutcome(reportId, outcome);
        log.event({ type: 'finished', report, seconds, error: outcome.fatal });
        return error?.code;
      },
    ),
    sweep: activity((run) => staging.sweep(run)),
  };
}
