// The Millrace type of each of Parquet's leaf types, and SQL that converts its values.
import { DuckDBTypeId } from '@duckdb/node-api';
import { duckDBType } from '@millrace/columnar';
import type { ColumnType, DataType } from '@millrace/core';
import { SECONDS_TYPE, toSecondsSql } from './durations.js';
import { memberSql, type LeafShape, type ValueSql } from './shape.js';

/** INT96 is read as a struct of a date and a time. Only then does DuckDB give both its range and its nanoseconds. */
export const isInt96 = ({ node }: LeafShape): boolean => node.type === 'INT96';

const DATA_TYPES: Partial<Record<DuckDBTypeId, DataType>> = {
  [DuckDBTypeId.BOOLEAN]: 'bool',
  [DuckDBTypeId.TINYINT]: 'bigint',
  [DuckDBTypeId.SMALLINT]: 'bigint',
  [DuckDBTypeId.INTEGER]: 'bigint',
  [DuckDBTypeId.BIGINT]: 'bigint',
  [DuckDBTypeId.UTINYINT]: 'bigint',
  [DuckDBTypeId.USMALLINT]: 'bigint',
  [DuckDBTypeId.UINTEGER]: 'bigint',
  [DuckDBTypeId.FLOAT]: 'double',
  [DuckDBTypeId.DOUBLE]: 'double',
  [DuckDBTypeId.DATE]: 'date',
  [DuckDBTypeId.TIME]: 'time',
  [DuckDBTypeId.TIME_NS]: 'time',
  // Parquet stores no offset, so DuckDB's is always zero.
  [DuckDBTypeId.TIME_TZ]: 'time',
  [DuckDBTypeId.TIMESTAMP_S]: 'datetime',
  [DuckDBTypeId.TIMESTAMP_MS]: 'datetime',
  [DuckDBTypeId.TIMESTAMP]: 'datetime',
  [DuckDBTypeId.TIMESTAMP_NS]: 'datetime',
  [DuckDBTypeId.TIMESTAMP_TZ]: 'timestamp',
  [DuckDBTypeId.TIMESTAMP_TZ_NS]: 'timestamp',
  [DuckDBTypeId.BLOB]: 'binary',
  [DuckDBTypeId.GEOMETRY]: 'binary',
  [DuckDBTypeId.VARIANT]: 'json',
};

/** The type of a leaf whose times are whole microseconds. Whatever has no type of its own, such as a UUID, is text. */
export function toLeafType(leaf: LeafShape): ColumnType {
  const { type } = leaf;
  if (isInt96(leaf)) return { type: 'datetime' };
  if (leaf.node.durationUnit) return SECONDS_TYPE;
  if (type.typeId === DuckDBTypeId.DECIMAL) return { type: 'decimal', precision: type.width, scale: type.scale };
  if (type.typeId === DuckDBTypeId.UBIGINT) return { type: 'decimal', precision: 20, scale: 0 };
  return { type: type.alias === 'JSON' ? 'json' : (DATA_TYPES[type.typeId] ?? 'text') };
}

/** Whether DuckDB reads the leaf as its Millrace type already. */
export function hasLeafType(leaf: LeafShape): boolean {
  const { type, node } = leaf;
  return !isInt96(leaf) && !node.durationUnit && !type.alias && type.toString() === duckDBType(toLeafType(leaf));
}

export function castLeafSql(leaf: LeafShape, value: string): string {
  if (isInt96(leaf)) return `(${memberSql(value, 0)} + CAST(${memberSql(value, 1)} AS TIME))`;
  if (leaf.type.typeId === DuckDBTypeId.GEOMETRY) return `st_aswkb(${value})`;
  const { durationUnit } = leaf.node;
  return `CAST(${durationUnit ? toSecondsSql(value, durationUnit) : value} AS ${duckDBType(toLeafType(leaf))})`;
}

const NANOSECOND_TYPES = [DuckDBTypeId.TIME_NS, DuckDBTypeId.TIMESTAMP_NS, DuckDBTypeId.TIMESTAMP_TZ_NS];

/** For a leaf that counts nanoseconds, SQL that tells whether a value is finer than a microsecond. */
export function finerThanMicrosSql(leaf: LeafShape): ValueSql | undefined {
  if (isInt96(leaf)) return (value) => `epoch_ns(${memberSql(value, 1)}) % 1000 <> 0`;
  return NANOSECOND_TYPES.includes(leaf.type.typeId) ? (value) => `epoch_ns(${value}) % 1000 <> 0` : undefined;
}

/** Rewrites DuckDB's text of a time as user code sees times: with a `T`, and a fraction of 3, 6 or 9 digits. */
function isoTextSql(text: string): string {
  const withT = String.raw`regexp_replace(${text}, ' (\d\d:)', 'T\1')`;
  const padded = String.raw`regexp_replace(${withT}, '(\.\d+)$', '\100')`;
  return String.raw`regexp_replace(${padded}, '(\.(?:\d{3})+)\d?\d?$', '\1')`;
}

const textSql: ValueSql = (value) => `CAST(${value} AS VARCHAR)`;

/** SQL for the exact text of a leaf whose type is `time`, `datetime` or `timestamp`. */
export function timeTextSql(leaf: LeafShape, value: string): string {
  if (isInt96(leaf)) return isoTextSql(`${textSql(memberSql(value, 0))} || ' ' || ${textSql(memberSql(value, 1))}`);
  const { typeId } = leaf.type;
  if (typeId === DuckDBTypeId.TIME_TZ) return isoTextSql(textSql(castLeafSql(leaf, value)));
  if (toLeafType(leaf).type !== 'timestamp') return isoTextSql(textSql(value));
  // Going by way of the epoch keeps the connection's time zone out. Infinity has no epoch, and keeps DuckDB's text.
  const inUtc =
    typeId === DuckDBTypeId.TIMESTAMP_TZ_NS
      ? `make_timestamp_ns(epoch_ns(${value}))`
      : `make_timestamp(epoch_us(${value}))`;
  return `coalesce(${isoTextSql(textSql(inUtc))} || 'Z', ${textSql(value)})`;
}

/** SQL for a leaf inside a map, as JSON: decimals and times are exact strings, and bytes are base64. */
export function leafJsonSql(leaf: LeafShape, value: string): string {
  if (leaf.type.typeId === DuckDBTypeId.DECIMAL) return `to_json(${textSql(value)})`;
  if (leaf.node.durationUnit) return `to_json(${textSql(castLeafSql(leaf, value))})`;
  switch (toLeafType(leaf).type) {
    case 'binary':
      return `to_json(to_base64(${castLeafSql(leaf, value)}))`;
    case 'double': {
      const infinities = `WHEN ${value} > 0 THEN 'Infinity' WHEN ${value} < 0 THEN '-Infinity'`;
      const name = `CASE WHEN isnan(${value}) THEN 'NaN' ${infinities} END`;
      return `if(isfinite(${value}), to_json(${value}), to_json(${name}))`;
    }
    case 'time':
    case 'datetime':
    case 'timestamp':
      return `to_json(${timeTextSql(leaf, value)})`;
    default:
      return `to_json(${castLeafSql(leaf, value)})`;
  }
}
