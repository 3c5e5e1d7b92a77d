// Single values of Iceberg's primitive types: as bytes in manifests, and on their way to and from DuckDB.
import { quoteText } from '@millrace/columnar';
import { formatDecimal, parseDecimal } from '@millrace/core';

/** Dates are days, times are microseconds, and a decimal is its unscaled digits. What needs 64 bits or more is a `bigint`. */
export type IcebergValue = boolean | number | bigint | string | Buffer;

export function parseDecimalType(type: string): { precision: number; scale: number } | undefined {
  const [, precision, scale] = /^decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)$/.exec(type) ?? [];
  return precision ? { precision: Number(precision), scale: Number(scale) } : undefined;
}

export const isFloating = (type: string): boolean => type === 'float' || type === 'double';

const STORAGE_KINDS = {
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
} as const;

/** How a type is held. */
export function getStorageKind(type: string): (typeof STORAGE_KINDS)[keyof typeof STORAGE_KINDS] | 'decimal' | 'bytes' {
  return STORAGE_KINDS[type as keyof typeof STORAGE_KINDS] ?? (type.startsWith('decimal') ? 'decimal' : 'bytes');
}

/** Big-endian two's complement, in the fewest bytes unless `size` is given. */
export function encodeSigned(
  value: bigint,
  size: number = Math.floor((value < 0n ? ~value : value).toString(2).length / 8) + 1,
): Buffer {
  return Buffer.from(
    BigInt.asUintN(8 * size, value)
      .toString(16)
      .padStart(2 * size, '0'),
    'hex',
  );
}

export function encodeValue(type: string, value: IcebergValue): Buffer {
  const form = getStorageKind(type);
  if (form === 'boolean') return Buffer.of(Number(value));
  if (form === 'decimal') return encodeSigned(value as bigint);
  if (form === 'string' || form === 'bytes') return Buffer.from(value as string);
  const bytes = Buffer.alloc(form === 'int' || form === 'float' ? 4 : 8);
  if (form === 'int') bytes.writeInt32LE(value as number);
  else if (form === 'long') bytes.writeBigInt64LE(value as bigint);
  else if (form === 'float') bytes.writeFloatLE(value as number);
  else bytes.writeDoubleLE(value as number);
  return bytes;
}

/** A number's width comes from its bytes, since its column may have been promoted since. */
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

/** Iceberg's order: text by its UTF-8 bytes, and -0 before 0. Neither may be NaN. */
export function compareValues(a: IcebergValue, b: IcebergValue): number {
  if (typeof a === 'string' || Buffer.isBuffer(a))
    return Buffer.compare(Buffer.from(a as string), Buffer.from(b as string));
  if (a === 0 && b === 0) return Number(Object.is(b, -0)) - Number(Object.is(a, -0));
  return a < b ? -1 : Number(a > b);
}

/** SQL whose text `parseValue` reads. For a date or a time it is the number. */
export function rawValueSql(type: string, sql: string): string {
  if (type === 'date') return `(${sql} - DATE '1970-01-01')`;
  if (type === 'time' || type.startsWith('timestamp')) return `epoch_us(${sql})`;
  if (type === 'uuid') return `replace(CAST(${sql} AS VARCHAR), '-', '')`;
  return getStorageKind(type) === 'bytes' ? `hex(${sql})` : sql;
}

export function parseValue(type: string, text: string): IcebergValue {
  switch (getStorageKind(type)) {
    case 'boolean':
      return text === 'true';
    case 'long':
      return BigInt(text);
    case 'decimal':
      return parseDecimal(text.replace(/^(-?)\./, '$10.'), 38, parseDecimalType(type)!.scale)!;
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
