// What every file reader does for incremental files: it says which files it reads, and skips the rows that a file had
// before it grew.
import {
  checkOptions,
  deriveContext,
  pageLength,
  PipelineError,
  rules,
  type FileServices,
  type InternalReadContext,
  type ListedFile,
  type Page,
  type ReadContext,
  type SourcePage,
} from '@millrace/core';
import { beginningOfFile, isFileItem, type FileItem } from '@millrace/storage';
import { defineReader, slicePage, userPages, type Reader } from '@millrace/streams';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';
import { leaveOutBadFiles, listFiles, type ReadFiles } from './bad-files.js';
import { checkPages } from './check-pages.js';
import { checkIsFunction } from './define-source.js';
import { readWithoutQuoting } from './file-quotes.js';

/** What Millrace needs to know of a file reader. */
export interface FileReaderSpec {
  /** The reader's name in messages, such as `readCsv()`. */
  readonly name: string;
  /**
   * Set it if each row ends with a line break and depends on no later line. An incremental file that has grown then
   * loads only its new rows.
   */
  readonly hasLines?: boolean;
  /** Set it if the rows of one file depend on the others. A distributed run then reads them all on one machine. */
  readonly needsAllFiles?: boolean;
  /** The key, if any, in which the reader gives every row its file's `url`. A changed file's rows are found by it. */
  readonly fileColumn?: string;
}

const SPEC_RULES = { name: rules.text, hasLines: rules.flag, needsAllFiles: rules.flag, fileColumn: rules.text };

interface BuiltInReaderSpec extends FileReaderSpec {
  /** Whether it has checked every byte of its files by the time it gives the engine a page. */
  readonly checksBeforeRows?: boolean;
  /** Whether its keys may be data, such as ids, and so need not come again in another file. */
  readonly mayHaveDataKeys?: boolean;
  readonly unrelatedFiles?: 'load';
}

const GZIP_MARK = Buffer.from([0x1f, 0x8b]);

const isLineBreak = (byte: number | undefined): boolean => byte === 0x0a || byte === 0x0d;

async function lastInflatedByte(file: FileItem, bytes: number): Promise<number | undefined> {
  let last: number | undefined;
  await pipeline(file.open({ start: 0, end: bytes }), createGunzip(), async (chunks: AsyncIterable<Buffer>) => {
    for await (const chunk of chunks) last = chunk.at(-1) ?? last;
  });
  return last;
}

/** Tells whether a file's first so many bytes are whole lines. */
async function endsLine(listed: ListedFile, bytes: number): Promise<boolean> {
  const file = listed as FileItem;
  const head = await buffer(file.open({ start: 0, end: GZIP_MARK.length }));
  if (head.equals(GZIP_MARK)) return isLineBreak(await lastInflatedByte(file, bytes));
  // A last line without its break is whole if the added bytes start with one.
  const around = await buffer(file.open({ start: bytes - 1, end: bytes + 1 }));
  return around.some(isLineBreak);
}

/**
 * Reads the rows that a file has gained. The old rows are counted, and not cut off by their bytes, so that the header
 * still applies and errors give the file's own line numbers.
 */
async function* readAddedRows(
  read: ReadFiles,
  file: FileItem,
  loadedBytes: number,
  context: InternalReadContext,
): AsyncGenerator<Page> {
  const indirect = deriveContext(context, { hints: { isDirect: false } });
  const silent = deriveContext(indirect, {
    report: { warn: () => {}, badRow: () => {} },
    files: { checkEmptyFile: () => {} },
  });
  let loadedRows = 0;
  for await (const page of userPages(read(listFiles([beginningOfFile(file, loadedBytes)]), silent)))
    loadedRows += pageLength(page);
  for await (const page of userPages(read(listFiles([file]), indirect))) {
    if (loadedRows < pageLength(page)) yield slicePage(page, loadedRows, pageLength(page));
    loadedRows = Math.max(0, loadedRows - pageLength(page));
  }
}

