import { duckDBType, quoteName, quoteText } from '@millrace/columnar';
import { QUARANTINE_TABLE, rootNameOf, type TableData, type TableSchema, type Write } from '@millrace/core';
import { firstRowId } from '../packages/load-id.js';
import type { PackageWrite, Part } from '../packages/manifest.js';
import { groupParts, linkSql, partColumnSql, readGroupSql, sizeOfParts } from '../packages/part-sql.js';
import type { LoadPackage } from '../packages/store.js';

function queryOf({ loadId, folder }: LoadPackage, tables: readonly TableSchema[], index: number, group: readonly Part[]): string {
  const { columns, parent } = tables[index]!;
  const present = new Set(group[0]!.columns.map(({ name }) => name));
  const values = columns.map((column) => `CAST(${present.has(column.name) ? partColumnSql(column.name) : 'NULL'} AS ${duckDBType(column)}) AS ${quoteName(column.name)}`);
  const id = (link: string, position: 0 | 1 | 2, table: number): string =>
    `CAST(CAST('${firstRowId(loadId, table)}' AS UHUGEINT) + CAST(${linkSql(group, position)} AS UHUGEINT) AS UUID) AS ${link}`;
  const links = parent
    ? [id('_mr_id', 0, index), id('_mr_parent_id', 1, tables.findIndex(({ name }) => name === parent)), id('_mr_root_id', 2, 0), '_mr_list_idx']
    : [`${quoteText(loadId)} AS _mr_load_id`, id('_mr_id', 0, index)];
  return `SELECT ${[...values, ...links].join(', ')} FROM ${readGroupSql(folder, group)}`;
}

/** A package's write as the destination takes it. */
export function writeOf(from: LoadPackage, { schema, base, parts, ...rules }: PackageWrite): Write {
  const tables = schema.tables.map(({ name, parent, columns }, index): TableData => {
    const queries = groupParts(parts[index]!).map((group) => queryOf(from, schema.tables, index, group));
    return { name, parent, columns, queries, ...sizeOfParts(parts[index]!, columns.length) };
  });
  return rootNameOf(schema) === QUARANTINE_TABLE ? { ...rules, tables } : { ...rules, tables, schema, previous: base };
}
