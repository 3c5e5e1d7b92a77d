// How a stored table differs from what a write needs.
import { PipelineError, type TableData, type Write } from '@millrace/core';
import { storedColumns, type ColumnDefinition } from '@millrace/connector/sql/columns';
import { foreignTableError } from '@millrace/connector/sql/ddl';
import type { CatalogTable } from './database.js';
import { newLayoutOf, type Layout } from './layout.js';
import { nameSql, textSql } from './sql.js';
import { typeSql, unmarked } from './types.js';
import type { Workshop } from './workshop.js';

/** A file name has 255 bytes, and that of a dropped table also holds its database's name, its UUID and `.sql`. */
const NAME_BYTES = 213;

export interface Column {
  readonly name: string;
  readonly type: string;
}

export interface Plan {
  readonly table: TableData;
  readonly stored: CatalogTable | undefined;
  /** Whether the stored rows stay, bar those that a merge replaces. */
  readonly keepsRows: boolean;
  readonly columns: readonly Column[];
  readonly added: readonly Column[];
  readonly retyped: readonly Column[];
  /** For a new table, or one that is laid out anew. */
  readonly layout: Layout | undefined;
}

/** Millrace's own columns hold no null, bar the end of a version, and its start in rows from before `scd2`. */
export function columnOf([name, type]: ColumnDefinition): Column {
  if (name === '_mr_load_id') return { name, type: 'LowCardinality(String)' };
  return { name, type: name === '_mr_list_idx' ? 'Int64' : typeSql(type) };
}

export const definitionsSql = (columns: readonly Column[]): string =>
  columns.map(({ name, type }) => `${nameSql(name)} ${type}`).join(', ');

/** Each byte other than a letter, a digit or `_` takes three in a file name. */
const escapedBytes = (name: string): number => Buffer.from(name).toString('latin1').replace(/\W/g, '%XX').length;

function checkNames(database: string, { name, columns }: TableData): void {
  const refuse = (problem: string): PipelineError => new PipelineError('DESTINATION_FAILED', problem);
  if (escapedBytes(database) + escapedBytes(name) > NAME_BYTES) {
    throw refuse(
      `"${name}" is too long a name for a ClickHouse table in "${database}", since the server spells out odd characters in file names. Choose a shorter "table" or "dataset".`,
    );
  }
  const names = new Set(columns.map((column) => column.name));
  for (const column of columns) {
    // The server would take the table, and fail in a later load.
    const subcolumns = typeSql(column).includes('String') ? ['null', 'size'] : ['null'];
    const clash = subcolumns.map((part) => `${column.name}.${part}`).find((each) => names.has(each));
    if (clash)
      throw refuse(
        `ClickHouse keeps the name "${clash}" for a part of the column "${column.name}" in "${name}". Rename that key, or use naming: 'snake_case'.`,
      );
  }
}

async function planOf(shop: Workshop, write: Write, table: TableData, stored: CatalogTable | undefined): Promise<Plan> {
  checkNames(shop.database.name, table);
  const previous = write.previous?.tables.find(({ name }) => name === table.name);
  if (stored && write.schema && !previous) throw foreignTableError(table.name);
  if (stored && stored.engine !== 'MergeTree') {
    throw new PipelineError(
      'DESTINATION_FAILED',
      `"${table.name}" was made a ${stored.engine} outside Millrace, which commits safely only to a plain MergeTree. Change it back, or drop it.`,
    );
  }
  const columns = storedColumns(write, table).map(columnOf);
  const found = new Map(stored?.columns.map(({ name, type }) => [name, type]));
  const retyped = columns.filter(({ name, type }) => (found.get(name) ?? type) !== type);
  for (const { name, type } of write.truncate ? [] : retyped) {
    const was = previous?.columns.find((column) => column.name === name);
    if (was && typeSql(was) === found.get(name)) continue;
    const cure = 'Change it back, or load the table anew with refresh: true.';
    throw new PipelineError(
      'DESTINATION_FAILED',
      `The column "${name}" of "${table.name}" was made ${found.get(name)} outside Millrace, which has ${type} values for it. ${cure}`,
    );
  }
  const layout = await newLayoutOf(shop.database.server, write, table, stored);
  return {
    table,
    stored,
    keepsRows: stored !== undefined && !write.truncate,
    columns,
    added: columns.filter(({ name }) => !found.has(name)),
    retyped,
    layout,
  };
}

export async function plansOf(shop: Workshop, write: Write): Promise<Plan[]> {
  const catalog = await shop.database.catalog(
    write.tables.map(({ name }) => name),
    shop.attempt.signal,
  );
  return Promise.all(
    write.tables.map((table) =>
      planOf(
        shop,
        write,
        table,
        catalog.find(({ name }) => name === table.name),
      ),
    ),
  );
}

export const changesShape = ({ added, retyped, layout }: Plan): boolean =>
  added.length > 0 || retyped.length > 0 || layout !== undefined;

const blankSql = ({ name, type }: Column): string =>
  `defaultValueOfTypeName(${textSql(unmarked(type))}) AS ${nameSql(name)}`;

/** For a FROM clause. */
export const noRowsSql = (columns: readonly Column[]): string =>
  `(SELECT ${columns.map(blankSql).join(', ')} WHERE false)`;

/** The stored rows that stay, as they will be in the write's columns and types. For a FROM clause. */
export function storedRowsSql({ database }: Workshop, plan: Plan): string {
  if (!plan.keepsRows) return noRowsSql(plan.columns);
  if (!changesShape(plan)) return database.table(plan.table.name);
  const values = plan.columns.map((column) => {
    if (plan.added.includes(column)) return blankSql(column);
    return plan.retyped.includes(column)
      ? `CAST(${nameSql(column.name)} AS ${unmarked(column.type)}) AS ${nameSql(column.name)}`
      : nameSql(column.name);
  });
  return `(SELECT ${values.join(', ')} FROM ${database.table(plan.table.name)})`;
}
