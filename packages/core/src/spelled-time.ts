// Times that are not spelled as ISO 8601 has them, such as those of HTTP and email.
import { readTemporal } from './time.js';

const MONTHS = 'january february march april may june july august september october november december'.split(' ');

const WEEKDAY = String.raw`(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?`;
const MONTH = String.raw`(?<month>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?<monthEnd>[a-z]*)\.?`;
const DAY = String.raw`(?<day>\d{1,2})(?:st|nd|rd|th)?`;
const YEAR = String.raw`(?<year>\d{4})`;
const CLOCK = String.raw`(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d)(?<fraction>\.\d+)?)?(?: ?(?<half>[ap]m))?`;
// Names such as CST and IST each stand for several zones, so only these are read.
const ZONE = String.raw`(?: ?(?:z|ut|utc|gmt)?(?<offset>[+-]\d\d(?::?\d\d)?)?(?: \([^()]*\))?)`;
const TIME = `(?:(?:,? +|T)${CLOCK}${ZONE})?`;

const SPELLINGS = [
  // Wed, 01 Jan 2025 10:00:00 GMT
  `${WEEKDAY}${DAY}[ /-]${MONTH},?[ /-]${YEAR}${TIME}`,
  // January 1, 2025 10:00 AM
  `${WEEKDAY}${MONTH} +${DAY},? ${YEAR}${TIME}`,
  // Wed Jan 01 10:00:00 +0000 2025
  `${WEEKDAY}${MONTH} +${DAY} ${CLOCK}${ZONE} ${YEAR}`,
  // 2025/1/1 10:00:00 UTC
  String.raw`${YEAR}[/-](?<month>\d{1,2})[/-]${DAY}${TIME}`,
].map((pattern) => new RegExp(`^${pattern}$`, 'i'));

const ANY_MONTH = `(?:${MONTHS.join('|')}|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)`;

const DATE_STARTS = [
  // 01/02/2025
  String.raw`\d{1,2}[/.-]\d{1,2}[/.-](?:\d{4}|\d\d)(?:$|[ ,T])`,
  // 1 Jan 25, or January 1
  String.raw`(?:\d{1,2}[ /-])?${ANY_MONTH}\.?,?[ /-]+\d`,
  // 2025-01-01 10:00 CST
  String.raw`\d{4}[/-]\d{1,2}[/-]\d{1,2}[ T]\d{1,2}:\d\d[\d:.]* [a-z]{2,5}$`,
];

/** Matches text that starts as a date does. It is used only for text that none of the spellings above reads. */
const DATE_LIKE = new RegExp(`^${WEEKDAY}(?:${DATE_STARTS.join('|')})`, 'i');

const MAX_SPELLING_LENGTH = 100;

const twoDigits = (value: string | number): string => String(value).padStart(2, '0');

function monthNumber(start: string, end: string = ''): number {
  if (/^\d/.test(start)) return Number(start);
  return MONTHS.findIndex((name) => name.startsWith((start + end).toLowerCase())) + 1;
}

function toIso(parts: Partial<Record<string, string>>): string {
  const { year, month = '', monthEnd, day = '', hour, minute, second = '00', fraction = '', half, offset } = parts;
  const date = `${year}-${twoDigits(monthNumber(month, monthEnd))}-${twoDigits(day)}`;
  if (hour === undefined) return date;
  const afternoon = half?.toLowerCase() === 'pm' ? 12 : 0;
  const hourOfDay = half ? (Number(hour) % 12) + afternoon : hour;
  return `${date}T${twoDigits(hourOfDay)}:${minute}:${second}${fraction.slice(0, 7)}${offset ?? 'Z'}`;
}

/** The same time as ISO 8601 text, if the text spells one in only one way. A time without a zone counts as UTC. */
export function readSpelledTime(text: string): string | undefined {
  if (text.length > MAX_SPELLING_LENGTH) return undefined;
  for (const spelling of SPELLINGS) {
    const parts = spelling.exec(text)?.groups;
    if (!parts) continue;
    const iso = toIso(parts);
    return readTemporal(iso) ? iso : undefined;
  }
  return undefined;
}

/** Whether text that `readSpelledTime` does not read looks like a time all the same, as `01/02/2025` does. */
export const looksLikeTime = (text: string): boolean => text.length <= MAX_SPELLING_LENGTH && DATE_LIKE.test(text);
