import { rules, wholeNumber, type OptionRule } from '@millrace/core';

/** What every reader takes. */
export interface ReaderOptions {
  /** Rows in a page that your code sees. Default 5,000. */
  chunkSize?: number;
  /** Hands your code Arrow `RecordBatch`es in place of arrays of rows. */
  arrow?: boolean;
  /** Adds a key of this name to every row, which holds the `url` of the row's file. */
  fileColumn?: string;
}

export { DEFAULT_PAGE_ROWS as DEFAULT_CHUNK_SIZE } from '@millrace/connector/define-source';

export const READER_RULES: Readonly<Record<keyof ReaderOptions, OptionRule>> = {
  chunkSize: wholeNumber(1),
  arrow: rules.flag,
  fileColumn: rules.text,
};
