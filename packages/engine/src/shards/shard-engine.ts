// The steps of a distributed run. Any worker can do any step, any number of times: each reads the documents that it is
// named, and writes new ones.
import {
  PipelineError,
  redact,
  type ErrorCode,
  type ResourceId,
  type ShardPlanning,
  type ShardReading,
  type Unit,
} from '@millrace/core';
import { isSameResource } from '../catalog.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import type { EngineOptions } from '../engine.js';
import { listSpecs } from '../lineage/table-plan.js';
import { checkUnits } from '../run/check-units.js';
import { toPipelineError } from '../run/failure.js';
import { withRetries } from '../run/retry.js';
import { runAll } from '../run/stages.js';
import { orderUnits } from '../run/unit-order.js';
import { assemble } from './assemble.js';
import { commitShards } from './commit.js';
import {
  SHARDS_PER_CHUNK,
  type Assignment,
  type BaseSchemas,
  type AcceptedShards,
  type SplitRejection,
  type Ref,
  type RunPlan,
  type ShardPlan,
  type ShardResult,
  type StoredFailure,
  type RunTotals,
} from './documents.js';
import { extractShard, type Reading } from './extract-shard.js';
import { planGroupSizes } from './groups.js';
import { emptyTotals } from './outcome.js';
import { readAllSeen, assignUnits } from './assign.js';
import { readResults } from './results.js';
import { mayWiden, findSplitRejection, settle, type FoldState, type SettleResult } from './settle.js';
import { StepRunner, type StepInput, type StepSession, type WorkerEnvironment } from './step-runner.js';

/** A row that fails so from one schema may fit another. */
const DEPENDS_ON_SCHEMA: readonly ErrorCode[] = [
  'BAD_ROW',
  'CONTRACT_VIOLATED',
  'LIMIT_EXCEEDED',
  'SCHEMA_CONFLICT',
  'INVALID_OPTION',
];

export interface Planned extends FoldState {
  /** Absent when the unit has been read whole. */
  readonly shards?: { readonly plan: Ref<ShardPlan>; readonly count: number };
}

export interface Objected {
  readonly objection: Ref<SplitRejection>;
}

function unitNamed(id: ResourceId, { units }: StepInput): Unit {
  const unit = units.find((each) => isSameResource(getUnitId(each), id));
  if (unit) return unit;
  throw new PipelineError(
    'SOURCE_FAILED',
    `A worker finds no resource "${id.resource}" in "${id.source}". Check that every worker has the same code, and can reach the source.`,
  );
}

/** A sorted source stops at its cursor's end, which a shard cannot see. A replaced table needs the rows that a split table leaves to the next run. */
function maySplit({ resource: { options } }: Unit): boolean {
  return (
    options.incremental?.rowOrder === undefined && !(options.incremental && options.writeDisposition === 'replace')
  );
}

function tallyAfter(before: RunTotals, step: StepSession): RunTotals {
  const failures = step.recorder.failures.map(({ resource, error: { code, message } }) => ({
    resource,
    code,
    message: redact(message),
  }));
  return { ...step.measure(), failures: [...before.failures, ...failures], emptied: [...step.emptied] };
}

export class ShardEngine {
  private readonly workshop: StepRunner;

  constructor(
    options: EngineOptions,
    place: WorkerEnvironment,
    private readonly rowsPerShard: number,
  ) {
    this.workshop = new StepRunner(options, place);
  }

  begin(job: StepInput): Promise<RunPlan & { tally: Ref<RunTotals> }> {
    return this.workshop.offline(job, [], async (step) => {
      checkUnits(job.units, step);
      const units = orderUnits(job.units);
      return {
        units: units.map(getUnitId),
        groups: planGroupSizes(units, step),
        tally: await job.storage.put(emptyTotals()),
      };
    });
  }

  /** Reads what the units start from. */
  async assign(job: StepInput, ids: readonly ResourceId[], tally: Ref<RunTotals>): Promise<Ref<Assignment>[]> {
    const units = ids.map((id) => unitNamed(id, job));
    const before = await job.storage.get(tally);
    return this.workshop.connected(job, before.emptied, (step) => {
      step.absorb(before);
      return withRetries(step, step.pipeline, () => assignUnits(units, step, job.storage));
    });
  }

