// The order of a distributed run. Temporal bundles this file and replays it, so it imports no code of the engine, and
// a change to its order of commands breaks the runs that are under way.
import type { ShardEngine } from '@millrace/engine/shards';
import {
  ActivityCancellationType,
  ApplicationFailure,
  CancellationScope,
  continueAsNew,
  ContinueAsNew,
  executeChild,
  isCancellation,
  proxyActivities,
  workflowInfo,
} from '@temporalio/workflow';
import type { Activities, TallyRef } from './activities.js';
import { findStepFailure, type RunRequest, type StepFailure } from './messages.js';

/** A workflow continues as new once its history is this long. */
const MAX_HISTORY_EVENTS = 300;
/** The shards in a round. After a round that accepted few, the next is small, since it may be extracted in vain. */
const ROUND_SIZE = { first: 64, min: 16, max: 256, growth: 4 };
const MAX_STEP_ATTEMPTS = 10;
/** How often a unit starts again because another run has committed it meanwhile. */
const MAX_UNIT_STARTS = 3;

// A `…Ref` is the name of a document in the staging.
type AssignmentRef = Parameters<ShardEngine['plan']>[1];
type PlannedUnit = Exclude<Awaited<ReturnType<ShardEngine['plan']>>, { objection: unknown }>;
/** The unit cannot be split into shards after all, and must be read in one piece. */
type SplitRejected = Exclude<Awaited<ReturnType<ShardEngine['plan']>>, PlannedUnit>;
type LedgerRef = PlannedUnit['ledger'];
type ShardResultRef = Awaited<ReturnType<ShardEngine['extract']>>;
type CommitResult = Awaited<ReturnType<ShardEngine['commit']>>;
/** The workers are to write the unit's data files before it commits. */
type PlannedExport = Extract<CommitResult, { exportPlan: unknown }>;
type ExportOutcome = Extract<Parameters<ShardEngine['commit']>[4], object>;

interface RunIdentity {
  readonly name: string;
  readonly heartbeatMs: number;
}

/** What a run carries over when it continues as new. `groups` and `tally` come from its first step. */
interface RunProgress {
  readonly run: RunIdentity;
  readonly startedMs: number;
  /** The sizes of the groups of units that are still to do. */
  groups?: readonly number[];
  /** The index of the next unit to commit. */
  next: number;
  /** The run's report so far. */
  tally?: TallyRef;
}

type BegunRunProgress = Required<RunProgress>;

const hasBegun = (progress: RunProgress): progress is BegunRunProgress => progress.groups !== undefined;

interface ShardProgress extends Required<Pick<PlannedUnit, 'shards'>>, Pick<PlannedUnit, 'ledger' | 'basis'> {
  /** The index of the first shard that has not been accepted. */
  readonly next: number;
  /** The results of the shards from `next` on. One that is null must be extracted again. */
  readonly results: readonly (ShardResultRef | null)[];
  /** The size of the next round. */
  readonly window: number;
}

function proxySteps({ heartbeatMs }: RunIdentity): Activities {
  return proxyActivities<Activities>({
    // Heartbeats tell a dead worker from a slow one.
    startToCloseTimeout: '30 days',
    heartbeatTimeout: heartbeatMs,
    retry: { maximumAttempts: MAX_STEP_ATTEMPTS, maximumInterval: '30 seconds' },
    cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
  });
}

function toStepFailure(error: unknown): StepFailure {
  if (isCancellation(error))
    return {
      code: 'ABORTED',
      message: 'The run was cancelled. What had committed stays, and the next run carries on from there.',
    };
  const advice =
    'See whether they run out of memory, and raise "heartbeatTimeout" if your code keeps one busy for long.';
  return (
    findStepFailure(error) ?? {
      code: 'TEMPORAL_FAILED',
      message: `The workers stopped or fell silent ${MAX_STEP_ATTEMPTS} times in one step. ${advice}`,
    }
  );
}

/**
 * A step may end as usual though it was cancelled. A new execution would not know of the cancellation, so this one goes
 * on, and its next step fails with it.
 */
const shouldContinueAsNew = (): boolean =>
  workflowInfo().historyLength > MAX_HISTORY_EVENTS && !CancellationScope.current().consideredCancelled;

