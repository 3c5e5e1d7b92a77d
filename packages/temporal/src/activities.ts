// The engine's steps as Temporal activities.
import { checkFormatVersion, PipelineError, redact, type Destination, type ErrorCode, type Unit } from '@millrace/core';
import { toPipelineError } from '@millrace/engine';
import {
  concludeRun,
  ShardEngine,
  type StepInput,
  type Ref,
  type RunPlan,
  type StoredFailure,
  type WorkerEnvironment,
} from '@millrace/engine/shards';
import { prepare } from '@millrace/sdk';
import type * as Sdk from '@temporalio/activity';
import { hostname } from 'node:os';
import type { WorkerLog } from './log.js';
import { PROTOCOL_VERSION, type RunRequest, type StepFailure } from './messages.js';
import type { DistributedConfig } from './options.js';
import { SharedStaging, type AttemptStorage } from './staging.js';

/** The SDK throttles heartbeats, so only some of them reach the server. */
const HEARTBEAT_MS = 200;
/** Failures that another attempt, or another worker, may not meet. */
const RETRYABLE_CODES: readonly ErrorCode[] = ['SOURCE_FAILED', 'FILE_UNREADABLE', 'DESTINATION_FAILED', 'DISK_FULL'];
const MAX_ATTEMPTS_AFTER_ERRORS = 3;
/** These write to the destination, and so must not start once their run is over. */
const STEPS_THAT_LOAD: readonly string[] = ['exportRows', 'commit'];

/** What `begin` stages for the later steps. */
interface RunRecord extends Pick<RunPlan, 'units'> {
  readonly options: RunRequest['options'];
  readonly destination: string;
}

type StepArguments<Name extends keyof ShardEngine> =
  Parameters<ShardEngine[Name]> extends [StepInput, ...infer Args] ? Args : never;
type EngineActivity<Name extends keyof ShardEngine> = (
  run: string,
  ...args: StepArguments<Name>
) => ReturnType<ShardEngine[Name]>;
export type TallyRef = Awaited<ReturnType<ShardEngine['begin']>>['tally'];

/** Each takes the name of the run first. Units go by their index in the run. */
export interface Activities {
  begin(run: string, request: RunRequest): Promise<{ groups: readonly number[]; tally: TallyRef }>;
  assign(run: string, first: number, count: number, tally: TallyRef): ReturnType<ShardEngine['assign']>;
  plan: EngineActivity<'plan'>;
  extract: EngineActivity<'extract'>;
  settle: EngineActivity<'settle'>;
  exportRows: EngineActivity<'exportRows'>;
  commit: EngineActivity<'commit'>;
  fail(run: string, unit: number, stepFailure: StepFailure, tally: TallyRef): Promise<TallyRef>;
  /** Gives the code that the run fails with. */
  report(
    run: string,
    reportId: string | undefined,
    seconds: number,
    tally: TallyRef | undefined,
    fatal: StepFailure | undefined,
  ): Promise<ErrorCode | undefined>;
  sweep(run: string): Promise<void>;
}

/** A path names another destination on each machine, so it is given with the host's name. */
function identifyDestination({ id }: Destination): string {
  const isOnDisk = /^(?:duckdb|files):(?!\w+:\/\/)/.test(id);
  return redact(isOnDisk ? `${id} on ${hostname()}` : id);
}

async function loadFailure(
  { code, message, stored }: StepFailure,
  storage: StepInput['storage'],
): Promise<StoredFailure> {
  return stored ? storage.get(stored) : { code, message };
}

const includesAll = (units: readonly Unit[], wanted: RunRecord['units']): boolean =>
  wanted.every(({ source, resource }) =>
    units.some((unit) => unit.source === source && unit.resource.name === resource),
  );

function shouldRetry(code: ErrorCode, { attempt, activityType }: Sdk.Info): boolean {
  if (code !== 'ALREADY_RUNNING') return RETRYABLE_CODES.includes(code) && attempt < MAX_ATTEMPTS_AFTER_ERRORS;
  // A first `assign` that meets the lock has met another run. Later, the lock may be that of a worker that died. A
  // commit also waits for a live holder, since its shards are worth keeping.
  return activityType !== 'assign' || attempt > 1;
}

