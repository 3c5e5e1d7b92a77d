// Rewrites rows that DuckDB cannot read as they are, with commas, one line ending and no bad rows.
import { collectBeforeCopying } from '@millrace/columnar';
import type { ReadContext } from '@millrace/core';
import { setImmediate } from 'node:timers/promises';
import { skippedRepeatsWarning, type HeaderRepeats } from '../repeated-header.js';
import { openQuoteError, rowTooLongError } from './errors.js';
import type { CsvFile } from './inspect.js';
import { LineMap, type RowLines } from './line-map.js';
import { countBytes, encodePieces, splitTidyRecords } from './long-rows.js';
import { fitToHeader, isBlank, isMarkdownFence, RecordReader, sliceText, type CsvRecord } from './records.js';
import type { CsvSegment } from './segments.js';
import { offsetAfterLines } from './text.js';
import { createHeaderRepeats, isRepeatedHeader, type CsvLayout } from './layout.js';

export interface CleanCopy {
  readonly bytes: Buffer;
  readonly longestLineBytes: number;
  readonly lines: RowLines;
}

/**
 * Every temporary file starts with this line, which DuckDB skips. Without it, DuckDB could take a line break in the
 * first cell for the file's line ending.
 */
export const LEAD_LINE = 'rows';

const SLICE_LENGTH = 1 << 16;

const needsQuotes = (cell: string): boolean => /[",\r\n]|^\s/.test(cell) || /\s/.test(cell.slice(-1));

const quoteIfNeeded = (cell: string): string => (needsQuotes(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);

/** The pieces of a line, in which a long cell stands by itself. */
function toLinePieces(cells: readonly string[]): string[] {
  return cells.flatMap((cell, index) => {
    const separator = index === cells.length - 1 ? '\n' : ',';
    return needsQuotes(cell) ? ['"', cell.replaceAll('"', '""'), `"${separator}`] : [cell, separator];
  });
}

/** Copies a segment that starts with a long row. Gives undefined if it takes the parser. */
function copyLongRows(file: CsvFile, segment: CsvSegment, context: ReadContext): CleanCopy | undefined {
  const records = segment.firstRowLength > SLICE_LENGTH ? splitTidyRecords(segment, file.layout) : undefined;
  if (!records) return undefined;
  const repeats = createHeaderRepeats(file.layout);
  const lines = new LineMap();
  const rows: string[][] = [];
  let longestLineBytes = 0;
  for (const record of records) {
    const cells = checkRecord(file, record, repeats, context);
    if (!cells) continue;
    const pieces = toLinePieces(cells);
    rows.push(pieces);
    lines.add(record.line);
    longestLineBytes = Math.max(longestLineBytes, countBytes(pieces));
  }
  return { bytes: encodePieces([`${LEAD_LINE}\n`, ...rows.flat()]), longestLineBytes, lines };
}

export async function makeCleanCopy(file: CsvFile, segment: CsvSegment, context: ReadContext): Promise<CleanCopy> {
  await collectBeforeCopying(segment.text.length, context.settings.memoryLimit);
  return copyLongRows(file, segment, context) ?? copyByParser(file, segment, context);
}

async function copyByParser(file: CsvFile, segment: CsvSegment, context: ReadContext): Promise<CleanCopy> {
  const reader = new RecordReader(file.layout, segment.firstLine, file.layout.names.length);
  const repeats = createHeaderRepeats(file.layout);
  const lines = new LineMap();
  const chunks = [Buffer.from(`${LEAD_LINE}\n`)];
  let longestLineBytes = 0;
  const toLine = (record: CsvRecord): string => {
    const cells = checkRecord(file, record, repeats, context);
    if (!cells) return '';
    const line = `${cells.map(quoteIfNeeded).join(',')}\n`;
    lines.add(record.line);
    // A character takes at most three bytes, so most lines need no measuring.
    if (line.length * 3 > longestLineBytes) longestLineBytes = Math.max(longestLineBytes, Buffer.byteLength(line));
    return line;
  };
  const add = (records: readonly CsvRecord[]): number => chunks.push(Buffer.from(records.map(toLine).join('')));
  for (const slice of sliceText(segment.text, SLICE_LENGTH)) {
    add(reader.read(slice));
    await setImmediate();
    context.signal.throwIfAborted();
  }
  const { records, isQuoteOpen } = reader.end();
  add(records);
  if (!isQuoteOpen) return { bytes: Buffer.concat(chunks), longestLineBytes, lines };
  const unfinished = segment.text.slice(offsetAfterLines(segment.text, reader.line - segment.firstLine));
  throw Buffer.byteLength(unfinished) > context.settings.maxRowBytes
    ? rowTooLongError(file.url, reader.line, context)
    : openQuoteError(file.url, reader.line);
}

function explainBadRecord(record: CsvRecord, { names, delimiter }: CsvLayout): string {
  if (record.hasStrayQuote) {
    const advice = 'Double each quote inside a cell, or give readCsv() quote: false.';
    return `A quoted cell has text after its closing quote. ${advice}`;
  }
  if (isMarkdownFence(record)) return 'This line is not a row. Remove the Markdown fence around the data.';
  const found = record.cells.length === 1 ? '1 cell' : `${record.cells.length} cells`;
  const forShortRows =
    record.cells.length < names.length ? " If rows omit their last cells, give shortRows: 'pad'." : '';
  return (
    `The row has ${found} when split at ${JSON.stringify(delimiter)}, but the header has ${names.length}. ` +
    'Mend the row, or give readCsv() the right delimiter or skipLines. ' +
    `If it is a note below the rows, give skipFooter.${forShortRows}`
  );
}

/** Gives a record's cells. Gives undefined for a blank row, and for a repeated header or a bad row, which it reports. */
function checkRecord(
  file: CsvFile,
  record: CsvRecord,
  repeats: HeaderRepeats,
  context: ReadContext,
): string[] | undefined {
  const { url, layout } = file;
  const { maxRowBytes } = context.settings;
  if (record.text.length * 3 > maxRowBytes && Buffer.byteLength(record.text) > maxRowBytes)
    throw rowTooLongError(url, record.line, context);
  if (isBlank(record, layout.names.length)) return undefined;
  const cells = record.hasStrayQuote ? undefined : fitToHeader(record, layout);
  if (cells && isRepeatedHeader(file, record, repeats)) {
    if (!layout.repeatedHeader) context.report.warn(skippedRepeatsWarning(url, 'readCsv()'));
    return undefined;
  }
  if (cells) return cells;
  const reason = explainBadRecord(record, layout);
  context.report.badRow({ position: `${url}, line ${record.line}`, reason, row: record.text });
  return undefined;
}
