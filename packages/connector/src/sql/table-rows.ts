import type { TableData } from '@millrace/core';

/** Gives some rows of any table of a write, for a FROM clause. */
export type TableRows = (table: TableData) => string;

export function tableRowsFrom(rowsByTable: ReadonlyMap<TableData, string>): TableRows {
  return (table) => {
    const rows = rowsByTable.get(table);
    if (rows === undefined) throw new TypeError(`"${table.name}" is not one of the write's tables.`);
    return rows;
  };
}

/** Finds the rows of each table, one table at a time, so that they can then be had without waiting. */
export async function resolveTableRows(
  tables: readonly TableData[],
  find: (table: TableData) => Promise<string>,
): Promise<TableRows> {
  const rowsByTable = new Map<TableData, string>();
  for (const table of tables) rowsByTable.set(table, await find(table));
  return tableRowsFrom(rowsByTable);
}
