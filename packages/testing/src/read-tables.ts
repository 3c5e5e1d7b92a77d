import { quoteName } from '@millrace/columnar';
import {
  describeType,
  QUARANTINE_TABLE,
  rootTableName,
  type DataType,
  type DestinationClient,
  type TableSchema,
} from '@millrace/core';
import assert from 'node:assert';

type TestRow = Record<string, unknown>;
type TypeName = Exclude<DataType, 'decimal'> | `decimal(${number},${number})`;

export interface TestTables {
  /** All the rows of each table, by load and then in source order. `_mr_quarantine` is here once it has a row. */
  readonly tables: Record<string, TestRow[]>;
  /** The type of each column of your own tables, such as `'text'` or `'decimal(38,9)'`. */
  readonly columns: Record<string, Record<string, TypeName>>;
}

const withoutInternals = (row: TestRow): TestRow =>
  Object.fromEntries(Object.entries(row).filter(([name]) => !name.startsWith('_mr_')));

/**
 * Returns a query for a table's rows in source order. Ids rise only within a load, and only root rows name their load.
 */
function selectInOrder(table: string, root: string): string {
  if (table === root) return `SELECT * FROM ${quoteName(table)} ORDER BY _mr_load_id, _mr_id`;
  const own = `${quoteName(table)} AS _mr_own`;
  const joined = `${own} LEFT JOIN ${quoteName(root)} AS _mr_root ON _mr_root._mr_id = _mr_own._mr_root_id`;
  return `SELECT _mr_own.* FROM ${joined} ORDER BY _mr_root._mr_load_id, _mr_own._mr_id`;
}

const describeColumns = ({ columns }: TableSchema): Record<string, TypeName> =>
  Object.fromEntries(columns.map((column) => [column.name, describeType(column) as TypeName]));

export async function readTables(client: DestinationClient, internalColumns: boolean): Promise<TestTables> {
  assert(client.query, 'A test pipeline needs a destination that takes queries.');
  const schemas = await client.readSchemas();
  const names = schemas.flatMap((schema) => schema.tables.map(({ name }) => ({ name, root: rootTableName(schema) })));
  const quarantine = await client.query('SELECT 1 FROM information_schema.tables WHERE table_name = $1', [
    QUARANTINE_TABLE,
  ]);
  if (quarantine.length > 0) names.push({ name: QUARANTINE_TABLE, root: QUARANTINE_TABLE });
  const tables: [string, TestRow[]][] = [];
  for (const { name, root } of names) {
    const rows = await client.query(selectInOrder(name, root), []);
    tables.push([name, internalColumns ? rows : rows.map(withoutInternals)]);
  }
  const columns = schemas
    .flatMap((schema) => schema.tables)
    .map((table) => [table.name, describeColumns(table)] as const);
  return { tables: Object.fromEntries(tables), columns: Object.fromEntries(columns) };
}
