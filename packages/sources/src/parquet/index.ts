import { defineBuiltInReader } from '@millrace/connector/file-reader';
import type { FileItem } from '@millrace/storage';
import type { Reader } from '@millrace/streams';
import type { RecordBatch } from 'apache-arrow';
import { checkParquetOptions, type ParquetOptions } from './options.js';

export type { ParquetOptions } from './options.js';

/** Reads Parquet files, keeping their types. */
export function readParquet<Row = Record<string, unknown>>(
  options: ParquetOptions & { arrow: true },
): Reader<FileItem, Row, RecordBatch>;
export function readParquet<Row = Record<string, unknown>>(options?: ParquetOptions): Reader<FileItem, Row>;
export function readParquet(options: ParquetOptions = {}): Reader<FileItem, unknown, unknown> {
  checkParquetOptions(options);
  return defineBuiltInReader(
    { name: 'readParquet()', fileColumn: options.fileColumn, unrelatedFiles: options.unrelatedFiles },
    async function* (files, context) {
      const { readParquetPages } = await import('./pages.js');
      yield* readParquetPages(files, options, context);
    },
  );
}
