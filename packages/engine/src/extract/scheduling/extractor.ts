import { commitsInPieces, splitBudget, rootTableName, type ResourceId, type Unit } from '@millrace/core';
import { Catalog } from '../../catalog.js';
import { UnsortedRowsError } from '../../incremental/cursor.js';
import { listSpecs } from '../../lineage/table-plan.js';
import { newLoadId } from '../../packages/load-id.js';
import type { Manifest } from '../../packages/manifest.js';
import type { SealedPackage } from '../../packages/store.js';
import { toPipelineError } from '../../run/failure.js';
import { withRetries } from '../../run/retry.js';
import type { Session } from '../../run/session.js';
import { checkAwaited, mustWaitFor } from '../../run/unit-order.js';
import { extractPackage, sealDoubt } from './extract-package.js';
import type { PrefetchAllowance } from './page-reader.js';
import { RunningUnit } from './running-unit.js';

export const getUnitId = ({ source, resource }: Unit): ResourceId => ({ source, resource: resource.name });

/** Takes a run's units in order. Only the one whose turn it is writes to disk; the next few may read ahead into memory. */
export class Extractor {
  /** The unit that is being read, or was last. */
  current: Unit | undefined;
  private readonly running = new Map<Unit, RunningUnit>();
  private readonly allowance: PrefetchAllowance;

  constructor(
    readonly units: readonly Unit[],
    private readonly session: Session,
    /** The packages that have not loaded yet. The caller adds those that it leaves so. */
    private readonly pending: readonly Manifest[],
    private readonly mayStage: boolean,
  ) {
    this.allowance = { bytes: splitBudget(session.settings).prefetch };
  }

  /** Extracts units that commit together: into one package, or one for each `commitEvery`. The source waits while the caller handles each. */
  async *extractPackages(batch: readonly Unit[]): AsyncGenerator<SealedPackage> {
    const { session, mayStage } = this;
    this.current = batch[0];
    try {
      let catalog = await this.readCatalog();
      const wanted: Unit[] = [];
      for (const unit of batch) {
        session.recorder.count({
          source: unit.source,
          resources: Object.fromEntries(listSpecs(unit).map(({ name }) => [name, {}])),
        });
        if (!(await this.hasCommitted(unit, catalog))) wanted.push(unit);
      }
      if (wanted.length === 0) return;
      for (const unit of wanted)
        checkAwaited(unit, session.units, (other) => !session.recorder.hasSucceeded(getUnitId(other)));
      const id = getUnitId(wanted[0]!);
      // Ids tell which of two snapshots is newer, so ours must follow that of a machine whose clock is ahead.
      const [latest] = await this.fromDestination(() => session.client.readLoads({ ...id, limit: 1 }));
      const nextLoadId = (): string =>
        newLoadId(
          [latest, this.pending.at(-1)]
            .flatMap((load) => load?.loadId ?? [])
            .sort()
            .at(-1),
        );
      for (let pieces = 0; ; pieces++) {
        const loadId = nextLoadId();
        const plan = { loadId, running: this.inTurn(wanted, catalog), catalog, mayStage };
        let sealed: SealedPackage | undefined;
        try {
          sealed = await session.recorder.timed('extract', id, loadId, () => extractPackage(plan, session));
        } catch (error) {
          const running = this.running.get(wanted[0]!);
          if (error instanceof UnsortedRowsError && pieces > 0 && running)
            yield await sealDoubt(running, nextLoadId(), session);
          throw error;
        }
        if (sealed) yield sealed;
        for (const unit of mayStage ? wanted : []) await this.running.get(unit)?.afterCommit();
        for (const { truncate, schema } of sealed?.manifest.writes ?? [])
          if (truncate) session.emptied.set(rootTableName(schema).toLowerCase(), `${id.source}.${id.resource}`);
        if (wanted.every((unit) => this.running.get(unit)!.isDone)) return;
        catalog = await this.readCatalog();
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

  private async *inTurn(units: readonly Unit[], catalog: Catalog): AsyncGenerator<RunningUnit> {
    for (const unit of units) {
      this.current = unit;
      const running = this.running.get(unit) ?? (await this.start(unit, catalog));
      if (!running.resources[0].incrementalState.hasCheckpointed) running.announceRestarts();
      running.commitsAsItReads = this.mayStage;
      running.uncommitted = this.uncommittedBefore(unit, units);
      await this.prefetchAfter(unit, catalog);
      yield running;
    }
  }

  private uncommittedBefore(unit: Unit, batch: readonly Unit[]): string | undefined {
    if (unit !== batch[0]) return 'Under chunkedLoad: false they commit with it, so run it by itself afterwards.';
    return this.pending.length > 0 ? 'extract() commits nothing, so use run(), or call load() first.' : undefined;
  }

  private async start(unit: Unit, catalog: Catalog): Promise<RunningUnit> {
    const running = await this.fromDestination(() => RunningUnit.start(unit, catalog, this.session));
    this.running.set(unit, running);
    return running;
  }

  private async prefetchAfter(current: Unit, catalog: Catalog): Promise<void> {
    const { settings, options } = this.session;
    // A refresh may change a later unit's state.
    if (options.refresh) return;
    const place = this.units.indexOf(current);
    for (const unit of this.units.slice(place + 1, place + settings.extractParallelism)) {
      if (this.running.has(unit) || !this.mayPrefetch(unit)) continue;
      try {
        if (!(await this.hasCommitted(unit, catalog))) void (await this.start(unit, catalog)).prefetch(this.allowance);
      } catch {
        // It will fail again in its own turn, under its own name.
        continue;
      }
    }
  }

  /** Don't prefetch a resource that uses `commitEvery`, or that depends on what an earlier one is still to store. */
  private mayPrefetch(unit: Unit): boolean {
    const waiting = this.units.slice(this.units.indexOf(this.current!), this.units.indexOf(unit));
    return !commitsInPieces(unit) && !waiting.some((earlier) => mustWaitFor(unit, earlier, this.session));
  }

  private async hasCommitted(unit: Unit, catalog: Catalog): Promise<boolean> {
    const { idempotencyKey } = this.session.options;
    return (
      idempotencyKey !== undefined && this.fromDestination(() => catalog.hasCommitted(getUnitId(unit), idempotencyKey))
    );
  }

  private readCatalog(): Promise<Catalog> {
    return this.fromDestination(() => Catalog.read(this.session.pipeline, this.session.client, this.pending));
  }

  private fromDestination<Result>(work: () => Promise<Result>): Promise<Result> {
    const name = this.current?.resource.name ?? this.session.pipeline;
    return withRetries(this.session, name, work).catch((error: unknown) =>
      Promise.reject(toPipelineError(error, 'DESTINATION_FAILED')),
    );
  }
}
