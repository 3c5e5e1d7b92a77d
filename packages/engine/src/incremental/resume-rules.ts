import type { TablePlan } from '../lineage/table-plan.js';

/** How one table keeps its position in the rows of one resource: its own, or an ancestor. */
export interface ResumeRules {
  /** The name of the table's resource or transformer. */
  readonly table: string;
  /** Whether it is a run with an `endValue`, which leaves the saved position alone. */
  readonly isBackfill: boolean;
  /** Whether a run starts from the saved cursor and files, and saves them. A snapshot needs all the rows each time. */
  readonly isResumed: boolean;
  /** Whether every row that the owner gives again reaches the table again. A cursor further down would sort it out. */
  readonly takesAllRows: boolean;
  /** Whether a row that came twice would be in the table twice. */
  readonly appends: boolean;
  /** Whether rows that have loaded before are left out, when the cursor's value lets them through. */
  readonly skipsRepeats: boolean;
  /** Whether the cursor looks back by a default, where its source cannot tell which transactions were open. */
  readonly assumesLateRows: boolean;
  /** The `primaryKey` of the owner's rows, which may be empty. */
  readonly rowKey: readonly string[];
  /** Whether rows from before the cursor load too, since they may be part of a group that is being replaced. */
  readonly takesEarlierRows: boolean;
  /** Whether a load replaces groups of rows, and must have all the rows of each. */
  readonly hasGroups: boolean;
}

/** Whether one group of a resource's `mergeKey` may have rows on both sides of its cursor. */
export function groupsSpanCursor(owner: TablePlan): boolean {
  const { cursor = '' } = owner.spec.options.incremental ?? {};
  const primaryKey = owner.key('primaryKey');
  const mergeKey = owner.key('mergeKey');
  const groupIsOneRow = primaryKey.length > 0 && primaryKey.every((path) => mergeKey.includes(path));
  // Under scd2, a mergeKey without a primaryKey is the row's own key.
  const hasGroups = owner.hasGroups && mergeKey.length > 0 && (owner.disposition === 'merge' || primaryKey.length > 0);
  return hasGroups && !groupIsOneRow && !mergeKey.includes(cursor);
}

export function deriveResumeRules(owner: TablePlan, table: TablePlan): ResumeRules {
  const { endValue, lag } = owner.spec.options.incremental ?? {};
  const between = table.ancestry.slice(0, table.ancestry.indexOf(owner));
  const isBackfill = endValue !== undefined || owner.spec.backfill !== undefined;
  const isResumed = !isBackfill && owner.disposition !== 'replace' && !table.isSnapshot;
  const takesAllRows = !between.some(({ hasCursor }) => hasCursor);
  const appends = isResumed && table.disposition === 'append' && takesAllRows;
  const { hasGroups } = table;
  const replacesOwnersGroups =
    table === owner || table.links.some(({ ancestor, kind }) => ancestor === owner && kind === 'mergeKey');
  return {
    table: table.name,
    isBackfill,
    isResumed,
    takesAllRows,
    appends,
    skipsRepeats: appends || (isResumed && !hasGroups && lag === undefined),
    assumesLateRows: lag === undefined,
    rowKey: owner.key('primaryKey'),
    takesEarlierRows: replacesOwnersGroups && groupsSpanCursor(owner),
    hasGroups,
  };
}
