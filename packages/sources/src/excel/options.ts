import {
  checkOptions,
  either,
  listOf,
  oneOf,
  parseBytes,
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

export interface ExcelOptions extends ReaderOptions, TableOptions {
  /**
   * A name, a position from 1, a list of those, or `'*'` for every visible sheet. Default: the first visible sheet that
   * has cells.
   */
  sheet?: string | number | readonly (string | number)[];
  /** Adds a key of this name to every row, which holds the name of the row's sheet. */
  sheetColumn?: string;
  /** Rows above the header, blank ones included. By default titles are recognized; `0` turns that off. */
  skipRows?: number;
  /** Text and errors that mean null, such as `'n/a'` or `'#N/A'`. An empty cell always does. */
  nullValues?: readonly string[];
  /**
   * Whether a cell that is merged over several rows gives its value to each, or to the first. By default text
   * and times go to each, with a warning, and a number stops the run.
   */
  mergedCells?: 'repeat' | 'first';
  /** What one part of a workbook, such as a sheet, may unpack to. Default `'2Gi'`. */
  maxUnpackedBytes?: number | string;
}

const oneSheet = either(
  { ...rules.text, expected: 'a name' },
  { ...wholeNumber(1), expected: 'a position, which starts at 1' },
);
const nonEmptyList = (item: OptionRule, expected: string): OptionRule => ({
  expected,
  accepts: (value) => listOf(item).accepts(value) && String(value) !== '',
});

const EXCEL_RULES: Readonly<Record<keyof ExcelOptions, OptionRule>> = {
  ...READER_RULES,
  ...TABLE_RULES,
  sheet: either(oneSheet, nonEmptyList(oneSheet, 'a list of those')),
  sheetColumn: rules.text,
  skipRows: wholeNumber(0),
  nullValues: listOf({ expected: 'a string', accepts: (value) => typeof value === 'string' }),
  mergedCells: oneOf('repeat', 'first'),
  maxUnpackedBytes: {
    expected: "a number of bytes or a quantity such as '4Gi'",
    accepts: (value) => (parseBytes(value) ?? 0) > 0,
  },
};

export function checkExcelOptions(options: ExcelOptions): void {
  checkOptions('readExcel()', options, EXCEL_RULES);
  checkHeaderRows('readExcel()', 'skipRows', options);
  if (options.sheetColumn !== undefined && options.sheetColumn === options.fileColumn) {
    throw new PipelineError('INVALID_OPTION', 'readExcel(): "sheetColumn" and "fileColumn" must differ.');
  }
}
