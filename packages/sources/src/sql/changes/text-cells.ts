// Reads the server's text for a value straight into Arrow's layout. `text-values.ts` takes what these refuse.
import type { ColumnType } from '@millrace/connector';
import { OID } from '../postgres/types.js';
import { decimalDigits } from '../session.js';
import type { CapturedColumn } from './captured-tables.js';
import { createParser } from './text-values.js';

/** Writes the text from `start` to `end` into `target` at `at`. Gives false for a value that the type does not hold. */
type WriteCell = (bytes: Buffer, start: number, end: number, target: DataView, at: number) => boolean;

/** How the values of a type of fixed width are written. */
export interface CellFormat {
  readonly width: number;
  readonly write: WriteCell;
}

const code = (character: string): number => character.charCodeAt(0);
const [ZERO, MINUS, POINT, SPACE, TRUE] = [code('0'), code('-'), code('.'), code(' '), code('t')];
const DATE_LENGTH = 'yyyy-mm-dd'.length;
const CLOCK_LENGTH = 'hh:mm:ss'.length;
const MICRO_DIGITS = 6;
const MICROS_PER_DAY = 86_400_000_000;
const MILLIS_PER_DAY = 86_400_000;
/** The calendar repeats after 400 years, which have this many days. */
const DAYS_PER_CYCLE = 146_097;
const POWERS_OF_TEN = Array.from({ length: 16 }, (_, power) => Number(`1e${power}`));

/** Gives NaN if a byte is no digit. The result is exact if it is a safe integer. */
function readDigits(bytes: Buffer, start: number, end: number): number {
  let number = 0;
  for (let at = start; at < end; at++) {
    const digit = bytes[at]! - ZERO;
    if (digit < 0 || digit > 9) return NaN;
    number = number * 10 + digit;
  }
  return number;
}

function setSafeInteger(target: DataView, at: number, value: number): void {
  target.setInt32(at, value, true);
  target.setInt32(at + 4, Math.floor(value / 2 ** 32), true);
}

const writeBool: WriteCell = (bytes, start, _, target, at) => {
  target.setUint8(at, Number(bytes[start] === TRUE));
  return true;
};

const writeInteger: WriteCell = (bytes, start, end, target, at) => {
  const isNegative = bytes[start] === MINUS;
  const size = readDigits(bytes, isNegative ? start + 1 : start, end);
  if (size <= Number.MAX_SAFE_INTEGER) setSafeInteger(target, at, isNegative ? -size : size);
  else target.setBigInt64(at, BigInt(bytes.toString('latin1', start, end)), true);
  return true;
};

function createDoubleWriter(column: CapturedColumn): WriteCell {
  const parse = createParser(column) as (text: string) => number;
  return (bytes, start, end, target, at) => {
    target.setFloat64(at, parse(bytes.toString('latin1', start, end)), true);
    return true;
  };
}

function createDecimalWriter(type: ColumnType): WriteCell {
  const { precision, scale } = decimalDigits(type);
  return (bytes, start, end, target, at) => {
    const isNegative = bytes[start] === MINUS;
    const first = isNegative ? start + 1 : start;
    let point = first;
    while (point < end && bytes[point] !== POINT) point++;
    const fractionDigits = Math.max(0, end - point - 1);
    const whole = readDigits(bytes, first, point);
    const fraction = readDigits(bytes, point + 1, end);
    if (Number.isNaN(whole) || fractionDigits > scale || (whole > 0 && point - first > precision - scale)) return false;

    const size = whole * (POWERS_OF_TEN[scale] ?? NaN) + fraction * (POWERS_OF_TEN[scale - fractionDigits] ?? NaN);
    if (size <= Number.MAX_SAFE_INTEGER) {
      setSafeInteger(target, at, isNegative ? -size : size);
      setSafeInteger(target, at + 8, isNegative && size > 0 ? -1 : 0);
      return true;
    }
    const digits = bytes.toString('latin1', start, end).replace('.', '');
    const value = BigInt(digits + '0'.repeat(scale - fractionDigits));
    target.setBigInt64(at, value, true);
    target.setBigInt64(at + 8, value >> 64n, true);
    return true;
  };
}

/** Gives the days since 1970 of `yyyy-mm-dd`, and NaN for a longer year or an infinity. */
function readDays(bytes: Buffer, start: number): number {
  if (bytes[start + 4] !== MINUS) return NaN;
  const year = readDigits(bytes, start, start + 4);
  const month = readDigits(bytes, start + 5, start + 7);
  const day = readDigits(bytes, start + 8, start + 10);
  // `Date.UTC` would read the years below 100 as 1900 and on.
  return Date.UTC(year + 400, month - 1, day) / MILLIS_PER_DAY - DAYS_PER_CYCLE;
}

/** Gives the microseconds of `hh:mm:ss` and any fraction, and NaN if anything else follows. */
function readClock(bytes: Buffer, start: number, end: number): number {
  const minutes = readDigits(bytes, start, start + 2) * 60 + readDigits(bytes, start + 3, start + 5);
  const micros = (minutes * 60 + readDigits(bytes, start + 6, start + 8)) * 1e6;
  const point = start + CLOCK_LENGTH;
  if (point === end) return micros;
  if (bytes[point] !== POINT) return NaN;
  return micros + readDigits(bytes, point + 1, end) * (POWERS_OF_TEN[MICRO_DIGITS - (end - point - 1)] ?? NaN);
}

const writeDate: WriteCell = (bytes, start, end, target, at) => {
  const days = end - start === DATE_LENGTH ? readDays(bytes, start) : NaN;
  target.setInt32(at, days, true);
  return !Number.isNaN(days);
};

const writeTime: WriteCell = (bytes, start, end, target, at) => {
  const micros = readClock(bytes, start, end);
  setSafeInteger(target, at, micros);
  return micros < MICROS_PER_DAY;
};

/** The session's zone is UTC, so the offset is always `+00`. A year before Christ has more text, and is refused. */
function createMomentWriter(offset: string): WriteCell {
  return (bytes, start, end, target, at) => {
    if (bytes[start + DATE_LENGTH] !== SPACE || bytes[end - 3] === SPACE) return false;
    const days = readDays(bytes, start);
    const clock = readClock(bytes, start + DATE_LENGTH + 1, end - offset.length);
    const micros = days * MICROS_PER_DAY + clock;
    if (Number.isNaN(micros)) return false;
    if (Math.abs(micros) + MICROS_PER_DAY <= Number.MAX_SAFE_INTEGER) setSafeInteger(target, at, micros);
    else target.setBigInt64(at, BigInt(days) * BigInt(MICROS_PER_DAY) + BigInt(clock), true);
    return true;
  };
}

/** Gives `undefined` for a type whose values vary in length, and for money, whose text only the server can read. */
export function findCellFormat(column: CapturedColumn): CellFormat | undefined {
  switch (column.type.type) {
    case 'bool':
      return { width: 1, write: writeBool };
    case 'bigint':
      return { width: 8, write: writeInteger };
    case 'double':
      return { width: 8, write: createDoubleWriter(column) };
    case 'decimal':
      return column.baseOid === OID.money ? undefined : { width: 16, write: createDecimalWriter(column.type) };
    case 'date':
      return { width: 4, write: writeDate };
    case 'time':
      return { width: 8, write: writeTime };
    case 'datetime':
      return { width: 8, write: createMomentWriter('') };
    case 'timestamp':
      return { width: 8, write: createMomentWriter('+00') };
    default:
      return undefined;
  }
}
