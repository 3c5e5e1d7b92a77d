import {
  comparesKeys,
  PipelineError,
  type ChangeLogResource,
  type Page,
  type ResourceId,
  type TransformerSink,
  type Unit,
  type Schema,
} from '@millrace/core';
import { setMaxListeners } from 'node:events';
import type { Catalog } from '../../catalog.js';
import type { ChangeDependencies } from '../../changes/apply-patches.js';
import type { ChangeLogReader } from '../../changes/change-log-reader.js';
import type { Cursor, CursorDelta } from '../../incremental/cursor.js';
import { IncrementalState, type StateDelta } from '../../incremental/incremental-state.js';
import { callInputs } from '../../lineage/call-inputs.js';
import { NO_ROWS, type ParentPage } from '../../lineage/lineage.js';
import { planTables } from '../../lineage/table-plan.js';
import { SchemaFollower, type FollowerDelta } from '../../migrations/schema-follower.js';
import type { MigrationDependencies } from '../../migrations/table-migration.js';
import { toStoredSchema } from '../../normalize/schema/buffered-tables.js';
import { checkRenames } from '../../ownership/renames.js';
import { guardQueries, type QueryGuard } from '../../run/early-queries.js';
import type { PackageOutput } from '../output/package-output.js';
import { ResourceWriter } from '../routes/resource-writer.js';
import { PageReader, type PrefetchAllowance } from './page-reader.js';
import { SpillArea } from '../../spill/spill-area.js';
import { RunningCall, type RunningInvocation } from './running-call.js';
import { RunningResource, type ResourceDependencies } from './running-resource.js';
import { untilAborted, waitWithinGrace } from './stopping.js';

export type UnitDependencies = ResourceDependencies & ChangeDependencies & MigrationDependencies;

/** The writers of a unit's resources into one package, parents first. */
export type ResourceWriters = ReadonlyMap<RunningResource, ResourceWriter>;

/** What one shard did to a unit's incremental state, as JSON. */
export interface UnitDelta {
  /** In the order of the unit's resources. */
  readonly resources: readonly StateDelta[];
  /** The cursors in the rows of the unit's resource, in the order of its tables. */
  readonly cursors: readonly CursorDelta[];
  /** What it made of its source's catalog, if the source described one. */
  readonly followed?: FollowerDelta;
  /** Why the unit cannot be read in shards, if it cannot. */
  readonly needsOneReader?: string;
}

/** An invocation of the function of the unit's resource, with the pages that it gives. */
interface OpenInvocation {
  readonly invocation: RunningInvocation;
  readonly reader: PageReader;
}

/** One unit from its first page to its last, however many packages that takes. */
export class RunningUnit {
  readonly id: ResourceId;
  isDone = false;
  /**
   * Set if earlier units will not have committed by this one's turn. If the user's code then queries the destination,
   * it would see old rows, so the query is refused with this advice.
   */
  earlyQueryAdvice: string | undefined;
  /** Whether each package commits before the next is filled. Under `extract()` they wait on disk instead. */
  commitsEachPackage = true;
  /** Whether it has yet to read the stored rows for its backfills. A comparison reads them in its own way. */
  screensBackfills = true;
  /** The unit's own resource, which its transformers descend from. */
  readonly root: RunningResource;
  /** The one call of the root, which lasts for the whole run. */
  private call: RunningCall;
  private invocations: Iterator<RunningInvocation>;
  /** The invocation that is under way, or was last. */
  private current: OpenInvocation | undefined;
  private changeLog: ChangeLogReader | undefined;
  private prefetchGuard: QueryGuard | undefined;
  private areFilesShardable = true;
  private readonly stopWithRun = (): void => this.stop.abort(this.services.signal.reason);

  private constructor(
    readonly unit: Unit,
    readonly resources: readonly [RunningResource, ...RunningResource[]],
    private readonly services: UnitDependencies,
    private readonly stop: AbortController,
    readonly follower: SchemaFollower,
    private readonly area: SpillArea,
  ) {
    this.root = resources[0];
    this.id = this.root.incrementalState.id;
    this.call = new RunningCall(this.root, { value: undefined, targets: this.root.plan.subtree, events: [] });
    this.invocations = this.call.invocations();
    this.openNextInvocation();
    services.signal.throwIfAborted();
    services.signal.addEventListener('abort', this.stopWithRun);
  }