  /** Reads a unit for the first time. Its source either plans shards or gives all its rows, so that nothing is asked of it twice. */
  async plan(job: StepInput, ref: Ref<Assignment>, objection?: Ref<SplitRejection>): Promise<Planned | Objected> {
    const { storage: shelf } = job;
    const assignment = await shelf.get(ref);
    const ledger: AcceptedShards = { accepted: [], verdicts: [], badRows: [] };
    if (assignment.refusal) throw new PipelineError(assignment.refusal.code, assignment.refusal.message);
    if (assignment.mode !== 'shards') return { ledger: await shelf.put(ledger) };
    const unit = unitNamed(assignment.unit, job);
    const chunks: Ref<readonly unknown[]>[] = [];
    let count = 0;
    const plan: ShardPlanning['plan'] = async (shards) => {
      const chunk: unknown[] = [];
      for await (const shard of shards) {
        count++;
        if (chunk.push(shard) === SHARDS_PER_CHUNK) chunks.push(await shelf.put<readonly unknown[]>(chunk.splice(0)));
      }
      if (chunk.length > 0) chunks.push(await shelf.put<readonly unknown[]>(chunk));
    };
    const split = objection || !maySplit(unit) ? undefined : ({ phase: 'plan', plan } as const);
    const warning = objection && `It was read again by one worker, since ${(await shelf.get(objection)).reason}.`;
    const result = await this.read(job, assignment, { seen: await readAllSeen(assignment, shelf), split, warning });
    if (result.failure) throw new PipelineError(result.failure.code, result.failure.message);
    if (count === 0) {
      const basis = await shelf.put<BaseSchemas>(result.writes.flatMap(({ grown }) => grown ?? []));
      return { ledger: await shelf.put<AcceptedShards>({ ...ledger, accepted: [await shelf.put(result)], basis }) };
    }
    const found = findSplitRejection(result, new Map());
    if (found) return { objection: await shelf.put(found) };
    // It has no rows, but it knows which incremental files the shards will read.
    const accepted = [await shelf.put<ShardResult>({ ...result, writes: [] })];
    return {
      ledger: await shelf.put<AcceptedShards>({ ...ledger, accepted }),
      shards: { plan: await shelf.put({ chunks }), count },
    };
  }

  async extract(
    job: StepInput,
    ref: Ref<Assignment>,
    plan: Ref<ShardPlan>,
    index: number,
    basis: Ref<BaseSchemas> | undefined,
  ): Promise<Ref<ShardResult>> {
    const { storage: shelf } = job;
    const [assignment, { chunks }] = await Promise.all([shelf.get(ref), shelf.get(plan)]);
    const shard = (await shelf.get(chunks[Math.floor(index / SHARDS_PER_CHUNK)]!))[index % SHARDS_PER_CHUNK];
    let takers = 0;
    const takeShard = (): unknown => {
      takers++;
      return shard;
    };
    const result = await this.read(job, assignment, {
      seen: new Map(assignment.seen),
      split: { phase: 'read', takeShard },
      basis,
    });
    // It has then read all its rows, which every other shard would too.
    if (takers !== 1 && !result.failure) {
      throw new PipelineError(
        'INVALID_SOURCE',
        'The resource returned another source for a shard than for its plan. It must return the same on every worker.',
      );
    }
    return shelf.put(result);
  }

  async settle(
    job: StepInput,
    ref: Ref<Assignment>,
    ledger: Ref<AcceptedShards>,
    results: readonly Ref<ShardResult>[],
  ): Promise<SettleResult | Objected> {
    const { storage: shelf } = job;
    const assignment = await shelf.get(ref);
    const [snapshot, before] = await Promise.all([shelf.get(assignment.snapshot), shelf.get(ledger)]);
    const round = await this.workshop.offline(job, [], (step) =>
      settle(unitNamed(assignment.unit, job), snapshot, before, results, step, shelf),
    );
    return 'reason' in round ? { objection: await shelf.put(round) } : round;
  }

