import { commitsInPieces, rootTableName, splitBudget, type ResourceId, type Unit } from '@millrace/core';
import { CatalogReader } from '../../catalog-reader.js';
import type { Catalog } from '../../catalog.js';
import { UnsortedRowsError } from '../../incremental/cursor.js';
import { listSpecs } from '../../lineage/table-plan.js';
import { newLoadId } from '../../packages/load-id.js';
import type { Manifest } from '../../packages/manifest.js';
import type { SealedPackage } from '../../packages/store.js';
import { toPipelineError } from '../../run/failure.js';
import { withRetries } from '../../run/retry.js';
import { checkAwaited, mustWaitFor } from '../../run/unit-order.js';
import { extractPackage, sealDoubtfulState, type PackageDependencies } from './extract-package.js';
import type { PrefetchAllowance } from './page-reader.js';
import { RunningUnit, type UnitDependencies } from './running-unit.js';

export type ExtractDependencies = UnitDependencies & PackageDependencies;

export const getUnitId = ({ source, resource }: Unit): ResourceId => ({ source, resource: resource.name });

/** Load ids sort by the time at which they were made. */
function newestLoadId(...loads: readonly ({ readonly loadId: string } | undefined)[]): string | undefined {
  const loadIds = loads.flatMap((load) => load?.loadId ?? []);
  return loadIds.sort().at(-1);
}

/**
 * The extract stage. It takes a run's units in order. Only the one whose turn it is writes to disk, and the next few
 * may read ahead into memory.
 */
export class Extractor {
  /** The unit that is being read, or was last. */
  current: Unit | undefined;
  private readonly running = new Map<Unit, RunningUnit>();
  private readonly allowance: PrefetchAllowance;
  private readonly catalogs: CatalogReader;

  constructor(
    /** The units to extract. A worker of a distributed run is given only some of the run's. */
    readonly units: readonly Unit[],
    private readonly services: ExtractDependencies,
    /** The packages that have not loaded yet. The caller appends each new package that it does not load. */
    private readonly pending: readonly SealedPackage[],
    /** Whether the caller loads each package before it asks for the next. It does not under `extract()`. */
    private readonly commitsEachPackage: boolean,
  ) {
    this.allowance = { bytes: splitBudget(services.settings).prefetch };
    this.catalogs = new CatalogReader(services, pending);
  }

  /**
   * Extracts a batch of units that commit together: into one package, or one for each `commitEvery`. The source waits
   * while the caller handles each package.
   */
  async *extractPackages(batch: readonly Unit[]): AsyncGenerator<SealedPackage> {
    this.current = batch[0];
    try {
      const catalog = await this.readCatalog(batch);
      const [first, ...others] = await this.selectUnits(batch, catalog);
      if (!first) return;
      for await (const sealed of this.extractUntilDone([first, ...others], catalog)) {
        this.catalogs.notePackage(sealed.manifest);
        yield sealed;
      }
    } finally {
      await this.close(batch);
    }
  }

  /** Closes the sources that are still open: those that failed to load, or whose turn never came. */
  async close(units: readonly Unit[] = this.units): Promise<void> {
    await Promise.all(units.map(async (unit) => this.running.get(unit)?.close()));
    for (const unit of units) this.running.delete(unit);
  }

  /** Leaves out the units that have committed under the run's `idempotencyKey`. Throws if one awaits a failed unit. */
  private async selectUnits(batch: readonly Unit[], catalog: Catalog): Promise<Unit[]> {
    const { recorder, units } = this.services;
    const selected: Unit[] = [];
    for (const unit of batch) {
      // Empty counts list the unit's resources in the report, even if the unit is skipped.
      const resources = Object.fromEntries(listSpecs(unit).map(({ name }) => [name, {}]));
      recorder.count({ source: unit.source, resources });
      if (!(await this.hasCommitted(unit, catalog))) selected.push(unit);
    }
    for (const unit of selected) checkAwaited(unit, units, (other) => !recorder.hasSucceeded(getUnitId(other)));
    return selected;
  }

  private async *extractUntilDone(
    units: readonly [Unit, ...Unit[]],
    firstCatalog: Catalog,
  ): AsyncGenerator<SealedPackage> {
    const { services, commitsEachPackage } = this;
    const id = getUnitId(units[0]);
    // Ids tell which of two snapshots is newer, so ours must follow that of a machine whose clock is ahead.
    const [lastCommitted] = await this.askDestination(() => services.client.readLoads({ ...id, limit: 1 }));
    const nextLoadId = (): string => newLoadId(newestLoadId(lastCommitted, this.pending.at(-1)));

    let catalog = firstCatalog;
    for (let earlierPackages = 0; ; earlierPackages++) {
      const loadId = nextLoadId();
      const plan = { id, loadId, running: this.startEach(units, catalog), catalog, mayStage: commitsEachPackage };
      let sealed: SealedPackage | undefined;
      try {
        sealed = await services.recorder.timed('extract', id, loadId, () => extractPackage(plan, services));
      } catch (error) {
        const running = this.running.get(units[0]);
        if (error instanceof UnsortedRowsError && earlierPackages > 0 && running)
          yield await sealDoubtfulState(running, nextLoadId(), services);
        throw error;
      }
      if (sealed) {
        yield sealed;
        this.noteEmptiedTables(sealed.manifest, id);
      }
      if (commitsEachPackage) for (const unit of units) await this.running.get(unit)?.afterCommit();
      if (units.every((unit) => this.running.get(unit)?.isDone)) break;
      catalog = await this.readCatalog(units);
    }
    if (this.running.get(units[0])?.checksDeletes) yield* this.extractDeletes(units[0]);
  }

