// `merge` and `scd2`. The shared SQL decides which rows come and go, and this file applies that to drafts.
import type { TableData, Write } from '@millrace/core';
import { insertVersionsSql } from '@millrace/connector/sql/change-history';
import { loadedColumns, rootIdColumn, rootTable } from '@millrace/connector/sql/columns';
import { decideHistory } from '@millrace/connector/sql/history';
import { insertSql } from '@millrace/connector/sql/incoming';
import { STORED_ROW } from '@millrace/connector/sql/key-comparison';
import { matchedColumns, tablesAndKeySets } from '@millrace/connector/sql/key-sets';
import type { WriteRows } from '@millrace/connector/sql/matching';
import { decideMerge } from '@millrace/connector/sql/merge';
import { ScratchTables } from '@millrace/connector/sql/scratch';
import { resolveTableRows, tableRowsFrom } from '@millrace/connector/sql/table-rows';
import type { AttemptContext } from './attempt.js';
import { createDraft, removeRows, type Draft } from './draft.js';
import { prepareJsonHashing } from './json-hashes.js';
import { LITERAL_NAME } from './layout.js';
import { definitionsSql, isUntouched, noRowsSql, storedRowsSql, toClickHouseColumn, type DraftPlan } from './plan.js';
import { nameSql, namesSql } from './sql.js';
import type { PublishStep } from './steps.js';
import { upload } from './upload.js';

interface DraftChanges {
  /** A table with the `_mr_id` of the incoming root rows to leave out, if there are any. */
  readonly skipped: string | undefined;
  /** A table with the `_mr_id` of the stored root rows that go or retire, if there are any. */
  readonly outdated: string | undefined;
  /** The SQL for `_mr_keys`, which `outdated` has too. */
  readonly keysHash: string;
  /** Under `scd2`: SQL for the time at which versions start and end. */
  readonly moment?: string;
  /** As in `HistoryDecision`. */
  readonly validity?: string;
}

/** Gives the rows for a FROM clause. */
async function uploadToScratch(context: AttemptContext, table: TableData): Promise<string> {
  const columns = loadedColumns(table).map(toClickHouseColumn);
  if (table.rowCount === 0) return noRowsSql(columns);
  const name = await context.createTable(
    'incoming',
    `(${definitionsSql(columns)}) ENGINE = MergeTree ORDER BY tuple()`,
  );
  await upload(context, table, name);
  return name;
}

async function uploadWrite(context: AttemptContext, write: Write, plans: readonly DraftPlan[]): Promise<WriteRows> {
  const uploaded = await resolveTableRows(tablesAndKeySets(write), (table) => uploadToScratch(context, table));
  const stored = tableRowsFrom(new Map(plans.map((plan) => [plan.table, storedRowsSql(context.database, plan)])));
  return { incoming: async (table) => uploaded(table), keySet: async ({ table }) => uploaded(table), stored };
}

async function decideChanges(context: AttemptContext, write: Write, rows: WriteRows): Promise<DraftChanges> {
  const scratch = new ScratchTables(context.session);
  const keys = matchedColumns(write).filter((name) => !LITERAL_NAME.test(name));
  const keysHash = `sipHash128(toString(tuple(${namesSql(['_mr_id', ...keys])})))`;
  const findStored = async (conditions: readonly string[]): Promise<string | undefined> => {
    const roots = `${rows.stored(rootTable(write))} AS ${STORED_ROW}`;
    const ids = await scratch.keep(
      `SELECT _mr_id, ${keysHash} AS _mr_keys FROM ${roots} WHERE ${conditions.join(' OR ')}`,
    );
    return (await scratch.hasRows(ids)) ? ids : undefined;
  };
  if (write.disposition === 'merge') {
    const { skipped, replaced } = await decideMerge(write, scratch, rows);
    return { skipped, keysHash, outdated: await findStored(replaced) };
  }
  const { retired, ...decided } = await decideHistory(write, scratch, rows, context.attempt.now, (rowSets) =>
    prepareJsonHashing(context, write.tables, rowSets),
  );
  return { ...decided, keysHash, outdated: await findStored(retired) };
}

/** ClickHouse has no cheap UPDATE, so a version retires by being added again with its end, and then deleted. */
async function retireVersions(
  context: AttemptContext,
  plan: DraftPlan,
  draft: Draft,
  isOutdated: string,
  moment: string,
): Promise<void> {
  const retires = `${isOutdated} AND _mr_valid_to IS NULL`;
  const values = draft.columns.map((name) => (name === '_mr_valid_to' ? moment : nameSql(name)));
  await context.insert(
    `${draft.sql} (${namesSql(draft.columns)})`,
    `SELECT ${values.join(', ')} FROM ${draft.sql} WHERE ${retires}`,
  );
  await removeRows(context, plan, draft, retires);
}

/** Gives no step for a table that stays as it is. */
async function draftTable(
  context: AttemptContext,
  plan: DraftPlan,
  incoming: string,
  { skipped, outdated, keysHash, moment, validity }: DraftChanges,
): Promise<PublishStep | undefined> {
  const { session } = context;
  const { table } = plan;
  // A version that retires keeps its children.
  const keepsAllRows = moment !== undefined && table.parent !== undefined;
  const removesRows = outdated !== undefined && plan.keepsRows && !keepsAllRows;
  if (!removesRows && isUntouched(plan)) return undefined;

  const draft = await createDraft(context, plan, { removesRows });
  if (removesRows) {
    const hasId = `${rootIdColumn(table)} IN (SELECT _mr_id FROM ${outdated})`;
    // Rows that others insert without an `_mr_id` all have the same one, so those are told apart by their keys.
    const hasKeys = `(notEmpty(_mr_id) OR ${keysHash} IN (SELECT _mr_keys FROM ${outdated}))`;
    const isOutdated = table.parent ? hasId : `${hasId} AND ${hasKeys}`;
    if (moment) await retireVersions(context, plan, draft, isOutdated, moment);
    else await removeRows(context, plan, draft, isOutdated);
  }
  if (table.rowCount > 0) {
    const constants = moment && !table.parent ? { _mr_valid_from: moment } : undefined;
    const target = { dialect: session.dialect, table: () => draft.sql };
    if (validity && !table.parent) await session.run(insertVersionsSql(target, table, incoming, validity));
    else await session.run(insertSql(target, table, incoming, skipped, constants));
  }
  return draft.step;
}

export async function draftMatchedRows(
  context: AttemptContext,
  write: Write,
  plans: readonly DraftPlan[],
): Promise<PublishStep[]> {
  const rows = await uploadWrite(context, write, plans);
  const changes = await decideChanges(context, write, rows);
  const steps: PublishStep[] = [];
  for (const plan of plans) {
    const step = await draftTable(context, plan, await rows.incoming(plan.table), changes);
    if (step) steps.push(step);
  }
  return steps;
}
