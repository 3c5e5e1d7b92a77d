import { formatDate, formatTime, LongFraction, MICROS_PER_DAY, parseTime, readTemporal } from '@millrace/core';
import type { NumberFormat } from './formats.js';

/**
 * `long` is a whole number past 2^53, and `exact` a fraction with more digits than a double holds: Excel writes
 * neither, but programs do. `uncomputed` is a formula without a result.
 */
export type ExcelCellKind =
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

export interface ExcelCell {
  /** Counted from 0. */
  readonly column: number;
  readonly kind: ExcelCellKind;
  /** The value, with nothing lost: a number as JavaScript prints it, and a time as ISO 8601. */
  readonly text: string;
  /** Set when the sheet shows the number with leading zeros, which the value lacks. */
  readonly doubt?: 'padded';
}

export interface SheetRow {
  /** Counted from 1, as the sheet shows it. */
  readonly number: number;
  /** The cells that have a value, from left to right. */
  readonly cells: readonly ExcelCell[];
}

export const isWhitespace = ({ kind, text }: ExcelCell): boolean => kind === 'text' && text.trim() === '';

/** A row's texts from `firstColumn` on, with an empty one for each cell that it lacks. */
export function listTexts({ cells }: SheetRow, firstColumn: number): string[] {
  const byColumn = new Map(cells.map(({ column, text }) => [column, text]));
  const width = (cells.at(-1)?.column ?? 0) + 1 - firstColumn;
  return Array.from({ length: width }, (_, index) => byColumn.get(firstColumn + index) ?? '');
}

export const quoteRow = ({ cells }: SheetRow): string => quoteTexts(cells.map(({ text }) => text));

export function quoteTexts(texts: readonly string[]): string {
  const text = texts.join(' | ');
  return JSON.stringify(text.length > 200 ? `${text.slice(0, 200)}…` : text);
}

/** Gives `A` for 0, and `AA` for 26. */
export function columnLetters(column: number): string {
  const lastLetter = String.fromCharCode(65 + (column % 26));
  return column < 26 ? lastLetter : columnLetters(Math.floor(column / 26) - 1) + lastLetter;
}

const NUMBER = /^[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$/i;
/** A workbook stores a time as a serial number, which counts days. These are the serial numbers of 1970-01-01. */
const EPOCH_IN_1900_SYSTEM = 25_569;
const EPOCH_IN_1904_SYSTEM = 24_107;
/** 0001-01-01 and 9999-12-31, in days since 1970. */
const FIRST_DAY = -719_162;
const LAST_DAY = 2_932_896;
/** A serial number of 15 digits is at most this far from the millisecond that it stands for. */
const NOISE_MICROS = 50;

/**
 * Gives the days since 1970, if the serial day is a real date. The 1900 system has a day 0 and a 29 February (day 60)
 * that never were, so the days between them are off by one. Programs that write days below 0 count back from day 61.
 */
function toEpochDay(serialDay: number, is1904: boolean): number | undefined {
  let day = serialDay - (is1904 ? EPOCH_IN_1904_SYSTEM : EPOCH_IN_1900_SYSTEM);
  if (!is1904) {
    if (serialDay === 0 || serialDay === 60) return undefined;
    if (serialDay > 0 && serialDay < 60) day++;
  }
  return day >= FIRST_DAY && day <= LAST_DAY ? day : undefined;
}

/** Turns a fraction of a day into microseconds, and snaps to a millisecond where the rest is only rounding noise. */
function toMicros(fractionOfDay: number): number {
  const exact = fractionOfDay * MICROS_PER_DAY;
  const nearestMillisecond = Math.round(exact / 1000) * 1000;
  return Math.abs(exact - nearestMillisecond) <= NOISE_MICROS ? nearestMillisecond : Math.round(exact);
}

/** Spells a duration as a clock whose hours may pass 24, as in `36:15:00`. */
function formatDuration(days: number, micros: number): string {
  const hours = String(days * 24 + Math.floor(micros / 3600e6)).padStart(2, '0');
  return hours + formatTime(micros).slice(2);
}

function createDateCell(column: number, day: number, micros: number, format: NumberFormat): ExcelCell {
  if (micros === 0 && format === 'date') return { column, kind: 'date', text: formatDate(day) };
  return { column, kind: 'datetime', text: `${formatDate(day)}T${formatTime(micros)}` };
}

function readTimeCell(column: number, serial: number, format: NumberFormat, is1904: boolean): ExcelCell | undefined {
  // Under a clock format, a number below 0, or of one day up to a year, is a duration. A larger one is a date and time.
  const isDuration = format === 'duration' || (format === 'time' && (serial < 0 || (serial >= 1 && serial < 366)));
  const amount = isDuration ? Math.abs(serial) : serial;
  const wholeDays = Math.floor(amount);
  // Rounding may carry into the next day.
  const rounded = toMicros(amount - wholeDays);
  const days = wholeDays + Math.floor(rounded / MICROS_PER_DAY);
  const micros = rounded % MICROS_PER_DAY;
  if (isDuration) {
    if (days > LAST_DAY) return undefined;
    const sign = serial < 0 ? '-' : '';
    return { column, kind: 'duration', text: sign + formatDuration(days, micros) };
  }
  if (days === 0 && (format === 'time' || (micros > 0 && !is1904)))
    return { column, kind: 'time', text: formatTime(micros) };
  const day = toEpochDay(days, is1904);
  return day === undefined ? undefined : createDateCell(column, day, micros, format);
}

/** Reads a cell that is stored as a number. Under a date format, one that is no real date stays a number. */
export function readNumberCell(column: number, written: string, format: NumberFormat, is1904: boolean): ExcelCell {
  if (!NUMBER.test(written)) return { column, kind: 'text', text: written };
  const value = Number(written);
  const time = format === 'number' || format === 'padded' ? undefined : readTimeCell(column, value, format, is1904);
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
export function readIsoCell(column: number, written: string, format: NumberFormat): ExcelCell {
  // Their fractions of a second carry the noise of a serial number.
  const text = written.replace(/(?<=\.\d{6})\d+/, '');
  const clock = parseTime(text.replace(/^T/, ''));
  if (clock !== undefined) return { column, kind: 'time', text: formatTime(clock) };
  const time = readTemporal(text);
  if (!time || time.type === 'timestamp') return { column, kind: time?.type ?? 'text', text };
  const isDateOnly = time.type === 'date' && format !== 'datetime';
  return createDateCell(column, time.days, time.micros, isDateOnly ? 'date' : format);
}

export function explainUncomputed({ column }: ExcelCell): string {
  return (
    `The formula in column ${columnLetters(column)} has no saved result, or only a placeholder of 0, ` +
    'as when a program wrote the file. Open the workbook in a spreadsheet program, recalculate it and save it.'
  );
}
