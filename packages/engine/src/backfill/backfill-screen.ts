// A backfill reads rows that may have loaded before, and remembers none. So it asks the table: a row is not appended
// twice, and does not take the place of a later version of itself.
import { PipelineError } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import type { DestinationDependencies } from '../compare/reread.js';
import { tryToPick } from '../compare/unit-tables.js';
import { rowReader } from '../extract/page-rows.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import { cursorValueReader } from '../extract/screening/cursor-values.js';
import type { PageScreening } from '../extract/screening/page-screening.js';
import type { CursorOrder } from '../incremental/cursor-order.js';
import { toGroupId, type LoadedRows } from '../incremental/loaded-rows.js';
import { toOrderedValue, type OrderedValue } from '../incremental/ordered-value.js';
import type { Position } from '../incremental/position.js';
import { adviseRefresh } from '../incremental/restart.js';
import { fixedTableName } from '../normalize/schema/table-names.js';
import type { SpillArea } from '../spill/spill-area.js';
import { AppendedRows } from './appended-rows.js';
import { findRowKey, MergedRows } from './merged-rows.js';
import { StoredCursors } from './stored-cursors.js';

/** A row is `stored` if it has loaded before, and `outdated` if the table has a version from after the range. */
export type RowVerdict = 'new' | 'stored' | 'outdated';

/** Judges incoming rows by the stored rows of one table. */
export interface TableCheck {
  /** Whether every row is new. Ask once the stored rows are read. */
  readonly isEmpty: boolean;
  readStored(): Promise<void>;
  judge(
    screening: PageScreening,
    indices: readonly number[],
    values: readonly (OrderedValue | undefined)[],
  ): RowVerdict[] | Promise<RowVerdict[]>;
  /** Notes that a new row with this value is to be appended. */
  noteAdded?(value: OrderedValue | undefined): void;
  /** Once all rows have come: says why a row that was taken for new may not be, and what to do. */
  findDoubt?(): string | undefined;
}

/** Screens the rows of one resource or transformer whose cursor has an `endValue`. */
export class BackfillScreen {
  /** By table, in lower case. One with nothing to check has `undefined`. */
  private readonly checks = new Map<string, TableCheck | undefined>();
  /** The positions of the tables in which a row that came again would be twice. */
  private readonly appending: readonly Position[];
  /** The position of the resource's own table. */
  private readonly own: Position | undefined;
  private readonly isScheduled: boolean;
  private readonly rememberedRows = new Map<Position, LoadedRows>();

  private constructor(
    private readonly resource: RunningResource,
    private readonly order: CursorOrder,
    private readonly area: SpillArea,
    private readonly catalog: Catalog,
    private readonly services: DestinationDependencies,
  ) {
    const positions = resource.stateGroups.flat();
    this.appending = positions.filter(({ table, rules }) => table.disposition === 'append' && rules.takesAllRows);
    this.own = positions.find(({ table }) => table === resource.plan);
    this.isScheduled = positions.some(({ hasStoredCursor }) => hasStoredCursor);
  }

  /** Gives `undefined` if all rows may load as they come, and so can keep to the fast paths. */
  static async open(
    resource: RunningResource,
    area: SpillArea,
    catalog: Catalog,
    services: DestinationDependencies,
  ): Promise<BackfillScreen | undefined> {
    const order = resource.stateGroups[0]?.[0]?.order;
    if (!order) return undefined;
    const screen = new BackfillScreen(resource, order, area, catalog, services);
    const obstacle = screen.findObstacle();
    if (obstacle) screen.checkRangeIsNew(obstacle);
    if (obstacle && !screen.mayReadOwnTable) return undefined;
    if (screen.isScheduled) for (const position of screen.appending) position.endBackfillAtSchedule();
    const table = fixedTableName(resource.spec, resource.services);
    if (table === undefined || (await screen.openCheck(table))) return screen;
    const looksAtRows = screen.isScheduled || resource.spec.options.validate !== undefined;
    return looksAtRows && screen.appending.length > 0 ? screen : undefined;
  }

  /** Takes each row away from the tables that must not get it. */
  async screen(screening: PageScreening): Promise<void> {
    const cursorValues = screening.readCursorValues();
    for (const [table, indices] of this.splitByTable(screening)) {
      const check = await this.openCheck(table);
      const places = indices.map((index) => screening.placeAt(index));
      const values = places.map((place) => cursorValues[place]);
      this.checkValidatedCursors(screening, indices, values);
      const verdicts = await check?.judge(screening, indices, values);
      for (const [row, place] of places.entries()) {
        const verdict = verdicts?.[row] ?? 'new';
        this.narrowTargets(screening, place, values[row], verdict);
        const isAdded = verdict === 'new' && (screening.rowTargets[place] ?? 0n) & this.resource.plan.bit;
        if (isAdded) check?.noteAdded?.(values[row]);
      }
    }
    screening.removeUnwanted();
  }

  /** Call it once all rows have come. It throws if one that is about to be appended may be in the table already. */
  checkDoubts(): void {
    const { name } = this.resource.spec;
    for (const check of this.checks.values()) {
      const doubt = check?.findDoubt?.();
      if (doubt)
        throw new PipelineError('INVALID_OPTION', `"${name}" appends, and ${doubt}, or ${adviseRefresh(name)}.`);
    }
  }

  private get mayReadOwnTable(): boolean {
    const { plan } = this.resource;
    const isUpToDate = this.services.client.query !== undefined && !this.catalog.hasPendingPackages;
    return isUpToDate && !plan.isHidden && !plan.isSnapshot;
  }

