// Reads each workbook twice: to learn the columns of all, and then for its rows.
import { createMutex, type Page, type ReadContext } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { orderedFlatMap } from '@millrace/streams';
import { arrowPage } from './arrow.js';
import { Columns } from './columns.js';
import type { ExcelOptions } from './options.js';
import { pagesOfBook, type Book } from './pages.js';
import { Surveyor, type Survey } from './survey.js';
import { openWorkbook, roomForTexts } from './workbook.js';

function surveysOf(
  files: AsyncIterable<FileItem>,
  options: ExcelOptions,
  context: ReadContext,
): AsyncIterable<Survey & { file: FileItem; textBytes: number }> {
  const inTurn = createMutex();
  async function* survey(file: FileItem, signal: AbortSignal): ReturnType<typeof surveysOf> {
    const own = { ...context, signal };
    const workbook = await openWorkbook(file, options, own);
    const { textBytes } = workbook;
    const run = async (): Promise<Survey> => new Surveyor(workbook, await workbook.sharedTexts(), options, own).run();
    const isLarge = textBytes * context.hints.parallelism > roomForTexts(context);
    yield { file, textBytes, ...(await (isLarge ? inTurn(run) : run())) };
  }
  return orderedFlatMap(files, context.hints.parallelism, survey, context.signal);
}

export async function* excelPages(
  files: AsyncIterable<FileItem>,
  options: ExcelOptions,
  context: ReadContext,
): AsyncGenerator<Page> {
  const columns = new Columns(options, context);
  const books: Book[] = [];
  let mostTextBytes = 1;
  for await (const { file, tables, warnings, textBytes } of surveysOf(files, options, context)) {
    for (const warning of warnings) context.report.warn(warning);
    if (tables.length > 0)
      books.push({ file, tables: tables.map((table) => ({ ...table.layout, columns: columns.add(table.columns) })) });
    mostTextBytes = Math.max(mostTextBytes, textBytes);
  }
  if (books.length === 0) return;
  const fields = columns.settle();

  async function* listed(): AsyncGenerator<Book> {
    yield* books;
  }
  const parallelism = Math.min(context.hints.parallelism, Math.floor(roomForTexts(context) / mostTextBytes));
  let isEmpty = true;
  for await (const item of orderedFlatMap(
    listed(),
    parallelism,
    (book, signal) => pagesOfBook(book, fields, options, { ...context, signal }),
    context.signal,
  )) {
    if ('reason' in item) context.report.badRow(item);
    else yield options.arrow && !context.hints.isDirect ? await arrowPage(item) : item;
    isEmpty &&= 'reason' in item;
  }
  // A header with no rows still makes its columns.
  if (isEmpty) yield await arrowPage({ kind: 'rows', rows: [], fields });
}
