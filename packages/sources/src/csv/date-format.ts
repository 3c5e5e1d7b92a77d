import type { TemporalType } from '@millrace/core';

/** A spelling of dates. `strptime` is lax, reading `1/2/24` as the year 24, so `pattern` says what it may be given. */
export interface DateFormat {
  readonly type: TemporalType;
  readonly strptime: string;
  /** Means the same to JavaScript and to DuckDB. */
  readonly pattern: string;
}

const MONTHS = [
  'january',
  'february',
  'march',
  'april',
  'may',
  'june',
  'july',
  'august',
  'september',
  'october',
  'november',
  'december',
];

const anyOf = (words: readonly string[]): string =>
  `(?:${words.join('|').replace(/[a-z]/g, (letter) => `[${letter}${letter.toUpperCase()}]`)})`;

const PATTERNS: Readonly<Record<string, string>> = {
  '%Y': String.raw`[1-9]\d{3}`,
  '%y': String.raw`\d\d`,
  '%m': '(?:0?[1-9]|1[0-2])',
  '%b': anyOf(MONTHS.map((month) => month.slice(0, 3))),
  '%B': anyOf(MONTHS),
  '%d': String.raw`(?:0?[1-9]|[12]\d|3[01])`,
  '%H': String.raw`(?:[01]?\d|2[0-3])`,
  '%I': '(?:0?[1-9]|1[0-2])',
  '%M': String.raw`[0-5]\d`,
  '%S': String.raw`[0-5]\d`,
  '%f': String.raw`\d{1,6}`,
  '%p': anyOf(['am', 'pm']),
  '%z': String.raw`[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?`,
};

const TOKENS: Readonly<Record<string, string>> = {
  YYYY: '%Y',
  yyyy: '%Y',
  YY: '%y',
  yy: '%y',
  MMMM: '%B',
  MMM: '%b',
  MM: '%m',
  M: '%m',
  DD: '%d',
  dd: '%d',
  D: '%d',
  d: '%d',
  HH: '%H',
  H: '%H',
  hh: '%I',
  h: '%I',
  mm: '%M',
  ss: '%S',
  SSSSSS: '%f',
  SSS: '%f',
  A: '%p',
  a: '%p',
  Z: '%z',
};
const TOKEN = new RegExp(`\\bUTC\\b|${Object.keys(TOKENS).join('|')}`, 'g');

function toStrptime(format: string): string {
  if (format.includes('%')) return format.replaceAll('%-', '%');
  // Without an hour, `dd/mm/yyyy` can only mean the month.
  const spelt = /h/i.test(format) ? format : format.replace(/m/g, 'M');
  return spelt.replace(TOKEN, (token) => TOKENS[token] ?? token);
}

/** Takes `DD/MM/YYYY` or `%d/%m/%Y`. Gives nothing for a format that does not name one moment. */
export function parseDateFormat(format: string): DateFormat | undefined {
  const strptime = toStrptime(format);
  const parts = strptime.match(/%.?|[^%]/gs) ?? [];
  const count = (letters: string): number =>
    parts.filter((part) => part.length === 2 && letters.includes(part[1]!)).length;
  if (parts.some((part) => part.startsWith('%') && !PATTERNS[part])) return undefined;
  if (
    count('Yy') !== 1 ||
    count('mbB') !== 1 ||
    count('d') !== 1 ||
    count('I') !== count('p') ||
    count('M') > count('HI')
  )
    return undefined;
  const isNumber = (part: string = ''): boolean => /^%[YymdHIMS]$/.test(part);
  const patterns = parts.map((part, at) => {
    const pattern = PATTERNS[part] ?? part.replace(/[\\^$.*+?()[\]{}|]/, '\\$&');
    // With nothing between two numbers, only their width tells them apart.
    return isNumber(part) && (isNumber(parts[at - 1]) || isNumber(parts[at + 1]))
      ? pattern.replace(/(?<=[0\]])\?/, '')
      : pattern;
  });
  return {
    type: count('z') > 0 ? 'timestamp' : count('HI') > 0 ? 'datetime' : 'date',
    strptime,
    pattern: patterns.join(''),
  };
}