  /** With `isStale`, nothing has loaded, and the unit must start again from a new assignment. */
  async commit(
    job: StepInput,
    ref: Ref<Assignment>,
    ledger: Ref<AcceptedShards>,
    tally: Ref<RunTotals>,
  ): Promise<{ tally: Ref<RunTotals>; isStale?: true } | Objected> {
    const { storage: shelf } = job;
    const [assignment, { accepted, basis }, before] = await Promise.all([
      shelf.get(ref),
      shelf.get(ledger),
      shelf.get(tally),
    ]);
    const { loadId, mode } = assignment;
    const unit = unitNamed(assignment.unit, job);
    const [snapshot, seen, results] = await Promise.all([
      shelf.get(assignment.snapshot),
      readAllSeen(assignment, shelf),
      readResults(accepted, shelf),
    ]);
    return this.workshop.connected(job, before.emptied, async (step) => {
      step.absorb(before);
      step.recorder.count({
        source: unit.source,
        resources: Object.fromEntries(listSpecs(unit).map(({ name }) => [name, {}])),
      });
      if (mode === 'piecewise') await runAll([unit], step);
      if (mode !== 'shards') return { tally: await shelf.put(tallyAfter(before, step)) };
      const manifest = await assemble(
        { unit, loadId, snapshot, seen, results, basis: basis ? await shelf.get(basis) : [] },
        step,
      );
      if ('reason' in manifest) return { objection: await shelf.put(manifest) };
      if (!(await commitShards(manifest, step, shelf))) {
        step.recorder.warn(
          unit.resource.name,
          `Load ${loadId} was discarded: another load has committed in its place.`,
        );
        return { tally: await shelf.put(tallyAfter(before, step)), isStale: true };
      }
      for (const result of results) step.absorb(result);
      return { tally: await shelf.put(tallyAfter(before, step)) };
    });
  }

  /** Records that a unit did not load. */
  async fail(
    job: StepInput,
    id: ResourceId,
    { code, message }: StoredFailure,
    tally: Ref<RunTotals>,
  ): Promise<Ref<RunTotals>> {
    const before = await job.storage.get(tally);
    const unit = job.units.find((each) => isSameResource(getUnitId(each), id));
    return this.workshop.offline(job, before.emptied, (step) => {
      step.absorb(before);
      step.recorder.fail(
        id.source,
        unit ? listSpecs(unit).map(({ name }) => name) : [id.resource],
        new PipelineError(code, message),
      );
      return job.storage.put(tallyAfter(before, step));
    });
  }

  private async read(
    job: StepInput,
    assignment: Assignment,
    how: Pick<Reading, 'seen'> & {
      split?: Pick<ShardPlanning, 'phase' | 'plan'> | ShardReading;
      basis?: Ref<BaseSchemas>;
      warning?: string;
    },
  ): Promise<ShardResult> {
    const { storage: shelf } = job;
    const { loadId } = assignment;
    const unit = unitNamed(assignment.unit, job);
    const [snapshot, basis] = await Promise.all([
      shelf.get(assignment.snapshot),
      how.basis ? shelf.get(how.basis) : [],
    ]);
    const verdicts = new Map<string, string>();
    const decide = (subject: string, verdict: string): void =>
      void verdicts.set(subject, (verdicts.get(subject) ?? '') + verdict);
    return this.workshop.offline(job, snapshot.emptied, async (step) => {
      const split = how.split && {
        ...how.split,
        decide,
        rowsPerShard: this.rowsPerShard,
        hasCursor: unit.resource.options.incremental !== undefined,
        mayWiden: mayWiden(unit, step),
      };
      if (how.warning) step.recorder.warn(unit.resource.name, how.warning);
      const extracting = step.recorder.timed('extract', assignment.unit, loadId, () =>
        extractShard(
          { unit, loadId, snapshot, seen: how.seen, basis, split, startsEarly: assignment.startsEarly === true },
          step,
          shelf,
        ),
      );
      const extracted = await extracting.catch((error: unknown) => {
        job.signal.throwIfAborted();
        const failure = toPipelineError(error, 'SOURCE_FAILED');
        if (!DEPENDS_ON_SCHEMA.includes(failure.code)) throw failure;
        return { writes: [], resources: [], failure: { code: failure.code, message: failure.message } };
      });
      return { ...step.measure(), ...extracted, basis: how.basis, verdicts: [...verdicts] };
    });
  }
}
