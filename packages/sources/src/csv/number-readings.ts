import { MAX_PRECISION, type ColumnType } from '@millrace/core';
import { Form, type Reading } from './reading.js';

type Mark = '.' | ',';

/** How numbers are written. */
interface Notation {
  readonly assumes?: string;
  /** What may group thousands: nothing, only spaces and apostrophes, or the other mark too. */
  readonly grouped: boolean | 'spaced';
  readonly needsSeveralDelimiters?: boolean;
  mark(delimiter: string): Mark;
}

/** A space, a no-break space, a narrow one, and the Swiss apostrophes. */
const SPACERS = " \u00a0\u202f'\u2019";

/** Nordic locales write a true minus sign. */
const MINUS = '\u2212';
const SIGN = `[-${MINUS}]?`;

const POINT = 'a decimal point';
export const COMMA = 'a decimal comma';

const otherMark = (mark: Mark): Mark => (mark === '.' ? ',' : '.');
const thousands = (separators: string): string => String.raw`[1-9]\d{0,2}(?:[${separators}]\d{3})+`;

/** A whole number above zero. */
function countPattern(mark: Mark, grouped: Notation['grouped']): string {
  return [
    String.raw`[1-9]\d*`,
    ...(grouped === true ? [thousands(otherMark(mark))] : []),
    ...(grouped ? [thousands(SPACERS)] : []),
  ].join('|');
}

/** An exponent counts with a fraction or a sign, because a bare `1e5` is as likely a code. */
function numberPattern(mark: Mark, grouped: Notation['grouped']): string {
  return String.raw`${SIGN}(?:0|${countPattern(mark, grouped)})(?:[${mark}]\d+(?:[eE][+-]?\d{1,3})?|[eE][+-]\d{1,3})?`;
}

/** `check` is SQL over the plain text of a cell that matched the pattern. */
function reading(
  type: ColumnType,
  notation: Notation,
  pattern: (mark: Mark) => string,
  check?: (plain: string) => string,
): Reading {
  const forms = { '.': new Form(pattern('.')), ',': new Form(pattern(',')) };
  const plainSql = (cell: string, delimiter: string): string => {
    const mark = notation.mark(delimiter);
    const signed = pattern(mark).includes(MINUS) ? `replace(${cell}, '${MINUS}', '-')` : cell;
    const digits = notation.grouped ? `regexp_replace(${signed}, '[^-+0-9eE${mark}]', '', 'g')` : signed;
    return mark === ',' ? `replace(${digits}, ',', '.')` : digits;
  };
  return {
    type,
    assumes: notation.assumes,
    // A point without thousands is what programs write, and says nothing about a later `1,234`.
    spelling: notation.mark(';') === ',' ? 'decimal-comma' : notation.grouped === true ? 'decimal-point' : undefined,
    needsSeveralDelimiters: notation.needsSeveralDelimiters,
    allowsThousands: notation.grouped !== false,
    admits: (value, delimiter) => forms[notation.mark(delimiter)].matches(value),
    fitsSql(cell, delimiter) {
      const matches = forms[notation.mark(delimiter)].sql(cell);
      return check ? `CASE WHEN ${matches} THEN ${check(plainSql(cell, delimiter))} ELSE false END` : matches;
    },
    plainSql,
  };
}

const significant = (text: string): string => `trim(regexp_replace(${text}, '[-.]|[eE].*', '', 'g'), '0')`;

/** A double keeps any 15 digits. With 16 or 17, the text must be what a program prints for that double. */
function survivesDouble(plain: string): string {
  const value = `CAST(${plain} AS DOUBLE)`;
  const digits = significant(plain);
  return `CASE
    WHEN regexp_full_match(${plain}, '-?\\d+') THEN abs(${value}) <= ${Number.MAX_SAFE_INTEGER}
    WHEN CAST(${value} AS VARCHAR) = ${plain} OR ${digits} = '' THEN true
    WHEN isinf(${value}) OR length(${digits}) > 17 THEN false
    WHEN length(${digits}) <= 15 AND abs(${value}) >= 1e-307 THEN true
    ELSE ${digits} IN (${[`CAST(${value} AS VARCHAR)`, `printf('%.15e', ${value})`, `printf('%.16e', ${value})`].map(significant).join(', ')}) END`;
}

