// Tells the engine what the catalog says of a table, so that it can follow the table's migrations.
import type { ColumnType, CursorRange, DescribedColumn, ReadContext, TableDescription } from '@millrace/connector';
import { resolveOpenTypes } from './columns.js';
import { findCursorColumn, rangeConditions } from './cursor-selection.js';
import { reflectsFully } from './options.js';
import type { TableRequest } from './read-table.js';
import {
  buildSelect,
  isTableRelation,
  withConditions,
  type DatabaseSession,
  type SqlColumn,
  type SqlSelection,
} from './session.js';
import { keepsValues } from './type-changes.js';

const toColumnType = ({ type }: SqlColumn): ColumnType | undefined => (type.type === 'empty' ? undefined : type);

function describeColumn(
  column: SqlColumn,
  selection: SqlSelection,
  session: DatabaseSession,
  mayScan: boolean,
): DescribedColumn {
  const type = toColumnType(column);
  const described = { key: column.name, type, nativeType: column.nativeType, id: column.id };
  if (!column.openType || !type || !mayScan) return described;
  let measured: Promise<SqlSelection> | undefined;
  async function measureType(usualType: ColumnType): Promise<ColumnType> {
    measured ??= resolveOpenTypes({ ...selection, columns: [column] }, session);
    const [resolved = column] = (await measured).columns;
    return toColumnType(resolved) ?? usualType;
  }
  return { ...described, measureType: () => measureType(type) };
}

/** Narrows a selection to the rows that the cursor leaves unread. Gives `undefined` where SQL cannot say which. */
function selectEarlierRows(
  selection: SqlSelection,
  { dialect }: DatabaseSession,
  cursor: CursorRange | undefined,
): SqlSelection | undefined {
  const cursorColumn = cursor && findCursorColumn(selection, cursor.path, 'the table');
  const inRange = cursor && cursorColumn ? rangeConditions(cursorColumn, cursor, dialect) : [];
  return inRange.length > 0 ? withConditions(selection, [`(${inRange.join(' AND ')}) IS NOT TRUE`]) : undefined;
}

/** Asks whether a row that the cursor leaves unread has a value in one of these columns. */
async function hasEarlierValues(
  keys: readonly string[],
  selection: SqlSelection,
  session: DatabaseSession,
  { hints: { cursor } }: ReadContext,
): Promise<boolean> {
  const cursorColumn = cursor && findCursorColumn(selection, cursor.path, 'the table');
  // Only for numbers and times is the range in SQL as narrow as the cursor's own.
  const isExact = cursorColumn?.comparable?.as === 'time' || cursorColumn?.type.type === 'bigint';
  const earlier = (isExact && selectEarlierRows(selection, session, cursor)) || selection;
  const hasValue = `(${keys.map((key) => `${selection.relation.column(key)} IS NOT NULL`).join(' OR ')})`;
  const rows = await session.query(buildSelect({ ...withConditions(earlier, [hasValue]), limit: 1 }, ['1']));
  return rows.length > 0;
}

/** Rows from the cursor's last value on are left out, since they may have been written after the column was added. */
async function hasOneEarlierValue(
  key: string,
  selection: SqlSelection,
  session: DatabaseSession,
  { hints: { cursor } }: ReadContext,
): Promise<boolean> {
  const earlier = selectEarlierRows(selection, session, cursor && { ...cursor, start: cursor.last });
  if (!earlier) return true;
  const values = await session.query(
    buildSelect({ ...earlier, limit: 2 }, [`DISTINCT hex(${selection.relation.column(key)})`]),
  );
  return values.length < 2;
}

/** `selection` has all the rows that `where` lets through, and `allNames` the columns that are not read too. */
export async function describeTable(
  request: TableRequest,
  selection: SqlSelection,
  allNames: readonly string[],
  session: DatabaseSession,
  context: ReadContext,
): Promise<TableDescription> {
  const { relation, columns } = selection;
  const isFull = reflectsFully(request.options);
  const readNames = new Set(columns.map(({ name }) => name));
  // The user's function may have made its SQL from the cursor, and then that hides the earlier rows.
  const isFixedSql = request.shared !== undefined || (isTableRelation(relation) && request.options.where === undefined);
  return {
    columns: columns.map((column) => describeColumn(column, selection, session, isFull)),
    unreadColumns: allNames.filter((name) => !readNames.has(name)),
    primaryKey: isFull && isTableRelation(relation) ? await session.primaryKey(relation) : undefined,
    revision:
      context.hints.savedCursor && isTableRelation(relation) ? await session.findRevision?.(relation) : undefined,
    hasOneEarlierValue: (key) => hasOneEarlierValue(key, selection, session, context),
    isDispositionImplied: request.isDispositionImplied,
    keepsValues: (from, to) => keepsValues(from, to, request.address.kind === 'mysql'),
    hasEarlierValues: isFixedSql ? (keys) => hasEarlierValues(keys, selection, session, context) : undefined,
  };
}
