// Reads Arrow's buffers directly: the library's getters round timestamps to milliseconds and mangle decimals.
import type { Data, Field, RecordBatch } from 'apache-arrow';
import { ARROW, arrowFields, getArrowType, getItemField, holdsCheckedJson, holdsJson } from './arrow-types.js';
import { formatDecimal } from './decimal.js';
import { JSON_NULL, keepFraction, parseJson, rawJson, toInteger, type LongFraction } from './json.js';
import { fractionForUserCode } from './long-fractions.js';
import type { ArrowPage, RowsPage } from './page.js';
import { formatDate, formatMoment, formatTime } from './time-text.js';

export type ArrowReader = (index: number) => unknown;

/** What a long fraction in a JSON column becomes. By default, the nearest double. */
type OnFraction = ((fraction: LongFraction) => unknown) | undefined;

/** As `keepFraction`, but JSON that its source has checked keeps all its text. */
export const keepJsonText = (fraction: LongFraction): LongFraction => fraction;

const MILLISECONDS_PER_DAY = 86_400_000n;
const NANOS_PER_UNIT = [1_000_000_000n, 1_000_000n, 1000n, 1n];

const hasBit = (bits: Uint8Array, at: number): boolean => (bits[at >> 3]! & (1 << (at & 7))) !== 0;

/** Turns the first `count` bytes, each 0 or 1, into a bitmap as Arrow and Parquet have it. */
export function packBits(flags: Uint8Array, count: number = flags.length): Uint8Array {
  const bits = new Uint8Array(Math.ceil(count / 8));
  for (let index = 0; index < count; index++) bits[index >> 3]! |= flags[index]! << (index & 7);
  return bits;
}

export function isValidAt(data: Data, index: number): boolean {
  return !data.nullBitmap?.length || hasBit(data.nullBitmap, data.offset + index);
}

/** Where item `index` of a list, map, text or binary starts in its child or its bytes. */
export function offsetAt(data: Data, index: number): number {
  return getArrowType(data).typeId === ARROW.fixedList
    ? index * getArrowType(data).listSize
    : Number((data.valueOffsets as ArrayLike<number | bigint>)[index]);
}

/** Decodes an IEEE 754 half-precision float. */
function halfToNumber(bits: number): number {
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  if (exponent === 0) return sign * 2 ** -14 * fraction;
  return sign * 2 ** (exponent - 15) * (1 + fraction);
}

function bytesReader(data: Data): (index: number) => Buffer {
  const { typeId, byteWidth } = getArrowType(data);
  const asBuffer = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  const values = asBuffer(data.values as Uint8Array);
  if (typeId === ARROW.fixedBinary) return (index) => values.subarray(index * byteWidth, (index + 1) * byteWidth);
  if (typeId !== ARROW.utf8View && typeId !== ARROW.binaryView)
    return (index) => values.subarray(offsetAt(data, index), offsetAt(data, index + 1));
  // A view takes 16 bytes: the length, and then either up to 12 bytes of data, or a prefix, a buffer and an offset.
  return (index) => {
    const view = index * 16;
    const length = values.readInt32LE(view);
    if (length <= 12) return values.subarray(view + 4, view + 4 + length);
    const start = values.readInt32LE(view + 12);
    return asBuffer(data.variadicBuffers[values.readInt32LE(view + 8)]!).subarray(start, start + length);
  };
}

function dictionaryReader(field: Field, data: Data, onFraction: OnFraction): ArrowReader {
  const chunks = data.dictionary!.data.map((chunk) => ({
    length: chunk.length,
    read: arrowReader(field, chunk, onFraction),
  }));
  return (index) => {
    let at = Number((data.values as ArrayLike<number | bigint>)[index]);
    for (const { length, read } of chunks) {
      if (at < length) return read(at);
      at -= length;
    }
    return null;
  };
}

function nestedReader(data: Data, onFraction: OnFraction): ArrowReader {
  const { typeId, children } = getArrowType(data);
  const readers = children.map((child, position) => arrowReader(child, data.children[position]!, onFraction));
  if (typeId === ARROW.struct)
    return (index) => Object.fromEntries(children.map(({ name }, position) => [name, readers[position]!(index)]));
  const items = (index: number): unknown[] => {
    const start = offsetAt(data, index);
    return Array.from({ length: offsetAt(data, index + 1) - start }, (_, item) => readers[0]!(start + item));
  };
  if (typeId !== ARROW.map) return items;
  const entryType = getArrowType(getItemField(getArrowType(data)));
  const [key, value] = entryType.children.map(({ name }) => name) as [string, string];
  const asKey = (name: unknown): string => (typeof name === 'object' ? JSON.stringify(name) : `${name as string}`);
  return (index) =>
    Object.fromEntries((items(index) as Record<string, unknown>[]).map((entry) => [asKey(entry[key]), entry[value]]));
}

