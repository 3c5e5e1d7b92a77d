import { defineBuiltInReader, type FileReaderSpec } from '@millrace/connector/file-reader';
import { checkOptions, PipelineError, rules, type Settings } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { orderedFlatMap, type Reader } from '@millrace/streams';
import type { RecordBatch } from 'apache-arrow';
import { streamFile, fileLabel } from '../downloads.js';
import { READER_RULES, type ReaderOptions } from '../reader-options.js';
import { getListedUrl, unpackZips } from '../zip-members.js';
import type { JsonBlock, JsonFile } from './block.js';
import { splitElements } from './elements.js';
import { splitLines } from './lines.js';
import { blocksToPages } from './pages.js';
import { readFirstKeys } from './rows.js';

export interface JsonOptions extends ReaderOptions {
  /**
   * The keys that lead to the array of rows, joined by dots, such as `'data.items'`. By default the file itself is the
   * array.
   */
  path?: string;
  /** Gives a row for each entry of the object at `path`, with the entry's key in a column of this name. */
  entries?: string;
}

const JSON_MEMBERS = [['json', 'jsonl', 'ndjson', 'geojson']];

/** Ids, dates and addresses, by which an object may be keyed. */
const isDataKey = (key: string): boolean => /[\d@]/.test(key);

type FileSplitter = (file: JsonFile, settings: Settings) => AsyncIterable<JsonBlock>;

/** The two readers differ only in how they split a file into blocks of JSON lines. */
function defineJsonReader(
  format: FileReaderSpec,
  options: ReaderOptions,
  splitFile: FileSplitter,
): Reader<FileItem, unknown, unknown> {
  return defineBuiltInReader({ ...format, fileColumn: options.fileColumn, isDataKey }, (files, context) => {
    let hasWarned = false;
    async function* read(file: FileItem, signal: AbortSignal): AsyncGenerator<JsonBlock> {
      const name = fileLabel(file);
      let isFirst = true;
      for await (const block of splitFile(
        { name, url: getListedUrl(file), warn: context.report.warn, open: () => streamFile(file, signal) },
        context.settings,
      )) {
        if (isFirst) context.files.checkKeys(name, readFirstKeys(block));
        isFirst = false;
        yield block;
      }
      // A failed export leaves an empty file, but so does a day without data.
      if (file.size > 0 || hasWarned) return;
      hasWarned = true;
      context.report.warn(`${name} is empty, so it gave no rows. Other empty files are not listed.`);
    }
    const blocks = orderedFlatMap(
      unpackZips(files, JSON_MEMBERS, context),
      context.hints.parallelism,
      read,
      context.signal,
    );
    return blocksToPages(blocks, options, context);
  });
}

/** Reads files that hold one JSON value on each line, compressed or not. */
export function readJsonl<Row = Record<string, unknown>>(
  options: ReaderOptions & { arrow: true },
): Reader<FileItem, Row, RecordBatch>;
export function readJsonl<Row = Record<string, unknown>>(options?: ReaderOptions): Reader<FileItem, Row>;
export function readJsonl(options: ReaderOptions = {}): Reader<FileItem, unknown, unknown> {
  checkOptions('readJsonl()', options, READER_RULES);
  return defineJsonReader({ name: 'readJsonl()', hasLines: true }, options, splitLines);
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
  return defineJsonReader({ name: 'readJson()' }, options, (file, settings) => splitElements(file, options, settings));
}
