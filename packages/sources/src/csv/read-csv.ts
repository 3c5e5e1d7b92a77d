import { defineBuiltInReader } from '@millrace/connector/file-reader';
import type { FileItem } from '@millrace/storage';
import type { Reader } from '@millrace/streams';
import type { RecordBatch } from 'apache-arrow';
import { checkCsvOptions, type CsvOptions } from './options.js';

/**
 * Reads CSV files, plain, compressed or in a zip. Each file's separator and header are found for it, and each column's type comes
 * from every value in every file.
 *
 * @example filesystem({ bucketUrl: './data', fileGlob: '*.csv' }).pipe(readCsv({ dateFormat: 'DD/MM/YYYY' }))
 */
export function readCsv<Row = Record<string, unknown>>(
  options: CsvOptions & { arrow: true },
): Reader<FileItem, Row, RecordBatch>;
export function readCsv<Row = Record<string, unknown>>(options?: CsvOptions): Reader<FileItem, Row>;
export function readCsv<Row>(options: CsvOptions = {}): Reader<FileItem, Row, unknown> {
  checkCsvOptions(options);
  // Whether a row is skipped may depend on later ones.
  const hasLines = options.totalRows !== 'skip' && options.unitRows !== 'skip';
  return defineBuiltInReader<Row>(
    {
      name: 'readCsv()',
      hasLines,
      checksBeforeRows: true,
      fileColumn: options.fileColumn,
      unrelatedFiles: options.unrelatedFiles,
    },
    async function* (files, context) {
      const { readCsvPages } = await import('./pages.js');
      yield* readCsvPages(files, options, context);
    },
  );
}
