// A commit that changes a resource's state also stores the way back, in one scope of `_mr_seen`: the state that it
// replaces, and the steps that take back its changes to the other scopes. The next commit overwrites that scope.
import { SeenPager, type Abilities, type SeenChange, type SeenPage, type Unit } from '@millrace/core';
import { UNDO_SCOPE, type SeenEntries, type SeenReversal } from '../incremental/seen.js';
import type { TablePlan } from '../lineage/table-plan.js';

/** This is a stored format. */
export interface EarlierState {
  /** The load that replaced this state. */
  readonly loadId: string;
  /** The load that wrote it, or `null` if the resource had no state. */
  readonly basedOn: string | null;
  readonly state: string;
  /** Whether the load starts anew, and so commits even if another load has changed the state since it was read. */
  readonly isUnchecked: boolean;
  /** Whether the load is a backfill, whose rows no scheduled run reads again. */
  readonly isBackfill: boolean;
}

/** An entry of the scope, which is stored as JSON. The entries may be read in any order. */
export type UndoEntry = SeenReversal | readonly [action: 'state', earlier: EarlierState];

/** Whether a resource's loads may ever be undone. The others are spared the cost of storing the way back. */
export function mayBeUndone(plan: TablePlan, unit: Unit, refresh: boolean, abilities: Abilities): boolean {
  if (unit.changeLog || !abilities.matchesKeySets) return false;
  if (abilities.keepsVersions || !plan.loadsTable) return true;
  return !refresh && plan.ancestry.some(({ disposition }) => disposition === 'append');
}

function* listUndoEntries(earlier: EarlierState, seen: SeenEntries): Generator<UndoEntry> {
  yield ['state', earlier];
  // Taking back a first load clears all entries, and needs no steps.
  if (earlier.basedOn !== null) yield* seen.listReversals();
}

/** Adds the way back to a change of `seen`. An empty change stays empty, unless the state `commitsAnyway`. */
export function withEarlierState(
  { clearsAll, pages }: SeenChange,
  earlier: EarlierState,
  seen: SeenEntries,
  commitsAnyway: boolean,
): SeenChange {
  function* addEntries(): Generator<SeenPage> {
    let last: SeenPage | undefined;
    for (const page of pages) {
      if (last) yield last;
      last = page;
    }
    if (!last && !clearsAll && !commitsAnyway) return;

    // The last page is filled up, so that a small change stays one page.
    const pager = new SeenPager();
    for (const scope of last?.clear ?? []) pager.clear(scope);
    for (const entry of last?.add ?? []) pager.add(entry);
    if (earlier.basedOn !== null) pager.clear(UNDO_SCOPE);
    for (const entry of listUndoEntries(earlier, seen)) {
      if (pager.isFull) {
        seen.area.collectGarbage();
        yield pager.take();
      }
      pager.add([UNDO_SCOPE, JSON.stringify(entry)]);
    }
    yield pager.take();
  }
  return { clearsAll, pages: addEntries() };
}