  /** Compares the keys of a unit that has committed its rows. Only then is its `idempotencyKey` recorded. */
  private async *extractDeletes(unit: Unit): AsyncGenerator<SealedPackage> {
    const { services } = this;
    const { carryDeletes } = await import('../../compare/deletes.js');
    yield* carryDeletes(unit, services);
    if (services.options.idempotencyKey === undefined) return;
    const id = getUnitId(unit);
    const [last] = await this.askDestination(() => services.client.readLoads({ ...id, limit: 1 }));
    const catalog = await this.readCatalog([unit]);
    const plan = {
      id,
      loadId: newLoadId(last?.loadId),
      running: this.startEach([], catalog),
      catalog,
      mayStage: false,
    };
    const sealed = await extractPackage(plan, services);
    if (sealed) yield sealed;
  }

  private noteEmptiedTables({ writes }: Manifest, { source, resource }: ResourceId): void {
    for (const { truncate, schema } of writes) {
      if (truncate) this.services.emptied.set(rootTableName(schema).toLowerCase(), `${source}.${resource}`);
    }
  }

  /** Yields each unit when its turn comes, having set the next few to read ahead. */
  private async *startEach(units: readonly Unit[], catalog: Catalog): AsyncGenerator<RunningUnit> {
    for (const unit of units) {
      this.current = unit;
      const running = this.running.get(unit) ?? (await this.start(unit, catalog));
      if (!running.root.incrementalState.hasSealedPackage) running.announceRestarts();
      running.commitsEachPackage = this.commitsEachPackage;
      running.earlyQueryAdvice = this.adviseOnEarlyQueries(unit, units);
      await this.prefetchAfter(unit, catalog);
      yield running;
    }
  }

  /** Gives a unit's `earlyQueryAdvice`, if the units before it will not have committed by its turn. */
  private adviseOnEarlyQueries(unit: Unit, batch: readonly Unit[]): string | undefined {
    if (unit !== batch[0]) return 'Under chunkedLoad: false they commit with it, so run it by itself afterwards.';
    return this.pending.length > 0 ? 'extract() commits nothing, so use run(), or call load() first.' : undefined;
  }

  private async start(unit: Unit, catalog: Catalog): Promise<RunningUnit> {
    const running = await this.askDestination(() => RunningUnit.start(unit, catalog, this.services));
    this.running.set(unit, running);
    return running;
  }

  private async prefetchAfter(current: Unit, catalog: Catalog): Promise<void> {
    const { units } = this;
    const { settings, options } = this.services;
    // A refresh may change a later unit's state.
    if (options.refresh) return;
    const currentIndex = units.indexOf(current);
    const upcoming = units.slice(currentIndex, currentIndex + settings.extractParallelism);
    for (const [index, unit] of upcoming.entries()) {
      if (this.running.has(unit) || !this.mayPrefetch(unit, upcoming.slice(0, index))) continue;
      try {
        if (await this.hasCommitted(unit, catalog)) continue;
        const running = await this.start(unit, catalog);
        void running.prefetch(this.allowance);
      } catch {
        // It will fail again in its own turn, under its own name.
      }
    }
  }

  /** Don't prefetch a resource that uses `commitEvery`, or that depends on what an earlier one is still to store. */
  private mayPrefetch(unit: Unit, uncommitted: readonly Unit[]): boolean {
    return !commitsInPieces(unit) && !uncommitted.some((earlier) => mustWaitFor(unit, earlier, this.services));
  }

  private async hasCommitted(unit: Unit, catalog: Catalog): Promise<boolean> {
    const { idempotencyKey } = this.services.options;
    if (idempotencyKey === undefined) return false;
    return this.askDestination(() => catalog.hasCommitted(getUnitId(unit), idempotencyKey));
  }

  private readCatalog(batch: readonly Unit[]): Promise<Catalog> {
    const next = this.units.findLastIndex((unit) => batch.includes(unit)) + 1;
    const upcoming = this.units.slice(next, next + this.services.settings.extractParallelism - 1);
    const starting = [...batch, ...upcoming.filter((unit) => !this.running.has(unit))];
    return this.askDestination(() => this.catalogs.read(starting));
  }

  /** Retries a read of the destination, and blames the destination, not the source, if it fails. */
  private async askDestination<Result>(read: () => Promise<Result>): Promise<Result> {
    const name = this.current?.resource.name ?? this.services.pipeline;
    try {
      return await withRetries(this.services, name, read);
    } catch (error) {
      throw toPipelineError(error, 'DESTINATION_FAILED');
    }
  }
}
