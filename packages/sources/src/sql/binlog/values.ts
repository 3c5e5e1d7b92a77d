// Turns the log's values into those of a plain load. Most become the text of a result first, and share its decoder.
import { toInteger, type ReadContext } from '@millrace/connector';
import { isAscii } from 'node:buffer';
import type { MysqlSession } from '../mysql/session.js';
import { createDecoder } from '../mysql/types.js';
import type { DecodeValue } from '../row-pages.js';
import { firstRow } from '../session.js';
import { printJson } from './binary-json.js';
import { hasBit } from './byte-reader.js';
import type { CapturedColumn } from './captured-tables.js';
import { inflateMariadb } from './events.js';
import { TYPE, type LoggedColumn } from './table-map.js';
import { printDate, printDatetime, printDecimal, printTime, printTimestamp } from './value-text.js';

export type ReadValue = (bytes: Buffer, start: number, end: number) => unknown;

/** A value that only the server can print, such as text in one of its many character sets. */
export class Unprinted {
  constructor(
    readonly sql: string,
    readonly decode: DecodeValue<Buffer>,
  ) {}
}

const MAX_PRINTED = { values: 500, bytes: 2 ** 20 };

/** Has the server print these, in as few queries as their size allows. */
export async function printOnServer(session: MysqlSession, values: readonly Unprinted[]): Promise<unknown[]> {
  const printed: unknown[] = [];
  while (printed.length < values.length) {
    let bytes = 0;
    const next = values.slice(printed.length, printed.length + MAX_PRINTED.values);
    const group = next.filter(({ sql }, index) => (bytes += sql.length) < MAX_PRINTED.bytes || index === 0);
    const expressions = group.map(({ sql }, index) => `${sql} AS c${index}`);
    const texts = firstRow(await session.query(`SELECT ${expressions.join(', ')}`));
    for (const [index, { decode }] of group.entries()) {
      const text = texts[index];
      if (typeof text !== 'string') throw new Error('The server could not convert a value. Raise max_allowed_packet');
      printed.push(decode(Buffer.from(text)));
    }
  }
  return printed;
}

/** The log's type for each of the catalog's. All the others are strings. */
const LOGGED_TYPES: Readonly<Record<string, number>> = {
  tinyint: TYPE.tiny,
  smallint: TYPE.short,
  mediumint: TYPE.int24,
  int: TYPE.long,
  bigint: TYPE.longLong,
  float: TYPE.float,
  double: TYPE.double,
  decimal: TYPE.decimal,
  bit: TYPE.bit,
  year: TYPE.year,
  date: TYPE.date,
  time: TYPE.time,
  datetime: TYPE.datetime,
  timestamp: TYPE.timestamp,
  json: TYPE.json,
  enum: TYPE.enum,
  set: TYPE.set,
};
const STRING_TYPES: readonly number[] = [
  TYPE.char,
  TYPE.varchar,
  TYPE.blob,
  TYPE.geometry,
  TYPE.vector,
  TYPE.compressedVarchar,
  TYPE.compressedBlob,
];
/** What parts a set's labels, where that is not one byte. */
const WIDE_COMMAS: Readonly<Record<string, string>> = {
  ucs2: '002c',
  utf16: '002c',
  utf16le: '2c00',
  utf32: '0000002c',
};

/** A column that has been altered since the row was logged may have had another type. */
function hasLoggedType({ catalog: { dataType, nativeType } }: CapturedColumn, logged: LoggedColumn): boolean {
  const expected = LOGGED_TYPES[dataType];
  if (expected === undefined) return STRING_TYPES.includes(logged.type);
  if (expected !== logged.type) return false;
  return logged.type !== TYPE.decimal || nativeType.includes(`(${logged.length},${logged.scale})`);
}

const printUuid = (bytes: Buffer): string => bytes.toString('hex').replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');

/** Gives a decoder for a string's bytes, as the column stores them. */
function createStringDecoder({ catalog }: CapturedColumn, decode: DecodeValue<Buffer>): DecodeValue<Buffer> {
  const { dataType, charset } = catalog;
  if (dataType === 'uuid') return printUuid;
  if (dataType === 'inet4') return (bytes) => bytes.join('.');
  if (dataType === 'inet6') return (bytes) => new Unprinted(`CAST(x'${bytes.toString('hex')}' AS INET6)`, decode);
  if (charset === null || charset === 'binary' || charset.startsWith('utf8')) return decode;
  const extendsAscii = charset === 'ascii' || charset.startsWith('latin');
  return (bytes) =>
    extendsAscii && isAscii(bytes)
      ? decode(bytes)
      : new Unprinted(`CONVERT(CONVERT(x'${bytes.toString('hex')}' USING ${charset}) USING utf8mb4)`, decode);
}

