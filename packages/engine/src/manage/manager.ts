import {
  PipelineError,
  type Destination,
  type DestinationClient,
  type RunReport,
  type Schema,
  type SettingOptions,
  type StoredTable,
  type UnfinishedLoad,
  type Unit,
} from '@millrace/core';
import type { Table } from 'apache-arrow';
import { isDeepStrictEqual } from 'node:util';
import { Engine } from '../engine.js';
import type { LoadPackage, PipelineIdentity } from '../packages/store.js';
import { withRetries } from '../run/retry.js';
import { finishPackages } from '../run/stages.js';
import { commitUndo } from '../undo/commit-undo.js';
import { planUndo, type UndoPlan } from '../undo/undo-plan.js';
import { planColumnDrop, type ColumnDropRequest } from './column-drop.js';
import { compactTables, type CompactResult } from './compact.js';
import { DatasetReader } from './dataset-reader.js';
import { planDrop, type DropPlan } from './drop-plan.js';
import { listUncommitted, pickPackages, readPackages, withUnfinished, type PackageSummary } from './packages.js';
import { listLogIds, readLags, releaseLogs, type LogLag } from './source-logs.js';
import { clearQuarantine, readQuarantine, type QuarantineContents, type QuarantineFilter } from './quarantine.js';
import { readStatus, type StoredStatus } from './status.js';

/**
 * What to drop: resources with their tables, columns, or only packages. An empty `loadIds` stands for all that failed.
 * `units` are those of the source, through which a change log's server is reached.
 */
export type DropRequest =
  | { readonly resources: readonly string[] | 'all'; readonly units: readonly Unit[] }
  | { readonly loadIds: readonly string[] }
  | ColumnDropRequest;

export interface RetriedLoad extends Pick<PackageSummary, 'loadId' | 'source' | 'resources' | 'tables'> {
  /** `discarded` means that the load had already committed, or that another load has done its work. */
  readonly outcome: 'loaded' | 'discarded' | PackageSummary['status'];
}

export interface RetryResult {
  readonly loads: readonly RetriedLoad[];
  readonly warnings: RunReport['warnings'];
  readonly error?: PipelineError;
}

interface ManagerOptions extends SettingOptions {
  readonly name: string;
  readonly destination: Destination;
  readonly dataset?: string;
  readonly workDir: string;
}

/** Only the user's program knows how long its load records must stay, so a retry prunes none. */
const KEEP_RECORDS = '36500d';

const listUnfinished = async (client: DestinationClient): Promise<UnfinishedLoad[]> =>
  (await client.unfinished?.list()) ?? [];

/** Inspects and repairs a pipeline without its program. */
export class PipelineManager {
  readonly identity: PipelineIdentity;
  /** Whether the destination can have loads that are recorded and unfinished. */
  private readonly commitsInSteps: boolean;
  private readonly destination: Destination;
  private readonly engine: Engine;
  private readonly engineIn: (dataset: string | undefined) => Engine;

  constructor({ name, destination, dataset, ...settings }: ManagerOptions) {
    this.identity = { name, destination: destination.id, dataset };
    this.commitsInSteps = !destination.abilities.commitsTogether;
    this.destination = destination;
    this.engineIn = (inside) =>
      new Engine({ ...settings, name, destination, dataset: inside, progress: false, retention: KEEP_RECORDS });
    this.engine = this.engineIn(dataset);
  }

  packages(): Promise<PackageSummary[]> {
    return readPackages(this.engine.store);
  }

  /** Lists the dataset's loads, of any pipeline, that the destination has recorded and not finished. */
  async unfinished(): Promise<UnfinishedLoad[]> {
    return this.commitsInSteps ? this.engine.read(listUnfinished) : [];
  }

  /** Lists the pipelines in every dataset of the destination. */
  async pipelines(): Promise<PipelineIdentity[]> {
    const found: PipelineIdentity[] = [];
    const datasets = await this.engine.read(async (client) => (await client.datasets?.()) ?? [this.identity.dataset]);
    for (const dataset of datasets) found.push(...(await this.pipelinesIn(dataset)));
    return found;
  }

  async pipelinesIn(dataset: string | undefined): Promise<PipelineIdentity[]> {
    const names = await this.engineIn(dataset).read(async (client) => (await DatasetReader.open(client)).pipelines());
    return names.map((name) => ({ name, destination: this.identity.destination, dataset }));
  }

  status(loads: number): Promise<StoredStatus> {
    return this.engine.read((client) => readStatus(client, this.identity, loads));
  }

  /** Asks the change logs among a source's units how far behind the pipeline is. */
  async lags(units: readonly Unit[]): Promise<LogLag[]> {
    let lags: LogLag[] = [];
    await this.engine.inReadSession([], undefined, async (session) => (lags = await readLags(units, session)));
    return lags;
  }

  async quarantine(filter: QuarantineFilter, maxRows: number): Promise<QuarantineContents> {
    let contents: QuarantineContents = { loads: [], rows: [] };
    await this.engine.inReadSession([], undefined, async (session) => {
      contents = await readQuarantine(filter, maxRows, session);
    });
    return contents;
  }

  async clearQuarantine(loads: QuarantineContents['loads']): Promise<void> {
    await this.engine.inRepairSession([], {}, (session) => clearQuarantine(loads, session));
  }

  schemas(): Promise<Schema[]> {
    return this.engine.read((client) => client.readSchemas());
  }

  describe(tables: readonly string[]): Promise<StoredTable[]> {
    return this.engine.read((client) => client.describe(tables));
  }

  query(sql: string): Promise<Table> {
    return this.engine.queryArrow(sql);
  }

