import { leaseEmbedded } from '@millrace/columnar';
import type { Page, ReadContext } from '@millrace/core';
import { checkUnchanged, type FileItem } from '@millrace/storage';
import { defineReader, type Reader } from '@millrace/streams';
import type { RecordBatch } from 'apache-arrow';
import { scanPages } from '../scan.js';
import { CleanCopies } from './clean-copy.js';
import { Columns } from './columns.js';
import { checkCsvOptions, type CsvOptions } from './options.js';
import { Profiler } from './profile.js';
import { scansOf } from './scans.js';
import { surveyFiles } from './survey.js';

/**
 * Reads CSV files, plain or gzipped. Each file's separator and header are found for it, and each column's type comes
 * from every value in every file.
 *
 * @example filesystem({ bucketUrl: './data', fileGlob: '*.csv' }).pipe(readCsv({ dateFormat: 'DD/MM/YYYY' }))
 */
export function readCsv<Row = Record<string, unknown>>(options: CsvOptions & { arrow: true }): Reader<FileItem, Row, RecordBatch>;
export function readCsv<Row = Record<string, unknown>>(options?: CsvOptions): Reader<FileItem, Row>;
export function readCsv<Row>(options: CsvOptions = {}): Reader<FileItem, Row, unknown> {
  checkCsvOptions(options);
  return defineReader<FileItem, Row>((pages, context) => csvPages(pages, options, context));
}

export async function* csvPages(pages: AsyncIterable<readonly FileItem[]>, options: CsvOptions, context: ReadContext): AsyncGenerator<Page> {
  const files = await surveyFiles(pages, options, context);
  if (files.length === 0) return;
  const columns = new Columns([...new Set(files.map(({ layout }) => layout))], options, context);
  const copies = new CleanCopies(options, context);
  const lease = await leaseEmbedded(context.settings, context.signal);
  try {
    const counted = await new Profiler(lease.connection, columns, options.nullValues ?? [], context).profile(files, copies);
    // What was learnt about a file holds only for the file as it was listed.
    await Promise.all(files.map(({ stamp }) => checkUnchanged(stamp)));
    const kept = columns.all.filter((column) => column.hasValues || !columns.unnamed.has(column));
    for (const { key } of kept.filter((column) => columns.unnamed.has(column))) {
      context.warn(`A CSV column has values but no name, and is loaded as "${key}". If the header is on a later line, give readCsv() skipLines.`);
    }
    const conversions = new Map(kept.map((column) => [column, column.settle((message) => context.warn(message))]));
    for (const scan of scansOf(counted, columns, conversions, options)) yield* scanPages(scan, options, context);
  } finally {
    lease.release();
    await copies.remove();
  }
}
