// The order of a distributed run. Temporal bundles this file and replays it, so it imports no code of the engine, and
// a change to its order of commands breaks the runs that are under way.
import type { ShardEngine } from '@millrace/engine';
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
import { troubleOf, type RunRequest, type Trouble } from './messages.js';

/** A workflow starts afresh once its history is this long. */
const MOST_EVENTS = 300;
/** Shards under way at once. Fewer follow a round that accepted few, since they may be extracted in vain. */
const WINDOW = { first: 64, least: 16, most: 256, growth: 4 };
const MOST_ATTEMPTS = 10;
/** How often a unit starts again because another run has committed it meanwhile. */
const MOST_STARTS = 3;

type Assignment = Parameters<ShardEngine['plan']>[1];
type Planned = Exclude<Awaited<ReturnType<ShardEngine['plan']>>, { objection: unknown }>;
type Objected = Exclude<Awaited<ReturnType<ShardEngine['plan']>>, Planned>;
type Result = Awaited<ReturnType<ShardEngine['extract']>>;

interface Run {
  readonly name: string;
  readonly heartbeatMs: number;
}

interface RunProgress {
  readonly run: Run;
  readonly startedMs: number;
  /** The sizes of the groups that are still to do, and the place of their first unit. */
  groups?: readonly number[];
  next: number;
  tally?: TallyRef;
}

interface ShardProgress extends Required<Pick<Planned, 'shards'>>, Pick<Planned, 'ledger' | 'basis'> {
  /** The first shard that has not been accepted, and the results from there on. */
  readonly next: number;
  readonly results: readonly (Result | null)[];
  readonly window: number;
}

function stepsOf({ heartbeatMs }: Run): Activities {
  return proxyActivities<Activities>({
    // Heartbeats tell a dead worker from a slow one.
    startToCloseTimeout: '30 days',
    heartbeatTimeout: heartbeatMs,
    retry: { maximumAttempts: MOST_ATTEMPTS, maximumInterval: '30 seconds' },
    cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
  });
}

function troubleIn(error: unknown): Trouble {
  if (isCancellation(error))
    return {
      code: 'ABORTED',
      message: 'The run was cancelled. What had committed stays, and the next run carries on from there.',
    };
  const cure = 'See whether they run out of memory, and raise "heartbeatTimeout" if your code keeps one busy for long.';
  return (
    troubleOf(error) ?? {
      code: 'TEMPORAL_FAILED',
      message: `The workers stopped or fell silent ${MOST_ATTEMPTS} times in one step. ${cure}`,
    }
  );
}

/** A step may end as usual though it was cancelled. A new execution would not know, so the next step of this one must meet that. */
const isTimeToStartAfresh = (): boolean =>
  workflowInfo().historyLength > MOST_EVENTS && !CancellationScope.current().consideredCancelled;

/** Like `Promise.all`, but a failure cancels the others and waits for them, so that none is still writing. */
function together<Value>(start: () => Promise<Value>[]): Promise<Value[]> {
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
  run: Run,
  assignment: Assignment,
  given: ShardProgress,
): Promise<Pick<Planned, 'ledger'> | Objected> {
  const steps = stepsOf(run);
  let progress = given;
  while (progress.next < progress.shards.count) {
    if (isTimeToStartAfresh()) await continueAsNew<typeof millraceShards>(run, assignment, progress);
    const { shards, ledger, basis, next, results: known, window } = progress;
    const extract = async (_: unknown, place: number): Promise<Result> =>
      known[place] ?? steps.extract(run.name, assignment, shards.plan, next + place, basis);
    const results = await together(() => Array.from({ length: Math.min(window, shards.count - next) }, extract));
    const round = await steps.settle(run.name, assignment, ledger, results);
    if ('objection' in round) return round;
    progress = {
      shards,
      ledger: round.ledger,
      basis: round.basis,
      next: next + round.accepted,
      results: [
        ...results.map((result, place) => (round.again.includes(place) ? null : result)),
        ...known.slice(results.length),
      ].slice(round.accepted),
      window: Math.min(WINDOW.most, Math.max(WINDOW.least, round.accepted * WINDOW.growth)),
    };
  }
  return { ledger: progress.ledger };
}