/** Like `Promise.all`, but a failure cancels the others and waits for them, so that none is still writing. */
function allOrCancel<Value>(start: () => Promise<Value>[]): Promise<Value[]> {
  const scope = new CancellationScope();
  return scope.run(async () => {
    const tasks = start();
    try {
      return await Promise.all(tasks);
    } catch (error) {
      scope.cancel();
      await Promise.allSettled(tasks);
      throw error;
    }
  });
}

/** Extracts a unit's shards in rounds, until all are accepted. */
export async function millraceShards(
  run: RunIdentity,
  assignment: AssignmentRef,
  given: ShardProgress,
): Promise<Pick<PlannedUnit, 'ledger'> | SplitRejected> {
  const steps = proxySteps(run);
  let progress = given;
  while (progress.next < progress.shards.count) {
    if (shouldContinueAsNew()) await continueAsNew<typeof millraceShards>(run, assignment, progress);
    const { shards, ledger, basis, next, results: earlierResults, window } = progress;
    const extract = async (_: unknown, index: number): Promise<ShardResultRef> =>
      earlierResults[index] ?? steps.extract(run.name, assignment, shards.plan, next + index, basis);
    const roundSize = Math.min(window, shards.count - next);
    const results = await allOrCancel(() => Array.from({ length: roundSize }, extract));
    const round = await steps.settle(run.name, assignment, ledger, results);
    if ('objection' in round) return round;
    const stillValid = results.map((result, index) => (round.again.includes(index) ? null : result));
    const beyondRound = earlierResults.slice(results.length);
    progress = {
      shards,
      ledger: round.ledger,
      basis: round.basis,
      next: next + round.accepted,
      results: [...stillValid, ...beyondRound].slice(round.accepted),
      window: Math.min(ROUND_SIZE.max, Math.max(ROUND_SIZE.min, round.accepted * ROUND_SIZE.growth)),
    };
  }
  return { ledger: progress.ledger };
}

/** Plans a unit and extracts its shards. With an objection to splitting it, the unit is read in one piece. */
async function extractUnit(
  run: RunIdentity,
  unit: number,
  assignment: AssignmentRef,
  objection?: SplitRejected['objection'],
): Promise<LedgerRef> {
  const planned = await proxySteps(run).plan(run.name, assignment, objection);
  if ('objection' in planned) return extractUnit(run, unit, assignment, planned.objection);
  const { shards, ledger } = planned;
  if (!shards) return ledger;
  const { workflowId, taskTimeoutMs } = workflowInfo();
  const progress: ShardProgress = { shards, ledger, next: 0, results: [], window: ROUND_SIZE.first };
  const done = await executeChild(millraceShards, {
    workflowId: `${workflowId}/${unit}`,
    workflowTaskTimeout: taskTimeoutMs,
    args: [run, assignment, progress],
  });
  return 'objection' in done ? extractUnit(run, unit, assignment, done.objection) : done.ledger;
}

/** Has the workers write a unit's data files. If they fail, the outcome has no results, and the commit writes them. */
export async function millraceExport(
  run: RunIdentity,
  assignment: AssignmentRef,
  { exportPlan, taskCount }: PlannedExport,
): Promise<ExportOutcome> {
  const steps = proxySteps(run);
  const startTasks = (): ReturnType<Activities['exportRows']>[] =>
    Array.from({ length: taskCount }, (_, index) => steps.exportRows(run.name, assignment, exportPlan, index));
  try {
    return { exportPlan, results: await allOrCancel(startTasks) };
  } catch (error) {
    if (isCancellation(error)) throw error;
    return { exportPlan };
  }
}

/** Takes the `commit` step, and takes it again after the export that it may ask for. */
async function exportAndCommit(
  { run, next: unit, tally }: BegunRunProgress,
  assignment: AssignmentRef,
  ledger: LedgerRef,
): Promise<Exclude<CommitResult, PlannedExport>> {
  const steps = proxySteps(run);
  const { workflowId, taskTimeoutMs } = workflowInfo();
  let result = await steps.commit(run.name, assignment, ledger, tally, 'offered');
  while ('exportPlan' in result) {
    const outcome = await executeChild(millraceExport, {
      workflowId: `${workflowId}/${unit}/export`,
      workflowTaskTimeout: taskTimeoutMs,
      args: [run, assignment, result],
    });
    result = await steps.commit(run.name, assignment, ledger, tally, outcome);
  }
  return result;
}

