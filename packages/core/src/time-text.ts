// Prints times as exact text. A source's times are printed for each row that user code sees, so this is all arithmetic.
import { MAX_EXACT_DAYS, MICROS_PER_DAY } from './time.js';

const DAYS_PER_400_YEARS = 146_097;
/** The days from 0000-03-01 to 1970-01-01. A year that starts in March has its leap day last. */
const DAYS_SINCE_FIRST_MARCH = 719_468;
const [MINUS, POINT, ZERO, COLON, T, Z] = [45, 46, 48, 58, 84, 90];

function splitDate(days: number): { year: number; month: number; day: number } {
  const cycles = Math.floor((days + DAYS_SINCE_FIRST_MARCH) / DAYS_PER_400_YEARS) | 0;
  const dayOfCycle = (days + DAYS_SINCE_FIRST_MARCH - cycles * DAYS_PER_400_YEARS) | 0;
  const leapDays = ((dayOfCycle / 1460) | 0) - ((dayOfCycle / 36_524) | 0) + ((dayOfCycle / 146_096) | 0);
  const yearOfCycle = ((dayOfCycle - leapDays) / 365) | 0;
  const dayOfYear = dayOfCycle - (yearOfCycle * 365 + (yearOfCycle >> 2) - ((yearOfCycle / 100) | 0));
  // From March on, each five months have 153 days.
  const monthsSinceMarch = ((5 * dayOfYear + 2) / 153) | 0;
  const day = dayOfYear - (((153 * monthsSinceMarch + 2) / 5) | 0) + 1;
  const month = ((monthsSinceMarch + 2) % 12) + 1;
  return { year: cycles * 400 + yearOfCycle + (month <= 2 ? 1 : 0), month, day };
}

const twoDigits = (value: number): string => String(Math.floor(value)).padStart(2, '0');

/** ISO 8601 counts 1 BC as the year 0, and gives a year outside 0 to 9999 a sign and six digits. */
export function formatYear(year: number): string {
  if (year >= 0 && year <= 9999) return String(year).padStart(4, '0');
  return (year < 0 ? '-' : '+') + String(Math.abs(year)).padStart(6, '0');
}

/** The character codes of a number's tens and ones. */
const tens = (value: number): number => ZERO + (((value / 10) | 0) % 10);
const ones = (value: number): number => ZERO + (value % 10);

/** `YYYY-MM-DD`, or ISO 8601's signed form for years outside 0 to 9999. */
export function formatDate(days: number): string {
  const { year, month, day } = splitDate(days);
  if (year < 0 || year > 9999) return `${formatYear(year)}-${twoDigits(month)}-${twoDigits(day)}`;
  const century = (year / 100) | 0;
  // prettier-ignore
  return String.fromCharCode(
    tens(century), ones(century), tens(year), ones(year), MINUS, tens(month), ones(month), MINUS, tens(day), ones(day),
  );
}

/** `HH:MM:SS`, with three, six or nine more digits when the value needs them. */
export function formatTime(micros: number, nanos: number = 0): string {
  const clock = `${twoDigits(micros / 3600e6)}:${twoDigits((micros / 60e6) % 60)}:${twoDigits((micros / 1e6) % 60)}`;
  const fraction = (micros % 1e6) * 1000 + nanos;
  if (fraction === 0) return clock;
  const digits = String(fraction).padStart(9, '0');
  return `${clock}.${digits.replace(/(?:000)+$/, '')}`;
}

/** Like `formatMoment`, for a time within `MAX_EXACT_DAYS` of 1970. Its text is made in one piece, which is quicker. */
export function formatEpochMicros(micros: number, type: 'timestamp' | 'datetime'): string {
  // The division may round a day's last microsecond up.
  let days = Math.floor(micros / MICROS_PER_DAY) | 0;
  if (days * MICROS_PER_DAY > micros) days--;
  const inDay = micros - days * MICROS_PER_DAY;
  const { year, month, day } = splitDate(days);
  const century = (year / 100) | 0;
  const seconds = (inDay / 1e6) | 0;
  const [hour, minute, second] = [(seconds / 3600) | 0, ((seconds / 60) | 0) % 60, seconds % 60];
  const fraction = (inDay - seconds * 1e6) | 0;
  const [first, middle] = [(fraction / 10_000) | 0, (fraction / 100) | 0];
  let length = 19;
  if (fraction !== 0) length += fraction % 1000 === 0 ? 4 : 7;
  // The zone's letter takes the place of the first character that is not needed.
  // prettier-ignore
  const text = String.fromCharCode(
    tens(century), ones(century), tens(year), ones(year), MINUS, tens(month), ones(month), MINUS, tens(day), ones(day),
    T, tens(hour), ones(hour), COLON, tens(minute), ones(minute), COLON, tens(second), ones(second),
    length === 19 ? Z : POINT, tens(first), ones(first), tens(middle),
    length === 23 ? Z : ones(middle), tens(fraction), ones(fraction), Z,
  );
  return text.slice(0, type === 'timestamp' ? length + 1 : length);
}

const MAX_EXACT_MICROS = BigInt(MAX_EXACT_DAYS * MICROS_PER_DAY);

/** A time as user code sees it: `2025-03-09T08:15:00Z` for an instant, and without the `Z` for a `datetime`. */
export function formatMoment(micros: bigint, type: 'timestamp' | 'datetime', nanos: number = 0): string {
  if (nanos === 0 && micros > -MAX_EXACT_MICROS && micros < MAX_EXACT_MICROS)
    return formatEpochMicros(Number(micros), type);
  const perDay = BigInt(MICROS_PER_DAY);
  const inDay = ((micros % perDay) + perDay) % perDay;
  const date = formatDate(Number((micros - inDay) / perDay));
  return `${date}T${formatTime(Number(inDay), nanos)}${type === 'timestamp' ? 'Z' : ''}`;
}
