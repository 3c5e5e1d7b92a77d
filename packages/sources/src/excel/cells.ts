import { formatDate, formatTime, LongFraction, MICROS_PER_DAY, parseTime, readTemporal } from '@millrace/core';
import type { Format } from './formats.js';

/**
 * `long` is a whole number past 2^53, and `exact` a fraction with more digits than a double holds: Excel writes
 * neither, but programs do. `uncomputed` is a formula without a result.
 */
export type Kind =
  | 'text'
  | 'whole'
  | 'fraction'
  | 'long'
  | 'exact'
  | 'bool'
  | 'date'
  | 'datetime'
  | 'timestamp'
  | 'time'
  | 'duration'
  | 'error'
  | 'uncomputed';

export interface Cell {
  /** From 0. */
  readonly column: number;
  readonly kind: Kind;
  /** The value, with nothing lost: a number as JavaScript prints it, and a time as ISO 8601. */
  readonly text: string;
  /** Why the value may not be what its reader expects. */
  readonly doubt?: 'padded';
}

export interface SheetRow {
  /** From 1, as the sheet shows it. */
  readonly number: number;
  /** Those that have a value, from left to right. */
  readonly cells: readonly Cell[];
}

export const isSpace = ({ kind, text }: Cell): boolean => kind === 'text' && text.trim() === '';

/** `A` for 0, and `AA` for 26. */
export const lettersOf = (column: number): string =>
  (column < 26 ? '' : lettersOf(Math.floor(column / 26) - 1)) + String.fromCharCode(65 + (column % 26));

const NUMBER = /^[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$/i;
const DAYS_FROM_1900 = 25_569;
const DAYS_FROM_1904 = 24_107;
const FIRST_DAY = -719_162;
const LAST_DAY = 2_932_896;
/** A serial number of 15 digits is this far from the millisecond that it stands for, at most. */
const NOISE_MICROS = 50;

/** Days since 1970. The 1900 system has a day 0 and a 29 February that never were; other programs count back from its day 61 below 0. */
function dayOf(serialDay: number, is1904: boolean): number | undefined {
  if (!is1904 && (serialDay === 0 || serialDay === 60)) return undefined;
  const day = is1904
    ? serialDay - DAYS_FROM_1904
    : serialDay - DAYS_FROM_1900 + (serialDay > 0 && serialDay < 60 ? 1 : 0);
  return day >= FIRST_DAY && day <= LAST_DAY ? day : undefined;
}

function momentCell(column: number, day: number, micros: number, format: Format): Cell {
  if (micros === 0 && format === 'date') return { column, kind: 'date', text: formatDate(day) };
  return { column, kind: 'datetime', text: `${formatDate(day)}T${formatTime(micros)}` };
}

function timeCell(column: number, serial: number, format: Format, is1904: boolean): Cell | undefined {
  // A clock format shows a short span as if it were a time of day, and hides the date of a moment.
  const isSpan = format === 'duration' || (format === 'time' && (serial < 0 || (serial >= 1 && serial < 366)));
  const amount = isSpan ? Math.abs(serial) : serial;
  const exact = (amount - Math.floor(amount)) * MICROS_PER_DAY;
  const nearest = Math.round(exact / 1000) * 1000;
  const rounded = Math.abs(exact - nearest) <= NOISE_MICROS ? nearest : Math.round(exact);
  const [days, micros] = [Math.floor(amount) + Math.floor(rounded / MICROS_PER_DAY), rounded % MICROS_PER_DAY];
  if (isSpan) {
    const hours = String(days * 24 + Math.floor(micros / 3600e6)).padStart(2, '0');
    return days > LAST_DAY
      ? undefined
      : { column, kind: 'duration', text: `${serial < 0 ? '-' : ''}${hours}${formatTime(micros).slice(2)}` };
  }
  if (days === 0 && (format === 'time' || (micros > 0 && !is1904)))
    return { column, kind: 'time', text: formatTime(micros) };
  const day = dayOf(days, is1904);
  return day === undefined ? undefined : momentCell(column, day, micros, format);
}

/** A number that is no date under its date format stays a number. */
export function numberCell(column: number, written: string, format: Format, is1904: boolean): Cell {
  if (!NUMBER.test(written)) return { column, kind: 'text', text: written };
  const value = Number(written);
  const time = format === 'number' || format === 'padded' ? undefined : timeCell(column, value, format, is1904);
  if (time) return time;
  if (!Number.isSafeInteger(value) && /^-?\d+$/.test(written)) return { column, kind: 'long', text: written };
  if ((written.length > 17 || !Number.isFinite(value)) && !new LongFraction(written).fitsDouble)
    return { column, kind: 'exact', text: written };
  return {
    column,
    kind: Number.isSafeInteger(value) ? 'whole' : 'fraction',
    text: String(value),
    doubt: format === 'padded' ? format : undefined,
  };
}

/** Strict workbooks, and some programs, store a time as ISO 8601. */
export function isoCell(column: number, written: string, format: Format): Cell {
  // Their fractions of a second carry the noise of a serial number.
  const text = written.replace(/(?<=\.\d{6})\d+/, '');
  const clock = parseTime(text.replace(/^T/, ''));
  if (clock !== undefined) return { column, kind: 'time', text: formatTime(clock) };
  const time = readTemporal(text);
  if (!time || time.type === 'timestamp') return { column, kind: time?.type ?? 'text', text };
  return momentCell(column, time.days, time.micros, time.type === 'date' && format !== 'datetime' ? 'date' : format);
}
