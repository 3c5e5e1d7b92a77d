// Millrace's types, Iceberg's and DuckDB's.
import { duckDBType } from '@millrace/columnar';
import type { ColumnType, DataType } from '@millrace/core';
import type { IcebergField } from './metadata.js';
import { parseDecimalType, getStorageKind } from './values.js';

/** Version 2 has neither a JSON type nor an unknown one. Such a column is a string, and says so in its comment. */
export const JSON_MARK = '[millrace: json]';
export const UNTYPED_MARK = '[millrace: no type yet]';

export const hasMark = ({ doc }: Pick<IcebergField, 'doc'>, mark: string): boolean => doc?.includes(mark) ?? false;

const ICEBERG_TYPES: Readonly<Record<Exclude<DataType, 'decimal'>, string>> = {
  text: 'string',
  bigint: 'long',
  double: 'double',
  bool: 'boolean',
  timestamp: 'timestamptz',
  datetime: 'timestamp',
  date: 'date',
  time: 'time',
  binary: 'binary',
  json: 'string',
};

export function toIcebergType(column: ColumnType | 'uuid'): string {
  if (column === 'uuid') return column;
  return column.type === 'decimal' ? `decimal(${column.precision}, ${column.scale})` : ICEBERG_TYPES[column.type];
}

/** Catalogs differ in the spaces of a decimal. */
export const isSameType = (a: IcebergField['type'], b: string): boolean =>
  typeof a === 'string' && a.replaceAll(' ', '') === b.replaceAll(' ', '');

/** A UUID is `text`, and a struct, list or map is `json`. */
export function toColumnType(field: Pick<IcebergField, 'type' | 'doc'>): ColumnType {
  const { type } = field;
  if (typeof type !== 'string' || (type === 'string' && hasMark(field, JSON_MARK))) return { type: 'json' };
  const decimal = parseDecimalType(type);
  if (decimal) return { type: 'decimal', ...decimal };
  const widened =
    { int: 'long', float: 'double', uuid: 'string' }[type] ?? (getStorageKind(type) === 'bytes' ? 'binary' : type);
  return { type: Object.entries(ICEBERG_TYPES).find(([, own]) => own === widened)![0] as DataType };
}

/** The DuckDB type that Parquet holds a primitive in. */
export function toDuckDBType(type: string): string {
  return { int: 'INTEGER', float: 'FLOAT', uuid: 'UUID' }[type] ?? duckDBType(toColumnType({ type }));
}

const isNumeric = (type: string): boolean => /^(int|long|float|double|decimal)/.test(type);

export interface SqlConversion {
  readonly value: string;
  /** Whether a value that is not null comes through unchanged. Absent if all do. */
  readonly fits?: string;
}

/** How to put values of one type in a column of another, as in a table that something else made. Absent if there is no way. */
export function findConversion(sql: string, from: string, to: string): SqlConversion | undefined {
  const [source, target] = [toDuckDBType(from), toDuckDBType(to)];
  if (isSameType(from, to)) return { value: `CAST(${sql} AS ${target})` };
  const value = `TRY_CAST(${sql} AS ${target})`;
  // 0.1 fits a float in that it prints as 0.1 again.
  if (isNumeric(from) && isNumeric(to))
    return {
      value,
      fits: `TRY_CAST(${from === 'double' && to === 'float' ? `CAST(${value} AS VARCHAR)` : value} AS ${source}) = ${sql}`,
    };
  if (from === 'string' && to === 'uuid') return { value, fits: `CAST(${value} AS VARCHAR) = lower(${sql})` };
  if (from === 'uuid' && to === 'string') return { value };
  return undefined;
}
