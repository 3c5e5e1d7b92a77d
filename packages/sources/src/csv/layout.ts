import { formatBytes, PipelineError, type ReadContext } from '@millrace/core';
import { looksLikeData, missingHeaderAdvice } from '../missing-header.js';
import { quoteOf, type CsvOptions } from './options.js';
import { fitToHeader, isPlainDialect, type Dialect } from './records.js';
import { sniff, type Head, type Table } from './sniff.js';
import { LINE_BREAK, offsetAfterLines, textOf, undecodable, type TextFile } from './text.js';

/** How a file is laid out. Files that agree share one. */
export interface Layout extends Dialect {
  /** The header's cells, trimmed. They may be empty or repeat. */
  readonly names: readonly string[];
  /** Lines above the first row, the header's included. */
  readonly linesAbove: number;
  /** The line ending, when DuckDB can read this dialect and find the first row. */
  readonly newline: string | undefined;
  /** Some rows of the first file. */
  readonly sample: readonly (readonly string[])[];
}

const HEAD_LENGTH = 1 << 14;
const HEAD_LINES = 40;
const LONG_HEAD_LENGTH = 1 << 20;

export function rowTooLong(url: string, line: number, { settings }: ReadContext): PipelineError {
  const limit = `is longer than ${formatBytes(settings.maxRowBytes)}`;
  return new PipelineError(
    'LIMIT_EXCEEDED',
    `${url}, line ${line}: the row ${limit}. Look for a quote that is never closed, or raise maxRowBytes.`,
  );
}

/** Never a row to set aside: the quote has swallowed all the rows after it. */
export function quoteLeftOpen(url: string, line: number): PipelineError {
  const advice = 'The file may be cut short. If its quotes are ordinary characters, give readCsv() quote: false.';
  return new PipelineError('BAD_ROW', `${url}, line ${line}: a quote is never closed. ${advice}`);
}

/** Reads as little of a file as shows its layout. Gives nothing for a file with no cells. */
export async function readLayout(
  file: TextFile,
  options: CsvOptions,
  context: ReadContext,
): Promise<Layout | undefined> {
  const { skipLines = 0 } = options;
  let text = '';
  let lines = 0;
  let lineLength = 0;
  let wanted = HEAD_LENGTH;
  for await (const piece of textOf(file, options.encoding, context.signal)) {
    text += piece;
    const parts = piece.split(LINE_BREAK);
    lines += parts.length - 1;
    lineLength = parts.at(-1)!.length + (parts.length === 1 ? lineLength : 0);
    if (lineLength > context.settings.maxRowBytes) throw rowTooLong(file.url, lines + 1, context);
    if (text.length < wanted || lines <= skipLines + (text.length < LONG_HEAD_LENGTH ? HEAD_LINES : 0)) continue;
    const layout = layoutOf(file, text, false, options, context);
    if (layout) return layout;
    wanted = text.length * 4;
  }
  return layoutOf(file, text, true, options, context);
}

