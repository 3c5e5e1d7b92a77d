// The DuckDB SQL that completes patches. A table's columns are called c0, c1 and so on here, and a key's k0, k1.
//
// A row's versions are linked through its changes of key into one entity, which is named by the event that began it.
// The entity's last version survives, and takes each value from the latest version that has it.
import { duckDBType } from '@millrace/columnar';
import type { ColumnSchema } from '@millrace/core';
import type { Part } from '../packages/manifest.js';
import { groupParts, linkSql, partColumnSql, readGroupSql } from '../packages/part-sql.js';

/** An output column of `selectParts`: one of a part's columns, or one of its integer links by position. */
export type PartSelection = readonly [alias: string, source: ColumnSchema | 0 | 1 | '_mr_list_idx'];

export const aliasColumns = (prefix: string, columns: readonly ColumnSchema[]): PartSelection[] =>
  columns.map((column, index) => [`${prefix}${index}`, column]);

/** A query for the rows of some parts, in the types that their columns have by now. A column that a part lacks is null. */
export function selectParts(folder: string, parts: readonly Part[], selections: readonly PartSelection[]): string {
  function select(group: readonly Part[]): string {
    const present = new Set(group[0]?.columns.map(({ name }) => name));
    const values = selections.map(([alias, source]) => {
      if (typeof source === 'object')
        return `CAST(${present.has(source.name) ? partColumnSql(source.name) : 'NULL'} AS ${duckDBType(source)}) AS ${alias}`;
      if (group.length === 0) return `CAST(NULL AS BIGINT) AS ${alias}`;
      return `${typeof source === 'string' ? source : linkSql(group, source)} AS ${alias}`;
    });
    return `SELECT ${values.join(', ')} ${group.length > 0 ? `FROM ${readGroupSql(folder, group)}` : 'WHERE false'}`;
  }
  return parts.length > 0 ? groupParts(parts).map(select).join(' UNION ALL ') : select([]);
}

/** Queries with `id` and the key, or with `id` and `shape` for `patches`. A key set's id is that of the next row. */
export interface TimelineInputs {
  readonly keys: readonly string[];
  readonly rows: string;
  readonly patches: string;
  readonly moves: string;
  readonly deletions: string;
}

/** Makes the tables `events`, `versions` and `survivors`. */
export function traceVersionsSql({ keys, rows, patches, moves, deletions }: TimelineInputs): string {
  const key = keys.join(', ');
  return `
    CREATE TEMP TABLE timeline AS
    WITH patches AS (SELECT id - 1 AS id, shape FROM (${patches})), moves AS (SELECT id - 1 AS id, ${key} FROM (${moves}))
    SELECT row_number() OVER () AS event, * FROM (
      SELECT ${key}, id, 1 AS step, shape,
        CASE WHEN shape IS NULL THEN 'whole' WHEN id IN (SELECT id FROM moves) THEN 'arrival' ELSE 'patch' END AS kind
      FROM (${rows}) LEFT JOIN patches USING (id)
      UNION ALL SELECT ${key}, id, 1, NULL, 'departure' FROM moves
      UNION ALL SELECT ${key}, id, 0, NULL, 'deletion' FROM (${deletions}));

    -- A patch or a departure goes on from the event before it on its key. If there is none, it goes on from a stored row.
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
    FROM versions JOIN events ON event = entity WHERE versions.is_last`;
}

const STARTS_FROM_STORED = "first_kind IN ('patch', 'departure')";

/** The keys of the stored rows that survivors go on from. */
export const storedKeysSql = (keys: readonly string[]): string =>
  `SELECT ${keys.join(', ')} FROM survivors WHERE ${STARTS_FROM_STORED} ORDER BY ALL NULLS FIRST`;

/**
 * Makes the table `targets`, which numbers the survivors that have a whole row to go on from. The others get no number.
 * `stored` is a query with `source_id` and the key.
 */
export function numberTargetsSql(keys: readonly string[], stored: string): string {
  const isSameKey = keys.map((key) => `survivors.${key} IS NOT DISTINCT FROM stored.${key}`).join(' AND ');
  return `
    CREATE TEMP TABLE targets AS
    SELECT entity, stored_id, CASE WHEN is_whole THEN row_number() OVER (PARTITION BY is_whole ORDER BY id) - 1 END AS number
    FROM (
      SELECT id, entity, max(source_id) FILTER (${STARTS_FROM_STORED}) AS stored_id,
        first_kind = 'whole' OR stored_id IS NOT NULL AS is_whole
      FROM survivors LEFT JOIN (${stored}) AS stored ON ${isSameKey} GROUP BY id, entity, first_kind)`;
}

/** An output column of `completeRowsSql`. Only whole rows and patches of the listed shapes set it; without a list, all do. */
export interface LatestValue {
  readonly alias: string;
  readonly source: string;
  readonly shapes: readonly number[] | undefined;
}

/**
 * A query for the complete rows of the targets that meet a condition. `rows` has `id` and `columns`, and `stored` has
 * `source_id` and the same columns.
 */
export function completeRowsSql(
  inputs: { readonly rows: string; readonly stored: string; readonly columns: readonly string[] },
  values: readonly LatestValue[],
  condition: string,
): string {
  const columns = inputs.columns.join(', ');
  const latest = values.map(({ alias, source, shapes }) => {
    const setsIt = shapes && ['shape IS NULL', ...(shapes.length > 0 ? [`shape IN (${shapes.join(', ')})`] : [])];
    return `arg_max_null(${source}, id)${setsIt ? ` FILTER (${setsIt.join(' OR ')})` : ''} AS ${alias}`;
  });
  return `
    WITH wanted AS (FROM targets WHERE ${condition})
    SELECT number, ${latest.join(', ')} FROM (
      SELECT entity, number, id, shape, CAST(id AS VARCHAR) AS source_id, ${columns}
      FROM wanted JOIN versions USING (entity) JOIN (${inputs.rows}) USING (id)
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
  return `
    SELECT row_number() OVER (ORDER BY parent._mr_id, list_index) - 1 AS _mr_id, parent._mr_id AS _mr_parent_id,
      parent._mr_root_id, list_index AS _mr_list_idx, ${['source_id', ...columns].map((each) => `child.${each}`).join(', ')}
    FROM (${candidates}) AS child JOIN ${parent} AS parent ON source_parent = parent.${donor}`;
}
