// Times as exact text and as whole numbers. `Date` is kept out of it: it has no microseconds and reads local time.

export type TemporalType = 'date' | 'datetime' | 'timestamp';

/** What `readTemporal` last read. One reused object, because it is called for every time in every row. */
export const temporal = { days: 0, micros: 0 };

export const MICROS_PER_DAY = 86_400_000_000;

/** The value of two digits, or a negative number. */
function pair(text: string, at: number): number {
  const tens = text.charCodeAt(at) - 48;
  const ones = text.charCodeAt(at + 1) - 48;
  return tens >= 0 && tens <= 9 && ones >= 0 && ones <= 9 ? tens * 10 + ones : -10_000;
}

const DAYS_BEFORE_MONTH = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];

function readDay(text: string): boolean {
  const century = pair(text, 0);
  const year = century * 100 + pair(text, 2);
  const month = pair(text, 5);
  const day = pair(text, 8);
  if (year < 1 || month < 1 || month > 12 || day < 1) return false;
  const leap = year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0) ? 1 : 0;
  const dayOfYear = DAYS_BEFORE_MONTH[month - 1]! + (month > 2 ? leap : 0) + day;
  if (dayOfYear > DAYS_BEFORE_MONTH[month]! + (month > 1 ? leap : 0)) return false;
  const past = year - 1;
  temporal.days = past * 365 + ((past / 4) | 0) - ((past / 100) | 0) + ((past / 400) | 0) + dayOfYear - 719_163;
  return true;
}

/** Reads `HH:MM[:SS[.ffffff]]` into `temporal.micros`. Gives the index after it, or -1. */
function readClock(text: string, from: number): number {
  const hour = pair(text, from);
  const minute = pair(text, from + 3);
  if (hour < 0 || hour > 23 || minute < 0 || minute > 59 || text.charCodeAt(from + 2) !== 58) return -1;
  let micros = (hour * 60 + minute) * 60e6;
  let at = from + 5;
  if (at < text.length && text.charCodeAt(at) === 58) {
    const second = pair(text, at + 1);
    if (second < 0 || second > 59) return -1;
    micros += second * 1e6;
    at += 3;
    if (at < text.length && text.charCodeAt(at) === 46) {
      const first = ++at;
      for (let weight = 100_000; at < text.length; at++, weight = (weight / 10) | 0) {
        const digit = text.charCodeAt(at) - 48;
        if (digit < 0 || digit > 9) break;
        if (weight === 0 && digit > 0) return -1;
        micros += digit * weight;
      }
      if (at === first) return -1;
    }
  }
  temporal.micros = micros;
  return at;
}

function readZone(text: string, at: number): boolean {
  const sign = text.charCodeAt(at);
  const rest = text.length - at - 1;
  if (sign === 90) return rest === 0;
  if (sign !== 43 && sign !== 45) return false;
  const hours = pair(text, at + 1);
  const minutes =
    rest === 2 ? 0 : rest === 4 || (rest === 5 && text.charCodeAt(at + 3) === 58) ? pair(text, text.length - 2) : -1;
  if (hours < 0 || hours > 23 || minutes < 0 || minutes > 59) return false;
  temporal.micros -= (44 - sign) * (hours * 60 + minutes) * 60e6;
  return true;
}

/**
 * Tells which kind of time a string is, and leaves its value in `temporal`. The form is `YYYY-MM-DD`, then
 * optionally `T` or a space and `HH:MM[:SS[.ffffff]]`, then optionally `Z`, `+HH`, `+HHMM` or `+HH:MM`.
 */
export function readTemporal(text: string): TemporalType | undefined {
  if (text.length < 10 || text.charCodeAt(4) !== 45 || text.charCodeAt(7) !== 45 || !readDay(text)) return undefined;
  temporal.micros = 0;
  if (text.length === 10) return 'date';
  const separator = text.charCodeAt(10);
  const end = separator === 84 || separator === 32 ? readClock(text, 11) : -1;
  if (end < 0) return undefined;
  if (end === text.length) return 'datetime';
  return readZone(text, end) ? 'timestamp' : undefined;
}

/** Microseconds since midnight. */
export function parseTime(text: string): number | undefined {
  return readClock(text, 0) === text.length ? temporal.micros : undefined;
}

/** Microseconds since 1970 of what `readTemporal` last read. */
export function temporalMicros(): bigint {
  return BigInt(temporal.days) * BigInt(MICROS_PER_DAY) + BigInt(temporal.micros);
}

const DAYS_PER_400_YEARS = 146_097;

/** `YYYY-MM-DD`, or ISO 8601's signed form for years outside 0 to 9999. */
export function formatDate(days: number): string {
  // The calendar repeats every 400 years, which brings any day into the range of `Date`.
  const cycles = Math.floor(days / DAYS_PER_400_YEARS);
  const text = new Date((days - cycles * DAYS_PER_400_YEARS) * 86_400_000).toISOString();
  const year = Number(text.slice(0, 4)) + cycles * 400;
  const sign = year < 0 ? '-' : year > 9999 ? '+' : '';
  return `${sign}${String(Math.abs(year)).padStart(sign ? 6 : 4, '0')}${text.slice(4, 10)}`;
}

/** `HH:MM:SS`, with three, six or nine more digits when the value needs them. */
export function formatTime(micros: number, nanos: number = 0): string {
  const two = (value: number): string => String(Math.floor(value)).padStart(2, '0');
  const fraction = String((micros % 1e6) * 1000 + nanos)
    .padStart(9, '0')
    .replace(/(?:000)+$/, '');
  return `${two(micros / 3600e6)}:${two((micros / 60e6) % 60)}:${two((micros / 1e6) % 60)}${fraction && `.${fraction}`}`;
}

/** A time as user code sees it: `2025-03-09T08:15:00Z` for an instant, and without the `Z` for a `datetime`. */
export function formatMoment(micros: bigint, type: 'timestamp' | 'datetime', nanos: number = 0): string {
  const perDay = BigInt(MICROS_PER_DAY);
  const inDay = ((micros % perDay) + perDay) % perDay;
  return `${formatDate(Number((micros - inDay) / perDay))}T${formatTime(Number(inDay), nanos)}${type === 'timestamp' ? 'Z' : ''}`;
}
