// MySQL's and MariaDB's types, as a result's description gives them. Every value arrives as the bytes of its text.
import {
  formatTime,
  MAX_PRECISION,
  parseTime,
  readTemporal,
  toInteger,
  type ColumnType,
  type ReadContext,
} from '@millrace/core';
import { unheldValue } from '../columns.js';
import { decodeJson, type Decode } from '../row-pages.js';
import type { OpenType, SqlColumn } from '../session.js';

export interface ResultField {
  readonly name: string;
  readonly columnType: number;
  readonly columnLength: number;
  readonly decimals: number;
  readonly flags: number;
  readonly characterSet: number;
  /** MariaDB's JSON is text with this mark. */
  readonly extendedFormat?: string;
}

/** The protocol's numbers. */
const TYPE = {
  tiny: 1,
  short: 2,
  long: 3,
  float: 4,
  double: 5,
  null: 6,
  timestamp: 7,
  longLong: 8,
  int24: 9,
  date: 10,
  time: 11,
  datetime: 12,
  year: 13,
  bit: 16,
  json: 245,
  decimal: 246,
};
const UNSIGNED_FLAG = 32;
const BINARY_CHARSET = 63;

const TEXT: ColumnType = { type: 'text' };
const BIGINT: ColumnType = { type: 'bigint' };
const UNSIGNED_BIGINT: ColumnType = { type: 'decimal', precision: 20, scale: 0 };

/** `usual` if no value passes the test, and else `wide`. */
function unless(test: string, usual: ColumnType, wide: ColumnType): { type: ColumnType; open: OpenType } {
  return {
    type: usual,
    open: {
      measures: [`max(${test})`],
      settle: ([found]) => (found ? wide : usual),
      fit: (known) => (known.type === usual.type ? usual : wide),
    },
  };
}

export function columnOf(field: ResultField, sql: string): Omit<SqlColumn, 'name' | 'isNotNull'> {
  const { columnType, columnLength, decimals, flags } = field;
  const isUnsigned = (flags & UNSIGNED_FLAG) !== 0;
  const number = (type: ColumnType, select: string = sql) =>
    ({ type, select, comparable: { sql: select, as: 'number' }, isInteger: type === UNSIGNED_BIGINT }) as const;
  // Some SQL modes let in a zero month or day, or the 31st of February.
  const unheld = `YEAR(${sql}) = 0 OR MONTH(${sql}) = 0 OR DAY(${sql}) = 0 OR DAY(${sql}) > DAY(LAST_DAY(DATE_FORMAT(${sql}, '%Y-%m-01')))`;
  const moment = (type: ColumnType['type']) =>
    ({
      type: { type },
      select: sql,
      comparable: { sql, as: 'time' },
      unheld,
      usualUnheld: `${sql} = '0000-00-00'`,
    }) as const;
  switch (field.extendedFormat === 'json' ? TYPE.json : columnType) {
    case TYPE.tiny:
      return columnLength === 1
        ? { select: sql, ...unless(`${sql} NOT IN (0, 1)`, { type: 'bool' }, BIGINT) }
        : number(BIGINT);
    case TYPE.short:
    case TYPE.int24:
    case TYPE.long:
      return number(BIGINT);
    case TYPE.longLong:
      return number(isUnsigned ? UNSIGNED_BIGINT : BIGINT);
    case TYPE.year:
      return number(BIGINT, `(${sql} + 0)`);
    case TYPE.bit:
      return number(
        columnLength === 1 ? { type: 'bool' } : columnLength < 64 ? BIGINT : UNSIGNED_BIGINT,
        `CAST(${sql} AS UNSIGNED)`,
      );
    // As it is, a FLOAT prints only six digits.
    case TYPE.float:
    case TYPE.double:
      return number({ type: 'double' }, `(${sql} + 0e0)`);
    case TYPE.decimal: {
      const precision = Math.max(decimals, columnLength - Number(decimals > 0) - Number(!isUnsigned));
      if (precision <= MAX_PRECISION) return number({ type: 'decimal', precision, scale: decimals });
      // A sum or a product states far more digits than it has.
      return { ...number(TEXT), ...(decimals <= MAX_PRECISION && { open: widest(sql, decimals) }) };
    }
    case TYPE.date:
      return moment('date');
    case TYPE.datetime:
      return moment('datetime');
    case TYPE.timestamp:
      return moment('timestamp');
    case TYPE.time:
      return {
        select: sql,
        ...unless(`TIME_TO_SEC(${sql}) >= 86400 OR ${sql} < TIME '00:00:00'`, { type: 'time' }, TEXT),
      };
    case TYPE.json:
      return { type: { type: 'json' }, select: sql };
    case TYPE.null:
      return { type: { type: 'empty' }, select: sql };
    default:
      return field.characterSet === BINARY_CHARSET
        ? { type: { type: 'binary' }, select: sql }
        : { type: TEXT, select: sql, comparable: { sql, as: 'text' } };
  }
}

function widest(sql: string, scale: number): OpenType {
  return unless(
    `abs(${sql}) >= 1${'0'.repeat(MAX_PRECISION - scale)}`,
    { type: 'decimal', precision: MAX_PRECISION, scale },
    TEXT,
  ).open;
}

const ascii = (bytes: Buffer): string => bytes.toString('latin1');
const integer = (bytes: Buffer): number | bigint =>
  bytes.length < 16 ? Number(ascii(bytes)) : toInteger(BigInt(ascii(bytes)));

export function decoderOf(column: SqlColumn, context: ReadContext): Decode<Buffer> {
  const { type } = column.type;
  switch (type) {
    case 'bigint':
      return integer;
    case 'double':
      return (bytes) => Number(ascii(bytes));
    // ZEROFILL pads with zeros.
    case 'decimal':
      return column.isInteger ? integer : (bytes) => ascii(bytes).replace(/^0+(?=\d)/, '');
    case 'binary':
      return (bytes) => new Uint8Array(bytes);
    case 'bool':
      return (bytes) => {
        const value = integer(bytes);
        return value === 0 || value === 1 ? value === 1 : value;
      };
    case 'time':
      return (bytes) => {
        const text = ascii(bytes);
        const micros = parseTime(text);
        return micros === undefined ? text : formatTime(micros);
      };
    case 'date':
    case 'datetime':
    case 'timestamp':
      return (bytes) => {
        const text = ascii(bytes);
        const time = readTemporal(text);
        if (time)
          return type === 'date'
            ? text
            : `${text.slice(0, 10)}T${formatTime(time.micros)}${type === 'timestamp' ? 'Z' : ''}`;
        return unheldValue(text, column, context);
      };
    case 'json':
      return (bytes) => decodeJson(bytes.toString());
    default:
      return (bytes) => bytes.toString();
  }
}
