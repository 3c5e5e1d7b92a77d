// What a transformer's rows know of the rows that they came from.
import type { AcceptedPage } from '@millrace/core';
import type { TableSet, KeyKind, TablePlan } from './table-plan.js';

/** The keys of one row of `plan`, as `keyText` spells them, and those of its ancestors. */
export interface Lineage extends Partial<Record<KeyKind, string>> {
  readonly plan: TablePlan;
  readonly parent: Lineage | undefined;
}

/** Something that happened to a row, which the tables that follow it must repeat. */
export interface RowEvent {
  /**
   * `replaced`: the row or its group loads again, or is deleted. `spared`: it is a bad row under `scd2`, so its stored
   * version stays current.
   */
  readonly type: 'replaced' | 'spared';
  readonly plan: TablePlan;
  readonly kind: KeyKind;
  readonly key: string;
  readonly targets: TableSet;
}

/** An event in its place among the rows of a page. */
export interface PlacedEvent {
  /** The index of the first row that comes after it. */
  readonly before: number;
  readonly event: RowEvent;
}

/** The rows that a resource hands to its transformers. */
export interface ParentPage extends AcceptedPage {
  /** For each row, the tables that it is for. */
  readonly rowTargets: readonly TableSet[];
  /** For each row, its keys and those of its ancestors. */
  readonly lineages: readonly (Lineage | undefined)[];
  /** What has happened to its rows and their ancestors, in order. */
  readonly events: readonly PlacedEvent[];
}

export const NO_ROWS: ParentPage = { page: { kind: 'rows', rows: [] }, rowTargets: [], lineages: [], events: [] };

export function findAncestorKey(lineage: Lineage | undefined, ancestor: TablePlan, kind: KeyKind): string | undefined {
  if (!lineage) return undefined;
  return lineage.plan === ancestor ? lineage[kind] : findAncestorKey(lineage.parent, ancestor, kind);
}
