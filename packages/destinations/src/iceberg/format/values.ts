// Single values of Iceberg's primitive types: as bytes in manifests, and on their way to and from DuckDB.
import { quoteText } from '@millrace/columnar';
import { formatDecimal, MAX_PRECISION, parseDecimal } from '@millrace/core';

/**
 * A date is a count of days, a time is a count of microseconds, and a decimal is its unscaled digits. An integer of 64
 * bits or more is a `bigint`.
 */
export type IcebergValue = boolean | number | bigint | string | Buffer;

export function parseDecimalType(type: string): { precision: number; scale: number } | undefined {
  const [, precision, scale] = /^decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)$/.exec(type) ?? [];
  return precision ? { precision: Number(precision), scale: Number(scale) } : undefined;
}

export const isFloating = (type: string): boolean => type === 'float' || type === 'double';

/** How the values of a type are held, in memory and as bytes. */
type StorageKind = 'boolean' | 'int' | 'long' | 'float' | 'double' | 'string' | 'decimal' | 'bytes';

const STORAGE_KINDS: Readonly<Partial<Record<string, StorageKind>>> = {
  boolean: 'boolean',
  int: 'int',
  date: 'int',
  long: 'long',
  time: 'long',
  timestamp: 'long',
  timestamptz: 'long',
  float: 'float',
  double: 'double',
  string: 'string',
};

export function getStorageKind(type: string): StorageKind {
  return STORAGE_KINDS[type] ?? (type.startsWith('decimal') ? 'decimal' : 'bytes');
}

/** The fewest bytes that hold an integer and its sign. */
export function countSignedBytes(value: bigint): number {
  const magnitude = value < 0n ? ~value : value;
  return Math.floor(magnitude.toString(2).length / 8) + 1;
}

/** Encodes an integer as big-endian two's complement. */
export function encodeSigned(value: bigint, size: number = countSignedBytes(value)): Buffer {
  const hex = BigInt.asUintN(8 * size, value).toString(16);
  return Buffer.from(hex.padStart(2 * size, '0'), 'hex');
}

/** Encodes a value as the spec does for the bounds in manifests. */
export function encodeValue(type: string, value: IcebergValue): Buffer {
  const kind = getStorageKind(type);
  if (kind === 'boolean') return Buffer.of(Number(value));
  if (kind === 'decimal') return encodeSigned(value as bigint);
  if (kind === 'string' || kind === 'bytes') return Buffer.from(value as string);
  const bytes = Buffer.alloc(kind === 'int' || kind === 'float' ? 4 : 8);
  if (kind === 'int') bytes.writeInt32LE(value as number);
  else if (kind === 'long') bytes.writeBigInt64LE(value as bigint);
  else if (kind === 'float') bytes.writeFloatLE(value as number);
  else bytes.writeDoubleLE(value as number);
  return bytes;
}

/** A number's width comes from its bytes, because its column may have been promoted to a wider type. */
export function decodeValue(type: string, bytes: Buffer): IcebergValue {
  const isNarrow = bytes.length === 4;
  switch (getStorageKind(type)) {
    case 'boolean':
      return bytes[0] !== 0;
    case 'int':
      return bytes.readInt32LE();
    case 'long':
      return isNarrow ? BigInt(bytes.readInt32LE()) : bytes.readBigInt64LE();
    case 'float':
    case 'double':
      return isNarrow ? bytes.readFloatLE() : bytes.readDoubleLE();
    case 'decimal':
      return BigInt.asIntN(8 * bytes.length, BigInt(`0x${bytes.toString('hex')}`));
    case 'string':
      return bytes.toString();
    default:
      return bytes;
  }
}

/** Compares in Iceberg's order: text by its UTF-8 bytes, and -0 before 0. Neither value may be NaN. */
export function compareValues(a: IcebergValue, b: IcebergValue): number {
  if (typeof a === 'string' || Buffer.isBuffer(a))
    return Buffer.compare(Buffer.from(a as string), Buffer.from(b as string));
  if (a === 0 && b === 0) return Number(Object.is(b, -0)) - Number(Object.is(a, -0));
  return a < b ? -1 : Number(a > b);
}

/** SQL for a value in the form that `parseValue` reads: a number for a date or a time, and hex for bytes. */
export function rawValueSql(type: string, sql: string): string {
  if (type === 'date') return `(${sql} - DATE '1970-01-01')`;
  if (type === 'time' || type.startsWith('timestamp')) return `epoch_us(${sql})`;
  if (type === 'uuid') return `replace(CAST(${sql} AS VARCHAR), '-', '')`;
  return getStorageKind(type) === 'bytes' ? `hex(${sql})` : sql;
}

/** Parses DuckDB's text of a `rawValueSql`. */
export function parseValue(type: string, text: string): IcebergValue {
  switch (getStorageKind(type)) {
    case 'boolean':
      return text === 'true';
    case 'long':
      return BigInt(text);
    case 'decimal': {
      // DuckDB leaves out the zero before the point if the type has no room for a digit there.
      const withLeadingZero = text.replace(/^(-?)\./, '$10.');
      return parseDecimal(withLeadingZero, MAX_PRECISION, parseDecimalType(type)!.scale)!;
    }
    case 'string':
      return text;
    case 'bytes':
      return Buffer.from(text, 'hex');
    default:
      return Number(text.replace('inf', 'Infinity'));
  }
}

/** SQL for a value. It still needs a cast to the column's type. */
export function literalSql(type: string, value: IcebergValue): string {
  if (Buffer.isBuffer(value))
    return type === 'uuid' ? `'${value.toString('hex')}'` : `unhex('${value.toString('hex')}')`;
  if (type === 'date') return `DATE '1970-01-01' + ${value}`;
  if (type === 'time') return `CAST(make_timestamp(${value}) AS TIME)`;
  if (type.startsWith('timestamp')) return `make_timestamp(${value})`;
  const decimal = parseDecimalType(type);
  return quoteText(decimal ? formatDecimal(value as bigint, decimal.scale) : String(value));
}
