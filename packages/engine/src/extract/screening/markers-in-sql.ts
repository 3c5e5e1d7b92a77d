// Checks the values of `hardDelete` columns, for rows that are inside DuckDB.
import type { DuckDBConnection } from '@duckdb/node-api';
import { queryRows } from '@millrace/columnar';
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
