// A position says which rows a table has. These are the cases in which it no longer does, and what a run does then.
import { PipelineError, type ResourceId } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { GROUPS_NOTE } from '../lineage/parent-groups.js';
import { matchesRows, type TablePlan } from '../lineage/table-plan.js';
import { CATALOG_NOTE } from '../migrations/catalog-record.js';
import { quoteArgument } from '../shell-argument.js';
import { isIncrementalState, type StateDocument, type StoredWriteConfig } from './state-document.js';
import type { MaskDecision } from '../masking/resource-masks.js';
import type { SavedState } from './saved-state.js';

export interface StartDecision {
  /** Why the table reads its source from the beginning, though it had a position. */
  readonly restartCause?: string;
  /** The root tables that no longer have the resource's rows. */
  readonly lostTables: readonly string[];
  /** The root tables that were dropped while their nested tables were not. */
  readonly orphanedTables: readonly string[];
  /** Whether the tables that it is about to write have rows of its own. */
  readonly hasRows: boolean;
  readonly masking?: MaskDecision;
}

export function adviseRefresh(...names: string[]): string {
  const quoted = names.map((name) => `'${name}'`);
  return `load it anew with resources: [${quoted.join(', ')}] and refresh: true (millrace run --only ${names.map(quoteArgument).join(' ')} --refresh)`;
}

function describeConfigChange(
  plan: TablePlan,
  before: StoredWriteConfig,
  now: StoredWriteConfig,
  hasRows: boolean,
): string | undefined {
  if (now.table !== undefined && now.table !== before.table && (before.table !== undefined || !hasRows))
    return `its table is now "${now.table}"`;
  if (!matchesRows(now.disposition)) return undefined;
  if (now.table !== before.table)
    return now.table ? `its table is now "${now.table}"` : 'a function now picks its tables';
  if (now.disposition !== before.disposition) return `its writeDisposition is now '${now.disposition}'`;
  if (now.keys !== before.keys) return 'its keys or markers have changed';
  return plan.isReplacedByParent && now.links !== before.links
    ? 'its rows are not yet linked to their parents'
    : undefined;
}

/** A migration may rename a cursor's column. A table that merges then starts again, and keeps its rows. */
function describeNewCursor({ spec, disposition }: TablePlan, { cursor, notes }: StateDocument): string | undefined {
  const path = spec.options.incremental?.cursor;
  const isNew = cursor !== undefined && path !== undefined && path !== cursor.path;
  return isNew && matchesRows(disposition) && notes?.[CATALOG_NOTE] ? `its cursor is now "${path}"` : undefined;
}

/** Refuses to let a transformer follow its parent while it has rows that could not. */
function checkFollowing(plan: TablePlan, { document, isUpgraded }: SavedState, now: StoredWriteConfig): void {
  const { writing: before } = document;
  const { name, parent, spec } = plan;
  if (!spec.follows || !before || before.disposition === 'replace' || now.disposition === 'append') return;
  const isUnlinked = before.hasUnlinkedRows || before.links !== now.links;
  if (!(plan.isReplacedByParent ? isUnlinked : isUpgraded)) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `Transformer "${name}" states no writeDisposition, so its rows follow those of "${parent?.name}". ` +
      'But it has stored rows that do not say which parent row they came from. ' +
      `To keep them and add to them, give it writeDisposition: 'append'. Otherwise ${adviseRefresh(name)}.`,
  );
}

/** The paths of the parent's primary key, by which rows were linked. */
function findParentKey({ links = '[]' }: StoredWriteConfig): string | undefined {
  const parsed = JSON.parse(links) as [column: string, paths: string[]][];
  return parsed.find(([column]) => column === '_mr_parent_key')?.[1].join();
}