/** Returns a reader for the values of a column that are known not to be null. */
function nonNullReader(field: Field, data: Data, onFraction: OnFraction): ArrowReader {
  const type = getArrowType(data);
  const numbers = data.values as ArrayLike<number>;
  const longs = data.values as ArrayLike<bigint>;
  switch (type.typeId) {
    case ARROW.null:
      return () => null;
    case ARROW.dictionary:
      return dictionaryReader(field, data, onFraction);
    case ARROW.bool:
      return (index) => hasBit(data.values as Uint8Array, data.offset + index);
    case ARROW.int:
      return type.bitWidth === 64 ? (index) => toInteger(longs[index]!) : (index) => numbers[index];
    case ARROW.float:
      return type.precision === 0 ? (index) => halfToNumber(numbers[index]!) : (index) => numbers[index];
    case ARROW.decimal:
      return (index) => {
        const words = type.bitWidth / 32;
        let unscaled = 0n;
        for (let word = words - 1; word >= 0; word--)
          unscaled = (unscaled << 32n) | BigInt(numbers[index * words + word]! >>> 0);
        return formatDecimal(BigInt.asIntN(type.bitWidth, unscaled), type.scale);
      };
    case ARROW.date:
      if (type.unit === 0) return (index) => formatDate(numbers[index]!);
      // A date in milliseconds should be at midnight. One that is not keeps its time of day.
      return (index) => {
        const milliseconds = longs[index]!;
        const isMidnight = milliseconds % MILLISECONDS_PER_DAY === 0n;
        return isMidnight
          ? formatDate(Number(milliseconds / MILLISECONDS_PER_DAY))
          : formatMoment(milliseconds * 1000n, 'datetime');
      };
    case ARROW.time:
    case ARROW.timestamp:
      return (index) => {
        const nanos = BigInt(longs[index]!) * NANOS_PER_UNIT[type.unit]!;
        const rest = ((nanos % 1000n) + 1000n) % 1000n;
        const micros = (nanos - rest) / 1000n;
        return type.typeId === ARROW.time
          ? formatTime(Number(micros), Number(rest))
          : formatMoment(micros, type.timezone ? 'timestamp' : 'datetime', Number(rest));
      };
    case ARROW.utf8:
    case ARROW.largeUtf8:
    case ARROW.utf8View: {
      const bytes = bytesReader(data);
      if (onFraction === keepJsonText && holdsCheckedJson(field)) return (index) => rawJson(bytes(index).toString());
      const onLongFraction = onFraction === keepJsonText ? keepFraction : onFraction;
      // Values that keep their fractions go straight to the engine, which can tell the two nulls apart.
      const jsonNull = onLongFraction === keepFraction ? JSON_NULL : null;
      return holdsJson(field)
        ? (index) => parseJson(bytes(index).toString(), onLongFraction) ?? jsonNull
        : (index) => bytes(index).toString();
    }
    case ARROW.binary:
    case ARROW.largeBinary:
    case ARROW.fixedBinary:
    case ARROW.binaryView: {
      const bytes = bytesReader(data);
      return (index) => new Uint8Array(bytes(index));
    }
    default:
      return nestedReader(data, onFraction);
  }
}

/** Reads one column's values as user code sees them. */
export function arrowReader(field: Field, data: Data, onFraction?: OnFraction): ArrowReader {
  const read = nonNullReader(field, data, onFraction);
  return (index) => (isValidAt(data, index) ? read(index) : null);
}

export const arrowRowReader = (batch: RecordBatch, onFraction?: OnFraction): ArrowReader =>
  nestedReader(batch.data, onFraction);

/** A page's rows as user code sees them. */
export function toRowsPage(page: RowsPage | ArrowPage, onFraction: OnFraction = fractionForUserCode): RowsPage {
  if (page.kind === 'rows') return page;
  const { schema, numRows } = page.batch;
  const fields = arrowFields(schema.fields);
  const read = arrowRowReader(page.batch, onFraction);
  return {
    kind: 'rows',
    rows: Array.from({ length: numRows }, (_, index) => read(index)),
    fields,
    ...(page.locate && { locate: page.locate }),
  };
}
