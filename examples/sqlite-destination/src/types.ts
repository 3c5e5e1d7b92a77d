// How Millrace's types and values are stored in SQLite.
import type { ColumnType, DataType } from 'millrace/connector';

/** SQLite goes by the words in a type's name. With TEXT in it, digits stay text. With BLOB, nothing is converted. */
const TYPE_NAMES: Record<DataType, string> = {
  text: 'TEXT',
  bigint: 'INTEGER',
  double: 'DOUBLE_BLOB',
  decimal: 'DECIMAL_TEXT',
  bool: 'BOOLEAN',
  timestamp: 'TIMESTAMP_TEXT',
  datetime: 'DATETIME_TEXT',
  date: 'DATE_TEXT',
  time: 'TIME_TEXT',
  binary: 'BLOB',
  json: 'JSON_TEXT',
};

export function typeName(column: ColumnType | 'uuid'): string {
  if (column === 'uuid') return 'TEXT';
  const size = column.type === 'decimal' ? `(${column.precision},${column.scale})` : '';
  return TYPE_NAMES[column.type] + size;
}

export function parseTypeName(name: string): ColumnType {
  const [, precision, scale] = /^DECIMAL_TEXT\((\d+),(\d+)\)$/.exec(name) ?? [];
  if (precision) return { type: 'decimal', precision: Number(precision), scale: Number(scale) };
  const types = Object.keys(TYPE_NAMES) as DataType[];
  return { type: types.find((type) => TYPE_NAMES[type] === name) ?? 'text' };
}

/** A computed column has no declared type, so its values must tell. */
export function inferType(values: readonly unknown[]): ColumnType {
  if (values.some((value) => Buffer.isBuffer(value))) return { type: 'binary' };
  if (values.some((value) => typeof value === 'string')) return { type: 'text' };
  return { type: values.some((value) => typeof value === 'number') ? 'double' : 'bigint' };
}

/** The driver binds every `number` as a float, and NaN as null. */
export function toSqlite(value: unknown, isDouble = false): unknown {
  if (typeof value === 'boolean' || (!isDouble && Number.isSafeInteger(value))) return BigInt(value as number);
  return Number.isNaN(value) ? 'NaN' : value;
}

export type SqliteValue = string | number | bigint | Buffer | null;

export function toText(value: SqliteValue): string | null {
  if (Object.is(value, -0)) return '-0';
  return Buffer.isBuffer(value) ? value.toString('hex') : (value?.toString() ?? null);
}
