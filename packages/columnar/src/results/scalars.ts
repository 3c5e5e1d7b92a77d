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
import {
  formatDate,
  formatDecimal,
  formatEpochMicros,
  formatMoment,
  formatTime,
  toInteger,
  MAX_EXACT_DAYS,
  MICROS_PER_DAY,
} from '@millrace/core';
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

/** Reads a row's 64 bits without making a `bigint`. The result is rounded if it is no safe integer. */
const joinHalves = (words: Int32Array, row: number): number => words[row * 2 + 1]! * 2 ** 32 + (words[row * 2]! >>> 0);

function integerGetter(vector: RawVector): Getter {
  const words = vector.view(Int32Array, 2);
  const longs = new BigInt64Array(words.buffer, words.byteOffset, vector.size);
  return (row) => {
    // Most values fit 32 bits, and V8 stores those without a box.
    const low = words[row * 2]!;
    if (words[row * 2 + 1] === low >> 31) return low;
    const value = joinHalves(words, row);
    return Number.isSafeInteger(value) ? value : longs[row];
  };
}

function timestampGetter(vector: RawVector, ticksPerSecond: bigint, type: 'timestamp' | 'datetime'): Getter {
  const words = vector.view(Int32Array, 2);
  const ticks = new BigInt64Array(words.buffer, words.byteOffset, vector.size);
  const exactText: Getter = (row) => timestampText(ticks[row]!, ticksPerSecond, type);
  if (ticksPerSecond > 1_000_000n) return exactText;
  const microsPerTick = Number(1_000_000n / ticksPerSecond);
  return (row) => {
    const micros = joinHalves(words, row) * microsPerTick;
    return Math.abs(micros) < MAX_EXACT_DAYS * MICROS_PER_DAY ? formatEpochMicros(micros, type) : exactText(row);
  };
}

/** Makes a getter for a vector whose type is not nested. It must not be called for a row that is null. */
export function scalarGetter(vector: RawVector, type: DuckDBType): Getter {
  const from = <Item>(items: ArrayLike<Item>, convert?: (item: Item) => unknown): Getter =>
    convert ? (row) => convert(items[row]!) : (row) => items[row];
  switch (type.typeId) {
    case DuckDBTypeId.BOOLEAN: {
      const bytes = vector.view(Uint8Array);
      return (row) => bytes[row] !== 0;
    }
    case DuckDBTypeId.INTEGER:
      return from(vector.view(Int32Array));
    case DuckDBTypeId.BIGINT:
      return integerGetter(vector);
    case DuckDBTypeId.DOUBLE: {
      const doubles = vector.view(Float64Array);
      return (row) => doubles[row];
    }
    case DuckDBTypeId.VARCHAR:
      return vector.texts();
    case DuckDBTypeId.BLOB:
      return vector.strings((bytes, start, end) => new Uint8Array(bytes.subarray(start, end)));
    case DuckDBTypeId.DATE:
      return from(vector.view(Int32Array), dateText);
    case DuckDBTypeId.TIME:
      return from(vector.view(BigInt64Array), (micros) => formatTime(Number(micros)));
    case DuckDBTypeId.TIME_NS:
      return from(vector.view(BigInt64Array), (nanos) => formatTime(Number(nanos / 1000n), Number(nanos % 1000n)));
    case DuckDBTypeId.TIMESTAMP_S:
      return timestampGetter(vector, 1n, 'datetime');
    case DuckDBTypeId.TIMESTAMP_MS:
      return timestampGetter(vector, 1000n, 'datetime');
    case DuckDBTypeId.TIMESTAMP:
      return timestampGetter(vector, 1_000_000n, 'datetime');
    case DuckDBTypeId.TIMESTAMP_NS:
      return timestampGetter(vector, 1_000_000_000n, 'datetime');
    case DuckDBTypeId.TIMESTAMP_TZ:
      return timestampGetter(vector, 1_000_000n, 'timestamp');
    case DuckDBTypeId.TIMESTAMP_TZ_NS:
      return timestampGetter(vector, 1_000_000_000n, 'timestamp');
    case DuckDBTypeId.SQLNULL:
      return () => null;
    default: {
      if (vector.size === 0) return () => null;
      const decoded = DuckDBVector.create(vector.handle, vector.size, type);
      return (row) => toPlainValue(decoded.getItem(row));
    }
  }
}
