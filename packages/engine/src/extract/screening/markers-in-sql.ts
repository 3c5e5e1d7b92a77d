// The check of `hardDelete` values, for rows that are inside DuckDB.
import type { DuckDBConnection } from '@duckdb/node-api';
import { queryRows } from '@millrace/columnar';
import { partColumnSql, readPartSql } from '../../packages/part-sql.js';
import type { ColumnDeclaration } from '../../normalize/schema/declarations.js';
import { readMarker } from '../../normalize/values/delete-markers.js';
import { hasCalendar } from '../../normalize/values/value-limits.js';
import { Misfit } from '../routes/fast-path.js';
import type { TablePart, RootOutput } from '../output/root-output.js';

/** The true and false forms in their usual cases are fewer than this. */
const MOST_DISTINCT_MARKERS = 64;

/** Throws `Misfit` unless every marker deletes or keeps its row. The row path then names the row. */
export async function checkMarkers(
  markers: readonly ColumnDeclaration[],
  output: RootOutput,
  [root]: readonly TablePart[],
  connection: DuckDBConnection,
): Promise<void> {
  for (const marker of markers) {
    const column = output.findRootField(marker.path)?.column;
    if (!root || !column || column.kind === 'bool' || !root.part.columns.some(({ name }) => name === column.name))
      continue;
    const name = partColumnSql(column.name);
    const from = readPartSql(output.files.folder, root.part);
    // Times between the first and the last are as good as those. With a unit, 0 keeps its row.
    const time = marker.unit ? `epoch_us(${name})` : name;
    const sql = hasCalendar(column.kind)
      ? `SELECT unnest([min(${time}), max(${time})]) AS value FROM ${from}`
      : `SELECT DISTINCT ${name} AS value FROM ${from} LIMIT ${MOST_DISTINCT_MARKERS + 1}`;
    const values = await queryRows<{ value: unknown }>(connection, sql);
    if (values.length > MOST_DISTINCT_MARKERS || values.some(({ value }) => readMarker(value, marker) === undefined))
      throw new Misfit();
  }
}
