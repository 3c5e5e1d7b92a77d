// What every built-in reader does for incremental files: it says which it reads, and skips the rows that a file had
// before it grew.
import { deriveContext, pageLength, type InternalReadContext, type ListedFile, type Page } from '@millrace/core';
import { beginningOfFile, type FileItem } from '@millrace/storage';
import { defineReader, slicePage, userPages, type Reader } from '@millrace/streams';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';
import { filesOf } from './filesystem.js';
import type { ReaderOptions } from './reader-options.js';

type ReadFiles = (files: AsyncIterable<FileItem>, context: InternalReadContext) => AsyncIterable<Page>;

export interface FileFormat {
  /** As users call it, such as `readCsv()`. */
  readonly name: string;
  /** Whether each row ends with a line, so that rows can be added to a file. */
  readonly hasLines?: boolean;
  readonly needsAllPages?: boolean;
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

async function endsLine(listed: ListedFile, bytes: number): Promise<boolean> {
  const file = listed as FileItem;
  const head = await buffer(file.open({ start: 0, end: GZIP_MARK.length }));
  if (head.equals(GZIP_MARK)) return isLineBreak(await lastInflatedByte(file, bytes));
  // A last line without its break is whole if the added bytes start with one.
  const around = await buffer(file.open({ start: bytes - 1, end: bytes + 1 }));
  return around.some(isLineBreak);
}

async function* only(file: FileItem): AsyncGenerator<FileItem> {
  yield file;
}

/** The rows are counted and not cut off by bytes, so that the header applies and errors give the file's own lines. */
async function* addedRows(
  read: ReadFiles,
  file: FileItem,
  loadedBytes: number,
  context: InternalReadContext,
): AsyncGenerator<Page> {
  const indirect = deriveContext(context, { hints: { isDirect: false } });
  const silent = deriveContext(indirect, { report: { warn: () => {}, badRow: () => {} } });
  let loadedRows = 0;
  for await (const page of userPages(read(only(beginningOfFile(file, loadedBytes)), silent)))
    loadedRows += pageLength(page);
  for await (const page of userPages(read(only(file), indirect))) {
    if (loadedRows < pageLength(page)) yield slicePage(page, loadedRows, pageLength(page));
    loadedRows = Math.max(0, loadedRows - pageLength(page));
  }
}

export function defineFileReader<Row>(
  { name, hasLines, needsAllPages }: FileFormat,
  { fileColumn }: ReaderOptions,
  read: ReadFiles,
): Reader<FileItem, Row> {
  async function* readPages(
    pages: AsyncIterable<readonly FileItem[]>,
    context: InternalReadContext,
  ): AsyncGenerator<Page> {
    const loadedFiles = context.files.loaded;
    loadedFiles?.useReader({ fileColumn, isDirect: context.hints.isDirect, endsRow: hasLines ? endsLine : undefined });
    const files = filesOf(name, pages);
    let grown: { file: FileItem; loadedBytes: number } | undefined;
    // A file that has grown is read by itself, and in its place, so that the rows keep their order.
    async function* wholeFiles(): AsyncGenerator<FileItem> {
      for (let next = await files.next(); !next.done; next = await files.next()) {
        const loadedBytes = loadedFiles?.noteReading(next.value) ?? 0;
        if (loadedBytes > 0) return void (grown = { file: next.value, loadedBytes });
        yield next.value;
      }
    }
    try {
      yield* read(wholeFiles(), context);
      while (grown) {
        const { file, loadedBytes } = grown;
        grown = undefined;
        yield* addedRows(read, file, loadedBytes, context);
        yield* read(wholeFiles(), context);
      }
    } finally {
      await files.return(undefined);
    }
  }
  return defineReader<FileItem, Row>(readPages, { needsAllPages });
}
