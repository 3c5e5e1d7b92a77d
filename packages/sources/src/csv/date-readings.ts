import { castTemporalSql, hasTemporalFormSql, quoteText } from '@millrace/columnar';
import { readTemporal, type TemporalType } from '@millrace/core';
import { parseDateFormat, type DateFormat } from './date-format.js';
import { Form, type Reading, type Spelling } from './reading.js';

const CLOCKS = ['%H:%M', '%H:%M:%S', '%H:%M:%S.%f', '%I:%M %p', '%I:%M:%S %p'];

const SPELLINGS: Readonly<Record<string, readonly string[]>> = {
  'the day first': ['%d/%m/%Y', '%d.%m.%Y', '%d-%m-%Y'],
  'the month first': ['%m/%d/%Y', '%m.%d.%Y', '%m-%d-%Y'],
  'the year first': ['%Y/%m/%d'],
  'a named month': ['%b', '%B'].flatMap((month) => [
    `%d ${month} %Y`,
    `%d-${month}-%Y`,
    `${month} %d, %Y`,
    `${month} %d %Y`,
  ]),
};

function isoReading(type: TemporalType): Reading {
  return {
    type: { type },
    admits: (value) => readTemporal(value)?.type === type,
    fitsSql: (cell) => `(${hasTemporalFormSql(type, cell)} AND ${castTemporalSql(type, cell)} IS NOT NULL)`,
    plainSql: (cell) => cell,
    castSql: (cell) => castTemporalSql(type, cell),
  };
}

const ISO_FORMATS: Readonly<Record<TemporalType, string>> = {
  date: '%Y-%m-%d',
  datetime: '%Y-%m-%dT%H:%M:%S.%f',
  timestamp: '%Y-%m-%dT%H:%M:%S.%fZ',
};

const orderOf = ({ strptime }: DateFormat): Spelling | undefined =>
  /^%d\W?%m/.test(strptime) ? 'day-first' : /^%m\W?%d/.test(strptime) ? 'month-first' : undefined;

/** Formats of one type. ISO 8601 may stand among them, as it does when only some files went through a spreadsheet. */
function speltReading(formats: readonly DateFormat[], traits: Pick<Reading, 'assumes' | 'doubt'> = {}): Reading {
  const { type } = formats[0]!;
  const iso = isoReading(type);
  const form = new Form(formats.map(({ pattern }) => pattern).join('|'));
  const parse = (cell: string): string =>
    `try_strptime(${cell}, [${formats.map(({ strptime }) => quoteText(strptime)).join(', ')}])`;
  const castSql = (cell: string): string =>
    `CASE WHEN ${form.sql(cell)} THEN ${parse(cell)}${type === 'date' ? '::DATE' : ''} ELSE ${castTemporalSql(type, cell)} END`;
  return {
    ...traits,
    spelling: traits.doubt ? undefined : orderOf(formats[0]!),
    type: { type },
    admits: (value, delimiter) => form.matches(value) || iso.admits(value, delimiter),
    fitsSql: (cell, delimiter) =>
      `CASE WHEN ${form.sql(cell)} THEN ${parse(cell)} IS NOT NULL ELSE ${iso.fitsSql(cell, delimiter)} END`,
    // By way of the epoch, because a zoned time would print in the zone of the connection.
    plainSql: (cell) =>
      `CASE WHEN ${form.sql(cell)} THEN strftime(make_timestamp(epoch_us(${parse(cell)})), '${ISO_FORMATS[type]}') ELSE ${cell} END`,
    castSql,
  };
}

function withAndWithoutClock(days: readonly DateFormat[], traits?: Pick<Reading, 'assumes' | 'doubt'>): Reading[] {
  const moments = days.flatMap(({ strptime }) => CLOCKS.map((clock) => parseDateFormat(`${strptime} ${clock}`)!));
  return [speltReading(days, traits), speltReading(moments, traits)];
}

const parseAll = (formats: readonly string[]): DateFormat[] => formats.map((format) => parseDateFormat(format)!);

/** The readings of dates and times, the preferred first. */
export function dateReadings(dateFormat: string | undefined): Reading[] {
  const iso = (['date', 'datetime', 'timestamp'] as const).map(isoReading);
  if (dateFormat !== undefined) {
    const format = parseDateFormat(dateFormat)!;
    return [...(format.type === 'date' ? withAndWithoutClock([format]) : [speltReading([format])]), ...iso];
  }
  return [
    ...iso,
    ...Object.entries(SPELLINGS).flatMap(([assumes, formats]) => withAndWithoutClock(parseAll(formats), { assumes })),
    ...withAndWithoutClock(parseAll(['%d/%m/%y', '%m/%d/%y', '%d-%b-%y']), {
      assumes: 'a century',
      doubt: { option: 'dateFormat' },
    }),
  ];
}
