// The one statement of which value fits which column. Every fast path must agree with it.
import {
  DEFAULT_SCALE,
  LongFraction,
  MAX_EXACT_DAYS,
  MAX_PRECISION,
  MICROS_PER_DAY,
  parseDecimal,
  parseTime,
  readTemporal,
  temporalMicros,
  toInteger,
  type ColumnType,
  type DataType,
  type Temporal,
} from '@millrace/core';
import type { ColumnDeclaration } from '../schema/declarations.js';

export type ScalarValue = string | number | bigint | boolean | Date | Uint8Array | LongFraction;

/** A value as its column stores it: times and decimals are whole numbers, which are `bigint` only past 2^53. */
export type CellValue = string | number | bigint | boolean | Uint8Array;

const WHOLE_DECIMAL: ColumnType = { type: 'decimal', precision: MAX_PRECISION, scale: 0 };
const WHOLE_TEXT = /^(?:0|-?[1-9]\d{0,18})$/;
const PLAIN_NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?$/;
export const MICROS_PER_UNIT = { s: 1_000_000, ms: 1000, us: 1 } as const;

/** What a column's numbers count, if they are times since 1970. */
export type EpochUnit = keyof typeof MICROS_PER_UNIT;

const fits64 = (value: bigint): boolean => BigInt.asIntN(64, value) === value;

function inferLongFractionType({ text }: LongFraction): ColumnType {
  for (let scale = DEFAULT_SCALE; scale <= MAX_PRECISION; scale++) {
    if (parseDecimal(text, MAX_PRECISION, scale) !== undefined)
      return { type: 'decimal', precision: MAX_PRECISION, scale };
  }
  return { type: 'text' };
}

/** The type that a value gives a new column. */
export function inferType(value: ScalarValue): ColumnType {
  if (typeof value === 'string') return { type: readTemporal(value)?.type ?? 'text' };
  if (typeof value === 'number') return { type: Number.isSafeInteger(value) ? 'bigint' : 'double' };
  if (typeof value === 'boolean') return { type: 'bool' };
  if (typeof value === 'bigint') {
    if (fits64(value)) return { type: 'bigint' };
    return toDecimal(value, WHOLE_DECIMAL) === undefined ? { type: 'text' } : WHOLE_DECIMAL;
  }
  if (value instanceof LongFraction)
    return value.fitsDouble ? inferType(Number(value.text)) : inferLongFractionType(value);
  return { type: value instanceof Date ? 'timestamp' : 'binary' };
}

/** Whether a value still has the form in which user code was given values of its source's type. */
export function keepsType(value: ScalarValue, stated: ColumnType): boolean {
  if (stated.type === 'double') return typeof value === 'number';
  if (stated.type === 'decimal')
    return (
      (typeof value === 'string' || (stated.scale === 0 && !(value instanceof LongFraction))) &&
      toDecimal(value, stated) !== undefined
    );
  if (stated.type === 'time') return typeof value === 'string' && parseTime(value) !== undefined;
  return stated.type === 'text' && typeof value === 'string';
}

function toText(value: ScalarValue): string | undefined {
  if (value instanceof Uint8Array) return undefined;
  if (value instanceof LongFraction) return value.fitsDouble ? String(Number(value.text)) : value.text;
  return value instanceof Date ? value.toISOString() : String(value);
}

/** Drops the zeros that end a fraction, which say nothing about a decimal's value. */
function trimZeros(text: string): string {
  const hasFraction = text.length < 80 && PLAIN_NUMBER.test(text) && text.includes('.');
  return hasFraction ? text.replace(/\.?0*$/, '') : text;
}

function toBigint(value: ScalarValue, isDeclared: boolean): number | bigint | undefined {
  if (typeof value === 'number' && Number.isSafeInteger(value)) return value;
  const isWhole =
    typeof value === 'bigint' ||
    (typeof value === 'string' ? WHOLE_TEXT.test(value) : isDeclared && Number.isInteger(value));
  const whole = isWhole ? BigInt(value as string | number | bigint) : undefined;
  return whole !== undefined && fits64(whole) ? toInteger(whole) : undefined;
}

function toDouble(value: ScalarValue, isDeclared: boolean): number | undefined {
  if (typeof value === 'number') return value;
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : undefined;
  // Declaring `double` is how a user accepts rounding.
  if (value instanceof LongFraction)
    return isDeclared && Number.isFinite(Number(value.text)) ? Number(value.text) : undefined;
  if (typeof value !== 'string') return undefined;
  const number = Number(value);
  if (!Number.isFinite(number) || String(number) !== value) return undefined;
  // An integer past 2^53 may print back as it was and still not be that double.
  return Number.isSafeInteger(number) || !/^-?\d+$/.test(value) ? number : undefined;
}