  /** Reads the unit's state. None of the user's code runs yet, and `startedMs` must be a time before any does. */
  static async start(
    unit: Unit,
    catalog: Catalog,
    services: UnitDependencies,
    startedMs: number = Date.now(),
  ): Promise<RunningUnit> {
    const area = new SpillArea(unit.resource.name, services);
    try {
      return await RunningUnit.startIn(area, unit, catalog, services, startedMs);
    } catch (error) {
      area.release();
      throw error;
    }
  }

  private static async startIn(
    area: SpillArea,
    unit: Unit,
    catalog: Catalog,
    services: UnitDependencies,
    startedMs: number,
  ): Promise<RunningUnit> {
    const stop = new AbortController();
    // Every query, page and call of the unit may listen to it at once.
    setMaxListeners(0, stop.signal);
    const states: IncrementalState[] = [];
    for (const plan of planTables(unit)) {
      checkRenames(unit, plan, catalog, services);
      states.push(await IncrementalState.read(plan, unit, catalog, services, startedMs, area));
    }
    const positions = states.flatMap((state) => state.positions);
    const follower = new SchemaFollower(states, catalog, services);
    const resources = states.map((state) => {
      const positionsInItsRows = positions.filter(({ owner }) => owner === state.plan);
      const ownFollower = state.plan.parent ? undefined : follower;
      return new RunningResource(state, positionsInItsRows, unit, catalog, services, stop.signal, ownFollower);
    });
    for (const resource of resources)
      resource.parentMasker = resources.find(({ plan }) => plan === resource.plan.parent)?.masker;
    return new RunningUnit(unit, resources as [RunningResource, ...RunningResource[]], services, stop, follower, area);
  }

  /** Whether its keys are to be compared with the source's once it has loaded. A backfill leaves that to the schedule. */
  get checksDeletes(): boolean {
    const { spec, incrementalState } = this.root;
    return (
      !spec.backfill &&
      comparesKeys(spec.options) &&
      incrementalState.start.hasRows &&
      spec.options.incremental?.endValue === undefined
    );
  }

  /** Tells the user of the tables that read their source from the beginning again. */
  announceRestarts(): void {
    for (const { incrementalState, warn } of this.resources) {
      const { restartCause, masking } = incrementalState.start;
      masking?.warnings?.forEach(warn);
      if (restartCause) warn(`It reads its source from the beginning, since ${restartCause}.`);
    }
  }

  /**
   * Reads pages into memory before the unit's turn. A query of the destination by the user's code waits for that turn.
   */
  async prefetch(allowance: PrefetchAllowance): Promise<void> {
    const reader = this.current?.reader;
    if (!reader) return;
    const guard = guardQueries(this.beforeQuery);
    this.prefetchGuard = guard;
    const hasEnded = await guard.run(() => reader.prefetch(allowance));
    if (hasEnded) guard.release();
  }

  /**
   * Writes the unit's rows into a package: all of them, or those up to the next `commitEvery`. If it fails, it has
   * stopped writing by the time it rejects.
   */
  async fill(output: PackageOutput, loadId: string): Promise<ResourceWriters> {
    if (this.screensBackfills) await this.openBackfillScreens(output.catalog);
    const writers = new Map(this.resources.map((resource) => [resource, new ResourceWriter(resource, output)]));
    for (const resource of this.resources) resource.beginTurn(loadId);
    const guard = this.earlyQueryAdvice === undefined ? undefined : guardQueries(this.beforeQuery);
    this.prefetchGuard?.release();
    const { changeLog } = this.unit;
    const write = (): Promise<void> =>
      changeLog ? this.writeChanges(changeLog, writers, output) : this.writeAll(writers, output);
    const writing = guard ? guard.run(write) : write();
    try {
      await untilAborted(writing, this.stop.signal);
      return writers;
    } catch (error) {
      this.stop.abort(error);
      await Promise.all([waitWithinGrace(writing), this.current?.reader.close()]);
      await Promise.all([...writers.values()].map((writer) => writer.waitForWrites()));
      throw error;
    } finally {
      guard?.release();
    }
  }

  /** Call it once the package that it last filled has committed. */
  async afterCommit(): Promise<void> {
    await this.changeLog?.acknowledge();
  }

  async close(): Promise<void> {
    this.prefetchGuard?.release();
    this.services.signal.removeEventListener('abort', this.stopWithRun);
    if (!this.isDone) this.stop.abort();
    await this.current?.reader.close();
    await this.changeLog?.close();
    await waitWithinGrace(this.current?.invocation.listing.close());
    this.area.release();
    await this.releaseScratch();
  }

