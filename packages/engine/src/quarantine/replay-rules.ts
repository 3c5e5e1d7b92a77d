// Which resources can take their quarantined rows late, and which of their rows a later run would add a second time.
import type { Unit } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import type { CompareDependencies } from '../compare/reread.js';
import { IncrementalState } from '../incremental/incremental-state.js';
import type { OrderedValue } from '../incremental/ordered-value.js';
import type { Position } from '../incremental/position.js';
import { adviseRefresh } from '../incremental/restart.js';
import { planTables, type TablePlan } from '../lineage/table-plan.js';
import type { SpillArea } from '../spill/spill-area.js';

export const adviseRereading = (name: string): string =>
  `Mend the source or your code, and backfill it or ${adviseRefresh(name)}. Then clear its quarantine.`;

export const hasDeleteMarker = ({ spec }: TablePlan): boolean =>
  Object.values(spec.options.columns ?? {}).some((column) => column?.hardDelete);

/** Whether the rows of one call could be taken for a whole group that other parent rows add to. */
function sharesGroups(transformer: TablePlan, root: TablePlan): boolean {
  if (!transformer.hasGroups || transformer.key('mergeKey').length === 0) return false;
  return !transformer.isReplacedByParent || root.key('primaryKey').length === 0;
}

/** Says why no row of the unit's resource can be replayed, if its options show that. */
export function findObstacle(unit: Unit, root: TablePlan, catalog: Catalog): string | undefined {
  const { name, spec, disposition } = root;
  const advice = adviseRereading(name);
  if (unit.changeLog) return 'It reads a change log. Mend the rows in the source, or use verify() with repair: true.';
  if (root.isSnapshot) return 'Each run takes the place of all its rows. Mend the source or your code, and run it.';
  if (disposition === 'scd2') return `A late row has no place in its history. ${advice}`;
  if (!root.loadsTable || root.routesRows) return `It has no table of its own, or several. ${advice}`;
  if (spec.options.validate && spec.options.mask && Object.keys(spec.options.mask).length > 0)
    return `Its "validate" needs the clear values, and the quarantine has only masked ones. ${advice}`;
  if (root.key('primaryKey').length === 0 && hasDeleteMarker(root))
    return `It has a "hardDelete" column and no "primaryKey". ${advice}`;
  const sharing = root.tables.find((table) => table !== root && sharesGroups(table, root));
  if (sharing) return `"${sharing.name}" would replace its "mergeKey" groups with only a part of them. ${advice}`;
  if (!catalog.findState({ source: unit.source, resource: name }))
    return 'It has not loaded, or was dropped, so its next run reads all its rows. Run it, and clear its quarantine.';
  return undefined;
}

/** Where the tables of a unit that append have come in the rows of their ancestors. */
export class AppendingPositions {
  private constructor(private readonly positions: readonly Position[]) {}

  static async read(
    unit: Unit,
    catalog: Catalog,
    area: SpillArea,
    services: CompareDependencies,
  ): Promise<AppendingPositions> {
    const positions: Position[] = [];
    for (const plan of planTables(unit).filter(({ disposition }) => disposition === 'append'))
      positions.push(...(await IncrementalState.read(plan, unit, catalog, services, Date.now(), area)).positions);
    return new AppendingPositions(positions);
  }

  /** The positions that go by nothing but the incremental files of the unit's resource. */
  get inFiles(): Position[] {
    return this.positions.filter(
      ({ owner, order, files, hasState }) => !owner.parent && !order && files.hasAny && !hasState,
    );
  }

  /** Only the cursor or the files of the unit's resource show which rows a later run will read. */
  findObstacle(): string | undefined {
    const { inFiles } = this;
    const unclear = this.positions
      .filter((position) => !inFiles.includes(position))
      .find(({ owner, order, resumes }) =>
        owner.parent ? (order ?? resumes) : !order && (resumes || inFiles.length > 0),
      );
    if (!unclear) return undefined;
    const { table, owner } = unclear;
    return (
      `"${table.name}" appends, and nothing shows whether "${owner.name}" has read a row again or is going to. ` +
      `Mend the source or your code, and ${adviseRefresh(table.name)}. Then clear the quarantine.`
    );
  }

  get hasCursor(): boolean {
    return this.positions.some(({ order }) => order);
  }

  /** Gives a function that tells whether a later run is going to read the rows with a cursor's value. */
  createRereadTest(): (value: OrderedValue | undefined) => boolean {
    const starts = this.positions.flatMap((position) =>
      position.order ? { order: position.order, start: position.openCursor('')?.start } : [],
    );
    return (value) => starts.some(({ order, start }) => !value || !start || !(order.compare(value, start) < 0));
  }
}
