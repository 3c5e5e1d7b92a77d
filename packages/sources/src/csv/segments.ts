// Cuts a file into runs of whole rows, so that no file need fit in memory or on disk.
import type { ReadContext } from '@millrace/core';
import { rowTooLong } from './layout.js';
import type { CsvFile } from './pieces.js';
import type { Dialect } from './records.js';
import { LINE_BREAK, lineDropper, textOf } from './text.js';

/** Whole rows from below a file's header. */
export interface Segment {
  readonly text: string;
  readonly firstLine: number;
  /** What ends its first row. */
  readonly newline: string;
}

const escaped = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');

/** A quoted cell with the line breaks inside it. As for the parser, only a quote that starts a cell opens one. */
export function quotedCellPattern({ delimiter, quote, isSpaced }: Dialect): string {
  const mark = escaped(quote);
  const opening = String.raw`${mark}(?<=(?:^|[\r\n]|${escaped(delimiter)})${isSpaced ? String.raw`[^\S\r\n]*` : ''}${mark})`;
  return `${opening}[^${mark}]*(?:${mark}${mark}[^${mark}]*)*(?:${mark}|$)`;
}

/** Where the first row ends, and the last one that ends within `most` characters. A longer first row is both. */
function rowEnds(text: string, most: number, pattern: RegExp): { first: number; last: number } | undefined {
  let [first, last] = [0, 0];
  for (pattern.lastIndex = 0; pattern.test(text);) {
    const end = pattern.lastIndex;
    // At the very end, a quote may still be open, and a CR may be half of a CRLF.
    if (end === text.length || (first > 0 && end > most)) break;
    if (text[end - 1] !== '\n' && text[end - 1] !== '\r') continue;
    first ||= end;
    last = end;
  }
  return first > 0 ? { first, last } : undefined;
}

const endingBefore = (text: string, end: number): string =>
  /\r?\n$|\r$/.exec(text.slice(Math.max(0, end - 2), end))?.[0] ?? '\n';

/** Segments of at most `length` characters, or of one longer row. They depend on the text alone, and not on how it arrives. */
export async function* segmentsOf(
  file: CsvFile,
  encoding: string | undefined,
  length: number,
  context: ReadContext,
): AsyncGenerator<Segment> {
  const { layout } = file;
  const { maxRowBytes } = context.settings;
  const pattern = new RegExp(layout.quote ? `${LINE_BREAK.source}|${quotedCellPattern(layout)}` : LINE_BREAK, 'g');
  const belowHeader = lineDropper(layout.linesAbove);
  let held = '';
  let firstLine = layout.linesAbove + 1;
  function* cut(): Generator<Segment> {
    for (let ends; held.length > length + 1 && (ends = rowEnds(held, length, pattern));) {
      const text = held.slice(0, ends.last);
      held = held.slice(ends.last);
      yield { text, firstLine, newline: endingBefore(text, ends.first) };
      firstLine += text.match(LINE_BREAK)!.length;
    }
  }
  // A long row is searched again only once it has doubled, or passed the limit.
  let wanted = length + 1;
  for await (const piece of textOf(file, encoding, context.signal)) {
    held += belowHeader(piece);
    if (held.length <= wanted) continue;
    yield* cut();
    if (held.length > Math.max(length, maxRowBytes) + 2) throw rowTooLong(file.url, firstLine, context);
    wanted = held.length > length + 1 ? Math.min(2 * held.length, maxRowBytes + 2) : length + 1;
  }
  yield* cut();
  if (held !== '')
    yield { text: held, firstLine, newline: endingBefore(held, rowEnds(held, 0, pattern)?.first ?? held.length) };
}
