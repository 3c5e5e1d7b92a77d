import { PipelineError, type ReadContext } from '@millrace/core';
import type { InnerRowOptions } from '../inner-rows.js';
import { isValue, lackingNamesAdvice, lacksNames, looksLikeData, missingHeaderAdvice } from '../missing-header.js';
import { HeaderRepeats, repeatedHeaderError } from '../repeated-header.js';
import { countFurtherHeaderRows, isUnit, secondHeaderError } from '../second-header.js';
import { hasTotalLabel } from '../subtotal-labels.js';
import { isLabelledTotal } from '../totals.js';
import { encodingError, openQuoteError, rowTooLongError } from './errors.js';
import { findLastLines } from './footer.js';
import { getQuote, type CsvOptions } from './options.js';
import { canDuckDBSplit, fitToHeader, isMarkdownFence, type CsvDialect, type CsvRecord } from './records.js';
import { sniff, type FileHead, type SniffedTable } from './sniff.js';
import { countLineBreaks, excerpt, LINE_BREAK, offsetAfterLines, readFileText, type TextFile } from './text.js';

/** How a file is laid out. Files with the same layout share one such object. */
export interface CsvLayout extends CsvDialect, InnerRowOptions, Pick<CsvOptions, 'repeatedHeader' | 'shortRows'> {
  /** The header's cells, trimmed. They may be empty or repeat. */
  readonly names: readonly string[];
  /** Whether the names are from the file, and not from the options. */
  readonly hasHeader: boolean;
  /** Whether lines above the header were skipped. */
  readonly hasTitles: boolean;
  /** The header's rows below the names, such as units. */
  readonly furtherHeaderRows: readonly (readonly string[])[];
  /** The number of lines above the first row, including the header's. */
  readonly linesAbove: number;
  /** The line ending. It is undefined unless DuckDB can read this dialect and find the first row by itself. */
  readonly newline: string | undefined;
  /** Some rows of the first file that had this layout. */
  readonly sample: readonly (readonly string[])[];
}

export const createHeaderRepeats = ({
  names,
  hasHeader,
  repeatedHeader,
  furtherHeaderRows,
  hasTitles,
}: CsvLayout): HeaderRepeats =>
  new HeaderRepeats(names, hasHeader ? repeatedHeader : 'data', furtherHeaderRows, hasTitles);

/** Sniffing starts once there are this many characters and lines. */
const HEAD_LENGTH = 1 << 14;
const HEAD_LINES = 40;
/** With this many characters, it no longer waits for that many lines. */
const LONG_HEAD_LENGTH = 1 << 20;
/** A first line such as `sep=;`, by which Excel is told the delimiter. */
const SEPARATOR_LINE = /^"?sep=([^\r\n"])"?[,;\t]*(?:[\r\n]|$)/i;

/** Reads as little of a file as shows its layout. Gives undefined for a file with no cells. */
export async function readLayout(
  file: TextFile,
  given: CsvOptions,
  context: ReadContext,
): Promise<CsvLayout | undefined> {
  const options = { ...given };
  const useMark = (encoding: string): string => (options.encoding = encoding);
  const { skipLines = 0, skipFooter = 0 } = options;
  let text = '';
  let lines = 0;
  let lineLength = 0;
  let wantedLength = HEAD_LENGTH;
  for await (const chunk of readFileText(file, options.encoding, context.signal, useMark)) {
    text += chunk;
    const chunkLines = chunk.split(LINE_BREAK);
    lines += chunkLines.length - 1;
    if (chunkLines.length > 1) lineLength = 0;
    lineLength += chunkLines.at(-1)?.length ?? 0;
    if (lineLength > context.settings.maxRowBytes) throw rowTooLongError(file.url, lines + 1, context);
    const wantedLines = skipLines + skipFooter + (text.length < LONG_HEAD_LENGTH ? HEAD_LINES : 0);
    if (text.length < wantedLength || lines <= wantedLines) continue;
    const layout = detectLayout(file, text, false, options, context);
    if (layout) return layout;
    wantedLength = text.length * 4;
  }
  return detectLayout(file, text, true, options, context);
}

function getColumnNames({ cells }: CsvRecord, header: boolean | readonly string[]): readonly string[] {
  if (header === true) return cells.map((cell) => cell.trim());
  if (header === false) return cells.map((_, index) => `column_${index + 1}`);
  return header;
}

