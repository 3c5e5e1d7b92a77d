// Checks and counts the values of `hardDelete` columns, for rows that are inside DuckDB.
import type { DuckDBConnection } from '@duckdb/node-api';
import { queryRows, quoteText } from '@millrace/columnar';
import { FALSE_MARKERS } from '@millrace/core';
import type { BufferedColumn } from '../../normalize/schema/buffered-tables.js';
import type { ColumnDeclaration } from '../../normalize/schema/declarations.js';
import { readMarker } from '../../normalize/values/delete-markers.js';
import { hasCalendar } from '../../normalize/values/value-limits.js';
import { partColumnSql, readPartSql } from '../../packages/part-sql.js';
import type { RootOutput, TablePart } from '../output/root-output.js';
import { Misfit } from '../routes/fast-path.js';

/** The true and false forms in their usual cases are fewer than this. */
const MAX_DISTINCT_MARKERS = 64;

/** Throws `Misfit` unless every marker deletes or keeps its row. The row path then names the bad row. */
export async function checkMarkersInSql(
  markers: readonly ColumnDeclaration[],
  output: RootOutput,
  [root]: readonly TablePart[],
  connection: DuckDBConnection,
): Promise<void> {
  if (!root) return;
  for (const marker of markers) {
    const column = output.evolution.findRootField(marker.path)?.column;
    if (!column || column.kind === 'bool' || !root.part.columns.some(({ name }) => name === column.name)) continue;
    const name = partColumnSql(column.name);
    const from = readPartSql(output.files.folder, root.part);
    // A time with a unit is judged as the number that it was, since 0 keeps its row.
    const time = marker.unit ? `epoch_us(${name})` : name;
    // If the first and the last time are valid markers, so are those between them.
    const sql = hasCalendar(column.kind)
      ? `SELECT unnest([min(${time}), max(${time})]) AS value FROM ${from}`
      : `SELECT DISTINCT ${name} AS value FROM ${from} LIMIT ${MAX_DISTINCT_MARKERS + 1}`;
    const values = await queryRows<{ value: unknown }>(connection, sql);
    if (values.length > MAX_DISTINCT_MARKERS || values.some(({ value }) => readMarker(value, marker) === undefined))
      throw new Misfit('marker');
  }
}

/** A condition for a marker that deletes its row, given that it is a valid one. */
function deletesRowSql({ name, kind }: BufferedColumn): string {
  const value = partColumnSql(name);
  if (hasCalendar(kind)) return `epoch_us(${value}) <> 0`;
  if (kind === 'double' || kind === 'decimal') return `${value} <> 0`;
  return `lower(CAST(${value} AS VARCHAR)) NOT IN (${FALSE_MARKERS.map(quoteText).join(', ')})`;
}

/** Counts the rows that a marker deletes, once `checkMarkersInSql` has passed them. */
export async function countMarkedInSql(
  markers: readonly ColumnDeclaration[],
  output: RootOutput,
  [root]: readonly TablePart[],
  connection: DuckDBConnection,
): Promise<number> {
  const conditions = markers
    .flatMap(({ path }) => output.evolution.findRootField(path)?.column ?? [])
    .filter((column) => root?.part.columns.some(({ name }) => name === column.name))
    .map(deletesRowSql);
  if (!root || conditions.length === 0) return 0;
  const from = readPartSql(output.files.folder, root.part);
  const sql = `SELECT count(*) AS count FROM ${from} WHERE ${conditions.join(' OR ')}`;
  const [marked] = await queryRows<{ count: number }>(connection, sql);
  return marked?.count ?? 0;
}
