// `run(source, { backfill })`: gives the range to the first cursor on each path through a unit, and leaves the other
// tables out.
import {
  PipelineError,
  type BackfillRange,
  type CursorValue,
  type ResourceId,
  type ResourceSpec,
  type Unit,
} from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { changeSpecs, leaveOut } from '../compare/mending.js';
import { readCatalog } from '../compare/reread.js';
import { compare, toOrderedValue, type OrderedValue } from '../incremental/ordered-value.js';
import { parseState, type StateDocument } from '../incremental/state-document.js';
import { planTables, type TablePlan } from '../lineage/table-plan.js';
import { describeValue } from '../normalize/values/plain-values.js';
import type { Session } from '../run/session.js';

/** A table that the range does not apply to. */
interface SkippedTable extends ResourceId {
  readonly reason: string;
  /** Whether the run's `resources` name it. */
  readonly isNamed: boolean;
}

const refuse = (message: string): PipelineError => new PipelineError('INVALID_OPTION', message);

/** The resource whose cursor picks a table's rows first. */
const findCursorOwner = ({ ancestry }: TablePlan): TablePlan | undefined =>
  ancestry.findLast(({ hasCursor }) => hasCursor);

/** The user's code gets a bound in the type that its cursor has, although a command line gives only text. */
function spellLike(bound: CursorValue, example: OrderedValue | undefined): CursorValue {
  const ordered = toOrderedValue(bound);
  if (!example || ordered?.kind !== 'number') return bound;
  if (typeof example.value === 'string') return String(ordered.value);
  return toOrderedValue(ordered.key)?.value ?? bound;
}

class UnitBackfill {
  private readonly plans: readonly TablePlan[];

  constructor(
    private readonly unit: Unit,
    private readonly range: BackfillRange,
    private readonly catalog: Catalog,
  ) {
    this.plans = planTables(unit);
  }

  listSkipped(): SkippedTable[] {
    return this.plans.flatMap((plan) => {
      const reason = plan.loadsTable ? this.findReasonToSkip(plan) : undefined;
      const isNamed = plan.spec.options.selected === true;
      return reason ? { source: this.unit.source, resource: plan.name, reason, isNamed } : [];
    });
  }

  /** The transformers that have rows, and that the run's `resources` leave out. */
  listAbsentTransformers(): string[] {
    const leftOut = this.unit.transformers.filter(({ isLeftOut }) => isLeftOut).map(({ name }) => name);
    return [...leftOut, ...(this.unit.idleTransformers ?? [])].filter((name) => {
      const { tables, ancestors = {} } = this.readState(name);
      return tables.length > 0 && Object.values(ancestors).some(({ cursor }) => cursor);
    });
  }

  /** Gives `undefined` if no table is left. Throws if the range would leave one wrong. */
  toUnit(): Unit | undefined {
    const tables = this.plans.filter((plan) => plan.loadsTable && !this.findReasonToSkip(plan));
    if (tables.length === 0) return undefined;
    const owners = new Set(tables.flatMap((plan) => findCursorOwner(plan) ?? []));
    for (const owner of owners) this.checkRange(owner);
    this.checkAbsentTransformers(tables);
    const hasAppendingTable = tables.some(({ disposition }) => disposition === 'append');
    return changeSpecs(this.unit, (spec) => {
      const own = tables.some((plan) => plan.spec === spec) ? spec : leaveOut(spec);
      const owner = [...owners].find((plan) => plan.spec === spec);
      if (owner) return this.withRange(own, owner, hasAppendingTable);
      const isAboveOwner = [...owners].some(({ ancestry }) => ancestry.some((plan) => plan.spec === spec));
      return isAboveOwner ? { ...own, options: { ...own.options, incremental: undefined }, backfill: {} } : own;
    });
  }

  private readState(resource: string): StateDocument {
    return parseState(this.catalog.findState({ source: this.unit.source, resource }));
  }

  private findReasonToSkip(plan: TablePlan): string | undefined {
    if (this.unit.changeLog) return 'It reads a change log, which has no range. Use verify() with repair: true.';
    const owner = findCursorOwner(plan);
    if (!owner) return 'It has no cursor. Run it without "backfill", or with refresh: true.';
    if (plan.isSnapshot || owner.isSnapshot)
      return 'Each of its runs replaces all its rows, so a range would delete the others. Run it without "backfill".';
    const example = this.findExample(owner);
    const bound = toOrderedValue(spellLike(this.range.from, example));
    if (!example || !bound || !Number.isNaN(compare(example, bound))) return undefined;
    return (
      `The cursor "${owner.spec.options.incremental?.cursor}" has values such as ${describeValue(example.value)}, ` +
      `which cannot be compared with ${describeValue(toOrderedValue(this.range.from)?.value)}.`
    );
  }

