// The DuckDB SQL that completes patches. A table's columns are called c0, c1 and so on here, and a key's k0, k1.
//
// Each thing that happens to a key in the package is an event, of one of these kinds:
// - `whole`: an insert or an update, which gives a whole row.
// - `patch`: a partial row.
// - `departure` and `arrival`: the two halves of a patch that changes the key, on the old key and on the new one.
// - `deletion`: the key's row goes.
//
// An entity is one row, followed through its patches and its changes of key. Its id is the event that began it. A
// survivor is an entity that still exists at the end of the package. It takes each value from the latest of its
// versions that has one, or else from the stored row. In a history, every version is a survivor.
import { duckDBType } from '@millrace/columnar';
import type { ColumnSchema } from '@millrace/core';
import type { Part } from '../packages/manifest.js';
import { groupParts, linkSql, partColumnSql, readGroupSql } from '../packages/part-sql.js';

/** The positions of `_mr_id` and `_mr_parent_id` among a part's integer links. */
export const ROW_ID = 0;
export const PARENT_ID = 1;

/** An output column of `selectParts`: one of a part's columns, or one of its integer links. */
export type PartSelection = readonly [
  alias: string,
  source: ColumnSchema | typeof ROW_ID | typeof PARENT_ID | '_mr_list_idx',
];

export const aliasColumns = (prefix: string, columns: readonly ColumnSchema[]): PartSelection[] =>
  columns.map((column, index) => [`${prefix}${index}`, column]);

/**
 * A query for the rows of some parts, in the types that their columns have by now. A column that a part lacks is null.
 */
export function selectParts(folder: string, parts: readonly Part[], selections: readonly PartSelection[]): string {
  function select(group: readonly Part[]): string {
    const present = new Set(group[0]?.columns.map(({ name }) => name));
    const values = selections.map(([alias, source]) => {
      if (typeof source === 'object') {
        const value = present.has(source.name) ? partColumnSql(source.name) : 'NULL';
        return `CAST(${value} AS ${duckDBType(source)}) AS ${alias}`;
      }
      if (group.length === 0) return `CAST(NULL AS BIGINT) AS ${alias}`;
      return `${typeof source === 'string' ? source : linkSql(group, source)} AS ${alias}`;
    });
    return `SELECT ${values.join(', ')} ${group.length > 0 ? `FROM ${readGroupSql(folder, group)}` : 'WHERE false'}`;
  }
  return parts.length > 0 ? groupParts(parts).map(select).join(' UNION ALL ') : select([]);
}

/**
 * Queries with `id` and the key, or with `id` and `shape` for `patches`. In a key set, `id` is that of the next row to
 * be written. So an entry of `patches` or `moves` is about the row `id - 1`, and a deletion comes just before the row
 * `id`.
 */
export interface TimelineInputs {
  readonly keys: readonly string[];
  readonly rows: string;
  readonly patches: string;
  readonly moves: string;
  readonly deletions: string;
  readonly isHistory: boolean;
}

/**
 * Makes the tables `events`, `versions` and `survivors`. `step` sorts a deletion before the row with the same `id`, and
 * an event's `start` is the event that began its unbroken run on its key.
 */
export function traceVersionsSql({ keys, rows, patches, moves, deletions, isHistory }: TimelineInputs): string {
  const key = keys.join(', ');
  return `
    CREATE TEMP TABLE timeline AS
    WITH patches AS (SELECT id - 1 AS id, shape FROM (${patches})),
      moves AS (SELECT id - 1 AS id, ${key} FROM (${moves}))
    SELECT row_number() OVER () AS event, * FROM (
      SELECT ${key}, id, 1 AS step, shape,
        CASE WHEN shape IS NULL THEN 'whole' WHEN id IN (SELECT id FROM moves) THEN 'arrival' ELSE 'patch' END AS kind
      FROM (${rows}) LEFT JOIN patches USING (id)
      UNION ALL SELECT ${key}, id, 1, NULL, 'departure' FROM moves
      UNION ALL SELECT ${key}, id, 0, NULL, 'deletion' FROM (${deletions}));

    -- A patch or a departure goes on from the event before it on its key, or else from a stored row.
    CREATE TEMP TABLE events AS
    SELECT *,
      coalesce(
        last_value(CASE WHEN kind IN ('whole', 'arrival', 'deletion') THEN event END IGNORE NULLS) OVER history,
        first_value(event) OVER history) AS start,
      lead(event) OVER history IS NULL AS is_last
    FROM timeline WINDOW history AS (PARTITION BY ${key} ORDER BY id, step, event ROWS UNBOUNDED PRECEDING);
    DROP TABLE timeline;

    -- An arrival at a new key is the entity that departed from the old one. Each round follows one change of key.
    CREATE TEMP TABLE versions AS
    WITH RECURSIVE
      hops AS MATERIALIZED (
        SELECT departure.start AS origin, arrival.event AS target
        FROM events AS departure JOIN events AS arrival USING (id)
        WHERE departure.kind = 'departure' AND arrival.kind = 'arrival'),
      moved(start, entity) AS (
        SELECT target, origin FROM hops WHERE origin NOT IN (SELECT target FROM hops)
        UNION ALL SELECT target, entity FROM hops JOIN moved ON origin = start)
    SELECT id, shape, is_last, coalesce(entity, start) AS entity
    FROM events LEFT JOIN moved USING (start) WHERE kind IN ('whole', 'patch', 'arrival');

    CREATE TEMP TABLE survivors AS
    SELECT versions.id, entity, ${keys.map((each) => `events.${each}`).join(', ')}, kind AS first_kind
    FROM versions JOIN events ON event = entity ${isHistory ? '' : 'WHERE versions.is_last'}`;
}

