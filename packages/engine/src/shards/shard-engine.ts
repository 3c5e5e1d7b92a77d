// The steps of a distributed run. After `begin`, each group of units is assigned, and each unit goes through `plan`,
// rounds of `extract` and `settle`, and `commit`, which may ask for a round of `exportRows` first. Any worker can do
// any step, any number of times: a step reads the documents whose names it is given, and writes new ones.
import {
  PipelineError,
  redact,
  type ErrorCode,
  type ResourceId,
  type ShardPlanning,
  type ShardReading,
  type Unit,
} from '@millrace/core';
import assert from 'node:assert';
import { isSameResource } from '../catalog.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import type { EngineOptions } from '../engine.js';
import { listSpecs } from '../lineage/table-plan.js';
import { checkUnits } from '../run/check-units.js';
import { toPipelineError } from '../run/failure.js';
import { withRetries } from '../run/retry.js';
import { runAll } from '../run/stages.js';
import { orderUnits } from '../run/unit-order.js';
import { maxPortableLength } from '../spill/spill-area.js';
import { assemble } from './assemble.js';
import { commitShards } from './commit.js';
import {
  SHARDS_PER_CHUNK,
  type Assignment,
  type BaseSchemas,
  type AcceptedShards,
  type ExportPlan,
  type ExportResult,
  type SplitRejection,
  type Ref,
  type RunPlan,
  type ShardPlan,
  type ShardResult,
  type StoredFailure,
  type RunTotals,
} from './documents.js';
import type { PlannedExport } from './export-plan.js';
import { runExportTask } from './export-task.js';
import { extractShard, type ShardRequest } from './extract-shard.js';
import { FinishedExport, type ExportOutcome } from './finished-export.js';
import { planGroupSizes } from './groups.js';
import { emptyTotals } from './outcome.js';
import { readAllSeen, assignUnits } from './assign.js';
import { readResults } from './results.js';
import { mayWiden, findSplitRejection, settle, type FoldState, type SettleResult } from './settle.js';
import { StepRunner, type StepInput, type StepSession, type WorkerEnvironment } from './step-runner.js';

/** A shard that fails with one of these may succeed when it starts from another schema. */
const SCHEMA_DEPENDENT_ERRORS: readonly ErrorCode[] = [
  'BAD_ROW',
  'CONTRACT_VIOLATED',
  'LIMIT_EXCEEDED',
  'SCHEMA_CONFLICT',
  'INVALID_OPTION',
];

export interface PlanResult extends FoldState {
  /** The shards to extract. It is absent when the unit has been read whole. */
  readonly shards?: { readonly plan: Ref<ShardPlan>; readonly count: number };
}

/** What a step returns when the unit must be read again in one piece. */
export interface RejectedSplit {
  readonly objection: Ref<SplitRejection>;
}

const TOO_MUCH_TO_REMEMBER =
  'It was read again by one worker, since its shards have more files, cursors and rows to remember than fit its "memoryLimit".';

const EXPORT_FAILED = 'One worker wrote all its data files, since the others could not. Their logs say why.';

/** How `read` is to read a unit. */
interface ReadOptions extends Pick<ShardRequest, 'seen'> {
  readonly phase?: Pick<ShardPlanning, 'phase' | 'plan'> | ShardReading;
  readonly basis?: Ref<BaseSchemas>;
  readonly warning?: string;
}

function findUnit(id: ResourceId, { units }: StepInput): Unit {
  const unit = units.find((each) => isSameResource(getUnitId(each), id));
  if (unit) return unit;
  throw new PipelineError(
    'SOURCE_FAILED',
    `A worker finds no resource "${id.resource}" in "${id.source}". Check that every worker has the same code, ` +
      `and can reach the source.`,
  );
}

/**
 * Whether a unit may be split. A sorted source stops at its cursor's end, which a shard cannot see. A replaced table
 * needs the rows that a split incremental table leaves to the next run.
 */
function maySplit({ resource: { options } }: Unit): boolean {
  return (
    options.incremental?.rowOrder === undefined && !(options.incremental && options.writeDisposition === 'replace')
  );
}

