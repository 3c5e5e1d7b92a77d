import { quoteName } from '@millrace/columnar';
import { PipelineError, type TableData, type Write } from '@millrace/core';
import { storedColumns } from './columns.js';
import type { SqlDataset } from './session.js';

export function foreignTable(name: string): PipelineError {
  return new PipelineError(
    'DESTINATION_FAILED',
    `"${name}" exists, but Millrace did not make it and will not change it. Drop or rename it, or choose another "table" or "dataset".`,
  );
}

/** The statements that bring one table to the write's schema. `existing` has the dataset's tables, folded. */
export async function migrationOf(
  dataset: SqlDataset,
  write: Write,
  table: TableData,
  existing: ReadonlySet<string>,
): Promise<string[]> {
  const { dialect } = dataset;
  const wanted = storedColumns(write, table).map(([name, type]) => [name, dialect.typeOf(type)] as const);
  const target = dataset.table(table.name);
  if (!existing.has(dialect.fold(table.name)))
    return [`CREATE TABLE ${target} (${wanted.map(([name, type]) => `${quoteName(name)} ${type}`).join(', ')})`];
  const previous = write.previous?.tables.find(({ name }) => name === table.name);
  if (write.schema && !previous) throw foreignTable(table.name);
  const actual = await dataset.columnTypes(table.name);
  return wanted.flatMap(([name, type]) => {
    const found = actual.get(dialect.fold(name));
    if (found === type) return [];
    if (found === undefined) return `ALTER TABLE ${target} ADD COLUMN ${quoteName(name)} ${type}`;
    const was = previous?.columns.find((column) => column.name === name);
    if (write.truncate || (was && dialect.typeOf(was) === found)) {
      return `ALTER TABLE ${target} ALTER ${quoteName(name)} TYPE ${type}${write.truncate || was?.untyped ? ' USING NULL' : ''}`;
    }
    const cure = 'Change it back, or load the table anew with refresh: true.';
    throw new PipelineError(
      'DESTINATION_FAILED',
      `The column "${name}" of "${table.name}" was made ${found} outside Millrace, which has ${type} values for it. ${cure}`,
    );
  });
}