  /** A value that the cursor has had, or is to start from. */
  private findExample(owner: TablePlan): OrderedValue | undefined {
    const cursors = owner.tables.map((table) => {
      const state = this.readState(table.name);
      return table === owner ? state.cursor : state.ancestors?.[owner.name]?.cursor;
    });
    const stored = cursors.map((cursor) => cursor?.values['']).find((value) => value !== undefined);
    return toOrderedValue(stored ?? owner.spec.options.incremental?.initialValue);
  }

  private checkRange(owner: TablePlan): void {
    const { direction = 'asc', cursor } = owner.spec.options.incremental ?? {};
    const [from, to] = [toOrderedValue(this.range.from), toOrderedValue(this.range.to)];
    const sign = direction === 'asc' ? 1 : -1;
    if (!from || !to || !(compare(from, to) * sign < 0)) {
      const side = direction === 'asc' ? 'above it' : `below it, since the cursor "${cursor}" moves down`;
      throw refuse(`run(), backfill: "to" must be of the same kind as "from", and ${side}. "to" is exclusive.`);
    }
    const columns = Object.values(owner.spec.options.columns ?? {});
    const forgetsDeletes = columns.some((column) => column?.hardDelete) && !columns.some((column) => column?.dedupSort);
    const last = toOrderedValue(this.readState(owner.name).cursor?.values['']);
    if (!forgetsDeletes || !last || compare(last, to) * sign < 0) return;
    throw refuse(
      `"${owner.name}" has a "hardDelete" column, so a backfill could bring back a row that a marker after its range ` +
        `has deleted. Give a "to" past ${describeValue(last.value)}, where the cursor is.`,
    );
  }

  /** An appending transformer is called only for the rows that its parent's table lacks, so it has this one chance. */
  private checkAbsentTransformers(tables: readonly TablePlan[]): void {
    const appending = this.listAbsentTransformers().find((name) => {
      const { writing, ancestors = {} } = this.readState(name);
      return writing?.disposition === 'append' && tables.some((table) => ancestors[table.name]?.cursor);
    });
    if (appending === undefined) return;
    throw refuse(
      `"${appending}" appends, and would never get the rows that this backfill adds to its parent. ` +
        'Add it to "resources".',
    );
  }

  private withRange(spec: ResourceSpec, owner: TablePlan, hasAppendingTable: boolean): ResourceSpec {
    const declared = spec.options.incremental;
    const example = this.findExample(owner);
    const incremental = {
      ...declared,
      initialValue: spellLike(this.range.from, example),
      endValue: spellLike(this.range.to, example),
      // A null lies in no range.
      onNull: declared?.onNull === 'include' ? ('exclude' as const) : declared?.onNull,
      // Only the end of the reading shows whether appended rows were new, so none may commit before.
      commitEvery: hasAppendingTable ? undefined : declared?.commitEvery,
    };
    return { ...spec, options: { ...spec.options, incremental }, backfill: { initialValue: declared?.initialValue } };
  }
}

/** Gives the units that read the range. It throws before anything has changed if one of them must not. */
export async function planBackfill(range: BackfillRange, session: Session): Promise<Unit[]> {
  const { recorder } = session;
  const catalog = await readCatalog(session);
  const units: Unit[] = [];
  const skipped: SkippedTable[] = [];
  for (const unit of session.units) {
    // A unit that cannot be read is to report why.
    if (unit.failure) {
      units.push(unit);
      continue;
    }
    const backfill = new UnitBackfill(unit, range, catalog);
    skipped.push(...backfill.listSkipped());
    const planned = backfill.toUnit();
    if (!planned) continue;
    units.push(planned);
    for (const name of backfill.listAbsentTransformers())
      recorder.warn(
        name,
        'It is not in "resources", and no scheduled run will read this range for it. Backfill it too.',
      );
  }
  const refused = units.length === 0 ? skipped[0] : skipped.find(({ isNamed }) => isNamed);
  if (refused) throw refuse(`"${recorder.label(refused)}" cannot be backfilled. ${refused.reason}`);
  for (const table of skipped) {
    recorder.count({ source: table.source, resources: { [table.resource]: {} } });
    recorder.warn(recorder.label(table), `The backfill leaves it out. ${table.reason}`);
  }
  return units;
}
