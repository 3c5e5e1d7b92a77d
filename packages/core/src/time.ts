// Reads times from text as whole numbers. `Date` is kept out of it: it has no microseconds and reads local time.

export type TemporalType = 'date' | 'datetime' | 'timestamp';

/** A date or time that was read from text. One with a zone is converted to UTC. */
export interface Temporal {
  readonly type: TemporalType;
  /** Days since 1970-01-01, for the date as it was written. */
  readonly days: number;
  /** Microseconds since the start of that day. A zone's offset can make this negative, or longer than a day. */
  readonly micros: number;
}

export const MICROS_PER_DAY = 86_400_000_000;
/** Within this many days of 1970, a count of microseconds is exact as a `number`. */
export const MAX_EXACT_DAYS = 100_000;

/** The bundler writes an enum's values in place, which matters for code that runs on every time in every row. */
const enum TimeChar {
  SPACE = 32,
  PLUS = 43,
  MINUS = 45,
  POINT = 46,
  ZERO = 48,
  COLON = 58,
  T = 84,
  Z = 90,
}

/** The value of the two digits at `at`. It is far below zero if they are not digits, so that sums stay negative. */
function readTwoDigits(text: string, at: number): number {
  const tens = text.charCodeAt(at) - TimeChar.ZERO;
  const ones = text.charCodeAt(at + 1) - TimeChar.ZERO;
  return tens >= 0 && tens <= 9 && ones >= 0 && ones <= 9 ? tens * 10 + ones : -10_000;
}

const DAYS_BEFORE_MONTH = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
/** The number of 1970-01-01, where 0001-01-01 is day 1. */
const EPOCH_DAY = 719_163;

/** Reads `YYYY-MM-DD` at the start of a text, as days since 1970. */
function readDays(text: string): number | undefined {
  if (text.length < 10 || text.charCodeAt(4) !== TimeChar.MINUS || text.charCodeAt(7) !== TimeChar.MINUS)
    return undefined;
  const year = readTwoDigits(text, 0) * 100 + readTwoDigits(text, 2);
  const month = readTwoDigits(text, 5);
  const day = readTwoDigits(text, 8);
  if (year < 1 || month < 1 || month > 12 || day < 1) return undefined;
  const leapDay = year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0) ? 1 : 0;
  const dayOfYear = DAYS_BEFORE_MONTH[month - 1]! + (month > 2 ? leapDay : 0) + day;
  const lastDayOfMonth = DAYS_BEFORE_MONTH[month]! + (month > 1 ? leapDay : 0);
  if (dayOfYear > lastDayOfMonth) return undefined;
  const pastYears = year - 1;
  const pastLeapDays = ((pastYears / 4) | 0) - ((pastYears / 100) | 0) + ((pastYears / 400) | 0);
  return pastYears * 365 + pastLeapDays + dayOfYear - EPOCH_DAY;
}

/** Reads `HH:MM` or `HH:MM:SS` at `start`, as seconds since midnight. `end` is where the clock ends. */
function readSeconds(text: string, start: number, end: number): number | undefined {
  const hasSeconds = end - start >= 8 && text.charCodeAt(start + 5) === TimeChar.COLON;
  if (!hasSeconds && end - start !== 5) return undefined;
  const hour = readTwoDigits(text, start);
  const minute = readTwoDigits(text, start + 3);
  const second = hasSeconds ? readTwoDigits(text, start + 6) : 0;
  if (hour < 0 || hour > 23 || minute < 0 || minute > 59 || second < 0 || second > 59) return undefined;
  return text.charCodeAt(start + 2) === TimeChar.COLON ? (hour * 60 + minute) * 60 + second : undefined;
}

/** Reads any `.ffffff` from `start` to `end`, as microseconds. Further digits must be zeros. */
function readFraction(text: string, start: number, end: number): number | undefined {
  if (end <= start) return 0;
  if (text.charCodeAt(start) !== TimeChar.POINT || end - start < 2) return undefined;
  let micros = 0;
  for (let at = start + 1, weight = 100_000; at < end; at++, weight = (weight / 10) | 0) {
    const digit = text.charCodeAt(at) - TimeChar.ZERO;
    if (digit < 0 || digit > 9 || (weight === 0 && digit > 0)) return undefined;
    micros += digit * weight;
  }
  return micros;
}