  /**
   * What a shard did to the state. A shard commits nothing, so the worker that commits gives each delta to `absorb`.
   */
  get delta(): UnitDelta {
    return {
      resources: this.resources.map(({ incrementalState }) => incrementalState.delta),
      cursors: this.rootCursors().map((cursor) => cursor.delta),
      followed: this.follower.delta,
      needsOneReader: this.findObstacleToSharding(),
    };
  }

  /** Adds the shards' deltas in order. Gives false if one reading of all the shards could have picked other rows. */
  absorb(deltas: readonly UnitDelta[]): boolean {
    if (!this.follower.absorb(deltas.flatMap(({ followed }) => followed ?? []))) return false;
    if (this.follower.mustReopen) this.reopenCall();
    const cursors = this.rootCursors();
    const states = this.resources.map(({ incrementalState }) => incrementalState);
    for (const delta of deltas) {
      if (!delta.cursors.every((cursorDelta, index) => cursors[index]?.absorb(cursorDelta))) return false;
      if (!delta.resources.every((stateDelta, index) => states[index]?.absorb(stateDelta))) return false;
    }
    this.call.saveCursors();
    return true;
  }

  private async openBackfillScreens(catalog: Catalog): Promise<void> {
    this.screensBackfills = false;
    for (const resource of this.resources) {
      if (resource.refresh || resource.spec.options.incremental?.endValue === undefined) continue;
      const { BackfillScreen } = await import('../../backfill/backfill-screen.js');
      resource.backfillScreen = await BackfillScreen.open(resource, this.area, catalog, this.services);
    }
  }

  private async writeChanges(log: ChangeLogResource, writers: ResourceWriters, output: PackageOutput): Promise<void> {
    const { ChangeLogReader } = await import('../../changes/change-log-reader.js');
    // A change log has no transformers, so this is one resource.
    for (const [resource, writer] of writers) {
      this.changeLog ??= new ChangeLogReader(log, resource, this.services);
      this.isDone = await this.changeLog.fill(output, writer, this.commitsEachPackage);
      await writer.finish();
    }
  }

  /** Feeds the root's pages through the transformers, and has each resource's writer finish its part of the package. */
  private async writeAll(writers: ResourceWriters, output: PackageOutput): Promise<void> {
    const writersByName = new Map([...writers].map(([{ spec }, writer]) => [spec.name, writer]));
    const getWriter = (name: string): ResourceWriter => {
      const writer = writersByName.get(name);
      if (!writer) throw new Error(`"${name}" is not a resource of the unit "${this.id.resource}".`);
      return writer;
    };
    const sink: TransformerSink<ParentPage> = {
      *calls(name, parentPage) {
        const { resource } = getWriter(name);
        for (const input of callInputs(resource.plan, parentPage)) yield new RunningCall(resource, input);
      },
      write: (name, page, origins) => getWriter(name).writeCalls(page, origins),
    };
    const pages = this.writeRootPages(getWriter(this.id.resource));
    if (this.unit.transform) await this.unit.transform(pages, sink, this.stop.signal);
    else await drain(pages);

    for (const [resource, writer] of writers) {
      await writer.finish();
      // A sample leaves stored rows unmet, whatever the source holds.
      if (this.isDone && !this.services.options.dryRun) resource.backfillScreen?.checkDoubts();
      const listGrown = (): Schema[] =>
        output.listOutputs(resource.spec).map(({ evolution }) => toStoredSchema(evolution.tables, true));
      resource.masker?.checkNotRenamed(listGrown, Object.keys(resource.spec.options.columns ?? {}));
      await resource.rememberFiles();
      if (this.isDone) resource.masker?.listWarnings().forEach(resource.warn);
    }
    this.call.saveCursors();
    this.follower.saveRecords(this.isDone);
    if (this.isDone || this.current?.invocation.listing.commitsRounds) await this.releaseScratch();
  }

