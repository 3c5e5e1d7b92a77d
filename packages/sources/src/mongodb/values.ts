// BSON's values as rows hold them. docs/mongodb.md has the table.
import { exactDecimal, formatDecimal, formatMoment, toInteger } from '@millrace/connector';
import { forEachElement, LENGTH_BYTES, OBJECT_ID_BYTES, readUtf8, UnreadableDocument, type Element } from './bson.js';

export type Row = Record<string, unknown>;

const GENERIC_SUBTYPE = 0;
const UUID_SUBTYPE = 4;
const UUID_BYTES = 16;
const MAX_DATE_MS = 8_640_000_000_000_000n;

const DECIMAL_BIAS = 6176;
const DECIMAL_DIGITS = 34;
/** A Decimal128 with a larger exponent is written with it, and not with that many zeros. */
const MAX_PLAIN_EXPONENT = 76;

/** Copies the bytes, so that a row does not keep the server's whole reply in memory. */
const copyBytes = (bytes: Buffer, start: number, end: number): Uint8Array => new Uint8Array(bytes.subarray(start, end));

const readText = (bytes: Buffer, start: number, end: number): string | Uint8Array =>
  readUtf8(bytes, start, end) ?? copyBytes(bytes, start, end);

/** Reads a text that has its length before it and a zero after it. */
const readString = (bytes: Buffer, start: number): string | Uint8Array =>
  readText(bytes, start + LENGTH_BYTES, start + LENGTH_BYTES + bytes.readInt32LE(start) - 1);

/** Reads IEEE 754's decimal128 as its digits, or as a number if it is NaN or infinite. */
export function readDecimal({ bytes, start }: Element): string | number {
  const high = bytes.readBigUInt64LE(start + 8);
  const isNegative = high >> 63n === 1n;
  const combination = (high >> 58n) & 0b11111n;
  if (combination === 0b11111n) return NaN;
  if (combination === 0b11110n) return isNegative ? -Infinity : Infinity;

  const digits = (BigInt.asUintN(49, high) << 64n) | bytes.readBigUInt64LE(start);
  // The standard reads a coefficient of more than 34 digits as zero, and the form that starts with 11 always has more.
  if (combination >> 3n === 0b11n || digits >= 10n ** BigInt(DECIMAL_DIGITS)) return '0';
  const exponent = Number(BigInt.asUintN(14, high >> 49n)) - DECIMAL_BIAS;
  const signed = isNegative ? -digits : digits;
  if (Math.abs(exponent) <= MAX_PLAIN_EXPONENT) return formatDecimal(signed, -exponent);
  return digits === 0n ? '0' : `${signed}e${exponent}`;
}

function readDate({ bytes, start }: Element): Date | string {
  const milliseconds = bytes.readBigInt64LE(start);
  const fitsDate = milliseconds >= -MAX_DATE_MS && milliseconds <= MAX_DATE_MS;
  return fitsDate ? new Date(Number(milliseconds)) : formatMoment(milliseconds * 1000n, 'timestamp');
}

function readBinary({ bytes, start, end }: Element): unknown {
  const subtype = bytes[start + LENGTH_BYTES];
  const dataStart = start + LENGTH_BYTES + 1;
  if (subtype === UUID_SUBTYPE && end - dataStart === UUID_BYTES)
    return bytes.toString('hex', dataStart, end).replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
  const data = copyBytes(bytes, dataStart, end);
  return subtype === GENERIC_SUBTYPE ? data : { subtype, data };
}

export function addMember(row: Row, key: string, value: unknown): void {
  if (Object.hasOwn(row, key))
    throw new UnreadableDocument('It has the same key twice in one object. Write it again with one of the two.');
  // An assignment to this key would set the object's prototype.
  if (key === '__proto__')
    Object.defineProperty(row, key, { value, enumerable: true, writable: true, configurable: true });
  else row[key] = value;
}

function readObject(bytes: Buffer, offset: number): Row {
  const object: Row = {};
  forEachElement(bytes, offset, (element) => addMember(object, element.key, readValue(element)));
  return object;
}

function readArray(bytes: Buffer, offset: number): unknown[] {
  const items: unknown[] = [];
  forEachElement(bytes, offset, (element) => items.push(readValue(element)));
  return items;
}

export function readValue(element: Element): unknown {
  const { bytes, start, end } = element;
  switch (element.type) {
    case 'string':
    case 'symbol':
    case 'javascript':
      return readString(bytes, start);
    case 'int':
      return bytes.readInt32LE(start);
    case 'long':
      return toInteger(bytes.readBigInt64LE(start));
    case 'double':
      return bytes.readDoubleLE(start);
    case 'decimal': {
      const decimal = readDecimal(element);
      return typeof decimal === 'string' ? exactDecimal(decimal) : decimal;
    }
    case 'bool':
      return bytes[start] !== 0;
    case 'null':
    case 'undefined':
      return null;
    case 'objectId':
      return bytes.toString('hex', start, end);
    case 'date':
      return readDate(element);
    case 'binData':
      return readBinary(element);
    case 'object':
      return readObject(bytes, start);
    case 'array':
      return readArray(bytes, start);
    case 'timestamp':
      return { t: bytes.readUInt32LE(start + 4), i: bytes.readUInt32LE(start) };
    case 'regex': {
      const patternEnd = bytes.indexOf(0, start);
      return { pattern: readText(bytes, start, patternEnd), options: readText(bytes, patternEnd + 1, end - 1) };
    }
    case 'javascriptWithScope': {
      const codeStart = start + LENGTH_BYTES;
      const scopeStart = codeStart + LENGTH_BYTES + bytes.readInt32LE(codeStart);
      return { code: readString(bytes, codeStart), scope: readObject(bytes, scopeStart) };
    }
    case 'dbPointer':
      return { $ref: readString(bytes, start), $id: bytes.toString('hex', end - OBJECT_ID_BYTES, end) };
    case 'minKey':
      return { $minKey: 1 };
    case 'maxKey':
      return { $maxKey: 1 };
  }
}