/** Commits a unit. If the commit finds that its extraction no longer holds, the unit is extracted again. */
async function commitUnit(
  progress: BegunRunProgress,
  firstAssignment: AssignmentRef,
  extracting: Promise<LedgerRef>,
): Promise<void> {
  const { run, next: unit } = progress;
  const steps = proxySteps(run);
  let assignment = firstAssignment;
  let ledger = await extracting;
  let starts = 1;
  for (;;) {
    const outcome = await exportAndCommit(progress, assignment, ledger);
    if ('objection' in outcome) {
      ledger = await extractUnit(run, unit, assignment, outcome.objection);
      continue;
    }
    progress.tally = outcome.tally;
    if (!outcome.isStale) return;
    if (starts === MAX_UNIT_STARTS) {
      throw ApplicationFailure.nonRetryable(
        'Another run of this pipeline committed each time before this one could. Let only one of them run.',
        'ALREADY_RUNNING',
      );
    }
    starts++;
    const assignments = await steps.assign(run.name, unit, 1, outcome.tally);
    assignment = assignments[0]!;
    ledger = await extractUnit(run, unit, assignment);
  }
}

/** Extracts the units at once, and commits them in order. One that fails does not stop the others. */
async function runGroup(progress: BegunRunProgress, size: number): Promise<void> {
  const { run, next: first } = progress;
  const steps = proxySteps(run);
  const assignments = await steps.assign(run.name, first, size, progress.tally);
  await allOrCancel(() => {
    const units = assignments.map((assignment, index) => ({
      assignment,
      extracting: extractUnit(run, first + index, assignment),
    }));
    async function commitEach(): Promise<void> {
      for (const { assignment, extracting } of units) {
        await commitUnit(progress, assignment, extracting).catch(async (error: unknown) => {
          if (isCancellation(error)) throw error;
          progress.tally = await steps.fail(run.name, progress.next, toStepFailure(error), progress.tally);
        });
        progress.next++;
      }
    }
    const extractions = units.map(({ extracting }) => extracting);
    return [commitEach(), Promise.allSettled(extractions).then(() => {})];
  });
}

/** Updates `given` as it goes, so that the caller can report how far the run came. */
async function runUnits(request: RunRequest, given: RunProgress): Promise<void> {
  const { run } = given;
  const progress = hasBegun(given) ? given : Object.assign(given, await proxySteps(run).begin(run.name, request));
  for (const size of progress.groups) {
    if (shouldContinueAsNew()) await continueAsNew<typeof millraceRun>(request, progress);
    await runGroup(progress, size);
    progress.groups = progress.groups.slice(1);
  }
}

function initialProgress({ heartbeatMs }: RunRequest): RunProgress {
  const { startTime, runId } = workflowInfo();
  return {
    run: { name: `${startTime.toISOString().replace(/[-:.Z]/g, '')}-${runId.slice(-12)}`, heartbeatMs },
    startedMs: startTime.getTime(),
    next: 0,
  };
}

/** One run of a pipeline. However it ends, it writes its report and clears its staging. */
export async function millraceRun(
  request: RunRequest,
  progress: RunProgress = initialProgress(request),
): Promise<void> {
  const { run, startedMs } = progress;
  const steps = proxySteps(run);
  let fatalError: unknown;
  try {
    await runUnits(request, progress);
  } catch (error) {
    if (error instanceof ContinueAsNew) throw error;
    fatalError = error;
  }
  const code = await CancellationScope.nonCancellable(async () => {
    try {
      const seconds = (Date.now() - startedMs) / 1000;
      const fatal = fatalError === undefined ? undefined : toStepFailure(fatalError);
      return await steps.report(run.name, request.reportId, seconds, progress.tally, fatal);
    } finally {
      await steps.sweep(run.name);
    }
  });
  if (isCancellation(fatalError)) throw fatalError;
  if (code)
    throw ApplicationFailure.nonRetryable(`The run failed with ${code}. The message is in the workers' logs.`, code);
}

/**
 * A schedule gives each of its workflows a new id. So the run is a child with the pipeline's own id, and is skipped
 * while any other run is going, also one that a caller started.
 */
export async function millraceScheduled(workflowId: string, request: RunRequest): Promise<'ran' | 'skipped'> {
  try {
    await executeChild(millraceRun, { workflowId, workflowTaskTimeout: workflowInfo().taskTimeoutMs, args: [request] });
    return 'ran';
  } catch (error) {
    if ((error as Error).name === 'WorkflowExecutionAlreadyStartedError') return 'skipped';
    throw error;
  }
}
