import { DuckDBTypeId } from '@duckdb/node-api';
import { duckDBType } from '@millrace/columnar';
import type { ColumnType, DataType } from '@millrace/core';
import { memberSql, type Expression, type Leaf } from './layout.js';

/** INT96 is read as a struct of a date and a time, the only way in which DuckDB gives both its range and its nanoseconds. */
export const isInt96 = ({ node }: Leaf): boolean => node.type === 'INT96';

const TYPES: Partial<Record<DuckDBTypeId, DataType>> = {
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
export function columnTypeOf(leaf: Leaf): ColumnType {
  const { type } = leaf;
  if (isInt96(leaf)) return { type: 'datetime' };
  if (type.typeId === DuckDBTypeId.DECIMAL) return { type: 'decimal', precision: type.width, scale: type.scale };
  if (type.typeId === DuckDBTypeId.UBIGINT) return { type: 'decimal', precision: 20, scale: 0 };
  return { type: type.alias === 'JSON' ? 'json' : (TYPES[type.typeId] ?? 'text') };
}

export function castSql(leaf: Leaf, value: string): string {
  if (isInt96(leaf)) return `(${memberSql(value, 0)} + CAST(${memberSql(value, 1)} AS TIME))`;
  return leaf.type.typeId === DuckDBTypeId.GEOMETRY
    ? `st_aswkb(${value})`
    : `CAST(${value} AS ${duckDBType(columnTypeOf(leaf))})`;
}

const NANOSECOND_TYPES = [DuckDBTypeId.TIME_NS, DuckDBTypeId.TIMESTAMP_NS, DuckDBTypeId.TIMESTAMP_TZ_NS];

/** For a leaf that counts nanoseconds, SQL that tells whether a value is finer than a microsecond. */
export function finerThanMicros(leaf: Leaf): Expression | undefined {
  if (isInt96(leaf)) return (value) => `epoch_ns(${memberSql(value, 1)}) % 1000 <> 0`;
  return NANOSECOND_TYPES.includes(leaf.type.typeId) ? (value) => `epoch_ns(${value}) % 1000 <> 0` : undefined;
}

/** From DuckDB's spelling of a time to the one that user code sees: a `T`, and a fraction of 3, 6 or 9 digits. */
const respelt = (text: string): string =>
  String.raw`regexp_replace(regexp_replace(regexp_replace(${text}, ' (\d\d:)', 'T\1'), '(\.\d+)$', '\100'), '(\.(?:\d{3})+)\d?\d?$', '\1')`;

/** SQL for the exact text of a time, or undefined for a leaf of another type. */
export function timeTextSql(leaf: Leaf, value: string): string | undefined {
  const text = (sql: string): string => `CAST(${sql} AS VARCHAR)`;
  if (isInt96(leaf)) return respelt(`${text(memberSql(value, 0))} || ' ' || ${text(memberSql(value, 1))}`);
  const { typeId } = leaf.type;
  const { type } = columnTypeOf(leaf);
  if (type === 'time' || type === 'datetime')
    return respelt(text(typeId === DuckDBTypeId.TIME_TZ ? castSql(leaf, value) : value));
  if (type !== 'timestamp') return undefined;
  // By way of the epoch, so that the connection's time zone plays no part. Infinity has no epoch.
  const inUtc =
    typeId === DuckDBTypeId.TIMESTAMP_TZ_NS
      ? `make_timestamp_ns(epoch_ns(${value}))`
      : `make_timestamp(epoch_us(${value}))`;
  return `coalesce(${respelt(text(inUtc))} || 'Z', ${text(value)})`;
}

/** SQL for a leaf inside a map, as JSON: decimals and times are exact strings, and bytes are base64. */
export function leafJsonSql(leaf: Leaf, value: string): string {
  const { type } = columnTypeOf(leaf);
  if (type === 'binary') return `to_json(to_base64(${castSql(leaf, value)}))`;
  if (type === 'double') {
    const word = `CASE WHEN isnan(${value}) THEN 'NaN' WHEN ${value} > 0 THEN 'Infinity' WHEN ${value} < 0 THEN '-Infinity' END`;
    return `if(isfinite(${value}), to_json(${value}), to_json(${word}))`;
  }
  if (leaf.type.typeId === DuckDBTypeId.DECIMAL) return `to_json(CAST(${value} AS VARCHAR))`;
  return `to_json(${timeTextSql(leaf, value) ?? castSql(leaf, value)})`;
}
