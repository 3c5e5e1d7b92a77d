import { checkOptions, listOf, rules, type OptionRule } from '@millrace/core';
import { READER_RULES, type ReaderOptions } from '../reader-options.js';

export interface ParquetOptions extends ReaderOptions {
  /** The top-level columns to read, in the files' spelling. Default: all. */
  columns?: readonly string[];
}

const COLUMNS_RULE: OptionRule = {
  expected: 'a list of one or more column names',
  accepts: (value) => listOf(rules.text).accepts(value) && (value as string[]).length > 0,
};

export function checkParquetOptions(options: ParquetOptions): void {
  checkOptions('readParquet()', options, { ...READER_RULES, columns: COLUMNS_RULE });
}
