import {
  PipelineError,
  type ChangeLogResource,
  type ResourceId,
  type TransformerSink,
  type Unit,
} from '@millrace/core';
import { setMaxListeners } from 'node:events';
import type { Catalog } from '../../catalog.js';
import type { ChangeLogReader } from '../../changes/change-log-reader.js';
import type { CursorDelta } from '../../incremental/cursor.js';
import { IncrementalState, type StateDelta } from '../../incremental/incremental-state.js';
import { callInputs } from '../../lineage/call-inputs.js';
import { NO_ROWS, type ParentPage } from '../../lineage/lineage.js';
import { planTables } from '../../lineage/table-plan.js';
import { checkRenames } from '../../ownership/renames.js';
import { guardQueries, type QueryGuard } from '../../run/early-queries.js';
import type { Session } from '../../run/session.js';
import type { PackageOutput } from '../output/package-output.js';
import { PageReader, untilAborted, withinGrace, type PrefetchAllowance } from './page-reader.js';
import { ResourceWriter } from '../routes/resource-writer.js';
import { RunningCall, type RunningInvocation } from './running-call.js';
import { RunningResource } from './running-resource.js';

export type ResourceWriters = ReadonlyMap<RunningResource, ResourceWriter>;

/** What one shard did to a unit's progress, as JSON. */
export interface UnitDelta {
  /** In the order of the unit's resources. */
  readonly resources: readonly StateDelta[];
  /** The cursors in the rows of the unit's resource, in the order of its tables. */
  readonly cursors: readonly CursorDelta[];
  /** Why the unit cannot be read in shards, if it cannot. */
  readonly needsOneReader?: string;
}

/** One unit from its first page to its last, however many packages that takes. */
export class RunningUnit {
  readonly id: ResourceId;
  isDone = false;
  /** If earlier units will not have committed by its turn: why, and what to do. Its queries are then refused. */
  uncommitted: string | undefined;
  /** Of the reading that is under way, or was last. */
  private reader: PageReader = new PageReader(async function* () {}, AbortSignal.abort());
  /** False under `extract()`, whose packages wait on disk. */
  commitsAsItReads = true;
  private changeLog: ChangeLogReader | undefined;
  private earlyGuard: QueryGuard | undefined;
  private readonly call: RunningCall;
  private readonly readings: Iterator<RunningInvocation>;
  private reading: RunningInvocation | undefined;
  private hasPlainFiles = true;
  private readonly follow = (): void => this.stop.abort(this.session.signal.reason);

  private constructor(
    readonly unit: Unit,
    readonly resources: readonly [RunningResource, ...RunningResource[]],
    private readonly session: Session,
    private readonly stop: AbortController,
  ) {
    const [root] = resources;
    this.id = root.incrementalState.id;
    this.call = new RunningCall(root, { value: undefined, targets: root.plan.subtree, events: [] });
    this.readings = this.call.invocations();
    this.reader = this.nextReader();
    session.signal.throwIfAborted();
    session.signal.addEventListener('abort', this.follow);
  }

  /** Reads the unit's state. None of the user's code runs yet. `startedMs` must not be after it does. */
  static async start(
    unit: Unit,
    catalog: Catalog,
    session: Session,
    startedMs: number = Date.now(),
  ): Promise<RunningUnit> {
    const stop = new AbortController();
    // Every query, page and call of the unit may listen to it at once.
    setMaxListeners(0, stop.signal);
    const progresses: IncrementalState[] = [];
    for (const plan of planTables(unit)) {
      checkRenames(unit, plan, catalog, session);
      progresses.push(await IncrementalState.read(plan, unit, catalog, session, startedMs));
    }
    const positions = progresses.flatMap((progress) => progress.positions);
    const resources = progresses.map((progress) => {
      const own = positions.filter(({ owner }) => owner === progress.plan);
      return new RunningResource(progress, own, unit, catalog, session, stop.signal);
    });
    return new RunningUnit(unit, resources as [RunningResource, ...RunningResource[]], session, stop);
  }

  /** Tells the user of the tables that read their source from the beginning again. */
  announceRestarts(): void {
    for (const { incrementalState: progress, warn } of this.resources) {
      const { restartCause } = progress.start;
      if (restartCause) warn(`It reads its source from the beginning, since ${restartCause}.`);
    }
  }

  /** Reads ahead until its turn. A query that its code makes meanwhile waits for that turn. */
  async prefetch(allowance: PrefetchAllowance): Promise<void> {
    const guard = (this.earlyGuard = guardQueries(this.beforeQuery));
    if (await guard.run(() => this.reader.prefetch(allowance))) guard.release();
  }

