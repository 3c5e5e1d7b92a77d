import { defineBuiltInReader, type FileReaderSpec } from '@millrace/connector/file-reader';
import { checkOptions, PipelineError, rules } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import type { Reader } from '@millrace/streams';
import type { RecordBatch } from 'apache-arrow';
import { EMPTY_FILE_RULES, READER_RULES, type EmptyFileOptions, type ReaderOptions } from '../reader-options.js';

export interface JsonOptions extends ReaderOptions {
  /**
   * The keys that lead to the array of rows, joined by dots, such as `'data.items'`. By default the file itself is the
   * array.
   */
  path?: string;
  /** Gives a row for each entry of the object at `path`, with the entry's key in a column of this name. */
  entries?: string;
}

export interface JsonlOptions extends ReaderOptions, EmptyFileOptions {}

/** The two readers differ only in how they split a file into blocks of JSON lines. */
function defineJsonReader(
  format: FileReaderSpec,
  options: JsonOptions & JsonlOptions,
  layout: 'lines' | 'elements',
): Reader<FileItem, unknown, unknown> {
  return defineBuiltInReader(
    { ...format, fileColumn: options.fileColumn, unrelatedFiles: options.unrelatedFiles, mayHaveDataKeys: true },
    async function* (files, context) {
      const { readJsonPages } = await import('./read-files.js');
      yield* readJsonPages(files, layout, options, context);
    },
  );
}

/** Reads files that hold one JSON value on each line, compressed or not. */
export function readJsonl<Row = Record<string, unknown>>(
  options: JsonlOptions & { arrow: true },
): Reader<FileItem, Row, RecordBatch>;
export function readJsonl<Row = Record<string, unknown>>(options?: JsonlOptions): Reader<FileItem, Row>;
export function readJsonl(options: JsonlOptions = {}): Reader<FileItem, unknown, unknown> {
  checkOptions('readJsonl()', options, { ...READER_RULES, ...EMPTY_FILE_RULES });
  return defineJsonReader({ name: 'readJsonl()', hasLines: true }, options, 'lines');
}

/**
 * Streams the elements of a JSON array, from files of any size, compressed or not. A file that is one object is one row.
 */
export function readJson<Row = Record<string, unknown>>(
  options: JsonOptions & { arrow: true },
): Reader<FileItem, Row, RecordBatch>;
export function readJson<Row = Record<string, unknown>>(options?: JsonOptions): Reader<FileItem, Row>;
export function readJson(options: JsonOptions = {}): Reader<FileItem, unknown, unknown> {
  checkOptions('readJson()', options, { ...READER_RULES, path: rules.text, entries: rules.text });
  if (options.entries === 'value')
    throw new PipelineError('INVALID_OPTION', `readJson(): "entries" cannot be 'value', which holds an entry's value.`);
  return defineJsonReader({ name: 'readJson()' }, options, 'elements');
}