const STARTS_FROM_STORED = "first_kind IN ('patch', 'departure')";

/** The keys of the stored rows that survivors go on from. */
export const storedKeysSql = (keys: readonly string[]): string =>
  `SELECT DISTINCT ${keys.join(', ')} FROM survivors WHERE ${STARTS_FROM_STORED} ORDER BY ALL NULLS FIRST`;

/**
 * Makes the table `numbered_survivors`. A survivor gets a number if it began with a whole row or has a stored one. The
 * others are patches of a missing row. `stored` is a query with `source_id` and the key. In a history, a survivor's
 * number is its row's id, so that it keeps its place among the deletions.
 */
export function numberSurvivorsSql(keys: readonly string[], stored: string, isHistory: boolean): string {
  const number = isHistory ? 'id' : 'row_number() OVER (PARTITION BY is_whole ORDER BY id) - 1';
  const isSameKey = keys.map((key) => `survivors.${key} IS NOT DISTINCT FROM stored.${key}`).join(' AND ');
  return `
    CREATE TEMP TABLE numbered_survivors AS
    SELECT entity, id AS version, stored_id, CASE WHEN is_whole THEN ${number} END AS number
    FROM (
      SELECT id, entity, max(source_id) FILTER (${STARTS_FROM_STORED}) AS stored_id,
        first_kind = 'whole' OR stored_id IS NOT NULL AS is_whole
      FROM survivors LEFT JOIN (${stored}) AS stored ON ${isSameKey} GROUP BY id, entity, first_kind)`;
}

/**
 * An output column of `completeRowsSql`. Whole rows set it, and so do patches of the listed shapes. Without a list,
 * every patch does.
 */
export interface LatestValue {
  readonly alias: string;
  readonly source: string;
  readonly shapes: readonly number[] | undefined;
}

/**
 * A query for the complete rows of the survivors that meet a condition. `rows` has `id` and `columns`, and `stored` has
 * `source_id` and the same columns. A stored row gets the id -1, which makes it the oldest version.
 */
export function completeRowsSql(
  inputs: {
    readonly rows: string;
    readonly stored: string;
    readonly columns: readonly string[];
    readonly isHistory: boolean;
  },
  values: readonly LatestValue[],
  condition: string,
): string {
  const columns = inputs.columns.join(', ');
  const latest = values.map(({ alias, source, shapes }) => {
    const lastValue = `arg_max_null(${source}, id)`;
    if (!shapes) return `${lastValue} AS ${alias}`;
    // A whole row has no shape.
    const setsValue = shapes.length > 0 ? `shape IS NULL OR shape IN (${shapes.join(', ')})` : 'shape IS NULL';
    return `${lastValue} FILTER (${setsValue}) AS ${alias}`;
  });
  // Of the versions up to a survivor, only the last of each shape can give it a value.
  const donors = inputs.isHistory
    ? `SELECT wanted.entity, number, versions.id, versions.shape
       FROM wanted JOIN (SELECT DISTINCT entity, coalesce(shape, -1) AS kind FROM versions) USING (entity)
       ASOF JOIN versions ON versions.entity = wanted.entity AND coalesce(shape, -1) = kind AND version >= versions.id`
    : 'SELECT entity, number, id, shape FROM wanted JOIN versions USING (entity)';
  return `
    WITH wanted AS (FROM numbered_survivors WHERE ${condition})
    SELECT number, ${latest.join(', ')} FROM (
      SELECT entity, number, id, shape, CAST(id AS VARCHAR) AS source_id, ${columns}
      FROM (${donors}) JOIN (${inputs.rows}) USING (id)
      UNION ALL SELECT entity, number, -1, NULL, source_id, ${columns}
      FROM wanted JOIN (${inputs.stored}) ON source_id = stored_id)
    GROUP BY entity, number`;
}

/**
 * A query that gives the rows of a nested table to the rows of `parent` whose `donor` column names their old parent.
 * `candidates` has `source_id`, `source_parent`, `list_index` and `columns`.
 */
export function adoptChildrenSql(
  parent: string,
  donor: string,
  candidates: string,
  columns: readonly string[],
): string {
  const childColumns = ['source_id', ...columns].map((column) => `child.${column}`);
  return `
    SELECT row_number() OVER (ORDER BY parent._mr_id, list_index) - 1 AS _mr_id, parent._mr_id AS _mr_parent_id,
      parent._mr_root_id, list_index AS _mr_list_idx, ${childColumns.join(', ')}
    FROM (${candidates}) AS child JOIN ${parent} AS parent ON source_parent = parent.${donor}`;
}
