// Prints MySQL's binary JSON as the server does, so that it is parsed just as a plain load's is.
import { TYPE } from './table-map.js';
import { printClock, printDecimal, printFraction, printPackedMoment } from './value-text.js';

const JSON_TYPE = {
  smallObject: 0,
  largeObject: 1,
  smallArray: 2,
  largeArray: 3,
  literal: 4,
  int16: 5,
  uint16: 6,
  int32: 7,
  uint32: 8,
  int64: 9,
  uint64: 10,
  double: 11,
  string: 12,
  opaque: 15,
};
const LITERALS = ['null', 'true', 'false'];
/** In JSON, times have the numbers of their older types. */
const OPAQUE_TYPE = { timestamp: 7, time: 11, datetime: 12, varString: 253 };

/** Reads bytes that follow their length, which has seven bits in each byte. */
function readSized(bytes: Buffer, start: number): Buffer {
  let [at, length] = [start, 0];
  for (let factor = 1, hasMore = true; hasMore; factor *= 128) {
    const byte = bytes.readUInt8(at++);
    length += (byte & 0x7f) * factor;
    hasMore = byte >= 0x80;
  }
  return bytes.subarray(at, at + length);
}

/** The server has an exponent from 16 digits on, and a point in any other whole number. */
function printDouble(value: number): string {
  if (Object.is(value, -0)) return '-0.0';
  if (!Number.isInteger(value)) return String(value);
  return Math.abs(value) < 1e15 ? `${value}.0` : value.toExponential().replace('+', '');
}

function printTemporal(type: number, packed: bigint): string {
  const size = packed < 0n ? -packed : packed;
  const [whole, fraction] = [Number(size >> 24n), printFraction(Number(size & 0xff_ffffn), 6)];
  if (type === OPAQUE_TYPE.time) return `${packed < 0n ? '-' : ''}${printClock(whole)}${fraction}`;
  return type === TYPE.date ? printPackedMoment(whole).slice(0, 10) : printPackedMoment(whole) + fraction;
}

/** Prints a value that has kept its SQL type. */
function printOpaque(type: number, data: Buffer): string {
  switch (type) {
    case TYPE.decimal:
      return printDecimal(data, 2, data.readUInt8(0), data.readUInt8(1));
    case TYPE.date:
    case OPAQUE_TYPE.time:
    case OPAQUE_TYPE.datetime:
    case OPAQUE_TYPE.timestamp:
      return `"${printTemporal(type, data.readBigInt64LE())}"`;
    case OPAQUE_TYPE.varString:
      return JSON.stringify(data.toString());
    default:
      return JSON.stringify(`base64:type${type}:${data.toString('base64').replace(/.{76}(?=.)/g, '$&\n')}`);
  }
}

/** A count and a size come first, then an entry for each key and for each value. Offsets count from `start`. */
function printContainer(bytes: Buffer, start: number, isObject: boolean, width: number): string {
  const count = bytes.readUIntLE(start, width);
  const keysAt = start + 2 * width;
  const valuesAt = keysAt + (isObject ? count * (width + 2) : 0);
  const lastInlineType = width === 2 ? JSON_TYPE.uint16 : JSON_TYPE.uint32;
  const members = Array.from({ length: count }, (_, index) => {
    const entryAt = valuesAt + index * (1 + width);
    const type = bytes.readUInt8(entryAt);
    const isInline = type >= JSON_TYPE.literal && type <= lastInlineType;
    const value = printValue(type, bytes, isInline ? entryAt + 1 : start + bytes.readUIntLE(entryAt + 1, width));
    if (!isObject) return value;
    const keyEntryAt = keysAt + index * (width + 2);
    const keyAt = start + bytes.readUIntLE(keyEntryAt, width);
    return `${JSON.stringify(bytes.toString('utf8', keyAt, keyAt + bytes.readUInt16LE(keyEntryAt + width)))}:${value}`;
  });
  return isObject ? `{${members.join(',')}}` : `[${members.join(',')}]`;
}

function printValue(type: number, bytes: Buffer, at: number): string {
  switch (type) {
    case JSON_TYPE.smallObject:
    case JSON_TYPE.smallArray:
      return printContainer(bytes, at, type === JSON_TYPE.smallObject, 2);
    case JSON_TYPE.largeObject:
    case JSON_TYPE.largeArray:
      return printContainer(bytes, at, type === JSON_TYPE.largeObject, 4);
    case JSON_TYPE.literal:
      return String(LITERALS[bytes.readUInt8(at)]);
    case JSON_TYPE.int16:
      return String(bytes.readInt16LE(at));
    case JSON_TYPE.uint16:
      return String(bytes.readUInt16LE(at));
    case JSON_TYPE.int32:
      return String(bytes.readInt32LE(at));
    case JSON_TYPE.uint32:
      return String(bytes.readUInt32LE(at));
    case JSON_TYPE.int64:
      return String(bytes.readBigInt64LE(at));
    case JSON_TYPE.uint64:
      return String(bytes.readBigUInt64LE(at));
    case JSON_TYPE.double:
      return printDouble(bytes.readDoubleLE(at));
    case JSON_TYPE.string:
      return JSON.stringify(readSized(bytes, at).toString());
    case JSON_TYPE.opaque:
      return printOpaque(bytes.readUInt8(at), readSized(bytes, at + 1));
    default:
      throw new Error(`A JSON value in the log has the unknown type ${type}`);
  }
}

/** A NOT NULL column that was given no value has no bytes. */
export const printJson = (bytes: Buffer): string =>
  bytes.length === 0 ? 'null' : printValue(bytes.readUInt8(0), bytes, 1);
