// In a distributed run, a large table is read in ranges of its key.
import type { ColumnType, ReadContext } from '@millrace/core';
import { cursorColumn } from './cursor-selection.js';
import { withinRange } from './postgres/ranges.js';
import { statementOf, type KeyRange, type Selection, type Session, type SqlColumn } from './session.js';

export interface TableShard {
  readonly range: KeyRange;
  /** By column. A type that the catalog leaves open is settled once, over all the rows. */
  readonly types: readonly (readonly [name: string, type: SqlColumn['type']])[];
  /** The furthest that the cursor had come when the shards were planned. */
  readonly reach?: { readonly path: string; readonly direction: 'asc' | 'desc'; readonly value: string };
}

/**
 * Each shard has a snapshot of its own. Were a late one to move the cursor past a change that an early one did not see,
 * no run would ever load that change. So all stop at one value, and leave what came since to the next run.
 */
async function reachOf(
  selection: Selection,
  session: Session,
  { hints: { cursor } }: ReadContext,
): Promise<TableShard['reach']> {
  const column = cursor && cursorColumn(selection, cursor.path, 'the table');
  if (!column?.comparable || !['number', 'time'].includes(column.comparable.as)) return undefined;
  const { path, direction } = cursor!;
  const conditions = [...selection.conditions, ...(column.unheld ? [`NOT (${column.unheld})`] : [])];
  const value = (
    await session.query(
      statementOf({ ...selection, conditions }, [`${direction === 'asc' ? 'max' : 'min'}(${column.comparable.sql})`]),
    )
  )[0]![0];
  return typeof value === 'string' ? { path, direction, value } : undefined;
}

/** Tells whether the table is to be read in shards, and so not now. */
export async function planShards(selection: Selection, session: Session, context: ReadContext): Promise<boolean> {
  const { sharding } = context;
  if (sharding.phase !== 'plan') return false;
  const ranges = selection.order.length === 0 && (await session.keyRanges?.(selection, sharding.rowsPerShard));
  if (!ranges) return false;
  const reach = await reachOf(selection, session, context);
  if (sharding.hasCursor && !reach) return false;
  const types = selection.columns.map(({ name, type }) => [name, type] as const);
  await sharding.plan(ranges.map((range): TableShard => ({ range, types, reach })));
  context.report.warn(
    `The table was read in ${ranges.length} key ranges, each from a snapshot of its own. For one snapshot, raise "rowsPerShard".`,
  );
  return true;
}

export function withPlannedTypes(
  columns: readonly SqlColumn[],
  { types }: TableShard,
  { dialect }: Session,
): SqlColumn[] {
  const planned = new Map(types);
  return columns.map((column) =>
    column.open && planned.has(column.name) ? dialect.retype(column, planned.get(column.name) as ColumnType) : column,
  );
}

export function withinShard(selection: Selection, { range, reach }: TableShard, { dialect }: Session): Selection {
  if (!reach) return withinRange(selection, range);
  const { comparable, unheld } = cursorColumn(selection, reach.path, 'the table')!;
  const isNewer = `${comparable!.sql} ${reach.direction === 'asc' ? '>' : '<'} ${dialect.literal(reach.value)}${unheld ? ` AND NOT (${unheld})` : ''}`;
  return withinRange({ ...selection, conditions: [...selection.conditions, `(${isNewer}) IS NOT TRUE`] }, range);
}
