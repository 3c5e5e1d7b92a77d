// Decides what one table does about the changes in its source's catalog. Nothing here changes anything.
import { describeType, findMaskKind, PipelineError, type ColumnType, type SchemaChange } from '@millrace/core';
import { matchesRows } from '../lineage/table-plan.js';
import { toSeenCatalog, type CatalogRecord } from './catalog-record.js';
import {
  compareCatalogs,
  compareWithStored,
  describeChange,
  findRenewedColumn,
  type ColumnChange,
} from './column-changes.js';
import { planTypes, type TypePlan } from './column-types.js';
import { cannotFollow, findDescribed, type FollowedTable } from './followed-table.js';
import { checkHiddenColumns } from './hidden-columns.js';
import { findFormerKey, isSameKey, planKeyChange, quoteKey } from './key-changes.js';

export interface MigrationPlan {
  /** By key, the columns' new types. Under `undefined`, a column of an emptied table takes that of its values. */
  readonly types: ReadonlyMap<string, ColumnType | undefined>;
  /** The key that the stored rows were merged by, if this load must replace them by it too. */
  readonly formerKey: readonly string[];
  /** Why the rows that have loaded must be read again, if they must. */
  readonly rereadCause: string | undefined;
  /** Whether the cursor's column may have other values than it had. */
  readonly isCursorStale: boolean;
  /** What to report, beside what the load itself does to the schema. */
  readonly reported: readonly Omit<SchemaChange, 'table'>[];
  /** What to save with the load. */
  readonly record: CatalogRecord;
}

/** What of the run bears on the plan. */
export interface MigrationContext {
  /** Whether the table starts from a saved position, and so leaves earlier rows unread. */
  readonly resumes: boolean;
  readonly onSchemaChange: 'follow' | 'fail' | undefined;
}

const MAX_LISTED_CHANGES = 5;

/** A mask is given a value's text, which may differ in another type: `5` becomes `5.00`. */
function judgeMasked({ stored, record, description }: FollowedTable, change: ColumnChange): ColumnChange {
  if (!change.keepsValues || !stored.isMasked(change.key)) return change;
  const type = findDescribed(description, change.key)?.type;
  const earlierType = record?.columns.find(({ key }) => key === change.key)?.type;
  return { ...change, keepsValues: type !== undefined && describeType(type) === earlierType };
}

/** The destination makes text of the stored values, which may not be the source's text: `true` for 1, `5.00` for 5. */
function judgeNewText({ stored, description }: FollowedTable, change: ColumnChange): ColumnChange {
  if (!change.keepsValues || findDescribed(description, change.key)?.type?.type !== 'text') return change;
  const printsAlike = ({ type, scale }: ColumnType): boolean => type === 'text' || type === 'bigint' || scale === 0;
  return { ...change, keepsValues: stored.find(change.key).every(printsAlike) };
}

async function listChanges(table: FollowedTable, { resumes }: MigrationContext): Promise<ColumnChange[]> {
  const { record, description, stored, isTransformed, plan } = table;
  if (!record) {
    const isComparable = !isTransformed && stored.tables.length > 0;
    return isComparable ? compareWithStored(stored, description, plan.disposition === 'replace') : [];
  }
  const isPending = (key: string): boolean => record.pendingColumns.includes(key) || stored.wasDropped(key);
  const pending = description.columns.map(({ key }) => key).filter(isPending);
  const changes = compareCatalogs(record, description).map((change) => judgeMasked(table, change));
  return [
    ...changes,
    ...(resumes ? await findRenewedColumn(record, description, changes) : []),
    ...pending.map((key): ColumnChange => ({ kind: 'pending', key, isQuiet: true })),
  ];
}

/** A value that survives a change of type may come in another form, of which its mask makes something else. */
function seeThroughMask({ plan }: FollowedTable, change: ColumnChange): ColumnChange {
  const kind = findMaskKind(plan.spec.options.mask, change.key);
  // Of the changes that keep values, only that from a date to a time changes their text.
  const mayDiffer = kind === 'function' || (kind === 'hashed' && change.from?.toLowerCase() === 'date');
  return change.keepsValues && mayDiffer ? { ...change, keepsValues: false } : change;
}

/** Gives the source's key before and after, if it has changed. */
function findKeyChange(table: FollowedTable): { from: string; to: string } | undefined {
  const { record, description, plan } = table;
  const isRecorded = record?.primaryKey !== undefined && description.primaryKey !== undefined;
  const from = isRecorded ? record.primaryKey : findFormerKey(table);
  const to = isRecorded ? description.primaryKey : plan.key('primaryKey');
  const isKnown = isRecorded || (description.isDispositionImplied && from.length > 0);
  if (!isKnown || isSameKey(from, to)) return undefined;
  return { from: from.length > 0 ? quoteKey(from) : 'none', to: to.length > 0 ? quoteKey(to) : 'none' };
}

function refuseChanges(table: FollowedTable, changes: readonly ColumnChange[]): void {
  const keyChange = findKeyChange(table);
  const described = changes.filter(({ isQuiet }) => !isQuiet).map(describeChange);
  if (keyChange) described.unshift(`the primary key changed from ${keyChange.from} to ${keyChange.to}`);
  if (described.length === 0) return;
  const more = described.length > MAX_LISTED_CHANGES ? `, and ${described.length - MAX_LISTED_CHANGES} more` : '';
  throw new PipelineError(
    'SCHEMA_CONFLICT',
    `In the source of "${table.plan.name}", ${described.slice(0, MAX_LISTED_CHANGES).join(', ')}${more}. ` +
      `It has onSchemaChange: 'fail'. To accept that, run it once with onSchemaChange: 'follow'.`,
  );
}

