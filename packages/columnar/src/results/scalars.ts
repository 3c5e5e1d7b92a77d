import {
  DuckDBDateValue,
  DuckDBDecimalValue,
  DuckDBListValue,
  DuckDBStructValue,
  DuckDBTimeTZValue,
  DuckDBTypeId,
  DuckDBVariantValue,
  DuckDBVector,
  type DuckDBType,
  type DuckDBValue,
} from '@duckdb/node-api';
import { formatDate, formatDecimal, formatMoment, formatTime, toInteger } from '@millrace/core';
import type { RawVector } from './vector.js';

export type Getter = (row: number) => unknown;

const INFINITE_DAYS = 2 ** 31 - 1;
const INFINITE_TICKS = 2n ** 63n - 1n;

function dateText(days: number): string {
  return Math.abs(days) === INFINITE_DAYS ? `${days < 0 ? '-' : ''}infinity` : formatDate(days);
}

function timestampText(ticks: bigint, ticksPerSecond: bigint, type: 'timestamp' | 'datetime'): string {
  if (ticks === INFINITE_TICKS || ticks === -INFINITE_TICKS) return ticks < 0n ? '-infinity' : 'infinity';
  if (ticksPerSecond <= 1_000_000n) return formatMoment(ticks * (1_000_000n / ticksPerSecond), type);
  const nanos = ((ticks % 1000n) + 1000n) % 1000n;
  return formatMoment((ticks - nanos) / 1000n, type, Number(nanos));
}

function offsetText(seconds: number): string {
  return `${seconds < 0 ? '-' : '+'}${formatTime(Math.abs(seconds) * 1e6).replace(/:00$/, '')}`;
}

/** Converts a value of one of the rarer types, which the library decodes for us. */
function toPlainValue(value: DuckDBValue): unknown {
  if (typeof value === 'bigint') return toInteger(value);
  if (typeof value !== 'object' || value === null) return value;
  if (value instanceof DuckDBDecimalValue) return formatDecimal(value.value, value.scale);
  if (value instanceof DuckDBTimeTZValue) return formatTime(Number(value.micros)) + offsetText(value.offset);
  // The next four reach this function only inside a VARIANT.
  if (value instanceof DuckDBVariantValue) return toPlainValue(value.value);
  if (value instanceof DuckDBDateValue) return dateText(value.days);
  if (value instanceof DuckDBListValue) return value.items.map(toPlainValue);
  if (value instanceof DuckDBStructValue)
    return Object.fromEntries(Object.entries(value.entries).map(([key, entry]) => [key, toPlainValue(entry)]));
  return 'bytes' in value ? new Uint8Array(value.bytes) : value.toString();
}

/** Makes a getter for a vector whose type is not nested. It must not be called for a row that is null. */
export function scalarGetter(vector: RawVector, type: DuckDBType): Getter {
  const from = <Item>(items: ArrayLike<Item>, convert?: (item: Item) => unknown): Getter =>
    convert ? (row) => convert(items[row]!) : (row) => items[row];
  const timestamps = (ticksPerSecond: bigint, kind: 'timestamp' | 'datetime'): Getter =>
    from(vector.view(BigInt64Array), (ticks) => timestampText(ticks, ticksPerSecond, kind));
  switch (type.typeId) {
    case DuckDBTypeId.BOOLEAN:
      return from(vector.view(Uint8Array), Boolean);
    case DuckDBTypeId.INTEGER:
      return from(vector.view(Int32Array));
    case DuckDBTypeId.BIGINT:
      return from(vector.view(BigInt64Array), toInteger);
    case DuckDBTypeId.DOUBLE:
      return from(vector.view(Float64Array));
    case DuckDBTypeId.VARCHAR:
      return vector.strings((bytes, start, end) => bytes.toString('utf8', start, end));
    case DuckDBTypeId.BLOB:
      return vector.strings((bytes, start, end) => new Uint8Array(bytes.subarray(start, end)));
    case DuckDBTypeId.DATE:
      return from(vector.view(Int32Array), dateText);
    case DuckDBTypeId.TIME:
      return from(vector.view(BigInt64Array), (micros) => formatTime(Number(micros)));
    case DuckDBTypeId.TIME_NS:
      return from(vector.view(BigInt64Array), (nanos) => formatTime(Number(nanos / 1000n), Number(nanos % 1000n)));
    case DuckDBTypeId.TIMESTAMP_S:
      return timestamps(1n, 'datetime');
    case DuckDBTypeId.TIMESTAMP_MS:
      return timestamps(1000n, 'datetime');
    case DuckDBTypeId.TIMESTAMP:
      return timestamps(1_000_000n, 'datetime');
    case DuckDBTypeId.TIMESTAMP_NS:
      return timestamps(1_000_000_000n, 'datetime');
    case DuckDBTypeId.TIMESTAMP_TZ:
      return timestamps(1_000_000n, 'timestamp');
    case DuckDBTypeId.TIMESTAMP_TZ_NS:
      return timestamps(1_000_000_000n, 'timestamp');
    case DuckDBTypeId.SQLNULL:
      return () => null;
    default: {
      if (vector.size === 0) return () => null;
      const decoded = DuckDBVector.create(vector.handle, vector.size, type);
      return (row) => toPlainValue(decoded.getItem(row));
    }
  }
}
