import { duckDBType, quoteName } from '@millrace/columnar';
import { PipelineError, type TableData, type Write } from '@millrace/core';
import type { Dataset } from './dataset.js';

type Definition = readonly [name: string, type: string];

const ROOT_COLUMNS: readonly Definition[] = [['_mr_load_id', 'VARCHAR'], ['_mr_id', 'UUID']];
const NESTED_COLUMNS: readonly Definition[] = [['_mr_id', 'UUID'], ['_mr_parent_id', 'UUID'], ['_mr_root_id', 'UUID'], ['_mr_list_idx', 'BIGINT']];
const HISTORY_COLUMNS: readonly Definition[] = [['_mr_valid_from', 'TIMESTAMP WITH TIME ZONE'], ['_mr_valid_to', 'TIMESTAMP WITH TIME ZONE']];

/** The columns of a table's queries, in their order. */
export function loadedColumns({ columns, parent }: TableData): Definition[] {
  return [...columns.map((column): Definition => [column.name, duckDBType(column)]), ...(parent ? NESTED_COLUMNS : ROOT_COLUMNS)];
}

/** Brings one table to the write's schema. `existing` has the dataset's tables in lower case. */
export async function migrateTable(dataset: Dataset, write: Write, table: TableData, existing: ReadonlySet<string>): Promise<void> {
  const wanted = [...loadedColumns(table), ...(write.disposition === 'scd2' && !table.parent ? HISTORY_COLUMNS : [])];
  const target = dataset.table(table.name);
  if (!existing.has(table.name.toLowerCase())) return dataset.run(`CREATE TABLE ${target} (${wanted.map(([name, type]) => `${quoteName(name)} ${type}`).join(', ')})`);
  const previous = write.previous?.tables.find(({ name }) => name === table.name);
  if (write.schema && !previous) {
    throw new PipelineError('DESTINATION_FAILED', `"${table.name}" exists, but Millrace did not make it and will not change it. Drop or rename it, or choose another "table" or "dataset".`);
  }
  const actual = await dataset.columnTypes(table.name);
  for (const [name, type] of wanted) {
    const found = actual.get(name.toLowerCase());
    if (found === type) continue;
    const was = previous?.columns.find((column) => column.name === name);
    if (found === undefined) {
      await dataset.run(`ALTER TABLE ${target} ADD COLUMN ${quoteName(name)} ${type}`);
    } else if (write.truncate || (was && duckDBType(was) === found)) {
      await dataset.run(`ALTER TABLE ${target} ALTER ${quoteName(name)} TYPE ${type}${write.truncate || was?.untyped ? ' USING NULL' : ''}`);
    } else {
      const cure = 'Change it back, or load the table anew with refresh: true.';
      throw new PipelineError('DESTINATION_FAILED', `The column "${name}" of "${table.name}" was made ${found} outside Millrace, which has ${type} values for it. ${cure}`);
    }
  }
}
