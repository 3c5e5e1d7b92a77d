// Splits nested DuckDB values into tables, as the row walk does with objects and lists.
import type { ParquetColumn } from '@millrace/columnar';
import type { DataType } from '@millrace/core';
import { partColumnSql } from '../packages/part-sql.js';
import type { ColumnPlacement, ListPlacement, Placement } from './placement.js';
import { NESTED_LINKS, type BufferedTable } from './schema/buffered-tables.js';
import { MICROS_PER_UNIT, type EpochUnit } from './values/convert.js';

/** The query that gives one table's rows. */
export interface TableQuery {
  readonly table: BufferedTable;
  readonly placements: readonly ColumnPlacement[];
  readonly columns: readonly ParquetColumn[];
  readonly sql: string;
}

/** Gives SQL for a column's value, from SQL for the source's. */
export type LeafSql = (placement: ColumnPlacement, value: string) => string;

/** SQL for a value of the source, and where that goes. */
interface PlacedValue<Kind extends Placement = Placement> {
  readonly placement: Kind;
  readonly sql: string;
}

/** SQL for a time, from a whole number of units since 1970. It is null where the row path would refuse the number. */
export function epochToTimeSql(integer: string, unit: EpochUnit, type: DataType): string {
  const make = type === 'timestamp' ? 'make_timestamptz' : 'make_timestamp';
  const limit = 10n ** 18n / BigInt(MICROS_PER_UNIT[unit]) - 1n;
  return `CASE WHEN ${integer} BETWEEN -${limit} AND ${limit} THEN ${make}(${integer} * ${MICROS_PER_UNIT[unit]}) END`;
}

/** Opens the structs among some values, which leaves a table's own columns and the lists that become its children. */
function flattenStructs(values: readonly PlacedValue[]): {
  leaves: PlacedValue<ColumnPlacement>[];
  lists: PlacedValue<ListPlacement>[];
} {
  const leaves: PlacedValue<ColumnPlacement>[] = [];
  const lists: PlacedValue<ListPlacement>[] = [];
  function visit(placement: Placement, sql: string): void {
    if (placement.kind === 'struct')
      placement.members.forEach((member, index) => visit(member, `struct_extract_at(${sql}, ${index + 1})`));
    else if (placement.kind === 'list') lists.push({ placement, sql });
    else if (!placement.column.untyped) leaves.push({ placement, sql });
  }
  for (const { placement, sql } of values) visit(placement, sql);
  return { leaves, lists };
}

/** SQL for the items of a list in each of `parentRows`, with their links. */
function unnestSql(list: string, parentRows: string): string {
  const links = `_mr_id AS _mr_parent_id, _mr_root_id, unnest(range(len(${list}))) AS _mr_list_idx`;
  const items = `SELECT ${links}, unnest(${list}) AS item FROM (${parentRows})`;
  // An empty window numbers rows in scan order, so a table's own query and its children's give the same ids.
  return `SELECT row_number() OVER () - 1 AS _mr_id, * FROM (${items})`;
}

/** The query of a table, and then those of its descendants. */
function planSubtree(
  table: BufferedTable,
  rows: string,
  values: readonly PlacedValue[],
  leafSql: LeafSql,
): TableQuery[] {
  const { leaves, lists } = flattenStructs(values);
  const placements = leaves.map(({ placement }) => placement);
  const links = NESTED_LINKS.slice(0, table.links.length);
  const selected = [...links, ...leaves.map(({ placement, sql }) => leafSql(placement, sql))];
  const names = [...links, ...placements.map(({ column }) => partColumnSql(column.name))];
  const own: TableQuery = {
    table,
    placements,
    columns: placements.map(({ column }) => ({ name: column.name, ...column.type })),
    // Values are named by position afterwards, so that no column's name can be mistaken for one of the source's.
    sql: `FROM (SELECT ${selected.join(', ')} FROM (${rows})) AS part(${names.join(', ')})`,
  };
  const nested = lists.flatMap(({ placement, sql }) =>
    planSubtree(placement.table, unnestSql(sql, rows), [{ placement: placement.item, sql: 'item' }], leafSql),
  );
  return [own, ...nested];
}

/** One query for each table, root first. `source` has the row's number as `n`, and member `i` as `c<i>`. */
export function planTableQueries(
  root: BufferedTable,
  members: readonly Placement[],
  source: string,
  leafSql: LeafSql,
): TableQuery[] {
  const rows = `SELECT CAST(n AS BIGINT) AS _mr_id, CAST(n AS BIGINT) AS _mr_root_id, * FROM ${source}`;
  const values = members.map((placement, index) => ({ placement, sql: `c${index}` }));
  return planSubtree(root, rows, values, leafSql);
}