function updateTotals(before: RunTotals, session: StepSession): RunTotals {
  const failures = session.recorder.failures.map(({ resource, error: { code, message } }) => ({
    resource,
    code,
    message: redact(message),
  }));
  return { ...session.measure(), failures: [...before.failures, ...failures], emptied: [...session.emptied] };
}

export class ShardEngine {
  private readonly runner: StepRunner;

  constructor(
    options: EngineOptions,
    worker: WorkerEnvironment,
    private readonly rowsPerShard: number,
  ) {
    this.runner = new StepRunner(options, worker);
  }

  /** Checks and orders the run's units, and groups those that may be extracted at once. */
  begin(input: StepInput): Promise<RunPlan & { tally: Ref<RunTotals> }> {
    return this.runner.offline(input, [], async (session) => {
      checkUnits(input.units, session);
      const units = orderUnits(input.units);
      return {
        units: units.map(getUnitId),
        groups: planGroupSizes(units, session),
        tally: await input.storage.put(emptyTotals()),
      };
    });
  }

  /** Takes a snapshot of the destination for a group of units, and gives each its assignment. */
  async assign(input: StepInput, ids: readonly ResourceId[], tally: Ref<RunTotals>): Promise<Ref<Assignment>[]> {
    const units = ids.map((id) => findUnit(id, input));
    const before = await input.storage.get(tally);
    return this.runner.connected(input, before.emptied, (session) => {
      session.absorb(before);
      return withRetries(session, session.pipeline, () => assignUnits(units, session, input.storage));
    });
  }

  /**
   * Reads a unit for the first time. Its source either plans shards or gives all its rows, so that nothing is asked of
   * it twice. With a `rejection`, it is read in one piece.
   */
  async plan(
    input: StepInput,
    ref: Ref<Assignment>,
    rejection?: Ref<SplitRejection>,
  ): Promise<PlanResult | RejectedSplit> {
    const { storage } = input;
    const assignment = await storage.get(ref);
    const noShards: AcceptedShards = { accepted: [], verdicts: [], badRows: [] };
    if (assignment.refusal) throw new PipelineError(assignment.refusal.code, assignment.refusal.message);
    if (assignment.mode !== 'shards') return { ledger: await storage.put(noShards) };
    const unit = findUnit(assignment.unit, input);
    const chunks: Ref<readonly unknown[]>[] = [];
    let count = 0;
    const plan: ShardPlanning['plan'] = async (shards) => {
      const chunk: unknown[] = [];
      for await (const shard of shards) {
        count++;
        chunk.push(shard);
        if (chunk.length === SHARDS_PER_CHUNK) chunks.push(await storage.put<readonly unknown[]>(chunk.splice(0)));
      }
      if (chunk.length > 0) chunks.push(await storage.put<readonly unknown[]>(chunk));
    };
    const phase = rejection || !maySplit(unit) ? undefined : ({ phase: 'plan', plan } as const);
    const warning = rejection && `It was read again by one worker, since ${(await storage.get(rejection)).reason}.`;
    const seen = await readAllSeen(assignment, storage);
    const result = await this.read(input, assignment, { seen, phase, warning });
    if (result.failure) throw new PipelineError(result.failure.code, result.failure.message);
    if (count === 0) {
      const basis = await storage.put<BaseSchemas>(result.writes.flatMap(({ grown }) => grown ?? []));
      return {
        ledger: await storage.put<AcceptedShards>({ ...noShards, accepted: [await storage.put(result)], basis }),
      };
    }
    const found = findSplitRejection(result, new Map());
    if (found) return { objection: await storage.put(found) };
    // The planning read has no rows, but it is accepted because it knows which incremental files the shards will read.
    const accepted = [await storage.put<ShardResult>({ ...result, writes: [] })];
    return {
      ledger: await storage.put<AcceptedShards>({ ...noShards, accepted }),
      shards: { plan: await storage.put({ chunks }), count },
    };
  }