const isSign = (code: number): boolean => code === TimeChar.PLUS || code === TimeChar.MINUS;

/** Where the zone of a date and time starts, or the text's length if it has none. */
function findZone(text: string): number {
  const { length } = text;
  if (text.charCodeAt(length - 1) === TimeChar.Z) return length - 1;
  // These are the lengths of `+HH:MM`, `+HHMM` and `+HH`.
  if (isSign(text.charCodeAt(length - 6))) return length - 6;
  if (isSign(text.charCodeAt(length - 5))) return length - 5;
  return isSign(text.charCodeAt(length - 3)) ? length - 3 : length;
}

/** Reads `+HH`, `+HHMM` or `+HH:MM` at the end of a text, as seconds ahead of UTC. */
function readZoneOffset(text: string, start: number): number | undefined {
  const length = text.length - start;
  if (length === 6 && text.charCodeAt(start + 3) !== TimeChar.COLON) return undefined;
  const hours = readTwoDigits(text, start + 1);
  const minutes = length === 3 ? 0 : readTwoDigits(text, text.length - 2);
  if (hours < 0 || hours > 23 || minutes < 0 || minutes > 59) return undefined;
  const seconds = (hours * 60 + minutes) * 60;
  return text.charCodeAt(start) === TimeChar.PLUS ? seconds : 0 - seconds;
}

/** Reads the clock and the zone after a date, bar any fraction, as seconds since the start of that day in UTC. */
function readSecondsOfDay(text: string, zoneStart: number): number | undefined {
  const separator = text.charCodeAt(10);
  if (separator !== TimeChar.T && separator !== TimeChar.SPACE) return undefined;
  const seconds = readSeconds(text, 11, zoneStart);
  const offset = zoneStart < text.length - 1 ? readZoneOffset(text, zoneStart) : 0;
  return seconds === undefined || offset === undefined ? undefined : seconds - offset;
}

/**
 * Reads an ISO 8601 date or time. The form is `YYYY-MM-DD`, then optionally `T` or a space and
 * `HH:MM[:SS[.ffffff]]`, then optionally `Z`, `+HH`, `+HHMM` or `+HH:MM`.
 */
export function readTemporal(text: string): Temporal | undefined {
  const days = readDays(text);
  if (days === undefined) return undefined;
  if (text.length === 10) return { type: 'date', days, micros: 0 };
  const zoneStart = findZone(text);
  const seconds = readSecondsOfDay(text, zoneStart);
  const fraction = readFraction(text, 19, zoneStart);
  if (seconds === undefined || fraction === undefined) return undefined;
  const micros = seconds * 1e6 + fraction;
  return { type: zoneStart < text.length ? 'timestamp' : 'datetime', days, micros };
}

/** Reads exactly `YYYY-MM-DD`, as days since 1970. Unlike `readTemporal`, it makes no object. */
export function readEpochDays(text: string): number | undefined {
  return text.length === 10 ? readDays(text) : undefined;
}

/**
 * Reads a time of one type as microseconds since 1970. Unlike `readTemporal`, it makes no object. It gives `undefined`
 * for any other text, and for a time so far from 1970 that a `number` cannot hold it exactly.
 */
export function readEpochMicros(text: string, type: 'timestamp' | 'datetime'): number | undefined {
  const days = text.length > 10 ? readDays(text) : undefined;
  if (days === undefined || Math.abs(days) >= MAX_EXACT_DAYS) return undefined;
  const zoneStart = type === 'timestamp' ? findZone(text) : text.length;
  if (type === 'timestamp' && zoneStart === text.length) return undefined;
  const seconds = readSecondsOfDay(text, zoneStart);
  const fraction = readFraction(text, 19, zoneStart);
  return seconds === undefined || fraction === undefined ? undefined : days * MICROS_PER_DAY + seconds * 1e6 + fraction;
}

/** Reads `HH:MM[:SS[.ffffff]]` as microseconds since midnight. */
export function parseTime(text: string): number | undefined {
  const seconds = readSeconds(text, 0, text.length);
  const fraction = readFraction(text, 8, text.length);
  return seconds === undefined || fraction === undefined ? undefined : seconds * 1e6 + fraction;
}

/** Microseconds since 1970. */
export function temporalMicros({ days, micros }: Temporal): bigint {
  return BigInt(days) * BigInt(MICROS_PER_DAY) + BigInt(micros);
}
