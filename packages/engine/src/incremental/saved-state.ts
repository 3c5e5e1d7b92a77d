// Reads what a table's earlier runs have left, in today's format.
import { rootTableName, type ResourceId } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import type { TablePlan } from '../lineage/table-plan.js';
import type { SpillArea } from '../spill/spill-area.js';
import { moveParentCursors } from './parent-cursors.js';
import { SEEN_PREFIX, SeenEntries } from './seen.js';
import {
  hasPosition,
  parseState,
  isIncrementalState,
  STATE_FORMAT_VERSION,
  type StateDocument,
  type StoredPosition,
  type StoredWriteConfig,
} from './state-document.js';
import { doubtAbout, upgradePosition } from './version-one.js';

export interface SavedState {
  readonly document: ReturnType<typeof parseState>;
  readonly seen: SeenEntries;
  /** Whether it was stored in format version 1. */
  readonly isUpgraded: boolean;
}

/** Whether `_mr_seen` may have entries for a resource. Asking costs a query. */
function mayHaveSeen({ spec, ancestry }: TablePlan, document: StateDocument): boolean {
  const sorts = ancestry.some((each) => Object.values(each.spec.options.columns ?? {}).some((one) => one?.dedupSort));
  const quarantines = [spec.options.onBadRow, spec.options.onBadFile].includes('quarantine');
  const hasParentCursors = ancestry.some(({ parent, hasCursor }) => parent && hasCursor);
  return isIncrementalState(document) || sorts || quarantines || hasParentCursors;
}

/** Version 1 did not say how rows were written, so the options of today are taken to have held then. */
function assumedWriting(
  plan: TablePlan,
  { tables }: StateDocument,
  now: StoredWriteConfig,
  catalog: Catalog,
): StoredWriteConfig {
  const schema = now.table === undefined ? undefined : catalog.findSchema(now.table);
  const wroteIt = schema ? tables.includes(rootTableName(schema)) : tables.some((name) => name === now.table);
  return {
    ...now,
    table: now.table === undefined || wroteIt ? now.table : (tables[0] ?? ''),
    disposition: plan.spec.follows ? 'append' : now.disposition,
    links: undefined,
  };
}

export async function readSavedState(
  plan: TablePlan,
  id: ResourceId,
  writing: StoredWriteConfig,
  catalog: Catalog,
  nowMs: number,
  area: SpillArea,
): Promise<SavedState> {
  const stored = catalog.findState(id);
  const document = parseState(stored);
  const seen = new SeenEntries(area);
  if (stored && mayHaveSeen(plan, document)) await catalog.readSeen(id, (page) => seen.load(page));
  if (!plan.bit) return { document, seen, isUpgraded: false };
  if (document.formatVersion === STATE_FORMAT_VERSION)
    return { document: moveParentCursors(document, seen), seen, isUpgraded: false };

  let doubt = doubtAbout(document.cursor, plan.spec.options, nowMs);
  const own = upgradePosition(document, (scope) => seen.has(scope), plan.spec.options);
  const ancestors: Record<string, StoredPosition> = {};
  for (const { name, spec } of plan.ancestry.slice(1)) {
    const ancestorId = { source: id.source, resource: name };
    const theirs = parseState(catalog.findState(ancestorId));
    if (!hasPosition(theirs)) continue;
    if (theirs.formatVersion === STATE_FORMAT_VERSION) {
      doubt ??= `"${name}" has run without it since an earlier version of Millrace loaded both`;
      continue;
    }
    const prefix = SEEN_PREFIX.ancestor(name);
    await catalog.readSeen(ancestorId, ({ clear, add }) =>
      seen.load({
        clear: clear.map((scope) => prefix + scope),
        add: add.map(([scope, hash]) => [prefix + scope, hash]),
      }),
    );
    doubt ??= doubtAbout(theirs.cursor, spec.options, nowMs);
    ancestors[name] = upgradePosition(theirs, (scope) => seen.has(prefix + scope), spec.options);
  }
  seen.noteUpgraded();
  const upgraded = { ...document, ...own, ancestors, doubt, writing: assumedWriting(plan, document, writing, catalog) };
  return { document: moveParentCursors(upgraded, seen), seen, isUpgraded: true };
}
