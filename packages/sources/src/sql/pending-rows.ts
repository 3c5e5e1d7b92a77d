// Finds where in a cursor's order the rows of open transactions lie, on servers that hide those transactions' ages.
import type { OpenTransactions, ReadContext } from '@millrace/connector';
import { excludeSpecialValues, findNamedColumn, findSortKey } from './cursor-selection.js';
import { withConditions, type DatabaseSession, type PendingRowSearch, type SqlSelection } from './session.js';

/** Gives `undefined` for a cursor that the user's code makes, or that the database cannot sort as the engine does. */
async function findCursor(
  selection: SqlSelection,
  path: string,
  session: DatabaseSession,
): Promise<PendingRowSearch['cursor']> {
  const column = findNamedColumn(selection.columns, path);
  const sortKey = column && (await findSortKey(column, selection, session));
  return column?.comparable && sortKey && { column, value: column.comparable.sql, sortedBy: sortKey.sql };
}

/** `selection` has the rows that the run reads. */
export async function findPendingValues(
  selection: SqlSelection,
  key: readonly string[],
  session: DatabaseSession,
  { hints: { savedCursor, comparison } }: ReadContext,
): Promise<OpenTransactions['pendingValues']> {
  if (!savedCursor || comparison || !(await session.mayHavePendingRows?.())) return undefined;
  const { relation } = selection;
  const unsorted = { ...selection, order: [], limit: undefined };
  const cursor = await findCursor(unsorted, savedCursor.path, session);
  const hasValue = cursor ? [`${cursor.value} IS NOT NULL`, ...excludeSpecialValues(cursor.column)] : [];
  // The user may have no privilege on a column that is not read.
  const readKey = key.filter((name) => selection.columns.some((column) => column.name === name));
  return session.findPendingValues?.({
    selection: withConditions(unsorted, hasValue),
    cursor,
    isAscending: savedCursor.direction === 'asc',
    key: readKey.map((name) => relation.column(name)),
  });
}