/** Gives undefined if the text holds no whole record. */
function detectLayout(
  file: TextFile,
  text: string,
  isWholeFile: boolean,
  options: CsvOptions,
  context: ReadContext,
): CsvLayout | undefined {
  const {
    header = true,
    headerRows = 1,
    skipFooter,
    lastRow,
    repeatedHeader,
    shortRows,
    totalRows,
    unitRows,
  } = options;
  const quote = getQuote(options);
  const statedDelimiter = SEPARATOR_LINE.exec(text)?.[1];
  const skipped = Math.max(options.skipLines ?? 0, statedDelimiter ? 1 : 0);
  // The text may reach the footer even if the file is not known to have ended.
  const end = findLastLines(text, skipFooter ?? 0, { delimiter: options.delimiter ?? ',;|', quote });
  const head = { text: text.slice(offsetAfterLines(text, skipped), end), firstLine: skipped + 1, isWholeFile };
  const mayHaveTitles = header === true && options.skipLines === undefined;
  const table = sniff(head, { delimiter: options.delimiter ?? statedDelimiter, quote, mayHaveTitles });
  const [first] = table.records;
  if (!first) {
    checkNoOpenQuote(file, head, quote, context);
    return undefined;
  }
  if (header === true && first.text.includes('\0')) throw encodingError(file.url, options.encoding);
  if (Buffer.byteLength(first.text) > context.settings.maxRowBytes)
    throw rowTooLongError(file.url, first.line, context);

  const names = getColumnNames(first, header);
  const { maxColumns } = context.settings;
  if (names.length > maxColumns) {
    const problem = `${file.url} has ${names.length} columns, and the limit is ${maxColumns}.`;
    throw new PipelineError('LIMIT_EXCEEDED', `${problem} Check its delimiter, or raise maxColumns.`);
  }
  refuseGuesses(file, table, options);
  warnAboutGuesses(file, table, first, context);
  const headerRecords = table.records.slice(0, header === true ? headerRows : 0);
  const furtherHeaderRows = headerRecords.slice(1).map(({ cells }) => cells);
  const linesAbove = headerRecords.at(-1)?.lastLine ?? first.line - 1;
  const hasTitles = table.titles.length > 0 || Boolean(options.skipLines);
  const repeats = new HeaderRepeats(names, header === true ? repeatedHeader : 'data', furtherHeaderRows, hasTitles);
  const below = table.records
    .slice(headerRecords.length)
    .filter(({ hasStrayQuote, cells }) => !hasStrayQuote && !isLabelledTotal(cells));
  const rows = below.filter((record) => !isRepeatedHeader(file, record, repeats));
  const fittingRows = rows.filter((record) => fitToHeader(record, { names, shortRows: 'pad' }));
  if (header === true && options.headerRows === undefined) refuseSecondHeader(file, names, fittingRows);
  if (options.header === undefined && options.headerRows === undefined) refuseLackingNames(file, first, fittingRows);
  const { line: lastHeaderLine } = headerRecords.at(-1) ?? first;
  const suitsDuckDB =
    [first, ...headerRecords].every(({ line, lastLine, hasStrayQuote }) => line === lastLine && !hasStrayQuote) &&
    canDuckDBSplit(table.dialect) &&
    new TextDecoder(options.encoding).encoding === 'utf-8';
  return {
    ...table.dialect,
    skipFooter,
    lastRow,
    totalRows,
    unitRows,
    headerRows: options.headerRows,
    repeatedHeader,
    shortRows,
    names,
    hasHeader: header === true,
    hasTitles,
    furtherHeaderRows,
    linesAbove,
    newline: suitsDuckDB ? findSafeNewline(text, lastHeaderLine, quote) : undefined,
    sample: rows
      .filter(({ cells }) => !mayBeSkipped(cells, options))
      .map((record) => fitToHeader(record, { names, shortRows }))
      .filter((cells) => cells !== undefined),
  };
}

/** A row that may yet be skipped must not rule out a type for its columns. */
function mayBeSkipped(cells: readonly string[], { totalRows, unitRows }: CsvOptions): boolean {
  if (totalRows === 'skip' && hasTotalLabel(cells)) return true;
  return unitRows === 'skip' && !cells.some(isValue) && cells.some((cell) => isUnit(cell.trim()));
}

