// How a stored table differs from what a write needs.
import { PipelineError, type TableData, type Write } from '@millrace/core';
import { storedColumns, type ColumnDefinition } from '@millrace/connector/sql/columns';
import { changedColumnError, foreignTableError } from '@millrace/connector/sql/ddl';
import type { AttemptContext } from './attempt.js';
import type { CatalogTable, ClickHouseDatabase } from './database.js';
import { chooseLayout, type MergeTreeLayout } from './layout.js';
import { nameSql, textSql } from './sql.js';
import { typeSql, withoutMarker } from './types.js';

/** A file name has 255 bytes, and that of a dropped table also holds its database's name, its UUID and `.sql`. */
const MAX_FILE_NAME_BYTES = 213;

export interface ClickHouseColumn {
  readonly name: string;
  readonly type: string;
}

export interface DraftPlan {
  readonly table: TableData;
  readonly stored: CatalogTable | undefined;
  /** Whether the stored rows stay, bar those that a merge replaces. */
  readonly keepsRows: boolean;
  /** All the columns that the write needs. `added` and `retyped` are among them. */
  readonly columns: readonly ClickHouseColumn[];
  readonly added: readonly ClickHouseColumn[];
  readonly retyped: readonly ClickHouseColumn[];
  /** The layout that the table will have. */
  readonly layout: MergeTreeLayout;
  /** Whether the table is new, or is laid out anew. */
  readonly changesLayout: boolean;
}

/** Millrace's own columns hold no null, bar the end of a version, and its start in rows from before `scd2`. */
export function toClickHouseColumn([name, type]: ColumnDefinition): ClickHouseColumn {
  if (name === '_mr_load_id') return { name, type: 'LowCardinality(String)' };
  return { name, type: name === '_mr_list_idx' ? 'Int64' : typeSql(type) };
}

export const definitionsSql = (columns: readonly ClickHouseColumn[]): string =>
  columns.map(({ name, type }) => `${nameSql(name)} ${type}`).join(', ');

/** Each byte other than a letter, a digit or `_` takes three in a file name. */
const escapedBytes = (name: string): number => Buffer.from(name).toString('latin1').replace(/\W/g, '%XX').length;

function checkNames(database: string, { name, columns }: TableData): void {
  if (escapedBytes(database) + escapedBytes(name) > MAX_FILE_NAME_BYTES) {
    throw new PipelineError(
      'DESTINATION_FAILED',
      `"${name}" is too long a name for a ClickHouse table in "${database}", since the server spells out odd ` +
        'characters in file names. Choose a shorter "table" or "dataset".',
    );
  }
  const names = new Set(columns.map((column) => column.name));
  for (const column of columns) {
    // The server would accept a column that is named like a subcolumn, and then fail in a later load.
    const subcolumns = typeSql(column).includes('String') ? ['null', 'size'] : ['null'];
    const clash = subcolumns.map((part) => `${column.name}.${part}`).find((subcolumn) => names.has(subcolumn));
    if (clash) {
      throw new PipelineError(
        'DESTINATION_FAILED',
        `ClickHouse keeps the name "${clash}" for a part of the column "${column.name}" in "${name}". ` +
          "Rename that key, or use naming: 'snake_case'.",
      );
    }
  }
}

async function planTable(
  database: ClickHouseDatabase,
  write: Write,
  table: TableData,
  stored: CatalogTable | undefined,
): Promise<DraftPlan> {
  checkNames(database.name, table);
  const previousTable = write.previous?.tables.find(({ name }) => name === table.name);
  if (stored && write.schema && !previousTable) throw foreignTableError(table.name);
  if (stored && stored.engine !== 'MergeTree') {
    throw new PipelineError(
      'DESTINATION_FAILED',
      `"${table.name}" was made a ${stored.engine} outside Millrace, which commits safely only to a plain ` +
        'MergeTree. Change it back, or drop it.',
    );
  }

  const columns = storedColumns(write, table).map(toClickHouseColumn);
  const foundTypes = new Map(stored?.columns.map(({ name, type }) => [name, type]));
  const added: ClickHouseColumn[] = [];
  const retyped: ClickHouseColumn[] = [];
  for (const column of columns) {
    const foundType = foundTypes.get(column.name);
    if (foundType === undefined) {
      added.push(column);
    } else if (foundType !== column.type) {
      const previous = previousTable?.columns.find(({ name }) => name === column.name);
      const isAsLeft = previous !== undefined && typeSql(previous) === foundType;
      if (!isAsLeft && !write.truncate) throw changedColumnError(table.name, column.name, foundType, column.type);
      retyped.push(column);
    }
  }
  const layout = await chooseLayout(database.server, write, table, stored);
  const keepsRows = stored !== undefined && !write.truncate;
  return { table, stored, keepsRows, columns, added, retyped, layout, changesLayout: layout !== stored };
}

/** A plan for each of the write's tables, in their order. */
export async function planTables({ database, attempt }: AttemptContext, write: Write): Promise<DraftPlan[]> {
  const names = write.tables.map(({ name }) => name);
  const catalog = await database.catalog(names, attempt.signal);
  const storedTables = new Map(catalog.map((stored) => [stored.name, stored]));
  return Promise.all(write.tables.map((table) => planTable(database, write, table, storedTables.get(table.name))));
}

export const changesShape = ({ added, retyped, changesLayout }: DraftPlan): boolean =>
  added.length > 0 || retyped.length > 0 || changesLayout;

/** Whether the table needs no step, provided that none of its rows go. */
export const isUntouched = (plan: DraftPlan): boolean =>
  plan.keepsRows && plan.table.rowCount === 0 && !changesShape(plan);

const defaultValueSql = ({ name, type }: ClickHouseColumn): string =>
  `defaultValueOfTypeName(${textSql(withoutMarker(type))}) AS ${nameSql(name)}`;

/** An empty table with these columns, for a FROM clause. */
export const noRowsSql = (columns: readonly ClickHouseColumn[]): string =>
  `(SELECT ${columns.map(defaultValueSql).join(', ')} WHERE false)`;

/** The stored rows that stay, as they will be in the write's columns and types. For a FROM clause. */
export function storedRowsSql(database: ClickHouseDatabase, plan: DraftPlan): string {
  if (!plan.keepsRows) return noRowsSql(plan.columns);
  if (!changesShape(plan)) return database.table(plan.table.name);
  const values = plan.columns.map((column) => {
    if (plan.added.includes(column)) return defaultValueSql(column);
    return plan.retyped.includes(column)
      ? `CAST(${nameSql(column.name)} AS ${withoutMarker(column.type)}) AS ${nameSql(column.name)}`
      : nameSql(column.name);
  });
  return `(SELECT ${values.join(', ')} FROM ${database.table(plan.table.name)})`;
}
