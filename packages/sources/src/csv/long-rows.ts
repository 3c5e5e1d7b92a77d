// The parser and joined strings copy a row many times over, which a row of several MiB has no room for.
import type { CsvDialect, CsvRecord } from './records.js';
import type { CsvSegment } from './segments.js';
import { escapeRegExp } from './escape-regexp.js';
import { countLineBreaks } from './text.js';

/** Where the quoted cell that opens at `start` closes, or -1 if it never does. */
function findClosingQuote(text: string, start: number, quote: string): number {
  let at = text.indexOf(quote, start + 1);
  while (at >= 0 && text[at + 1] === quote) at = text.indexOf(quote, at + 2);
  return at;
}

/**
 * Splits a segment into records whose cells are slices of its text. Gives undefined if a quote is anywhere but around
 * a whole cell, since only the parser knows what to make of that.
 */
export function splitTidyRecords({ text, firstLine }: CsvSegment, dialect: CsvDialect): CsvRecord[] | undefined {
  const { delimiter, quote, isSpaced } = dialect;
  if (isSpaced) return undefined;
  const cellEnd = new RegExp(String.raw`${escapeRegExp(delimiter)}|\r\n|\n|\r|$`, 'g');
  const records: CsvRecord[] = [];
  let cells: string[] = [];
  let line = firstLine;
  let lastLine = firstLine;
  for (let at = 0, rowStart = 0; at < text.length || cells.length > 0;) {
    const isQuoted = quote !== '' && text[at] === quote;
    const closing = isQuoted ? findClosingQuote(text, at, quote) : at;
    if (closing < 0) return undefined;
    cellEnd.lastIndex = isQuoted ? closing + 1 : at;
    const { index: end, 0: separator } = cellEnd.exec(text)!;
    const cell = isQuoted ? text.slice(at + 1, closing) : text.slice(at, end);
    if (isQuoted ? end !== closing + 1 : quote !== '' && cell.includes(quote)) return undefined;
    cells.push(isQuoted ? cell.replaceAll(quote + quote, quote) : cell);
    if (isQuoted) lastLine += countLineBreaks(cell);
    at = end + separator.length;
    if (separator === delimiter) continue;
    records.push({ cells, line, lastLine, text: text.slice(rowStart, end), hasStrayQuote: false });
    cells = [];
    rowStart = at;
    line = ++lastLine;
  }
  return records;
}

export const countBytes = (pieces: readonly string[]): number =>
  pieces.reduce((sum, piece) => sum + Buffer.byteLength(piece), 0);

/** Writes texts one after another as UTF-8, without joining them first. */
export function encodePieces(pieces: readonly string[]): Buffer {
  const bytes = Buffer.allocUnsafe(countBytes(pieces));
  let offset = 0;
  for (const piece of pieces) offset += bytes.write(piece, offset);
  return bytes;
}
