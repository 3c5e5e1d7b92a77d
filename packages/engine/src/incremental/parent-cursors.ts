// A transformer has a cursor for each row of its parent. They are in `_mr_seen`, so that a commit writes only those that
// have moved.
import { parseJson } from '@millrace/core';
import type { CursorState } from './cursor.js';
import { SEEN_PREFIX, type SeenEntries, type SeenSection } from './seen.js';
import { printStateJson, type StateDocument, type StoredCursor, type StoredPosition } from './state-document.js';

export const parseCursorState = (entry: string | undefined): CursorState =>
  entry === undefined ? {} : (parseJson(entry) as CursorState);

export function readCursorState(cursor: StoredCursor | undefined, scope: string): CursorState {
  return { last: cursor?.values[scope], ...cursor?.extras?.[scope] };
}

/** One table's cursors in the rows of one transformer, by the key of the parent row. */
export class ParentCursors {
  /** Whether this run has saved a cursor, and one that had no value before. */
  hasSaved = false;
  hasNew = false;

  constructor(private readonly seen: SeenSection) {}

  get(scope: string): CursorState {
    return parseCursorState(this.seen.get(scope)[0]);
  }

  save(scope: string, state: CursorState): void {
    const { last } = this.get(scope);
    // The parent's key is stored too, so it must not hold a secret either.
    printStateJson({ scope });
    this.hasSaved = true;
    this.hasNew ||= last === undefined;
    this.seen.set(scope, [printStateJson({ ...state, last: state.last ?? last })]);
  }
}

function movePosition(position: StoredPosition, prefix: string, seen: SeenEntries): StoredPosition {
  const { cursor } = position;
  const scopes = Object.keys({ ...cursor?.values, ...cursor?.extras });
  // The cursor of a unit's resource has only the empty scope, and stays in the state.
  if (!cursor || scopes.every((scope) => scope === '')) return position;
  for (const scope of scopes) {
    const name = prefix + SEEN_PREFIX.parentCursor + scope;
    if (scope !== '') seen.load({ clear: [name], add: [[name, printStateJson(readCursorState(cursor, scope))]] });
  }
  seen.noteUpgraded();
  return { ...position, cursor: { ...cursor, values: keepOwn(cursor.values) ?? {}, extras: keepOwn(cursor.extras) } };
}

const keepOwn = <Value>(byScope: Readonly<Record<string, Value>> | undefined): Record<string, Value> | undefined =>
  byScope?.[''] === undefined ? undefined : { '': byScope[''] };

/** Earlier states list the cursors themselves. This moves them to `seen`, and gives the state without them. */
export function moveParentCursors<Document extends StateDocument>(document: Document, seen: SeenEntries): Document {
  const ancestors = Object.entries(document.ancestors ?? {}).map(
    ([name, position]) => [name, movePosition(position, SEEN_PREFIX.ancestor(name), seen)] as const,
  );
  return {
    ...document,
    ...movePosition(document, '', seen),
    ancestors: document.ancestors && Object.fromEntries(ancestors),
  };
}