  /** Writes the root's pages for one commit, and yields the rows of each that its transformers are to get. */
  private async *writeRootPages(writer: ResourceWriter): AsyncGenerator<ParentPage> {
    while (this.current && !this.isDone) {
      const { invocation, reader } = this.current;
      yield* this.writeInvocationPages(this.current, writer);
      if (this.follower.mustReopen) {
        await reader.close();
        this.reopenCall();
        continue;
      }
      // The commit is full. The next one goes on with this invocation.
      if (!reader.isDone) return;
      // If the cursor stopped the reading early, the files are not marked as read. The next run is given them again,
      // and the cursor drops the rows that have loaded.
      if (!invocation.isExhausted) await invocation.end();
      // An empty page without an invocation tells the writer to save the cursors and finish with the invocation.
      yield await writer.writeCalls(NO_ROWS.page, [{ call: this.call, count: 0 }]);
      this.areFilesShardable &&= invocation.files.isShardable;
      invocation.listing.total.rows += writer.rows;
      this.openNextInvocation();
      if (invocation.listing.commitsRounds) return;
    }
  }

  /** Writes the pages of one invocation, until it ends or the commit has `commitEvery` rows. */
  private async *writeInvocationPages(
    { invocation, reader }: OpenInvocation,
    writer: ResourceWriter,
  ): AsyncGenerator<ParentPage> {
    const { meter } = this.services;
    const { commitEvery = Infinity } = this.unit.resource.options.incremental ?? {};
    // Without a cursor, `commitEvery` counts files: each invocation gets a round of about that many rows, and is read
    // whole.
    const { commitsRounds } = invocation.listing;
    while ((writer.rows < commitEvery || commitsRounds || this.follower.needsOneCommit) && !reader.isDone) {
      const page = await meter.time('sourceSeconds', () => this.readPage(reader));
      if (this.follower.mustReopen) return;
      if (commitsRounds && !invocation.files.isUsed && !invocation.listing.paused) {
        throw new PipelineError(
          'INVALID_OPTION',
          '"commitEvery" needs a "cursor" with a "rowOrder", ' +
            'or a resource that returns filesystem({ incremental: true }).',
        );
      }
      if (page) {
        const accepted = await writer.writePage(page, { call: this.call, invocation });
        // The generator is suspended here for as long as the transformers are not ready for another page.
        const offeredMs = performance.now();
        yield accepted;
        meter.backpressureSeconds += (performance.now() - offeredMs) / 1000;
      }
      if (invocation.isExhausted) await reader.stop();
    }
  }

  /** A migration may end the reading before its first page, with an error that only says so. */
  private async readPage(reader: PageReader): Promise<Page | undefined> {
    try {
      return await reader.next();
    } catch (error) {
      if (this.follower.mustReopen) return undefined;
      throw error;
    } finally {
      this.follower.stopListening();
    }
  }

  /** Starts the root's call again, from the positions as a migration has left them. */
  private reopenCall(): void {
    this.follower.mustReopen = false;
    this.root.resetStates();
    this.call = new RunningCall(this.root, this.call.callInput);
    this.invocations = this.call.invocations();
    this.openNextInvocation();
  }

  /** Prepares the next invocation, or sets `isDone`. The user's function runs only once a page is asked for. */
  private openNextInvocation(): void {
    const next = this.invocations.next();
    if (next.done) {
      this.isDone = true;
      return;
    }
    const invocation = next.value;
    const reader = new PageReader(() => this.unit.read(invocation.context, invocation.read), this.stop.signal);
    this.current = { invocation, reader };
  }

  private rootCursors(): Cursor[] {
    return this.root.stateGroups.flat().flatMap((position) => this.call.getCursor(position) ?? []);
  }

  private findObstacleToSharding(): string | undefined {
    const stateful = this.resources.find(({ stateGroups }) =>
      stateGroups.flat().some(({ changesState }) => changesState),
    );
    if (stateful) return `"${stateful.spec.name}" changes ctx.state`;
    if (this.root.stateGroups.length > 1 || !this.areFilesShardable)
      return 'a file has changed, or its tables have come to different points';
    return undefined;
  }

  /** Holds back or refuses a query that the user's code makes of the destination. See `early-queries.ts`. */
  private readonly beforeQuery = async (destination: string): Promise<void> => {
    if (destination !== this.services.destination.id) return;
    await this.root.waitForTurn();
    if (this.earlyQueryAdvice === undefined) return;
    throw new PipelineError(
      'QUERY_FAILED',
      `"${this.id.resource}" queries the destination before the resources ahead of it have committed, ` +
        `and would see old rows. ${this.earlyQueryAdvice}`,
    );
  };

  private async releaseScratch(): Promise<void> {
    for (const resource of this.resources) await resource.releaseScratch();
  }
}

async function drain(pages: AsyncIterator<ParentPage>): Promise<void> {
  let next = await pages.next();
  while (!next.done) next = await pages.next();
}
