import { duckDBType, quoteName, quoteText } from '@millrace/columnar';
import { QUARANTINE_TABLE, rootNameOf, type TableData, type TableSchema, type Write } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { firstRowId } from '../packages/load-id.js';
import type { FilePart, PackageWrite, Part } from '../packages/manifest.js';
import { partColumnSql, readFilesSql, readPartSql } from '../packages/part-sql.js';
import type { LoadPackage } from '../packages/store.js';

/** Neighbouring files with the same columns are one scan. */
function groupParts(parts: readonly Part[]): Part[][] {
  const groups: Part[][] = [];
  for (const part of parts) {
    const last = groups.at(-1);
    if (last && 'file' in part && 'file' in last[0]! && isDeepStrictEqual(last[0].columns, part.columns)) last.push(part);
    else groups.push([part]);
  }
  return groups;
}

function queryOf({ loadId, folder }: LoadPackage, tables: readonly TableSchema[], index: number, group: readonly Part[]): string {
  const { columns, parent } = tables[index]!;
  const present = new Set(group[0]!.columns.map(({ name }) => name));
  const values = columns.map((column) => `CAST(${present.has(column.name) ? partColumnSql(column.name) : 'NULL'} AS ${duckDBType(column)}) AS ${quoteName(column.name)}`);
  const id = (link: string, position: 0 | 1 | 2, table: number): string => {
    const offsets = group.map(({ firstIds }) => firstIds?.[position] ?? 0);
    const offset = new Set(offsets).size === 1 ? offsets[0] : `CAST([${offsets.join(', ')}] AS BIGINT[])[CAST(file_index AS BIGINT) + 1]`;
    return `CAST(CAST('${firstRowId(loadId, table)}' AS UHUGEINT) + CAST(${link} + ${offset} AS UHUGEINT) AS UUID) AS ${link}`;
  };
  const links = parent
    ? [id('_mr_id', 0, index), id('_mr_parent_id', 1, tables.findIndex(({ name }) => name === parent)), id('_mr_root_id', 2, 0), '_mr_list_idx']
    : [`${quoteText(loadId)} AS _mr_load_id`, id('_mr_id', 0, index)];
  return `SELECT ${[...values, ...links].join(', ')} FROM ${group.length > 1 ? readFilesSql(folder, group as FilePart[]) : readPartSql(folder, group[0]!)}`;
}

/** A package's write as the destination takes it. */
export function writeOf(from: LoadPackage, { schema, base, parts, ...rules }: PackageWrite): Write {
  const tables = schema.tables.map(
    ({ name, parent, columns }, index): TableData => ({ name, parent, columns, queries: groupParts(parts[index]!).map((group) => queryOf(from, schema.tables, index, group)) }),
  );
  return rootNameOf(schema) === QUARANTINE_TABLE ? { ...rules, tables } : { ...rules, tables, schema, previous: base };
}