  /** Says why the resource's table cannot show which rows the appending tables have had, if it cannot. */
  private findObstacle(): string | undefined {
    const { plan } = this.resource;
    if (!this.services.client.query) return 'this run cannot query the destination';
    if (this.catalog.hasPendingPackages) return 'earlier packages have not loaded';
    if (!plan.loadsTable) return `"${plan.name}" loads no table in this run`;
    if (plan.isSnapshot) return `"${plan.name}" replaces its table`;
    return plan.disposition !== 'append' && findRowKey(plan).length === 0 ? `"${plan.name}" has no key` : undefined;
  }

  /** Where the stored rows tell nothing, only a range that no run has read is safe to append. */
  private checkRangeIsNew(obstacle: string): void {
    for (const position of this.appending) position.checkRangeIsNew(obstacle);
  }

  private async openCheck(table: string): Promise<TableCheck | undefined> {
    const name = table.toLowerCase();
    if (!this.checks.has(name)) this.checks.set(name, await this.readTable(table));
    return this.checks.get(name);
  }

  private async readTable(table: string): Promise<TableCheck | undefined> {
    const { resource, order, area } = this;
    const { plan, incrementalState, settings } = resource;
    const stored = await StoredCursors.open(
      table,
      { id: incrementalState.id, plan, order },
      this.catalog,
      this.services,
    );
    if (!stored) return undefined;
    const check =
      plan.disposition === 'append'
        ? new AppendedRows(stored, plan, area, settings)
        : new MergedRows(stored, plan, area, this.appending.length > 0);
    if (!stored.findObstacle()) await check.readStored();
    const obstacle = stored.findObstacle();
    if (obstacle) this.checkRangeIsNew(obstacle);
    return obstacle || check.isEmpty ? undefined : check;
  }

  /** A row for which a `table` function fails is left to the writer, which rejects it. */
  private splitByTable(screening: PageScreening): Map<string, number[]> {
    const { spec } = this.resource;
    const { table = spec.name } = spec.options;
    const rowAt = rowReader(screening.rows.page);
    const indicesByName = new Map<string, number[]>();
    for (const index of screening.places.keys()) {
      const name = typeof table === 'function' ? tryToPick(table, rowAt(index)) : table;
      if (!name) continue;
      if (!indicesByName.has(name)) indicesByName.set(name, []);
      indicesByName.get(name)?.push(index);
    }
    const indicesByTable = new Map<string, number[]>();
    for (const [name, indices] of indicesByName) {
      // Two names may be spellings of one table.
      const stored = this.resource.toTableName(name);
      indicesByTable.set(
        stored,
        [...(indicesByTable.get(stored) ?? []), ...indices].toSorted((a, b) => a - b),
      );
    }
    return indicesByTable;
  }

  /** The table holds what `validate` gives, and the range is about what the source gives. */
  private checkValidatedCursors(
    screening: PageScreening,
    indices: readonly number[],
    values: readonly (OrderedValue | undefined)[],
  ): void {
    if (!this.resource.spec.options.validate) return;
    const readValue = cursorValueReader(screening.rows.page, this.order.path);
    const isChanged = (index: number, row: number): boolean =>
      toGroupId(toOrderedValue(readValue(index))) !== toGroupId(values[row]);
    if (indices.some(isChanged)) this.checkRangeIsNew(`"validate" changes "${this.order.path}"`);
  }

  private narrowTargets(
    screening: PageScreening,
    place: number,
    value: OrderedValue | undefined,
    verdict: RowVerdict,
  ): void {
    const { plan, warn } = this.resource;
    let targets = screening.rowTargets[place] ?? 0n;
    if (verdict === 'outdated') {
      warn('A row of the range was left out, since the table has a later version of it.');
      targets = 0n;
    }
    // A delete marker leaves no row to show that it has loaded.
    const isKnown = verdict === 'stored' || screening.deletedPlaces.has(place);
    const scope = screening.findSpan(place)?.call.cursorScope ?? '';
    const remembering = scope === '' ? this.crossOffRemembered(screening, place, value) : [];
    // The row has loaded and was deleted since, as by an undo. No scheduled run would add it again.
    const wasDeleted = remembering.some(({ table }) => table === plan);
    for (const position of this.appending) {
      const { table } = position;
      if (!(targets & table.bit)) continue;
      if (isKnown && (table === plan || position.hasReadValue(value))) {
        targets &= ~table.bit;
      } else if (this.isScheduled && position.awaitsValue(value, scope)) {
        if (wasDeleted && remembering.includes(position)) continue;
        warn(`"${table.name}" appends, so a row that its cursor has not passed is left to the next scheduled run.`);
        targets &= ~table.bit;
      } else if (this.isScheduled && table !== plan && this.isAheadOfOwnTable(position, value, scope)) {
        position.checkRangeIsNew(`"${plan.name}" has not read as far, and must run without "backfill" first`);
      }
    }
    screening.rowTargets[place] = targets;
  }

  /** Whether a transformer may have had a row that the resource's own table has not come to, and so cannot show. */
  private isAheadOfOwnTable(position: Position, value: OrderedValue | undefined, scope: string): boolean {
    return this.own?.isBehind(value, scope) === true && position.hasReadValue(value);
  }

  /** Gives the positions whose cursors remember a row as loaded. Each remembered row stands for one of the source. */
  private crossOffRemembered(screening: PageScreening, place: number, value: OrderedValue | undefined): Position[] {
    const remembering: Position[] = [];
    let hash: string | undefined;
    for (const position of this.appending) {
      if (!position.awaitsValue(value, '')) continue;
      const rows = this.rememberedRows.get(position) ?? position.openRememberedRows();
      this.rememberedRows.set(position, rows);
      if (!rows.expects(value)) continue;
      hash ??= screening.hashArrivedRow(place);
      if (rows.crossOff(value, hash)) remembering.push(position);
    }
    return remembering;
  }
}