function listReported(table: FollowedTable, changes: readonly ColumnChange[]): MigrationPlan['reported'] {
  if (!table.before) return [];
  const reported: Omit<SchemaChange, 'table'>[] = [];
  for (const { kind, key, from, isQuiet } of changes) {
    if (kind === 'dropped' && !isQuiet) reported.push({ change: 'dropped column', column: key });
    if (kind === 'renamed') reported.push({ change: 'renamed column', column: key, from, to: key });
  }
  const keyChange = findKeyChange(table);
  return keyChange ? [...reported, { change: 'new key', ...keyChange }] : reported;
}

/** Picks the changes after which the stored rows may lack the source's values. */
function findOutdating(table: FollowedTable, changes: readonly ColumnChange[], typePlan: TypePlan): ColumnChange[] {
  return changes.filter(({ kind, key, keepsValues }) => {
    if (kind === 'dropped') return false;
    // Values that went to a variant belong in the column, now that it holds them.
    const movesVariants = typePlan.types.has(key) && table.stored.find(key).some(({ hasVariants }) => hasVariants);
    // The user's code may make something else of a value that comes in another form.
    const reachesCode = table.isTransformed && !table.plan.key('primaryKey').includes(key);
    return !keepsValues || movesVariants || reachesCode;
  });
}

async function findRereadCause(table: FollowedTable, outdating: readonly ColumnChange[]): Promise<string | undefined> {
  const { stored, description, isTransformed } = table;
  // A column that the table has never had is null in its rows, which may be right.
  const isNew = ({ kind, key }: ColumnChange): boolean => kind === 'added' && stored.find(key).length === 0;
  const cause = outdating.find((change) => !isNew(change)) ?? outdating[0];
  if (!cause) return undefined;
  // The source answers for the earliest cursor of the unit, which may be a transformer's.
  const mayAsk = isNew(cause) && !isTransformed && table.plan.children.length === 0;
  const hasValues = mayAsk ? await description.hasEarlierValues?.(outdating.map(({ key }) => key)) : true;
  return hasValues === false ? undefined : describeChange(cause);
}

/** An appended table cannot read its rows again, so its cursor must still tell the new ones from the old. */
function checkAppendCursor(table: FollowedTable, change: ColumnChange, typePlan: TypePlan): void {
  // Where the type widens, the rows at the cursor's value will show whether they have kept it.
  if (change.kind === 'retyped' && typePlan.types.has(change.key)) return;
  throw cannotFollow(
    table.plan.name,
    `${describeChange(change)}, so the cursor no longer shows which rows have loaded`,
  );
}

/** Throws where the table cannot or may not follow. */
export async function planMigration(table: FollowedTable, context: MigrationContext): Promise<MigrationPlan> {
  const { plan, description, record, before, isBackfill, savedCursor } = table;
  const changes = (await listChanges(table, context)).map((change) =>
    judgeNewText(table, seeThroughMask(table, change)),
  );
  checkHiddenColumns(table, changes);
  if (before && context.onSchemaChange === 'fail') refuseChanges(table, changes);
  const typePlan = await planTypes(table, changes);
  const { types, heldBack } = typePlan;

  const keepsRows = before !== undefined && plan.disposition !== 'replace';
  const outdating = keepsRows ? findOutdating(table, changes, typePlan) : [];
  const earlierStale = keepsRows ? (record?.staleColumns ?? []) : [];
  // A column that has only moved is almost always the same one, so it still serves as a key or a cursor.
  const lossy = outdating.filter(({ kind, keepsValues }) => kind !== 'moved' && !keepsValues);
  const staleKeys = lossy.map(({ key }) => key);
  const formerKey = plan.parent ? [] : planKeyChange(table, new Set([...earlierStale, ...staleKeys]));

  const followed = outdating.filter(({ key }) => !heldBack.has(key));
  const mayReread = context.resumes && matchesRows(plan.disposition);
  const appends = keepsRows && plan.disposition === 'append';
  const cursorKey = savedCursor === undefined ? undefined : findDescribed(description, savedCursor)?.key;
  const cursorChange = lossy.find(({ key }) => key === cursorKey);
  if (appends && context.resumes && cursorChange) checkAppendCursor(table, cursorChange, typePlan);

  const pendingColumns = new Set([...heldBack, ...(isBackfill ? outdating.map(({ key }) => key) : [])]);
  const keepsStaleRows = appends || isBackfill;
  const hasNewShape = table.hasNewMasks || changes.some(({ kind }) => kind !== 'pending');
  return {
    types,
    formerKey,
    rereadCause: mayReread ? await findRereadCause(table, followed) : undefined,
    isCursorStale: cursorChange !== undefined,
    reported: listReported(table, changes),
    record: {
      ...toSeenCatalog(description),
      revision: isBackfill ? record?.revision : description.revision,
      pendingColumns: [...pendingColumns],
      formerKeyColumns: [...new Set([...(keepsRows ? (record?.formerKeyColumns ?? []) : []), ...formerKey])],
      staleColumns: [
        ...new Set([...(keepsStaleRows ? earlierStale : []), ...(appends ? outdating.map(({ key }) => key) : [])]),
      ],
      hasOldHashes: keepsRows && keepsStaleRows && (hasNewShape || record?.hasOldHashes === true),
    },
  };
}