  /** Extracts one shard, starting from the schemas of the shards that have been accepted so far. */
  async extract(
    input: StepInput,
    ref: Ref<Assignment>,
    plan: Ref<ShardPlan>,
    index: number,
    basis: Ref<BaseSchemas> | undefined,
  ): Promise<Ref<ShardResult>> {
    const { storage } = input;
    const [assignment, { chunks }] = await Promise.all([storage.get(ref), storage.get(plan)]);
    const chunkRef = chunks[Math.floor(index / SHARDS_PER_CHUNK)];
    assert(chunkRef, `The plan has no shard ${index}.`);
    const chunk = await storage.get(chunkRef);
    const shard = chunk[index % SHARDS_PER_CHUNK];
    let timesTaken = 0;
    const takeShard = (): unknown => {
      timesTaken++;
      return shard;
    };
    const result = await this.read(input, assignment, {
      seen: new Map(assignment.seen),
      phase: { phase: 'read', takeShard },
      basis,
    });
    // A source that did not take its shard has read all its rows, and every other shard would repeat them.
    if (timesTaken !== 1 && !result.failure) {
      throw new PipelineError(
        'INVALID_SOURCE',
        'The resource returned another source for a shard than for its plan. It must return the same on every worker.',
      );
    }
    return storage.put(result);
  }

  /** Accepts the next results in order, and names the shards that must be extracted again. */
  async settle(
    input: StepInput,
    ref: Ref<Assignment>,
    ledger: Ref<AcceptedShards>,
    results: readonly Ref<ShardResult>[],
  ): Promise<SettleResult | RejectedSplit> {
    const { storage } = input;
    const assignment = await storage.get(ref);
    const [snapshot, before] = await Promise.all([storage.get(assignment.snapshot), storage.get(ledger)]);
    const round = await this.runner.offline(input, [], (session) =>
      settle(findUnit(assignment.unit, input), snapshot, before, results, session, storage),
    );
    return 'reason' in round ? { objection: await storage.put(round) } : round;
  }

  /** Does one task of an export. It takes no lock, so that all workers can write at once. */
  async exportRows(
    input: StepInput,
    ref: Ref<Assignment>,
    plan: Ref<ExportPlan>,
    index: number,
  ): Promise<Ref<ExportResult>> {
    const { storage } = input;
    const [{ unit }, { loadId, tasks }] = await Promise.all([storage.get(ref), storage.get(plan)]);
    const taskRef = tasks[index];
    assert(taskRef, `The export has no task ${index}.`);
    const task = await storage.get(taskRef);
    const work = async (session: StepSession): Promise<Ref<ExportResult>> => {
      const tables = await session.recorder.timed('load', unit, loadId, () =>
        runExportTask(loadId, task, session, storage),
      );
      return storage.put<ExportResult>({ ...session.measure(), tables });
    };
    return this.runner.connected(input, [], work, 'read');
  }