/** Gives the files of the pages that reach a reader, one by one. */
export async function* eachFile(reader: string, pages: AsyncIterable<readonly unknown[]>): AsyncGenerator<FileItem> {
  for await (const page of pages) {
    for (const item of page) {
      if (!isFileItem(item)) {
        const advice = 'Filter them if you like, but do not copy or replace them.';
        throw new PipelineError('INVALID_SOURCE', `${reader} reads the file items that filesystem() yields. ${advice}`);
      }
      yield item;
    }
  }
}

function chooseKeyCheck(
  { mayHaveDataKeys = false, unrelatedFiles }: BuiltInReaderSpec,
  { files, hints }: InternalReadContext,
): FileServices['checkKeys'] {
  const refuses = unrelatedFiles !== 'load';
  if (hints.isDirect) return refuses ? files.checkKeys : () => {};
  // Code that comes after the reader may give the rows other keys.
  return (file, keys) => files.checkKeysBeforeCode(file, keys, { mayBeData: mayHaveDataKeys, refuses });
}

/** `defineFileReader` for readers that use the engine's whole context, and hand files to DuckDB. */
export function defineBuiltInReader<Row, Batch = Row[]>(
  spec: BuiltInReaderSpec,
  read: ReadFiles,
): Reader<FileItem, Row, Batch> {
  const { name, hasLines, needsAllFiles, fileColumn, checksBeforeRows } = spec;
  async function* readPages(
    pages: AsyncIterable<readonly FileItem[]>,
    given: InternalReadContext,
  ): AsyncGenerator<Page> {
    const context = deriveContext(given, { files: { checkKeys: chooseKeyCheck(spec, given) } });
    const { loaded, quarantine } = context.files;
    if (fileColumn !== undefined && context.hints.maskKind(fileColumn)) {
      const problem = `"${fileColumn}" cannot be masked, since files' names are kept in the state and shown in errors.`;
      throw new PipelineError('INVALID_OPTION', `${name}: ${problem} Remove "fileColumn", or its mask.`);
    }
    loaded?.useReader({ fileColumn, isDirect: context.hints.isDirect, endsRow: hasLines ? endsLine : undefined });
    const listed = eachFile(name, pages);
    const files = quarantine ? leaveOutBadFiles(listed, { read, checksBeforeRows }, quarantine, context) : listed;
    let grown: { file: FileItem; loadedBytes: number } | undefined;
    // This stops at a file that has grown. That one is read by itself, in its place, so that the rows keep their order.
    async function* wholeFiles(): AsyncGenerator<FileItem> {
      for (let next = await files.next(); !next.done; next = await files.next()) {
        const loadedBytes = loaded?.noteReading(next.value) ?? 0;
        if (loadedBytes > 0) {
          grown = { file: next.value, loadedBytes };
          return;
        }
        yield next.value;
      }
    }
    try {
      yield* read(wholeFiles(), context);
      while (grown) {
        const { file, loadedBytes } = grown;
        grown = undefined;
        yield* readAddedRows(read, file, loadedBytes, context);
        yield* read(wholeFiles(), context);
      }
    } finally {
      await files.return(undefined);
    }
  }
  const readSafely: typeof readPages = (pages, context) =>
    context.hints.hasMasks
      ? readWithoutQuoting((quiet) => readPages(pages, quiet), context)
      : readPages(pages, context);
  return defineReader<FileItem, Row, Batch>(readSafely, { needsAllPages: needsAllFiles });
}

/**
 * Makes a reader for `filesystem().pipe(…)`, with incremental files and distributed runs as the built-in readers have
 * them. `read` must give the rows of each file that it takes, in the files' order. It may be called several times in
 * one reading, and with no files.
 */
export function defineFileReader<Row = Record<string, unknown>, Batch = Row[]>(
  spec: FileReaderSpec,
  read: (files: AsyncIterable<FileItem>, context: ReadContext) => AsyncIterable<SourcePage>,
): Reader<FileItem, Row, Batch> {
  checkOptions('defineFileReader()', spec, SPEC_RULES, ['name']);
  checkIsFunction('defineFileReader()', read, 'yields the pages of files');
  return defineBuiltInReader(spec, (files, context) => checkPages(spec.name, read(files, context)));
}
