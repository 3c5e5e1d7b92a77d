import { defineBuiltInReader } from '@millrace/connector/file-reader';
import type { FileItem } from '@millrace/storage';
import type { Reader } from '@millrace/streams';
import type { RecordBatch } from 'apache-arrow';
import { checkExcelOptions, type ExcelOptions } from './options.js';

/**
 * Reads .xlsx workbooks. Each sheet's header is found for it, and each column's type comes from every cell in every
 * file. Dates and times are exact text without a zone, as the sheet has them.
 *
 * @example filesystem({ bucketUrl: './data', fileGlob: '*.xlsx' }).pipe(readExcel({ sheet: 'Orders' }))
 */
export function readExcel<Row = Record<string, unknown>>(
  options: ExcelOptions & { arrow: true },
): Reader<FileItem, Row, RecordBatch>;
export function readExcel<Row = Record<string, unknown>>(options?: ExcelOptions): Reader<FileItem, Row>;
export function readExcel<Row>(options: ExcelOptions = {}): Reader<FileItem, Row, unknown> {
  checkExcelOptions(options);
  return defineBuiltInReader<Row>(
    {
      name: 'readExcel()',
      needsAllFiles: true,
      fileColumn: options.fileColumn,
      unrelatedFiles: options.unrelatedFiles,
    },
    async function* (files, context) {
      const { readExcelPages } = await import('./pages.js');
      yield* readExcelPages(files, options, context);
    },
  );
}
