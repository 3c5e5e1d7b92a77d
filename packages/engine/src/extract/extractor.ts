import { budgetOf, rootNameOf, type ResourceId, type Unit } from '@millrace/core';
import { Catalog } from '../catalog.js';
import { warnOfLostTables } from '../incremental/emptied-tables.js';
import { newLoadId } from '../packages/load-id.js';
import type { Manifest } from '../packages/manifest.js';
import type { SealedPackage } from '../packages/store.js';
import { specsOf } from '../run/check-units.js';
import { failureOf } from '../run/failure.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import { extractPackage } from './extract-package.js';
import { rootTableName } from './package-output.js';
import type { PrefetchAllowance } from './page-reader.js';
import { RunningUnit } from './running-unit.js';

export const idOf = ({ source, resource }: Unit): ResourceId => ({ source, resource: resource.name });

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
    this.allowance = { bytes: budgetOf(session.settings).prefetch };
  }

  /** Extracts units that commit together: into one package, or one for each `commitEvery`. The source waits while the caller handles each. */
  async *packagesOf(batch: readonly Unit[]): AsyncGenerator<SealedPackage> {
    const { session, units, mayStage } = this;
    this.current = batch[0];
    try {
      let catalog = await this.readCatalog();
      const wanted: Unit[] = [];
      for (const unit of batch) {
        session.recorder.count({
          source: unit.source,
          resources: Object.fromEntries(specsOf(unit).map(({ name }) => [name, {}])),
        });
        if (!(await this.hasCommitted(unit, catalog))) wanted.push(unit);
      }
      if (wanted.length === 0) return;
      for (const unit of wanted) warnOfLostTables(unit, catalog, session);
      const id = idOf(wanted[0]!);
      // Ids tell which of two snapshots is newer, so ours must follow that of a machine whose clock is ahead.
      const [latest] = await this.fromDestination(() => session.client.readLoads({ ...id, limit: 1 }));
      for (;;) {
        const loadId = newLoadId(
          [latest, this.pending.at(-1)]
            .flatMap((load) => load?.loadId ?? [])
            .sort()
            .at(-1),
        );
        const plan = { loadId, running: this.inTurn(wanted, catalog), units, catalog, mayStage };
        const sealed = await session.recorder.timed('extract', id, loadId, () => extractPackage(plan, session));
        if (sealed) yield sealed;
        for (const { truncate, schema } of sealed?.manifest.writes ?? [])
          if (truncate) session.emptied.set(rootNameOf(schema).toLowerCase(), `${id.source}.${id.resource}`);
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
      await this.prefetchAfter(unit, catalog);
      yield running;
    }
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
        if (!(await this.hasCommitted(unit, catalog)))
          void (await this.start(unit, catalog)).reader.prefetch(this.allowance);
      } catch {
        // It will fail again in its own turn, under its own name.
        continue;
      }
    }
  }

  /** Not where checkpoints would save state that is ahead of their rows, or where a reader must know what an earlier unit stores. */
  private mayPrefetch(unit: Unit): boolean {
    const tablesOf = (each: Unit): string[] =>
      specsOf(each).flatMap(({ name, options: { table = name } }) =>
        typeof table === 'string' ? rootTableName(table, this.session).toLowerCase() : [],
      );
    const [own] = tablesOf(unit);
    const waiting = this.units.slice(this.units.indexOf(this.current!), this.units.indexOf(unit));
    return (
      unit.resource.options.incremental?.commitEvery === undefined &&
      !waiting.some((earlier) => tablesOf(earlier).includes(own!))
    );
  }

  private async hasCommitted(unit: Unit, catalog: Catalog): Promise<boolean> {
    const { idempotencyKey } = this.session.options;
    return idempotencyKey !== undefined && this.fromDestination(() => catalog.hasCommitted(idOf(unit), idempotencyKey));
  }

  private readCatalog(): Promise<Catalog> {
    return this.fromDestination(() => Catalog.read(this.session.client, this.pending));
  }

  private fromDestination<Result>(work: () => Promise<Result>): Promise<Result> {
    const name = this.current?.resource.name ?? this.session.pipeline;
    return withRetries(this.session, name, work).catch((error: unknown) =>
      Promise.reject(failureOf(error, 'DESTINATION_FAILED')),
    );
  }
}
