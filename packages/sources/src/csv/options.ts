import {
  checkOptions,
  either,
  listOf,
  oneOf,
  PipelineError,
  rules,
  wholeNumber,
  type OptionRule,
} from '@millrace/core';
import {
  checkHeaderRows,
  READER_RULES,
  TABLE_RULES,
  type ReaderOptions,
  type TableOptions,
} from '../reader-options.js';
import { tryParseDateFormat } from './date-pattern.js';

export interface CsvOptions extends ReaderOptions, TableOptions {
  /** What separates cells. By default each file is tried for `,`, `;`, tab and `|`. */
  delimiter?: string;
  /**
   * The character around cells that hold a delimiter or a line break. Default `"`; `false` when cells are never quoted.
   */
  quote?: string | false;
  /** Lines above the header. By default title lines are recognized; `0` turns that off. */
  skipLines?: number;
  /** `'pad'` takes a row that omits its last cells, which are then null. By default it is a bad row. */
  shortRows?: 'pad';
  /** A label that `TextDecoder` knows, such as `'windows-1252'` or `'utf-16le'`. Default UTF-8. */
  encoding?: string;
  /** Settles `1,234`: the other mark then groups thousands. */
  decimalMark?: '.' | ',';
  /** Settles `01/02/2025`, as in `'DD/MM/YYYY'` or `'%d/%m/%Y'`. ISO 8601 is always understood. */
  dateFormat?: string;
  /** Cells that mean null, such as `'NA'`. An empty cell always does. */
  nullValues?: readonly string[];
  /** Makes every column `text`. */
  allText?: boolean;
}

const textMatching = (expected: string, pattern: RegExp): OptionRule => ({
  expected,
  accepts: (value) => typeof value === 'string' && pattern.test(value),
});

function isEncoding(value: unknown): boolean {
  try {
    return typeof value === 'string' && new TextDecoder(value).encoding !== '';
  } catch {
    return false;
  }
}

const CSV_RULES: Readonly<Record<keyof Omit<CsvOptions, keyof ReaderOptions>, OptionRule>> = {
  ...TABLE_RULES,
  delimiter: textMatching("a string without line breaks, such as ';'", /^[^\r\n]+$/),
  quote: either(textMatching('one punctuation character', /^[!-/:-@[-`{-~]$/), {
    expected: 'false',
    accepts: (value) => value === false,
  }),
  skipLines: wholeNumber(0),
  shortRows: oneOf('pad'),
  encoding: { expected: "the name of an encoding, such as 'windows-1252' or 'utf-16le'", accepts: isEncoding },
  decimalMark: oneOf('.', ','),
  dateFormat: {
    expected: "a format with a year, a month and a day, such as 'DD/MM/YYYY' or '%d/%m/%Y %H:%M'",
    accepts: (value) => typeof value === 'string' && tryParseDateFormat(value) !== undefined,
  },
  nullValues: listOf({ expected: 'a string', accepts: (value) => typeof value === 'string' }),
  allText: rules.flag,
};

export function checkCsvOptions(options: CsvOptions): void {
  checkOptions('readCsv()', options, { ...READER_RULES, ...CSV_RULES });
  checkHeaderRows('readCsv()', 'skipLines', options);
  const quote = getQuote(options);
  if (quote && options.delimiter?.includes(quote))
    throw new PipelineError('INVALID_OPTION', 'readCsv(): "delimiter" and "quote" must differ.');
}

/** Gives the quote character, or an empty string when cells are never quoted. */
export const getQuote = ({ quote = '"' }: CsvOptions): string => quote || '';
