// Splits nested DuckDB values into tables, as the row walk does with objects and lists.
import type { ParquetColumn } from '@millrace/columnar';
import { partColumnSql } from '../packages/part-sql.js';
import { NESTED_LINKS, type BufferedTable } from './schema/buffered-tables.js';
import type { ColumnPlacement, Placement } from './placement.js';

export interface TableQuery {
  readonly table: BufferedTable;
  readonly placements: readonly ColumnPlacement[];
  readonly columns: readonly ParquetColumn[];
  readonly sql: string;
}

/** SQL for a column's value, given SQL for the source's. */
export type LeafSql = (placement: ColumnPlacement, value: string) => string;

type PlacedValue = readonly [placement: Placement, value: string];

function queriesOf(table: BufferedTable, rows: string, placed: readonly PlacedValue[], leafSql: LeafSql): TableQuery[] {
  const leaves: [ColumnPlacement, string][] = [];
  const nested: TableQuery[] = [];
  const visit = ([placement, value]: PlacedValue): void => {
    if (placement.kind === 'struct')
      return placement.members.forEach((member, index) => visit([member, `struct_extract_at(${value}, ${index + 1})`]));
    if (placement.kind === 'column') {
      if (!placement.column.untyped) leaves.push([placement, value]);
      return;
    }
    // An empty window numbers rows in scan order, so a table's own query and its children's give the same ids.
    const items = `SELECT _mr_id AS _mr_parent_id, _mr_root_id, unnest(range(len(${value}))) AS _mr_list_idx, unnest(${value}) AS item FROM (${rows})`;
    nested.push(
      ...queriesOf(
        placement.table,
        `SELECT row_number() OVER () - 1 AS _mr_id, * FROM (${items})`,
        [[placement.item, 'item']],
        leafSql,
      ),
    );
  };
  placed.forEach(visit);
  // Values are named by position first, so that no column's name can be mistaken for one of the source's.
  const links = NESTED_LINKS.slice(0, table.links.length);
  const values = [...links, ...leaves.map(([placement, value]) => leafSql(placement, value))];
  const names = [...links, ...leaves.map(([{ column }]) => partColumnSql(column.name))];
  const placements = leaves.map(([placement]) => placement);
  const columns = placements.map(({ column }) => ({ name: column.name, ...column.type }));
  return [
    {
      table,
      placements,
      columns,
      sql: `FROM (SELECT ${values.join(', ')} FROM (${rows})) AS part(${names.join(', ')})`,
    },
    ...nested,
  ];
}

/** One query for each table, root first. `source` has the row's number as `n`, and member `i` as `c<i>`. */
export function tableQueries(
  root: BufferedTable,
  members: readonly Placement[],
  source: string,
  leafSql: LeafSql,
): TableQuery[] {
  const rows = `SELECT CAST(n AS BIGINT) AS _mr_id, CAST(n AS BIGINT) AS _mr_root_id, * FROM ${source}`;
  return queriesOf(
    root,
    rows,
    members.map((member, index) => [member, `c${index}`]),
    leafSql,
  );
}