  /** Writes the unit's rows into a package: all of them, or those up to the next `commitEvery`. On failure, it has stopped writing. */
  async fill(output: PackageOutput, loadId: string): Promise<ResourceWriters> {
    const writers: ResourceWriters = new Map(
      this.resources.map((resource) => [resource, new ResourceWriter(resource, output)]),
    );
    for (const resource of this.resources) {
      resource.loadId = loadId;
      resource.beginTurn();
    }
    const guard = this.uncommitted === undefined ? undefined : guardQueries(this.beforeQuery);
    this.earlyGuard?.release();
    const filling = guard ? guard.run(() => this.writeAll(writers, output)) : this.writeAll(writers, output);
    try {
      await untilAborted(filling, this.stop.signal);
      return writers;
    } catch (error) {
      this.stop.abort(error);
      await Promise.all([withinGrace(filling), this.reader.close()]);
      await Promise.all([...writers.values()].map((writer) => writer.settle()));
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
    this.earlyGuard?.release();
    this.session.signal.removeEventListener('abort', this.follow);
    if (!this.isDone) this.stop.abort();
    await this.reader.close();
    await this.changeLog?.close();
    await withinGrace(this.reading?.listing.close());
    await this.releaseScratch();
  }

  /** For a shard, in place of checkpoints. */
  get delta(): UnitDelta {
    const [{ stateGroups }] = this.resources;
    const resources = this.resources.map(({ incrementalState: progress }) => progress.delta);
    const stateful = this.resources.find((each) => each.stateGroups.flat().some(({ changesState }) => changesState));
    let needsOneReader = stateful && `"${stateful.spec.name}" changes ctx.state`;
    if (stateGroups.length > 1 || !this.hasPlainFiles)
      needsOneReader ??= 'a file has changed, or its tables have come to different points';
    return {
      resources,
      cursors: stateGroups.flat().flatMap((position) => this.call.cursorFor(position)?.delta ?? []),
      needsOneReader,
    };
  }

  /** Adds the shards' portions in order. Gives false if one reading of them all could have picked other rows. */
  absorb(portions: readonly UnitDelta[]): boolean {
    const cursors = this.resources[0].stateGroups.flat().flatMap((position) => this.call.cursorFor(position) ?? []);
    const fits = portions.every(
      (delta) =>
        delta.cursors.every((own, place) => cursors[place]?.absorb(own)) &&
        delta.resources.every((own, place) => this.resources[place]?.incrementalState.absorb(own)),
    );
    if (fits) this.call.saveCursors();
    return fits;
  }

  private readonly beforeQuery = async (destination: string): Promise<void> => {
    if (destination !== this.session.destination.id) return;
    await this.resources[0].awaitTurn();
    if (this.uncommitted === undefined) return;
    throw new PipelineError(
      'QUERY_FAILED',
      `"${this.id.resource}" queries the destination before the resources ahead of it have committed, and would see old rows. ${this.uncommitted}`,
    );
  };

  /** Moves on to the next reading. Nothing is read until the reader is asked for a page. */
  private nextReader(): PageReader {
    const next = this.readings.next();
    if (next.done) {
      this.isDone = true;
      return this.reader;
    }
    const reading = (this.reading = next.value);
    return new PageReader(() => this.unit.read(reading.context, reading.read), this.stop.signal);
  }

  private async releaseScratch(): Promise<void> {
    for (const resource of this.resources) await resource.releaseScratch();
  }

  /** The pages of one reading, until it ends or has filled a piece. */
  private async *readPages(reading: RunningInvocation, writer: ResourceWriter): AsyncGenerator<ParentPage> {
    const { meter } = this.session;
    const { commitEvery = Infinity } = this.unit.resource.options.incremental ?? {};
    const { commitsRounds } = reading.listing;
    while ((writer.rows < commitEvery || commitsRounds) && !this.reader.isDone) {
      const page = await meter.time('sourceSeconds', () => this.reader.next());
      if (commitsRounds && !reading.files.isUsed && !reading.listing.paused) {
        throw new PipelineError(
          'INVALID_OPTION',
          '"commitEvery" needs a "cursor" with a "rowOrder", or a resource that returns filesystem({ incremental: true }).',
        );
      }
      if (page) {
        const accepted = await writer.writePage(page, { call: this.call, reading });
        const offered = performance.now();
        yield accepted;
        meter.backpressureSeconds += (performance.now() - offered) / 1000;
      }
      if (reading.isExhausted) await this.reader.stop();
    }
  }

  /** The pages of one commit. */
  private async *acceptedPages(writer: ResourceWriter): AsyncGenerator<ParentPage> {
    for (let { reading } = this; reading && !this.isDone; { reading } = this) {
      yield* this.readPages(reading, writer);
      if (!this.reader.isDone) return;
      // Files that a cursor left unread are offered again, and the cursor sorts them out.
      if (!reading.isExhausted) await reading.end();
      yield await writer.writeCalls(NO_ROWS.page, [{ call: this.call, count: 0 }]);
      this.hasPlainFiles &&= reading.files.isPlain;
      reading.listing.total.rows += writer.rows;
      this.reader = this.nextReader();
      if (reading.listing.commitsRounds) return;
    }
  }

  private async writeChanges(log: ChangeLogResource, writers: ResourceWriters, output: PackageOutput): Promise<void> {
    const { ChangeLogReader } = await import('../../changes/change-log-reader.js');
    // A change log has no transformers, so this is one resource.
    for (const [resource, writer] of writers) {
      this.changeLog ??= new ChangeLogReader(log, resource);
      this.isDone = await this.changeLog.fill(output, writer, this.commitsAsItReads);
      await writer.finish();
    }
  }

  private async writeAll(writers: ResourceWriters, output: PackageOutput): Promise<void> {
    if (this.unit.changeLog) return this.writeChanges(this.unit.changeLog, writers, output);
    const byName = new Map([...writers].map(([resource, writer]) => [resource.spec.name, { resource, writer }]));
    const named = (name: string): { resource: RunningResource; writer: ResourceWriter } => byName.get(name)!;
    const pages = this.acceptedPages(named(this.id.resource).writer);
    const sink: TransformerSink<ParentPage> = {
      *calls(name, parentPage) {
        const { resource } = named(name);
        for (const input of callInputs(resource.plan, parentPage)) yield new RunningCall(resource, input);
      },
      write: (name, page, origins) => named(name).writer.writeCalls(page, origins),
    };
    if (this.unit.transform) await this.unit.transform(pages, sink, this.stop.signal);
    else while (!(await pages.next()).done);
    for (const [resource, writer] of writers) {
      await writer.finish();
      await resource.rememberFiles();
    }
    this.call.saveCursors();
    if (this.isDone || this.reading?.listing.commitsRounds) await this.releaseScratch();
  }
}