/** The digits that a number needs on each side of the point. */
function digitsOf(plain: string): { whole: string; scale: string } {
  const exponent = `coalesce(TRY_CAST(regexp_extract(${plain}, '[eE](.*)', 1) AS INTEGER), 0)`;
  return {
    // DuckDB's cast needs room for the digits as written, before a negative exponent moves them.
    whole: `length(regexp_extract(${plain}, '^-?0?(\\d*)', 1)) + greatest(${exponent}, 0)`,
    scale: `greatest(length(regexp_extract(${plain}, '\\.(\\d*)', 1)) - ${exponent}, 0)`,
  };
}

function fitsDecimal(plain: string, { precision = MAX_PRECISION, scale = 0 }: ColumnType): string {
  const needed = digitsOf(`regexp_replace(${plain}, '(\\.\\d*?)0+$', '\\1')`);
  return `${needed.whole} <= ${precision - scale} AND ${needed.scale} <= ${scale}`;
}

/** From the narrowest type to the widest. A type's cheap check comes before the full one, which few columns need. */
function readingsIn(notation: Notation, known: ColumnType | undefined): Reading[] {
  const number = (mark: Mark): string => numberPattern(mark, notation.grouped);
  if (known?.type === 'decimal') return [reading(known, notation, number, (plain) => fitsDecimal(plain, known))];

  const shortFraction = (mark: Mark): string => String.raw`-?(?:0|[1-9]\d{0,8})(?:[${mark}]\d{1,6})?`;
  const doubles = [
    ...(notation.grouped ? [] : [reading({ type: 'double' }, notation, shortFraction)]),
    reading({ type: 'double' }, notation, number, survivesDouble),
  ];
  if (known?.type === 'double') return doubles;

  const whole = (mark: Mark): string => `0|${SIGN}(?:${countPattern(mark, notation.grouped)})`;
  const short = { ...reading({ type: 'bigint' }, notation, () => String.raw`0|-?[1-9]\d{0,14}`), isSafeInteger: true };
  const exact = reading({ type: 'decimal' }, notation, number);
  return [
    ...(notation.grouped ? [] : [short]),
    reading({ type: 'bigint' }, notation, whole, (plain) => `TRY_CAST(${plain} AS BIGINT) IS NOT NULL`),
    reading(
      { type: 'decimal', precision: MAX_PRECISION, scale: 0 },
      notation,
      whole,
      (plain) => `length(ltrim(${plain}, '-')) <= ${MAX_PRECISION}`,
    ),
    ...doubles,
    { ...exact, digitsSql: (cell, delimiter) => digitsOf(exact.plainSql(cell, delimiter)) },
  ];
}

/** With no decimal mark in sight, `912 345 678` may be a phone number and `192.168.100.200` an address. */
function doubtfulGroups(mark: Mark, isStated: boolean): Reading[] {
  const notation = { assumes: mark === '.' ? POINT : COMMA, grouped: true, mark: () => mark };
  const groupedBy = (separators: string): Reading =>
    reading({ type: 'bigint' }, notation, () => `${SIGN}(?:0|[1-9]\\d*|${thousands(separators)})`);
  const spaced = { ...groupedBy(SPACERS), assumes: undefined, doubt: {} };
  return isStated ? [spaced] : [spaced, { ...groupedBy(otherMark(mark)), doubt: { option: 'decimalMark' } }];
}

/** The readings of numbers, the preferred first. */
export function numberReadings(decimalMark: Mark | undefined, known: ColumnType | undefined): Reading[] {
  const isKnownNumber = known !== undefined && ['bigint', 'double', 'decimal'].includes(known.type);
  const marks = decimalMark ? [decimalMark] : (['.', ','] as const);
  const assumption = (mark: Mark): string | undefined => (decimalMark ? undefined : mark === '.' ? POINT : COMMA);
  const ungrouped: Notation[] = marks.map((mark) => ({
    assumes: mark === '.' ? undefined : assumption(mark),
    grouped: false,
    mark: () => mark,
  }));
  if (!decimalMark)
    ungrouped.push({
      assumes: COMMA,
      grouped: false,
      needsSeveralDelimiters: true,
      mark: (delimiter) => (delimiter === ';' ? ',' : '.'),
    });
  return [
    ...ungrouped.flatMap((notation) => readingsIn(notation, known)),
    // `1 234` is the same number under either mark.
    ...(isKnownNumber && !decimalMark ? readingsIn({ grouped: 'spaced', mark: () => '.' }, known) : []),
    ...(isKnownNumber ? [] : marks.flatMap((mark) => doubtfulGroups(mark, decimalMark !== undefined))),
    ...marks.flatMap((mark) => readingsIn({ assumes: assumption(mark), grouped: true, mark: () => mark }, known)),
  ];
}