/** Refuses a new key of the parent above groups that go with their parent row. Reading again would miss empty ones. */
function checkGroups(plan: TablePlan, { document }: SavedState, now: StoredWriteConfig): void {
  const { writing: before, notes } = document;
  if (plan.spec.follows || plan.disposition !== 'merge' || before?.disposition !== 'merge') return;
  const [earlierKey, key] = [findParentKey(before), findParentKey(now)];
  const wereParentsGroups = earlierKey !== undefined || notes?.[GROUPS_NOTE] === 'unlinked';
  if (!wereParentsGroups || key === undefined || key === earlierKey) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `The key of "${plan.parent?.name}" has changed, so the stored rows of "${plan.name}" would stay ` +
      `when their parent row no longer gives them. Undo that, or ${adviseRefresh(plan.name)}.`,
  );
}

function cannotRestart({ name }: TablePlan, cause: string, advice: string): PipelineError {
  return new PipelineError('INVALID_OPTION', `"${name}" must read its source again, since ${cause}. But ${advice}.`);
}

/**
 * Decides for a table that takes over no rows: one that is refreshed, or that the resource has not written before. If
 * its root was dropped, the load must empty its nested tables and its list of writers, or the others could not tell.
 */
export async function decideFreshStart(roots: readonly string[], catalog: Catalog): Promise<StartDecision> {
  const damage = await catalog.findDamage(roots, false);
  const orphanedTables = [...damage].filter(([, { isRootMissing }]) => isRootMissing).map(([name]) => name);
  return { lostTables: [], orphanedTables, hasRows: false };
}

/** Throws where neither carrying on nor starting again would leave the table right. */
export async function decideStart(
  plan: TablePlan,
  id: ResourceId,
  stored: SavedState,
  now: StoredWriteConfig,
  catalog: Catalog,
): Promise<StartDecision> {
  const { document } = stored;
  const hasPosition = isIncrementalState(document) || document.doubt !== undefined;
  // A resource with a fixed table is about to write only that one, whatever it wrote before.
  const targets = document.tables.filter((name) => name.toLowerCase() === (now.table ?? name).toLowerCase());
  const damage = await catalog.findDamage(targets, hasPosition);
  const isNewTable = now.table !== undefined && targets.length === 0;
  const orphanedTables = isNewTable
    ? (await decideFreshStart([now.table], catalog)).orphanedTables
    : targets.filter((name) => damage.get(name)?.isRootMissing);
  const lostTables = targets.filter((name) => orphanedTables.includes(name) || !catalog.hasRowsFrom(name, id));
  const keptTables = targets.filter((name) => !lostTables.includes(name));
  const hasRows = keptTables.length > 0;
  if (hasRows) {
    checkFollowing(plan, stored, now);
    checkGroups(plan, stored, now);
  }

  const damaged = keptTables.find((name) => damage.has(name));
  const restartCause =
    (lostTables[0] && `the table "${lostTables[0]}" was dropped or emptied`) ??
    (damaged && damage.get(damaged)?.description) ??
    document.doubt ??
    describeNewCursor(plan, document) ??
    (document.writing && describeConfigChange(plan, document.writing, now, hasRows));
  const start = { lostTables, orphanedTables, hasRows };
  if (!restartCause || !hasPosition) return start;
  if (hasRows && plan.disposition === 'append')
    throw cannotRestart(
      plan,
      restartCause,
      `it appends, so the rows that it has would double. Undo that, or ${adviseRefresh(plan.name)}`,
    );
  if (damaged && catalog.listWriters(damaged).length > 1) {
    const advice =
      `other resources write "${damaged}" too, and could not tell. ` +
      'Undo that, or drop the whole table, which each then loads again';
    throw cannotRestart(plan, restartCause, advice);
  }
  return { ...start, restartCause };
}

/** Refuses `backfill` for a table that the next scheduled run has yet to adapt to a change. */
export function checkMayBackfill(
  { name }: TablePlan,
  { restartCause, hasRows }: StartDecision,
  before: StoredWriteConfig | undefined,
  now: StoredWriteConfig,
): void {
  const isChanged = hasRows && before && (before.disposition !== now.disposition || before.hasCursor !== now.hasCursor);
  const cause = restartCause ?? (isChanged ? 'its writeDisposition or its cursor is new' : undefined);
  if (cause === undefined) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `"${name}" cannot be backfilled yet, since ${cause}. Run it once without "backfill" first.`,
  );
}
