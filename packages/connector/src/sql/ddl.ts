import { PipelineError, type TableData, type Write } from '@millrace/core';
import { storedColumns } from './columns.js';
import type { SqlDataset } from './session.js';

/** The error for a table that has the name of one of the load's, but is someone else's. */
export function foreignTableError(name: string): PipelineError {
  return new PipelineError(
    'DESTINATION_FAILED',
    `"${name}" exists, but Millrace did not make it and will not change it. ` +
      'Drop or rename it, or choose another "table" or "dataset".',
  );
}

/** The error for a column whose type someone else has changed. */
export function changedColumnError(
  table: string,
  column: string,
  foundType: string,
  wantedType: string,
): PipelineError {
  return new PipelineError(
    'DESTINATION_FAILED',
    `The column "${column}" of "${table}" was made ${foundType} outside Millrace, which has ${wantedType} values ` +
      'for it. Change it back, or load the table anew with refresh: true.',
  );
}

/** The statements that bring one table to the write's schema. `existing` has the dataset's folded table names. */
export async function planMigration(
  dataset: SqlDataset,
  write: Write,
  table: TableData,
  existing: ReadonlySet<string>,
): Promise<string[]> {
  const { dialect } = dataset;
  const target = dataset.table(table.name);
  const columns = storedColumns(write, table).map(([name, type]) => ({
    name,
    quoted: dialect.quoteName(name),
    type: dialect.typeName(type),
  }));
  if (!existing.has(dialect.foldName(table.name)))
    return [`CREATE TABLE ${target} (${columns.map(({ quoted, type }) => `${quoted} ${type}`).join(', ')})`];

  const previousTable = write.previous?.tables.find(({ name }) => name === table.name);
  if (write.schema && !previousTable) throw foreignTableError(table.name);
  const foundTypes = await dataset.columnTypes(table.name);
  return columns.flatMap(({ name, quoted, type }) => {
    const foundType = foundTypes.get(dialect.foldName(name));
    if (foundType === type) return [];
    if (foundType === undefined) return `ALTER TABLE ${target} ADD COLUMN ${quoted} ${type}`;
    const previous = previousTable?.columns.find((column) => column.name === name);
    const isAsLeft = previous !== undefined && dialect.typeName(previous) === foundType;
    if (!isAsLeft && !write.truncate) throw changedColumnError(table.name, name, foundType, type);
    // An untyped column has held only nulls.
    const keepsValues = !write.truncate && !previous?.untyped;
    return dialect.changeColumnType(target, quoted, type, keepsValues, foundType);
  });
}
