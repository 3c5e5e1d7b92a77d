// The tables of a unit that can be compared, and which of them each row of the source is for.
import type { Unit } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { rowReader } from '../extract/page-rows.js';
import type { PageScreening } from '../extract/screening/page-screening.js';
import { parseState } from '../incremental/state-document.js';
import { planTables, type TablePlan } from '../lineage/table-plan.js';
import { fixedTableName, rootTableName } from '../normalize/schema/table-names.js';
import { ComparedRows, type Depth } from './compared-rows.js';
import type { CompareDependencies } from './reread.js';
import { planKey } from './table-key.js';

export class UnitTables {
  readonly tables: ComparedRows[] = [];
  private readonly plans: readonly TablePlan[];

  private constructor(
    readonly unit: Unit,
    readonly catalog: Catalog,
    private readonly depth: Depth,
    private readonly services: CompareDependencies,
  ) {
    this.plans = planTables(unit).filter((plan) => plan.loadsTable && planKey(plan));
  }

  static async open(unit: Unit, catalog: Catalog, depth: Depth, services: CompareDependencies): Promise<UnitTables> {
    const opened = new UnitTables(unit, catalog, depth, services);
    for (const plan of opened.plans) {
      const fixed = fixedTableName(plan.spec, services);
      const written = parseState(catalog.findState({ source: unit.source, resource: plan.name })).tables;
      for (const name of fixed === undefined ? written : [fixed]) await opened.ensureTable(plan, name);
    }
    return opened;
  }

  /** Gives the table of the unit's own resource, if it has exactly one, whether or not that is being compared. */
  async openRoot(): Promise<ComparedRows | undefined> {
    const [plan] = planTables(this.unit);
    const name = plan && fixedTableName(plan.spec, this.services);
    if (!plan || name === undefined) return undefined;
    return this.tables.find((table) => !table.plan.parent) ?? this.openTable(plan, name);
  }

  /** The tables that are compared by the rows of the unit's resource that they follow. */
  get followers(): ComparedRows[] {
    return this.tables.filter(({ key }) => key.link);
  }

  /** Gives, for each table of a resource, the indices of its rows in a screened page. */
  async splitRows(resource: TablePlan, screening: PageScreening): Promise<Map<ComparedRows, number[]>> {
    const plan = this.plans.find(({ name }) => name === resource.name);
    if (!plan) return new Map();
    const { places, rowTargets } = screening;
    const all = Array.from(places.keys());
    const indices = screening.areAllRowsFor(resource.bit)
      ? all
      : all.filter((index) => rowTargets[places[index]!]! & resource.bit);
    const { table: pickTable } = plan.spec.options;
    if (typeof pickTable !== 'function')
      return new Map(this.tables.filter((table) => table.plan === plan).map((table) => [table, indices]));

    const rowAt = rowReader(screening.rows.page);
    const indicesByName = new Map<string, number[]>();
    for (const index of indices) {
      const name = tryToPick(pickTable, rowAt(index));
      if (!name) screening.reject(index, `The "table" function gave no table's name.`);
      else if (indicesByName.has(name)) indicesByName.get(name)?.push(index);
      else indicesByName.set(name, [index]);
    }
    const split = new Map<ComparedRows, number[]>();
    for (const [name, own] of indicesByName) {
      const table = await this.ensureTable(plan, rootTableName(name, this.services));
      // Two names may be spellings of one table.
      split.set(
        table,
        [...(split.get(table) ?? []), ...own].toSorted((a, b) => a - b),
      );
    }
    return split;
  }

  private async ensureTable(plan: TablePlan, name: string): Promise<ComparedRows> {
    const known = this.tables.find((table) => table.plan === plan && table.name.toLowerCase() === name.toLowerCase());
    if (known) return known;
    const table = await this.openTable(plan, name);
    this.tables.push(table);
    return table;
  }

  private openTable(plan: TablePlan, name: string): Promise<ComparedRows> {
    const key = planKey(plan);
    if (!key) throw new Error(`"${plan.name}" has no key to compare its rows by.`);
    const id = { source: this.unit.source, resource: plan.name };
    return ComparedRows.open({ name, id, plan, key, depth: this.depth }, this.catalog, this.services);
  }
}

export function tryToPick(pickTable: (row: unknown) => string, row: unknown): string | undefined {
  try {
    const name: unknown = pickTable(row);
    return typeof name === 'string' ? name : undefined;
  } catch {
    return undefined;
  }
}