/** With an objection, the unit is read in one piece. */
async function extractUnit(
  run: Run,
  unit: number,
  assignment: Assignment,
  objection?: Objected['objection'],
): Promise<Planned['ledger']> {
  const planned = await stepsOf(run).plan(run.name, assignment, objection);
  if ('objection' in planned) return extractUnit(run, unit, assignment, planned.objection);
  const { shards, ledger } = planned;
  if (!shards) return ledger;
  const { workflowId, taskTimeoutMs } = workflowInfo();
  const progress: ShardProgress = { shards, ledger, next: 0, results: [], window: WINDOW.first };
  const done = await executeChild(millraceShards, {
    workflowId: `${workflowId}/${unit}`,
    workflowTaskTimeout: taskTimeoutMs,
    args: [run, assignment, progress],
  });
  return 'objection' in done ? extractUnit(run, unit, assignment, done.objection) : done.ledger;
}

async function commitUnit(
  progress: RunProgress,
  first: Assignment,
  extracting: Promise<Planned['ledger']>,
): Promise<void> {
  const { run, next: unit } = progress;
  const steps = stepsOf(run);
  let [assignment, ledger] = [first, await extracting];
  for (let starts = 1; ;) {
    const done = await steps.commit(run.name, assignment, ledger, progress.tally!);
    if ('tally' in done) progress.tally = done.tally;
    if ('tally' in done && !done.isStale) return;
    if ('tally' in done && starts++ === MOST_STARTS) {
      throw ApplicationFailure.nonRetryable(
        'Another run of this pipeline committed each time before this one could. Let only one of them run.',
        'ALREADY_RUNNING',
      );
    }
    if ('tally' in done) assignment = (await steps.assign(run.name, unit, 1, done.tally))[0]!;
    ledger = await extractUnit(run, unit, assignment, 'objection' in done ? done.objection : undefined);
  }
}

/** Extracts the units at once, and commits them in order. One that fails does not stop the others. */
async function runGroup(progress: RunProgress, size: number): Promise<void> {
  const { run, next: first } = progress;
  const steps = stepsOf(run);
  const assignments = await steps.assign(run.name, first, size, progress.tally!);
  await together(() => {
    const extracting = assignments.map((assignment, place) => extractUnit(run, first + place, assignment));
    async function commitEach(): Promise<void> {
      for (const [place, assignment] of assignments.entries()) {
        await commitUnit(progress, assignment, extracting[place]!).catch(async (error: unknown) => {
          if (isCancellation(error)) throw error;
          progress.tally = await steps.fail(run.name, progress.next, troubleIn(error), progress.tally!);
        });
        progress.next++;
      }
    }
    return [commitEach(), Promise.allSettled(extracting).then(() => {})];
  });
}

async function runUnits(request: RunRequest, progress: RunProgress): Promise<void> {
  if (!progress.groups) Object.assign(progress, await stepsOf(progress.run).begin(progress.run.name, request));
  while (progress.groups!.length > 0) {
    if (isTimeToStartAfresh()) await continueAsNew<typeof millraceRun>(request, progress);
    await runGroup(progress, progress.groups![0]!);
    progress.groups = progress.groups!.slice(1);
  }
}

function firstProgress({ heartbeatMs }: RunRequest): RunProgress {
  const { startTime, runId } = workflowInfo();
  return {
    run: { name: `${startTime.toISOString().replace(/[-:.Z]/g, '')}-${runId.slice(-12)}`, heartbeatMs },
    startedMs: startTime.getTime(),
    next: 0,
  };
}

export async function millraceRun(request: RunRequest, progress: RunProgress = firstProgress(request)): Promise<void> {
  const { run, startedMs } = progress;
  const steps = stepsOf(run);
  let stopped: unknown;
  try {
    await runUnits(request, progress);
  } catch (error) {
    if (error instanceof ContinueAsNew) throw error;
    stopped = error;
  }
  const code = await CancellationScope.nonCancellable(async () => {
    try {
      return await steps.report(
        run.name,
        request.reportId,
        (Date.now() - startedMs) / 1000,
        progress.tally,
        stopped === undefined ? undefined : troubleIn(stopped),
      );
    } finally {
      await steps.sweep(run.name);
    }
  });
  if (isCancellation(stopped)) throw stopped;
  if (code)
    throw ApplicationFailure.nonRetryable(`The run failed with ${code}. The message is in the workers' logs.`, code);
}

/** A schedule gives each of its workflows a new id. The run has the pipeline's one, so it is skipped while a caller's run is going too. */
export async function millraceScheduled(workflowId: string, request: RunRequest): Promise<'ran' | 'skipped'> {
  try {
    await executeChild(millraceRun, { workflowId, workflowTaskTimeout: workflowInfo().taskTimeoutMs, args: [request] });
    return 'ran';
  } catch (error) {
    if ((error as Error).name === 'WorkflowExecutionAlreadyStartedError') return 'skipped';
    throw error;
  }
}