function layoutOf(
  file: TextFile,
  text: string,
  isWholeFile: boolean,
  options: CsvOptions,
  context: ReadContext,
): Layout | undefined {
  const { header = true } = options;
  const stated = /^"?sep=([^\r\n"])"?[,;\t]*(?:[\r\n]|$)/i.exec(text)?.[1];
  const skipped = Math.max(options.skipLines ?? 0, stated ? 1 : 0);
  const head = { text: text.slice(offsetAfterLines(text, skipped)), firstLine: skipped + 1, isWholeFile };
  const mayHaveTitles = header === true && options.skipLines === undefined;
  const quote = quoteOf(options);
  const table = sniff(head, { delimiter: options.delimiter ?? stated, quote, mayHaveTitles });
  const [first] = table.records;
  if (!first) {
    checkNoOpenQuote(file, head, quote, context);
    return undefined;
  }
  if (header === true && first.text.includes('\0')) throw undecodable(file.url, options.encoding);
  if (Buffer.byteLength(first.text) > context.settings.maxRowBytes) throw rowTooLong(file.url, first.line, context);

  const names =
    header === true ? first.cells.map((cell) => cell.trim()) : header || first.cells.map((_, at) => `column_${at + 1}`);
  const { maxColumns } = context.settings;
  if (names.length > maxColumns) {
    const problem = `${file.url} has ${names.length} columns, and the limit is ${maxColumns}.`;
    throw new PipelineError('LIMIT_EXCEEDED', `${problem} Check its delimiter, or raise maxColumns.`);
  }
  refuseGuesses(file, table, options);
  warnAbout(file, table, context);
  const linesAbove = header === true ? first.lastLine : first.line - 1;
  const rows = table.records.slice(header === true ? 1 : 0).filter(({ hasStrayQuote }) => !hasStrayQuote);
  const isPlain =
    first.line === first.lastLine &&
    !first.hasStrayQuote &&
    isPlainDialect(table.dialect) &&
    new TextDecoder(options.encoding).encoding === 'utf-8';
  return {
    ...table.dialect,
    names,
    linesAbove,
    newline: isPlain ? newlineAbove(text, first.line, quote) : undefined,
    sample: rows.map((record) => fitToHeader(record, names)).filter((cells) => cells !== undefined),
  };
}

/** A head without a record is blank, or its first record has not ended. */
function checkNoOpenQuote(
  { url }: TextFile,
  { text, firstLine, isWholeFile }: Head,
  quote: string,
  context: ReadContext,
): void {
  if (!quote || !text.replaceAll(quote + quote, '').includes(quote)) return;
  const start = text.search(/[^\s,;|]/);
  const line = firstLine + (text.slice(0, start).match(LINE_BREAK)?.length ?? 0);
  if (text.length - start > context.settings.maxRowBytes) throw rowTooLong(url, line, context);
  if (isWholeFile) throw quoteLeftOpen(url, line);
}

/** DuckDB loses rows without a word when the lines that it skips hold a quote or end in different ways. */
function newlineAbove(text: string, firstRecordLine: number, quote: string): string | undefined {
  if (quote && text.slice(0, offsetAfterLines(text, firstRecordLine - 1)).includes(quote)) return undefined;
  const endings = new Set(text.slice(0, offsetAfterLines(text, firstRecordLine)).match(LINE_BREAK));
  return endings.size > 1 ? undefined : ([...endings][0] ?? '\n');
}

const excerpt = (text: string): string => JSON.stringify(text.length > 200 ? `${text.slice(0, 200)}…` : text);

/** A wrong guess here would cut values in two, or turn a row into column names. */
function refuseGuesses({ url }: TextFile, { records, doubt }: Table, options: CsvOptions): void {
  const [first, ...rows] = records;
  if (!first) return;
  const refuse = (problem: string): PipelineError =>
    new PipelineError('FILE_UNREADABLE', `${url}, line ${first.line}: ${excerpt(first.text)} ${problem}`);
  if (doubt === 'delimiter')
    throw refuse('and the rows below it can be split at more than one separator. Give readCsv() a delimiter.');
  const cellsBelow = rows.map(({ cells }) => cells);
  if (options.header === undefined && looksLikeData(first.cells, cellsBelow))
    throw refuse(`looks like data, and not like a header. ${missingHeaderAdvice('readCsv()')}`);
}

// These name no file where many may share the cause, so that they are counted and not listed.
function warnAbout(
  { url }: TextFile,
  { titles, records, dialect, doubt }: Table,
  { report: { warn } }: ReadContext,
): void {
  const first = excerpt(records[0]!.text);
  if (titles.length > 0) {
    const quoted = titles.map((title) => excerpt(title.text)).join(', ');
    warn(`Skipped above the header of ${url}: ${quoted}. Give readCsv() skipLines to say where the header is.`);
  }
  if (doubt === 'titles')
    warn(
      `A CSV file that starts with ${first} was read as one column. If that line is a title, give readCsv() skipLines.`,
    );
  if (dialect.isSpaced)
    warn(
      `A CSV file that starts with ${first} has a space after every separator. Spaces that start an unquoted cell were dropped.`,
    );
}
