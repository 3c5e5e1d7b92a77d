// Cuts a file into runs of whole rows, so that no file need fit in memory or on disk.
import { collectBeforeCopying } from '@millrace/columnar';
import type { ReadContext } from '@millrace/core';
import { rowTooLongError } from './errors.js';
import { escapeRegExp } from './escape-regexp.js';
import { dropFooter, findLastLines, TAIL_LENGTH } from './footer.js';
import type { CsvFile } from './inspect.js';
import type { CsvDialect } from './records.js';
import { countLineBreaks, createLineDropper, LINE_BREAK, readFileText } from './text.js';

/** Whole rows from below a file's header. */
export interface CsvSegment {
  readonly text: string;
  readonly firstLine: number;
  /** The characters in its first row, with the line ending. */
  readonly firstRowLength: number;
  /** The line ending of its first row. */
  readonly newline: string;
}

const MAX_FOOTER_LENGTH = 1 << 18;
const SEARCH_GROWTH = 1.5;
const MAX_TAIL_LENGTH = 6 * MAX_FOOTER_LENGTH;

/** Matches a quoted cell with any line breaks in it. As for the parser, only a quote that starts a cell opens one. */
export function quotedCellPattern({ delimiter, quote, isSpaced }: CsvDialect): string {
  const mark = escapeRegExp(quote);
  const spaces = isSpaced ? String.raw`[^\S\r\n]*` : '';
  const cellStart = String.raw`(?:^|[\r\n]|${escapeRegExp(delimiter)})${spaces}`;
  // The quote is matched before looking behind it, so that the search can skip from quote to quote.
  const opening = `${mark}(?<=${cellStart}${mark})`;
  return `${opening}[^${mark}]*(?:${mark}${mark}[^${mark}]*)*(?:${mark}|$)`;
}

/** Finds the end of the first row, and of the last that ends within `maxLength`. A longer first row is both. */
function findRowEnds(text: string, maxLength: number, pattern: RegExp): { first: number; last: number } | undefined {
  let first = 0;
  let last = 0;
  pattern.lastIndex = 0;
  while (pattern.test(text)) {
    const end = pattern.lastIndex;
    // At the very end, a quote may still be open, and a CR may be half of a CRLF.
    if (end === text.length || (first > 0 && end > maxLength)) break;
    if (text[end - 1] !== '\n' && text[end - 1] !== '\r') continue;
    first ||= end;
    last = end;
  }
  return first > 0 ? { first, last } : undefined;
}

const newlineBefore = (text: string, end: number): string =>
  /\r?\n$|\r$/.exec(text.slice(Math.max(0, end - 2), end))?.[0] ?? '\n';

/**
 * Yields segments of at most `length` characters, or of one longer row. The cuts depend on the text alone, and not on
 * the chunks in which it arrives.
 */
export async function* readSegments(
  file: CsvFile,
  encoding: string | undefined,
  length: number,
  context: ReadContext,
): AsyncGenerator<CsvSegment> {
  const { layout } = file;
  const { maxRowBytes, memoryLimit } = context.settings;
  // Quoted cells are matched too, so that the line breaks inside them are passed over.
  const pattern = new RegExp(layout.quote ? `${LINE_BREAK.source}|${quotedCellPattern(layout)}` : LINE_BREAK, 'g');
  const dropHeader = createLineDropper(layout.linesAbove);
  let held = '';
  // The last lines so far, which stay out of `held` until it is known whether they are the file's footer.
  let tail = '';
  const tailLines = (layout.skipFooter ?? 0) + 2;
  let firstLine = layout.linesAbove + 1;
  function* cut(): Generator<CsvSegment> {
    while (held.length > length + 1) {
      const ends = findRowEnds(held, length, pattern);
      if (!ends) return;
      const text = held.slice(0, ends.last);
      held = held.slice(ends.last);
      yield { text, firstLine, firstRowLength: ends.first, newline: newlineBefore(text, ends.first) };
      firstLine += countLineBreaks(text);
    }
  }
  // A long row is searched again only once it has grown by a half, or passed the limit.
  let searchAfter = length + 1;
  for await (const chunk of readFileText(file, encoding, context.signal)) {
    tail += dropHeader(chunk);
    // A slice keeps its whole string in memory, so a long tail is passed on in few steps.
    if (tail.length > MAX_FOOTER_LENGTH && tail.length < MAX_TAIL_LENGTH) continue;
    // A footer is short, so a long row is not held back.
    const isInLongRow = tail.length > MAX_FOOTER_LENGTH && !tail.includes('\n') && !tail.includes('\r');
    const wantedStart = isInLongRow ? 0 : Math.min(findLastLines(tail, tailLines, layout), tail.length - TAIL_LENGTH);
    const tailStart = Math.max(0, wantedStart, tail.length - MAX_FOOTER_LENGTH);
    held += tail.slice(0, tailStart);
    tail = tail.slice(tailStart);
    if (held.length <= searchAfter) continue;
    await collectBeforeCopying(held.length, memoryLimit);
    yield* cut();
    if (held.length > Math.max(length, maxRowBytes) + 2) throw rowTooLongError(file.url, firstLine, context);
    searchAfter = held.length > length + 1 ? Math.min(SEARCH_GROWTH * held.length, maxRowBytes + 2) : length + 1;
  }
  held += await dropFooter(file, tail, encoding, context);
  yield* cut();
  if (held === '') return;
  const firstRowEnd = findRowEnds(held, 0, pattern)?.first ?? held.length;
  yield { text: held, firstLine, firstRowLength: firstRowEnd, newline: newlineBefore(held, firstRowEnd) };
}