  /**
   * Commits a unit's accepted shards. With `isStale`, nothing has loaded, and the unit needs a new assignment.
   * If `exporting` is `'offered'`, the step may return an export to do first, and is then called again with its outcome.
   */
  async commit(
    input: StepInput,
    ref: Ref<Assignment>,
    ledger: Ref<AcceptedShards>,
    tally: Ref<RunTotals>,
    exporting?: 'offered' | ExportOutcome,
  ): Promise<{ tally: Ref<RunTotals>; isStale?: true } | RejectedSplit | PlannedExport> {
    const { storage } = input;
    const [assignment, { accepted, basis }, before] = await Promise.all([
      storage.get(ref),
      storage.get(ledger),
      storage.get(tally),
    ]);
    const { loadId, mode } = assignment;
    const unit = findUnit(assignment.unit, input);
    const [snapshot, seen, results] = await Promise.all([
      storage.get(assignment.snapshot),
      readAllSeen(assignment, storage),
      readResults(accepted, storage, maxPortableLength(this.runner.settings)),
    ]);
    return this.runner.connected(input, before.emptied, async (session) => {
      session.absorb(before);
      session.recorder.count({
        source: unit.source,
        resources: Object.fromEntries(listSpecs(unit).map(({ name }) => [name, {}])),
      });
      if (!results) session.recorder.warn(unit.resource.name, TOO_MUCH_TO_REMEMBER);
      if (mode === 'piecewise') await runAll([unit], session);
      if (mode === 'oversized' || !results) {
        // The step may be repeated after its commit, and the key keeps it from loading twice.
        const idempotencyKey = session.options.idempotencyKey ?? loadId;
        await runAll([unit], { ...session, options: { ...session.options, idempotencyKey } });
      }
      if (mode !== 'shards' || !results) return { tally: await storage.put(updateTotals(before, session)) };
      const baseSchemas = basis ? await storage.get(basis) : [];
      const manifest = await assemble({ unit, loadId, snapshot, seen, results, baseSchemas }, session);
      if ('reason' in manifest) return { objection: await storage.put(manifest) };
      const mayExport = exporting === 'offered';
      const exported = exporting && !mayExport ? await FinishedExport.read(exporting, storage) : undefined;
      const outcome = await commitShards(manifest, session, storage, { mayExport, exported });
      if (typeof outcome === 'object') return outcome;
      if (outcome === 'stale') {
        session.recorder.warn(
          unit.resource.name,
          `Load ${loadId} was discarded: another load has committed in its place.`,
        );
        return { tally: await storage.put(updateTotals(before, session)), isStale: true };
      }
      if (exporting && !mayExport && !exported) session.recorder.warn(unit.resource.name, EXPORT_FAILED);
      for (const result of [...results, ...(exported?.results ?? [])]) session.absorb(result);
      return { tally: await storage.put(updateTotals(before, session)) };
    });
  }

  /** Records that a unit did not load. */
  async fail(
    input: StepInput,
    id: ResourceId,
    { code, message }: StoredFailure,
    tally: Ref<RunTotals>,
  ): Promise<Ref<RunTotals>> {
    const before = await input.storage.get(tally);
    const unit = input.units.find((each) => isSameResource(getUnitId(each), id));
    return this.runner.offline(input, before.emptied, (session) => {
      session.absorb(before);
      session.recorder.fail(
        id.source,
        unit ? listSpecs(unit).map(({ name }) => name) : [id.resource],
        new PipelineError(code, message),
      );
      return input.storage.put(updateTotals(before, session));
    });
  }

  /**
   * Extracts a unit or a shard. A failure that depends on the schema is returned in the result, for `settle` to judge.
   */
  private async read(input: StepInput, assignment: Assignment, options: ReadOptions): Promise<ShardResult> {
    const { storage } = input;
    const { loadId } = assignment;
    const { seen, phase, basis, warning } = options;
    const unit = findUnit(assignment.unit, input);
    const [snapshot, baseSchemas] = await Promise.all([
      storage.get(assignment.snapshot),
      basis ? storage.get(basis) : [],
    ]);
    const verdicts = new Map<string, string>();
    const decide = (subject: string, verdict: string): void => {
      verdicts.set(subject, (verdicts.get(subject) ?? '') + verdict);
    };
    return this.runner.offline(input, snapshot.emptied, async (session) => {
      const sharding = phase && {
        ...phase,
        decide,
        rowsPerShard: this.rowsPerShard,
        hasCursor: unit.resource.options.incremental !== undefined,
        mayWiden: mayWiden(unit, session),
      };
      if (warning) session.recorder.warn(unit.resource.name, warning);
      const startsEarly = assignment.startsEarly === true;
      const request: ShardRequest = { unit, loadId, snapshot, seen, baseSchemas, sharding, startsEarly };
      const extracting = session.recorder.timed('extract', assignment.unit, loadId, () =>
        extractShard(request, session, storage),
      );
      const extracted = await extracting.catch((error: unknown) => {
        input.signal.throwIfAborted();
        const failure = toPipelineError(error, 'SOURCE_FAILED');
        if (!SCHEMA_DEPENDENT_ERRORS.includes(failure.code)) throw failure;
        return { writes: [], resources: [], failure: { code: failure.code, message: failure.message } };
      });
      return { ...session.measure(), ...extracted, basis, verdicts: [...verdicts] };
    });
  }
}