  /** Compacts these tables of the dataset, or else all. */
  compact(tables: readonly string[]): Promise<CompactResult> {
    const { destination, identity } = this;
    return compactTables({ destination, dataset: identity.dataset, retention: KEEP_RECORDS }, tables);
  }

  /** Loads these packages, or else all that failed. It resolves also when some fail again. */
  async retry(loadIds: readonly string[]): Promise<RetryResult> {
    let picked = pickPackages(await this.packages(), loadIds);
    if (picked.length === 0) return { loads: [], warnings: [] };
    let started = false;
    let error: PipelineError | undefined;
    const report = await this.engine
      .inRepairSession([], {}, async (session) => {
        // Another run may have moved the packages before this one got the lock.
        picked = pickPackages(await this.packages(), loadIds);
        started = true;
        await finishPackages(await this.locate(picked), ['normalize', 'load'], session);
      })
      .catch((failure: unknown) => {
        if (!started || !(failure instanceof PipelineError) || !failure.report) throw failure;
        error = failure;
        return failure.report;
      });
    const left = await this.packages();
    const loads = picked.map(({ loadId, source, resources, tables }): RetriedLoad => {
      const remaining = left.find((each) => each.loadId === loadId);
      const outcome = report.loadIds.includes(loadId) ? 'loaded' : (remaining?.status ?? 'discarded');
      return { loadId, source, resources, tables, outcome };
    });
    return { loads, warnings: report.warnings, error };
  }

  /** Works out what a drop would delete. It changes nothing, and holds no lock while the user decides. */
  planDrop(request: DropRequest): Promise<DropPlan> {
    return this.plan(request, (work) => this.engine.read(work));
  }

  /** Drops, and returns what it deleted. With `agreed`, it deletes nothing unless the plan is still that one. */
  async drop(request: DropRequest, agreed?: DropPlan): Promise<DropPlan> {
    let plan!: DropPlan;
    await this.engine.inDropSession(async (session) => {
      const { client, store, signal, pipeline } = session;
      plan = await this.plan(request, (work) => work(client));
      if (agreed && !isDeepStrictEqual(plan, agreed)) {
        throw new PipelineError(
          'ALREADY_RUNNING',
          'The tables or packages changed while the question was open. Nothing was deleted. Run the command again.',
        );
      }
      signal.throwIfAborted();
      // The servers go first, since only the state says what they keep. If one fails, nothing else is deleted.
      const released = plan.servers?.filter(({ isReleased }) => isReleased) ?? [];
      if ('units' in request) await releaseLogs(request.units, released, session);
      // Packages go before tables, because one that outlived a crash here would bring part of a table back.
      for (const found of await this.locate(plan.packages)) await store.remove(found);
      for (const { loadId, status } of plan.packages) {
        if (status !== 'unfinished') continue;
        await withRetries(session, pipeline, async () =>
          client.unfinished?.giveUp(loadId, signal, { drop: plan.roots }),
        );
      }
      if (plan.roots.length + plan.resources.length > 0)
        await withRetries(session, pipeline, () => client.drop(plan.roots, plan.resources));
      for (const drop of plan.columnDrops ?? [])
        await withRetries(session, pipeline, async () => client.dropColumns?.(drop, signal));
    });
    return plan;
  }

  async hasLoad(loadId: string): Promise<boolean> {
    const records = await this.engine.read((client) => client.readLoads({ loadId, limit: 1 }));
    return records.length > 0;
  }

  /** Works out what undoing a load would do, or throws why it cannot be undone. It changes nothing, and holds no lock. */
  async planUndo(loadId: string): Promise<UndoPlan> {
    let plan!: UndoPlan;
    await this.engine.inReadSession([], undefined, async (session) => {
      ({ plan } = await planUndo(loadId, session));
    });
    return plan;
  }

  /** Undoes a load, and returns what it did. With `agreed`, it changes nothing unless the plan is still that one. */
  async undo(loadId: string, agreed?: UndoPlan): Promise<UndoPlan> {
    let plan!: UndoPlan;
    await this.engine.inRepairSession([], {}, async (session) => {
      const undo = await planUndo(loadId, session);
      plan = undo.plan;
      if (agreed && !isDeepStrictEqual(plan, agreed)) {
        throw new PipelineError(
          'ALREADY_RUNNING',
          'The tables or the state changed while the question was open. Nothing was undone. Run the command again.',
        );
      }
      await commitUndo(undo, session);
    });
    return plan;
  }

  private async plan(
    request: DropRequest,
    withClient: (work: (client: DestinationClient) => Promise<DropPlan>) => Promise<DropPlan>,
  ): Promise<DropPlan> {
    const packages = await this.packages();
    if ('columns' in request) {
      return withClient(async (client) => {
        const uncommitted = withUnfinished(packages, await listUnfinished(client));
        return planColumnDrop(client, this.identity.name, uncommitted, request);
      });
    }
    if ('resources' in request)
      return withClient((client) =>
        planDrop(client, this.identity, packages, request.resources, listLogIds(request.units)),
      );
    const planLoads = (unfinished: readonly UnfinishedLoad[]): DropPlan => ({
      roots: [],
      tables: [],
      resources: [],
      packages: pickPackages(withUnfinished(packages, unfinished), request.loadIds),
      sharers: [],
      warnings: [],
    });
    // A load of another pipeline may be named too, since it may hold a table that this one writes.
    return this.commitsInSteps ? withClient(async (client) => planLoads(await listUnfinished(client))) : planLoads([]);
  }

  private async locate(summaries: readonly PackageSummary[]): Promise<LoadPackage[]> {
    return (await listUncommitted(this.engine.store)).filter(({ loadId }) =>
      summaries.some((each) => each.loadId === loadId),
    );
  }
}