/** A head without a record is either blank, or has a first record that has not ended. This throws if it never will. */
function checkNoOpenQuote(
  { url }: TextFile,
  { text, firstLine, isWholeFile }: FileHead,
  quote: string,
  context: ReadContext,
): void {
  if (!quote || !text.replaceAll(quote + quote, '').includes(quote)) return;
  const start = text.search(/[^\s,;|]/);
  const line = firstLine + countLineBreaks(text.slice(0, start));
  if (text.length - start > context.settings.maxRowBytes) throw rowTooLongError(url, line, context);
  if (isWholeFile) throw openQuoteError(url, line);
}

/**
 * Gives the line ending, if DuckDB can safely skip the lines above the rows. It silently loses rows when the lines that
 * it skips hold a quote or end in different ways.
 */
function findSafeNewline(text: string, firstRecordLine: number, quote: string): string | undefined {
  const takeLines = (count: number): string => text.slice(0, offsetAfterLines(text, count));
  if (quote && takeLines(firstRecordLine - 1).includes(quote)) return undefined;
  const [ending = '\n', ...otherEndings] = new Set(takeLines(firstRecordLine).match(LINE_BREAK));
  return otherEndings.length === 0 ? ending : undefined;
}

/** A wrong guess here would cut values in two, or turn a row into column names. */
function refuseGuesses({ url }: TextFile, { records, doubt }: SniffedTable, options: CsvOptions): void {
  const [first, ...rows] = records;
  if (!first) return;
  const refuse = (problem: string): PipelineError =>
    new PipelineError('FILE_UNREADABLE', `${url}, line ${first.line}: ${excerpt(first.text)} ${problem}`);
  if (options.header === undefined && isMarkdownFence(first))
    throw refuse('is not a header. Remove the Markdown fence around the data.');
  if (doubt === 'delimiter')
    throw refuse('and the rows below it can be split at more than one separator. Give readCsv() a delimiter.');
  if (doubt === 'titles')
    throw refuse(
      'may be the header of one column, or a title above several. ' +
        'Give readCsv() skipLines: the number of lines above the header.',
    );
  if (doubt === 'columnTitle')
    throw refuse(
      'may be the header, or a title above it. Give readCsv() skipLines: the number of lines above the header.',
    );
  if (doubt === 'preamble')
    throw refuse(
      'may be the header, or start a preamble above the header that follows a blank line. ' +
        'Give readCsv() skipLines: the number of lines above the header.',
    );
  const cellsBelow = rows.map(({ cells }) => cells);
  if (options.header === undefined && looksLikeData(first.cells, cellsBelow))
    throw refuse(`looks like data, and not like a header. ${missingHeaderAdvice('readCsv()')}`);
}

/** Throws at a row that could be the header or data. */
export function isRepeatedHeader({ url }: TextFile, { cells, line, text }: CsvRecord, repeats: HeaderRepeats): boolean {
  const repeat = repeats.find(cells);
  if (!repeat || repeat === 'header') return repeat === 'header';
  throw repeatedHeaderError(repeat, `${url}, line ${line}`, excerpt(text), 'readCsv()');
}

function refuseSecondHeader({ url }: TextFile, names: readonly string[], rows: readonly CsvRecord[]): void {
  const count = countFurtherHeaderRows(
    names,
    rows.map(({ cells }) => cells),
  );
  const [second] = rows;
  if (!second || count === 0) return;
  const place = `${url}, line ${second.line}`;
  throw secondHeaderError({ place, row: excerpt(second.text), reader: 'readCsv()', skipOption: 'skipLines' }, 1, count);
}

function refuseLackingNames({ url }: TextFile, header: CsvRecord, rows: readonly CsvRecord[]): void {
  const cellsBelow = rows.map(({ cells }) => cells);
  if (!lacksNames(header.cells, cellsBelow)) return;
  const subject = `${url}, line ${header.line}: ${excerpt(header.text)}`;
  throw new PipelineError('FILE_UNREADABLE', `${subject} ${lackingNamesAdvice('readCsv()', 'skipLines')}`);
}

/** Where many files may share the cause, a warning names none, so that it is counted instead of repeated. */
function warnAboutGuesses(
  { url }: TextFile,
  { titles, dialect }: SniffedTable,
  first: CsvRecord,
  context: ReadContext,
): void {
  const { warn } = context.report;
  if (titles.length > 0) {
    const quoted = titles.map((title) => excerpt(title.text)).join(', ');
    warn(`Skipped above the header of ${url}: ${quoted}. Give readCsv() skipLines to say where the header is.`);
  }
  const subject = `A CSV file that starts with ${excerpt(first.text)}`;
  if (dialect.isSpaced)
    warn(`${subject} has a space after every separator. Spaces that start an unquoted cell were dropped.`);
}
