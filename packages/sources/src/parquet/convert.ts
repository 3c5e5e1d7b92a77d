import { DuckDBTypeId } from '@duckdb/node-api';
import { quoteText } from '@millrace/columnar';
import type { SourceType } from '@millrace/core';
import { eachSql, memberSql, type Layout, type Leaf } from './layout.js';
import { castSql, columnTypeOf, leafJsonSql, timeTextSql } from './leaves.js';

/** The leaves that hold a time finer than a microsecond, and so load as text. */
export type FineLeaves = ReadonlySet<Leaf>;

export function sourceTypeOf(layout: Layout, fine: FineLeaves): SourceType {
  switch (layout.kind) {
    case 'leaf':
      return layout.type.typeId === DuckDBTypeId.SQLNULL
        ? { type: 'empty' }
        : fine.has(layout)
          ? { type: 'text' }
          : columnTypeOf(layout);
    case 'list':
      return { type: 'list', item: sourceTypeOf(layout.item, fine) };
    case 'struct':
      return {
        type: 'struct',
        fields: layout.members.map((member) => ({ key: member.key, type: sourceTypeOf(member.layout, fine) })),
      };
    case 'map':
      return { type: 'json' };
  }
}

const unlessNull = (value: string, sql: string): string => `CASE WHEN ${value} IS NOT NULL THEN ${sql} END`;

function jsonSql(layout: Layout, value: string): string {
  switch (layout.kind) {
    case 'leaf':
      return leafJsonSql(layout, value);
    case 'list':
      return `to_json(${eachSql(value, (item) => jsonSql(layout.item, item))})`;
    case 'struct': {
      const members = layout.members.map(
        (member, index) => `${quoteText(member.key)}, ${jsonSql(member.layout, memberSql(value, index))}`,
      );
      return unlessNull(value, `json_object(${members.join(', ')})`);
    }
    case 'map': {
      // Joined as text, because DuckDB refuses to build a map in which a key repeats, and files may hold one.
      const entries = eachSql(`map_entries(${value})`, (entry) => {
        const key = `to_json(json_extract_string(${jsonSql(layout.key, memberSql(entry, 0))}, '$'))`;
        return `concat(${key}, ':', coalesce(CAST(${jsonSql(layout.value, memberSql(entry, 1))} AS VARCHAR), 'null'))`;
      });
      return unlessNull(value, `CAST(concat('{', list_aggregate(${entries}, 'string_agg', ','), '}') AS JSON)`);
    }
  }
}

/** SQL that gives a value exactly the type that `sourceTypeOf` states. */
export function convertSql(layout: Layout, value: string, fine: FineLeaves): string {
  switch (layout.kind) {
    case 'leaf':
      return fine.has(layout) ? timeTextSql(layout, value)! : castSql(layout, value);
    case 'list':
      return eachSql(value, (item) => convertSql(layout.item, item, fine));
    case 'struct': {
      const members = layout.members.map(
        (member, index) => `m${index}: ${convertSql(member.layout, memberSql(value, index), fine)}`,
      );
      return unlessNull(value, `{${members.join(', ')}}`);
    }
    case 'map':
      return jsonSql(layout, value);
  }
}