function toDecimal(
  value: ScalarValue,
  { precision = MAX_PRECISION, scale = DEFAULT_SCALE }: ColumnType,
): bigint | undefined {
  if (value instanceof LongFraction) return parseDecimal(value.text, precision, scale);
  const isNumber =
    typeof value === 'number' || typeof value === 'bigint' || (typeof value === 'string' && PLAIN_NUMBER.test(value));
  return isNumber ? parseDecimal(String(value), precision, scale) : undefined;
}

/** Microseconds since 1970. They are a `number`, which is cheaper, for the centuries in which that is exact. */
export function toEpochMicros(time: Temporal): number | bigint {
  return Math.abs(time.days) < MAX_EXACT_DAYS ? time.days * MICROS_PER_DAY + time.micros : temporalMicros(time);
}

function toMoment(
  value: ScalarValue,
  type: 'timestamp' | 'datetime',
  declared: ColumnDeclaration | undefined,
): number | bigint | undefined {
  if (value instanceof Date) return type === 'timestamp' ? BigInt(value.getTime()) * 1000n : undefined;
  const time = typeof value === 'string' ? readTemporal(value) : undefined;
  if (time) {
    const isDeclaredMidnight = time.type === 'date' && type === 'datetime' && declared?.type !== undefined;
    return time.type === type || isDeclaredMidnight ? toEpochMicros(time) : undefined;
  }
  if (!declared?.unit) return undefined;
  const micros = toDecimal(value, {
    type: 'decimal',
    precision: 18,
    scale: Math.log10(MICROS_PER_UNIT[declared.unit]),
  });
  return micros === undefined ? undefined : toInteger(micros);
}

const DIGITS_PAST_MICROS = /(?<=:\d\d\.\d{6})\d+/;

/** The cell for a time that is finer than a microsecond, cut to fit a `timestamp` or `datetime` column. */
export function truncateToMicros(value: ScalarValue, { type }: ColumnType): CellValue | undefined {
  if (typeof value !== 'string' || (type !== 'timestamp' && type !== 'datetime')) return undefined;
  return toMoment(value.replace(DIGITS_PAST_MICROS, ''), type, undefined);
}

function toDate(value: ScalarValue, isDeclared: boolean): number | undefined {
  if (value instanceof Date)
    return isDeclared && value.getTime() % 86_400_000 === 0 ? value.getTime() / 86_400_000 : undefined;
  const time = typeof value === 'string' ? readTemporal(value) : undefined;
  if (!time) return undefined;
  const isDeclaredMidnight = isDeclared && time.type === 'datetime' && time.micros === 0;
  return time.type === 'date' || isDeclaredMidnight ? time.days : undefined;
}

/** The cell for a value of the type `from` in a column of the type `to`, or `undefined` if it would not survive. */
export function convert(
  raw: ScalarValue,
  from: DataType,
  to: ColumnType,
  declared: ColumnDeclaration | undefined,
): CellValue | undefined {
  const isDeclared = declared?.type !== undefined;
  const value = raw instanceof LongFraction && to.type !== 'decimal' && raw.fitsDouble ? Number(raw.text) : raw;
  const asNumber = (): ScalarValue =>
    typeof value === 'string' && (isDeclared || from === 'decimal') ? trimZeros(value) : value;
  switch (to.type) {
    case 'text':
      return toText(value);
    case 'bigint':
      return toBigint(asNumber(), isDeclared);
    case 'double':
      return toDouble(asNumber(), isDeclared);
    case 'decimal':
      return toDecimal(value, to);
    case 'bool':
      if (isDeclared && typeof value === 'string' && /^(?:true|false)$/i.test(value))
        return value.toLowerCase() === 'true';
      return typeof value === 'boolean' ? value : undefined;
    case 'timestamp':
    case 'datetime':
      return toMoment(value, to.type, declared);
    case 'date':
      return toDate(value, isDeclared);
    case 'time':
      return typeof value === 'string' ? parseTime(value) : undefined;
    case 'binary':
      return value instanceof Uint8Array ? value : undefined;
    case 'json':
      return undefined;
  }
}

/** Whether every value of one type is also a value of another, printed the same. */
export function castsWithoutLoss(from: ColumnType, to: ColumnType, hasWideIntegers: boolean): boolean {
  const wholeDigits = ({ type, precision = 0, scale = 0 }: ColumnType): number =>
    type === 'bigint' ? 19 : precision - scale;
  if (to.type === 'decimal') {
    if (from.type !== 'bigint' && from.type !== 'decimal') return false;
    return wholeDigits(to) >= wholeDigits(from) && to.scale !== undefined && to.scale >= (from.scale ?? 0);
  }
  if (from.type === to.type) return true;
  if (to.type === 'double') return from.type === 'bigint' && !hasWideIntegers;
  return to.type === 'text' && (from.type === 'bigint' || from.type === 'bool');
}
