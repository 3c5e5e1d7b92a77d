// Reads the way back that `earlier-state.ts` has stored, and makes it into a change of state.
import type { ResourceId, ResourceState, SeenEntry, SeenPage, StateChange } from '@millrace/core';
import { readStoredSeen } from '../catalog.js';
import { askDestination } from '../compare/reread.js';
import { SeenEntries, UNDO_SCOPE } from '../incremental/seen.js';
import { parseState, printState } from '../incremental/state-document.js';
import { openStateChange, packageSeenChange, type SeenFolder } from '../packages/seen-files.js';
import type { Session } from '../run/session.js';
import { TextCounts, TextList } from '../spill/collections.js';
import { SpillArea } from '../spill/spill-area.js';
import { SpillMap } from '../spill/spill-map.js';
import type { EarlierState, UndoEntry } from './earlier-state.js';

const parseUndoEntries = (entries: readonly SeenEntry[]): UndoEntry[] =>
  entries.filter(([scope]) => scope === UNDO_SCOPE).map(([, text]) => JSON.parse(text) as UndoEntry);

/** Gives the state that the current one replaced, if the load that wrote the current one kept it. */
export async function readEarlierState(current: ResourceState, session: Session): Promise<EarlierState | undefined> {
  let found: EarlierState | undefined;
  const take = (entries: readonly SeenEntry[]): void => {
    for (const entry of parseUndoEntries(entries))
      if (entry[0] === 'state' && entry[1].loadId === current.loadId) found = entry[1];
  };
  await askDestination(session, () => readStoredSeen(session.client, current, take));
  return found;
}

/** Reads a resource's seen entries, and takes its last commit's changes back in that copy. */
async function readReversedSeen(id: ResourceId, area: SpillArea, { client }: Session): Promise<SeenEntries> {
  const seen = new SeenEntries(area);
  // Both are by scope. A scope that was emptied is in `former`, even if it had no entries before.
  const former = new SpillMap(area);
  const gained = new SpillMap(area);
  await readStoredSeen(client, id, (add) => {
    area.collectGarbage();
    seen.load({ clear: [], add });
    for (const entry of parseUndoEntries(add)) {
      if (entry[0] === 'clear') former.add(entry[1], []);
      if (entry[0] === 'add') former.add(entry[1], [entry[2]]);
      if (entry[0] === 'remove') gained.add(entry[1], [entry[2]]);
    }
  });
  for (const scope of former.keys()) seen.set(scope, { [Symbol.iterator]: () => former.values(scope) });
  for (const scope of gained.keys()) {
    const unwanted = new TextCounts(area);
    const kept = new TextList(area);
    for (const entry of gained.values(scope)) unwanted.add(entry);
    for (const entry of seen.iterate(scope)) if (!unwanted.take(entry)) kept.push(entry);
    seen.set(scope, kept);
    unwanted.clear();
    kept.clear();
  }
  return seen;
}

function* withoutUndoScope(pages: Iterable<SeenPage>): Generator<SeenPage> {
  yield* pages;
  yield { clear: [UNDO_SCOPE], add: [] };
}

/** Gives the change that brings the earlier state back. A large one goes into files in `target`. */
export async function restoreState(
  current: ResourceState,
  earlier: EarlierState,
  target: SeenFolder,
  session: Session,
): Promise<StateChange> {
  const id = { source: current.source, resource: current.resource };
  if (earlier.basedOn === null) {
    // The empty tables stay listed, so that `millrace drop` finds them.
    const state = printState({ tables: parseState(current).tables, state: {} });
    return { ...id, state, clearSeen: 'all', addSeen: [] };
  }
  const area = new SpillArea(id.resource, session);
  try {
    const seen = await askDestination(session, () => readReversedSeen(id, area, session));
    const packaged = seen.takeChange(false, ({ clearsAll, pages }) =>
      packageSeenChange({ clearsAll, pages: withoutUndoScope(pages) }, target),
    );
    return openStateChange({ ...id, state: earlier.state, ...packaged }, target.folder);
  } finally {
    area.release();
  }
}
