// What a transformer's rows know of the rows that they came from.
import type { AcceptedPage } from '@millrace/core';
import type { Audience, KeyKind, TablePlan } from './table-plan.js';

/** The keys of one row of `plan`, as `keyText` spells them, and those of its ancestors. */
export interface Lineage extends Partial<Record<KeyKind, string>> {
  readonly plan: TablePlan;
  readonly parent: Lineage | undefined;
}

/** Something that happened to a row, which the tables that follow it must repeat. */
export interface RowEvent {
  /** `replaced`: the row or its group loads again, or is deleted. `spared`: it is a bad row, and keeps its version. */
  readonly type: 'replaced' | 'spared';
  readonly plan: TablePlan;
  readonly kind: KeyKind;
  readonly key: string;
  readonly audience: Audience;
}

/** An event in its place among the rows of a page. */
export interface PlacedEvent {
  /** The index of the first row that comes after it. */
  readonly before: number;
  readonly event: RowEvent;
}

/** The rows that a resource hands to its transformers. */
export interface TracedPage extends AcceptedPage {
  /** For each row. */
  readonly audiences: readonly Audience[];
  readonly lineages: readonly (Lineage | undefined)[];
  /** In order. */
  readonly events: readonly PlacedEvent[];
}

export const NO_ROWS: TracedPage = { page: { kind: 'rows', rows: [] }, audiences: [], lineages: [], events: [] };

export function keyOfAncestor(lineage: Lineage | undefined, ancestor: TablePlan, kind: KeyKind): string | undefined {
  return !lineage || lineage.plan === ancestor ? lineage?.[kind] : keyOfAncestor(lineage.parent, ancestor, kind);
}
