// What the logs of all databases share: how a table's options make its definition, and what a plan needs to know of it.
import {
  areSpellings,
  findMaskKind,
  PipelineError,
  type ChangeLogContext,
  type ChangeTable,
  type RowChanges,
} from '@millrace/connector';
import type { ChangeRequest } from '../change-source.js';
import { matchColumns } from '../columns.js';
import { checkDefaultsFit } from '../default-columns.js';
import type { SqlDatabaseTableOptions } from '../options.js';
import type { SourceDialect, SqlColumn, TableRelation } from '../session.js';

/** What the catalog says of a column, as far as it shows a migration. */
export interface ColumnFacts {
  readonly name: string;
  /** It stays the same when the column is renamed. Where the catalog has no such number, the name stands in. */
  readonly number: number | string;
  readonly nativeType: string;
  /** How the log names that type, if it does. */
  readonly typeId?: string;
  /** It changes when the column is altered. */
  readonly version: string;
  /** Hashes of the names in its values, where altering those logs no row. */
  readonly labels: readonly number[];
}

export interface TableFacts {
  readonly name: string;
  readonly oid: number;
  readonly key: readonly string[];
  readonly columns: readonly ColumnFacts[];
  /** The parts that hold its rows. A part's `file` changes when its rows are rewritten. */
  readonly leaves: readonly { readonly oid: number; readonly file: number }[];
}

export interface PlannedTable {
  readonly catalog: TableFacts;
  readonly dialect: SourceDialect;
  readonly relation: TableRelation;
  readonly options: SqlDatabaseTableOptions;
  /** Only those that are read. */
  readonly columns: readonly (SqlColumn & { readonly catalog: ColumnFacts })[];
  /** It is empty unless it tells the loaded rows apart. */
  readonly key: readonly string[];
  readonly definition: ChangeTable;
}

/** Whether the destination has rows, or versions, that the source no longer has. */
export const keepsRows = ({ definition: { deletes = 'remove', writeDisposition } }: PlannedTable): boolean =>
  deletes !== 'remove' || writeDisposition === 'scd2';

export const LEAVE_OUT = 'Leave it out, and load it with another sqlDatabase(), without "changes".';

export const refuse = (problem: string): PipelineError => new PipelineError('INVALID_OPTION', problem);

export const changedMeanwhile = (): PipelineError =>
  new PipelineError('SOURCE_FAILED', 'A table was altered while its changes were being read. Run again.');

/** Gives a page without rows, which makes the table and its columns, and has the engine check its masks. */
export function declareColumns({ table, columns }: { table: PlannedTable; columns: readonly SqlColumn[] }): RowChanges {
  const fields = columns.map(({ name, type }) => ({ key: name, type }));
  return { operation: 'insert', table: table.definition, rows: [], fields };
}

/** `chosen` has the names of the columns that are read. */
export function defineTable(
  catalog: TableFacts,
  chosen: ReadonlySet<string>,
  options: SqlDatabaseTableOptions,
  request: ChangeRequest,
  context: ChangeLogContext,
): Pick<PlannedTable, 'key' | 'definition'> {
  const { table, mask, deletes = 'remove', schemaContract, partitionBy, clusterBy } = options;
  const isKept = (name: string): boolean => chosen.has(name) && (findMaskKind(mask, name) ?? 'hashed') === 'hashed';
  const key = catalog.key.every(isKept) ? catalog.key : [];
  if (key.length === 0 && deletes !== 'remove')
    throw refuse(`deletes: '${deletes}' needs a key, and "${catalog.name}" has none. Give it deletes: 'remove'.`);
  const hasHistory = options.writeDisposition === 'scd2';
  if (key.length === 0 && hasHistory)
    throw refuse(`writeDisposition: 'scd2' needs a key, and "${catalog.name}" has none. Give it 'merge'.`);
  const name = typeof table === 'string' ? table : catalog.name;
  // The rows of a plain reading are another resource's, which no delete in the log would reach.
  if (context.listOtherWriters(name).includes(catalog.name))
    throw refuse(
      `"${name}" has rows that were loaded without "changes", and some may have been deleted since. ` +
        `Remove them with "millrace drop ${request.source}.${catalog.name}", or give it another "table".`,
    );
  const definition: ChangeTable = {
    name,
    ...(key.length > 0 && { primaryKey: key, deletes }),
    ...(hasHistory && { writeDisposition: 'scd2' }),
    // The engine checks which of a column's options a change log takes.
    columns: options.columns as ChangeTable['columns'],
    mask,
    schemaContract,
    partitionBy,
    clusterBy,
  };
  return { key, definition };
}

export function checkDistinct(tables: readonly PlannedTable[], { settings }: ChangeLogContext): void {
  const isSameName = (one: string, other: string): boolean =>
    one.toLowerCase() === other.toLowerCase() || (settings.naming !== 'direct' && areSpellings(one, other));
  for (const table of tables) {
    const { name } = table.catalog;
    const namesake = tables.find(({ definition }) => isSameName(definition.name, table.definition.name));
    if (namesake && namesake !== table)
      throw refuse(`"${namesake.catalog.name}" and "${name}" would load into one table. Give one another "table".`);
  }
}

/** Looks for misspelt names among the options for all the tables. */
export function checkDefaults(
  tables: readonly PlannedTable[],
  defaults: SqlDatabaseTableOptions,
  { report }: ChangeLogContext,
): void {
  const names = [...new Set(tables.flatMap(({ catalog }) => catalog.columns.map(({ name }) => name)))];
  checkDefaultsFit(defaults, names);
  for (const column of defaults.excludeColumns ?? []) {
    if (matchColumns(column, names).length > 0) continue;
    report.warn(
      `"excludeColumns" in "defaults" names "${column}", but no table has such a column. Check its spelling.`,
    );
  }
}