export function createActivities(
  config: DistributedConfig,
  place: WorkerEnvironment,
  log: WorkerLog,
  { Context, ApplicationFailure }: typeof Sdk,
): Activities {
  const { name, dataset, destination } = config.engine;
  const engine = new ShardEngine(config.engine, place, config.rowsPerShard);
  const staging = new SharedStaging(config);
  /** The latest run's units are kept, so that a database's tables are looked up once and not for each step. */
  let compiled: { run: string; units: readonly Unit[] } | undefined;
  let lastRecord: { run: string; record: RunRecord } | undefined;

  async function createJob(
    run: string,
    { options: { resources, ...options }, units: wanted }: Omit<RunRecord, 'destination'>,
    storage: AttemptStorage,
  ): Promise<StepInput> {
    const signal = Context.current().cancellationSignal;
    let units = compiled?.run === run ? compiled.units : undefined;
    if (!units || !includesAll(units, wanted)) {
      ({ units } = await prepare('distributedPipeline()', config.source, { resources, signal }));
      compiled = { run, units };
    }
    return { units, options, storage, signal };
  }

  /**
   * A message may quote a row, so it goes to the staging, and Temporal is told only where it is. A message about the
   * staging itself cannot go there, and holds no row.
   */
  async function toActivityFailure(run: string, error: unknown): Promise<Error> {
    const { info } = Context.current();
    const { attempt, activityType } = info;
    const { code, message } = toPipelineError(error, 'SOURCE_FAILED');
    log.failure(`${activityType} failed at attempt ${attempt}: ${message}`);
    try {
      const storage = staging.attempt(run);
      const stored: Ref<StoredFailure> = await storage.put({ code, message });
      // After the run's sweep, nothing would delete this document.
      // `begin` comes before the run is open, but is not late.
      const isLate = activityType === 'sweep' || (activityType !== 'begin' && !(await staging.isOpen(run)));
      if (isLate) await storage.discard();
      return ApplicationFailure.create({
        type: code,
        message: `${code}. The message is in the worker's log.`,
        nonRetryable: !shouldRetry(code, info),
        details: isLate ? [] : [stored],
      });
    } catch (stagingError) {
      const failure = toPipelineError(stagingError, 'DESTINATION_FAILED');
      return ApplicationFailure.create({
        type: failure.code,
        message: `The staging cannot be written: ${failure.message}`,
        nonRetryable: attempt >= MAX_ATTEMPTS_AFTER_ERRORS,
      });
    }
  }

  /** Wraps a step with heartbeats. If it fails, what it staged is deleted. */
  function activity<Args extends unknown[], Result>(
    work: (run: string, storage: AttemptStorage, ...args: Args) => Promise<Result>,
  ): (run: string, ...args: Args) => Promise<Result> {
    return async (run, ...args) => {
      const context = Context.current();
      const heartbeats = setInterval(() => context.heartbeat(), HEARTBEAT_MS);
      const storage = staging.attempt(run);
      try {
        return await work(run, storage, ...args);
      } catch (error) {
        // The sweep takes what cannot be deleted now.
        await storage.discard().catch(() => {});
        context.cancellationSignal.throwIfAborted();
        throw await toActivityFailure(run, error);
      } finally {
        clearInterval(heartbeats);
      }
    };
  }

  const runOverError = (run: string): PipelineError =>
    new PipelineError(
      'ABORTED',
      `The run ${run} is over, or is not in ${staging.location}. Give every worker the same staging.`,
    );

  async function checkRunIsOpen(run: string): Promise<void> {
    if (!(await staging.isOpen(run))) throw runOverError(run);
  }

  async function loadRecord(run: string): Promise<RunRecord> {
    if (lastRecord?.run === run) return lastRecord.record;
    const record = await staging.readRecord<RunRecord>(run);
    if (!record) throw runOverError(run);
    lastRecord = { run, record };
    return record;
  }

  /** Wraps a step between `begin` and `report`, which needs the run to be open. */
  function step<Args extends unknown[], Result>(
    work: (job: StepInput, record: RunRecord, ...args: Args) => Promise<Result>,
  ): (run: string, ...args: Args) => Promise<Result> {
    return activity(async (run, storage, ...args: Args) => {
      const record = await loadRecord(run);
      if (STEPS_THAT_LOAD.includes(Context.current().info.activityType)) await checkRunIsOpen(run);
      const ownDestination = identifyDestination(destination);
      if (record.destination !== ownDestination) {
        throw new PipelineError(
          'INVALID_OPTION',
          `One worker loads into ${record.destination}, and another into ${ownDestination}. ` +
            'Give them one destination that all can reach.',
        );
      }
      const result = await work(await createJob(run, record, storage), record, ...args);
      // This worker may have been stalled while the run went on without it, and was swept.
      await checkRunIsOpen(run);
      return result;
    });
  }

  return {
    begin: activity(async (run, storage, request: RunRequest) => {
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
      const { units, groups, tally } = await engine.begin(await createJob(run, { options, units: [] }, storage));
      await staging.open(run, { options, units, destination: identifyDestination(destination) } satisfies RunRecord);
      return { groups, tally };
    }),
    assign: step((job, { units }, first: number, count: number, tally: TallyRef) =>
      engine.assign(job, units.slice(first, first + count), tally),
    ),
    plan: step((job, _record, ...args: StepArguments<'plan'>) => engine.plan(job, ...args)),
    extract: step((job, _record, ...args: StepArguments<'extract'>) => engine.extract(job, ...args)),
    settle: step((job, _record, ...args: StepArguments<'settle'>) => engine.settle(job, ...args)),
    exportRows: step((job, _record, ...args: StepArguments<'exportRows'>) => engine.exportRows(job, ...args)),
    commit: step((job, _record, ...args: StepArguments<'commit'>) => engine.commit(job, ...args)),
    fail: step(async (job, { units }, unit: number, stepFailure: StepFailure, tally: TallyRef) =>
      engine.fail(job, units[unit]!, await loadFailure(stepFailure, job.storage), tally),
    ),
    report: activity(
      async (
        _run,
        storage,
        reportId: string | undefined,
        seconds: number,
        tally: TallyRef | undefined,
        fatal: StepFailure | undefined,
      ) => {
        const outcome = {
          tally: tally ? await storage.get(tally) : undefined,
          fatal: fatal ? await loadFailure(fatal, storage) : undefined,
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
