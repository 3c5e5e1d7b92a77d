// All the work of a write is done on drafts. What is left for the commit is one step a table that moves no data.
import type { TableData, Write } from '@millrace/core';
import { loadedColumns, rootIdColumn } from '@millrace/connector/sql/columns';
import { tablesAndKeySets } from '@millrace/connector/sql/key-sets';
import { draftOf, removeRows } from './draft.js';
import { decideHistory, type RowsOf } from './history.js';
import { Marks, match } from './matching.js';
import { changesShape, columnOf, definitionsSql, noRowsSql, plansOf, storedRowsSql, type Plan } from './plan.js';
import { nameSql, namesSql } from './sql.js';
import type { Publication } from './steps.js';
import { upload } from './upload.js';
import type { Workshop } from './workshop.js';

const isUntouched = (plan: Plan, removesRows: boolean): boolean =>
  plan.keepsRows && plan.table.rowCount === 0 && !removesRows && !changesShape(plan);

/** `append` and `replace`. */
async function addRows(shop: Workshop, plans: readonly Plan[]): Promise<Publication[]> {
  const steps: Publication[] = [];
  for (const plan of plans.filter((each) => !isUntouched(each, false))) {
    const draft = await draftOf(shop, plan, false);
    await upload(shop, plan.table, draft.sql);
    steps.push(draft.step);
  }
  return steps;
}

async function uploadAside(shop: Workshop, tables: readonly TableData[]): Promise<RowsOf> {
  const rows = new Map<TableData, string>();
  for (const table of tables) {
    const columns = loadedColumns(table).map(columnOf);
    rows.set(
      table,
      table.rowCount === 0
        ? noRowsSql(columns)
        : await shop.scratch('incoming', `(${definitionsSql(columns)}) ENGINE = MergeTree ORDER BY tuple()`),
    );
    await upload(shop, table, rows.get(table)!);
  }
  return (table) => rows.get(table)!;
}

/** `merge` and `scd2`. */
async function matchRows(shop: Workshop, write: Write, plans: readonly Plan[]): Promise<Publication[]> {
  const root = plans[0]!;
  const incoming = await uploadAside(shop, tablesAndKeySets(write));
  const stored: RowsOf | undefined = root.keepsRows
    ? (table) =>
        storedRowsSql(
          shop,
          plans.find((plan) => plan.table === table)!,
        )
    : undefined;
  const marks = await Marks.create(shop);
  const moment = write.disposition === 'scd2' ? await decideHistory(shop, write, marks, incoming, stored) : undefined;
  if (!moment) {
    const { chosen, isReplaced } = await match(write, marks, incoming, stored?.(root.table));
    await marks.add('added', chosen);
    if (stored) await marks.add('removed', `${stored(root.table)} WHERE ${isReplaced}`);
  }
  const removesRoots = stored !== undefined && (await marks.has('removed'));

  const steps: Publication[] = [];
  for (const plan of plans) {
    const { table } = plan;
    const isVersioned = moment !== undefined && !table.parent;
    // A version that retires keeps its children.
    const removesRows = removesRoots && plan.keepsRows && (!moment || isVersioned);
    if (isUntouched(plan, removesRows)) continue;
    const draft = await draftOf(shop, plan, removesRows);
    const isMarked = (mark: 'added' | 'removed'): string => `${rootIdColumn(table)} IN ${marks.of(mark)}`;
    if (removesRows && isVersioned) {
      const values = draft.columns.map((name) => (name === '_mr_valid_to' ? moment : nameSql(name)));
      await shop.fill(
        `${draft.sql} (${namesSql(draft.columns)})`,
        `SELECT ${values.join(', ')} FROM ${draft.sql} WHERE ${isMarked('removed')} AND _mr_valid_to IS NULL`,
      );
    }
    if (removesRows)
      await removeRows(shop, plan, draft, `${isMarked('removed')}${isVersioned ? ' AND _mr_valid_to IS NULL' : ''}`);
    const names = namesSql(loadedColumns(table).map(([name]) => name));
    const [from, value] = isVersioned ? [', _mr_valid_from', `, ${moment}`] : ['', ''];
    if (table.rowCount > 0)
      await shop.fill(
        `${draft.sql} (${names}${from})`,
        `SELECT ${names}${value} FROM ${incoming(table)} WHERE ${isMarked('added')}`,
      );
    steps.push(draft.step);
  }
  return steps;
}

/** Nested tables come first, so that a reader who sees a new root row finds its children. */
export async function prepare(shop: Workshop, write: Write): Promise<Publication[]> {
  await shop.database.create();
  const plans = await plansOf(shop, write);
  const matches = write.disposition === 'merge' || write.disposition === 'scd2';
  return (await (matches ? matchRows(shop, write, plans) : addRows(shop, plans))).reverse();
}
