// Gives a column of any shape its Millrace type, and the SQL that converts its values to that type.
import { DuckDBTypeId } from '@duckdb/node-api';
import { quoteText } from '@millrace/columnar';
import type { SourceType } from '@millrace/core';
import { castLeafSql, hasLeafType, leafJsonSql, timeTextSql, toLeafType } from './leaves.js';
import { mapListSql, memberSql, type LeafShape, type ValueShape } from './shape.js';

/** The leaves that hold a time finer than a microsecond, and so load as text. */
export type NanosecondLeaves = ReadonlySet<LeafShape>;

export function toSourceType(shape: ValueShape, asText: NanosecondLeaves): SourceType {
  switch (shape.kind) {
    case 'leaf':
      if (shape.type.typeId === DuckDBTypeId.SQLNULL) return { type: 'empty' };
      return asText.has(shape) ? { type: 'text' } : toLeafType(shape);
    case 'list':
      return { type: 'list', item: toSourceType(shape.item, asText) };
    case 'struct':
      return {
        type: 'struct',
        fields: shape.members.map((member) => ({ key: member.key, type: toSourceType(member.shape, asText) })),
      };
    case 'map':
      return { type: 'json' };
  }
}

const unlessNullSql = (value: string, sql: string): string => `CASE WHEN ${value} IS NOT NULL THEN ${sql} END`;

function jsonSql(shape: ValueShape, value: string): string {
  switch (shape.kind) {
    case 'leaf':
      return leafJsonSql(shape, value);
    case 'list':
      return `to_json(${mapListSql(value, (item) => jsonSql(shape.item, item))})`;
    case 'struct': {
      const members = shape.members.map(
        (member, index) => `${quoteText(member.key)}, ${jsonSql(member.shape, memberSql(value, index))}`,
      );
      return unlessNullSql(value, `json_object(${members.join(', ')})`);
    }
    case 'map': {
      // The entries are joined as text, because a file's map may repeat a key, and DuckDB refuses to build such a map.
      const entries = mapListSql(`map_entries(${value})`, (entry) => {
        const keyJson = `to_json(json_extract_string(${jsonSql(shape.key, memberSql(entry, 0))}, '$'))`;
        const valueJson = `coalesce(CAST(${jsonSql(shape.value, memberSql(entry, 1))} AS VARCHAR), 'null')`;
        return `concat(${keyJson}, ':', ${valueJson})`;
      });
      return unlessNullSql(value, `CAST(concat('{', list_aggregate(${entries}, 'string_agg', ','), '}') AS JSON)`);
    }
  }
}

function needsConversion(shape: ValueShape, asText: NanosecondLeaves): boolean {
  if (shape.kind === 'list') return needsConversion(shape.item, asText);
  if (shape.kind === 'struct') return shape.members.some((member) => needsConversion(member.shape, asText));
  return shape.kind === 'map' || asText.has(shape) || !hasLeafType(shape);
}

/** SQL that gives a value exactly the type that `toSourceType` states, but for the names of its members. */
export function convertSql(shape: ValueShape, value: string, asText: NanosecondLeaves): string {
  // Rebuilding a struct copies each of its members several times.
  if (!needsConversion(shape, asText)) return value;
  switch (shape.kind) {
    case 'leaf':
      return asText.has(shape) ? timeTextSql(shape, value) : castLeafSql(shape, value);
    case 'list':
      return mapListSql(value, (item) => convertSql(shape.item, item, asText));
    case 'struct': {
      const members = shape.members.map(
        (member, index) => `m${index}: ${convertSql(member.shape, memberSql(value, index), asText)}`,
      );
      return unlessNullSql(value, `{${members.join(', ')}}`);
    }
    case 'map':
      return jsonSql(shape, value);
  }
}