function createStringReader(
  column: CapturedColumn,
  logged: LoggedColumn,
  labels: readonly Buffer[],
  decodeText: DecodeValue<Buffer>,
): ReadValue {
  const decode = createStringDecoder(column, decodeText);
  const { charset } = column.catalog;
  switch (logged.type) {
    // A value that was not among the labels is 0.
    case TYPE.enum:
      return (bytes, start) => decode(labels[bytes.readUIntLE(start, logged.size) - 1] ?? Buffer.alloc(0));
    case TYPE.set: {
      const comma = Buffer.from(WIDE_COMMAS[charset ?? ''] ?? '2c', 'hex');
      return (bytes, start) => {
        const chosen = labels.filter((_, bit) => hasBit(bytes, start, bit));
        // The server prints no comma after an empty first label.
        if (chosen[0]?.length === 0) chosen.shift();
        return decode(Buffer.concat(chosen.flatMap((label) => [comma, label]).slice(1)));
      };
    }
    // A first byte of 0 says that the value was not worth compressing.
    case TYPE.compressedVarchar:
    case TYPE.compressedBlob:
      return (bytes, start, end) => {
        const stored = bytes.subarray(start, end);
        return decode(stored[0] ? inflateMariadb(stored) : stored.subarray(1));
      };
    default:
      // The log leaves out the zeros that end a binary value of fixed size.
      if (logged.type === TYPE.char && (charset ?? 'binary') === 'binary')
        return (bytes, start, end) => decode(Buffer.concat([bytes.subarray(start, end)], logged.length));
      if (decode === decodeText && column.type.type === 'text')
        return (bytes, start, end) => bytes.toString('utf8', start, end);
      return (bytes, start, end) => decode(bytes.subarray(start, end));
  }
}

function createIntegerReader({ catalog }: CapturedColumn, { type, size }: LoggedColumn): ReadValue {
  const isUnsigned = catalog.nativeType.includes('unsigned');
  if (type === TYPE.year) return (bytes, start) => bytes.readUInt8(start) && 1900 + bytes.readUInt8(start);
  if (type === TYPE.bit) return (bytes, start, end) => toInteger(BigInt(`0x${bytes.toString('hex', start, end)}`));
  if (size < 8) return (bytes, start) => (isUnsigned ? bytes.readUIntLE(start, size) : bytes.readIntLE(start, size));
  return (bytes, start) => toInteger(isUnsigned ? bytes.readBigUInt64LE(start) : bytes.readBigInt64LE(start));
}

/** Gives `undefined` if the logged values are not of the column's present type. */
export function createValueReader(
  column: CapturedColumn,
  logged: LoggedColumn,
  labels: readonly Buffer[],
  context: ReadContext,
): ReadValue | undefined {
  if (!hasLoggedType(column, logged)) return undefined;
  const decode = createDecoder(column, context);
  const fromText = (text: string): unknown => decode(Buffer.from(text));
  const { length = 0, scale = 0 } = logged;
  switch (logged.type) {
    case TYPE.tiny:
    case TYPE.short:
    case TYPE.int24:
    case TYPE.long:
    case TYPE.longLong:
    case TYPE.year:
    case TYPE.bit: {
      const read = createIntegerReader(column, logged);
      return column.type.type === 'bool' ? (bytes, start, end) => fromText(String(read(bytes, start, end))) : read;
    }
    // A plain load adds 0 too, and that makes -0 a 0.
    case TYPE.float:
      return (bytes, start) => bytes.readFloatLE(start) + 0;
    case TYPE.double:
      return (bytes, start) => bytes.readDoubleLE(start) + 0;
    case TYPE.decimal: {
      const width = column.catalog.nativeType.includes('zerofill') ? length + Math.sign(scale) : 0;
      return (bytes, start) => fromText(printDecimal(bytes, start, length, scale).padStart(width, '0'));
    }
    case TYPE.date: {
      // The column may have been altered to one with a time of day.
      const clock = column.type.type === 'datetime' || column.type.type === 'timestamp' ? ' 00:00:00' : '';
      return (bytes, start) => fromText(printDate(bytes, start) + clock);
    }
    case TYPE.time:
      return (bytes, start) => fromText(printTime(bytes, start, scale));
    case TYPE.datetime:
      return (bytes, start) => fromText(printDatetime(bytes, start, scale));
    case TYPE.timestamp:
      return (bytes, start) => fromText(printTimestamp(bytes, start, scale));
    case TYPE.json:
      return (bytes, start, end) => fromText(printJson(bytes.subarray(start, end)));
    default:
      return createStringReader(column, logged, labels, decode);
  }
}
