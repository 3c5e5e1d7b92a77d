import { either, listOf, oneOf, PipelineError, rules, wholeNumber, type OptionRule } from '@millrace/core';

/** What every reader takes. */
export interface ReaderOptions {
  /** Rows in a page that your code sees. Default 5,000. */
  chunkSize?: number;
  /** Hands your code Arrow `RecordBatch`es in place of arrays of rows. */
  arrow?: boolean;
  /** Adds a key of this name to every row, which holds the `url` of the row's file. */
  fileColumn?: string;
  /** `'load'` takes a file that shares no column with its table, or with earlier files. By default it is a bad file. */
  unrelatedFiles?: 'load';
}

/** For the formats in which a file may hold nothing at all. */
export interface EmptyFileOptions {
  /** `'noRows'` trusts an empty file. By default it is a bad file where stored rows would vanish, as under `replace`. */
  emptyFiles?: 'noRows';
}

export { DEFAULT_PAGE_ROWS as DEFAULT_CHUNK_SIZE } from '@millrace/connector/define-source';

export const READER_RULES: Readonly<Record<keyof ReaderOptions, OptionRule>> = {
  chunkSize: wholeNumber(1),
  arrow: rules.flag,
  fileColumn: rules.text,
  unrelatedFiles: oneOf('load'),
};

export const EMPTY_FILE_RULES: Readonly<Record<keyof EmptyFileOptions, OptionRule>> = { emptyFiles: oneOf('noRows') };

/** The options by which CSV files and sheets tell their rows from what stands around them. */
export interface TableOptions extends EmptyFileOptions {
  /**
   * For files without a header row: `false` names the columns `column_1`, `column_2` and so on, and a list names them.
   * `true` confirms a header that looks like data.
   */
  header?: boolean | readonly string[];
  /** The rows that the header takes. Those below the names, such as units, are left out. `1` confirms that there are none. */
  headerRows?: number;
  /** Settles a row that repeats the header. By default it is skipped, and the run stops if it could be data. */
  repeatedHeader?: 'skip' | 'data';
  /** Settles rows that are marked as totals and add up other rows, wherever they are. By default they stop the run. */
  totalRows?: 'skip' | 'data';
  /** Settles rows of units among the rows. By default they stop the run. */
  unitRows?: 'skip' | 'data';
  /** Lines or rows to leave out at the end. `0` also says that the last row is data. */
  skipFooter?: number;
  /**
   * Settles a last row that looks like a total. By default it is skipped if it has the label and adds up, and the run
   * stops if it could be data. `'skipTotal'` keeps the last row of a file that has no total.
   */
  lastRow?: 'skipTotal' | 'data';
}

export const TABLE_RULES: Readonly<Record<keyof TableOptions, OptionRule>> = {
  ...EMPTY_FILE_RULES,
  header: either(rules.flag, {
    expected: 'a list of column names',
    accepts: (value) => listOf(rules.text).accepts(value) && String(value) !== '',
  }),
  headerRows: wholeNumber(1),
  repeatedHeader: oneOf('skip', 'data'),
  totalRows: oneOf('skip', 'data'),
  unitRows: oneOf('skip', 'data'),
  skipFooter: wholeNumber(0),
  lastRow: oneOf('skipTotal', 'data'),
};

export function checkHeaderRows(reader: string, skipOption: string, { header = true, headerRows }: TableOptions): void {
  if (headerRows === undefined || header === true) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `${reader}: "headerRows" is for a header that is in the file. Leave out rows above the data with "${skipOption}".`,
  );
}
