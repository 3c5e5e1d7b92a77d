// Reads a CSV file in JavaScript, to find its subtotals and rows of units, and to leave them out.
import type { ReadContext } from '@millrace/core';
import { reviewInnerRows, skipsInnerRows, type SkippedRows } from '../inner-rows.js';
import type { NumberedRow } from '../subtotals.js';
import type { CsvFile } from './inspect.js';
import { createHeaderRepeats, type CsvLayout } from './layout.js';
import { fitToHeader, splitLine } from './records.js';
import { quotedCellPattern, readSegments, type CsvSegment } from './segments.js';
import { countLineBreaks, excerpt, LINE_BREAK } from './text.js';

const REVIEW_SEGMENT_LENGTH = 1 << 18;

/** Splits a segment many times faster than the parser does. Bad rows are left for the parser to report. */
function splitRows({ text, firstLine }: CsvSegment, layout: CsvLayout): NumberedRow[] {
  const { quote, delimiter } = layout;
  const pattern = new RegExp(`(${LINE_BREAK.source}|$)${quote ? `|${quotedCellPattern(layout)}` : ''}`, 'g');
  const rows: NumberedRow[] = [];
  let start = 0;
  let number = firstLine;
  let lastNumber = firstLine;
  for (const { 0: found, 1: lineEnd, index } of text.matchAll(pattern)) {
    if (lineEnd === undefined) {
      lastNumber += countLineBreaks(found);
      continue;
    }
    const line = text.slice(start, index);
    const cells = fitToHeader({ cells: splitLine(line, layout) ?? line.split(delimiter) }, layout);
    if (cells?.some((cell) => cell !== '')) rows.push({ number, lastNumber, cells });
    start = index + found.length;
    number = ++lastNumber;
  }
  return rows;
}

/** Throws at a subtotal or a row of units, unless the options say to skip it. */
export function reviewFile(file: CsvFile, encoding: string | undefined, context: ReadContext): Promise<SkippedRows> {
  const { url, layout } = file;
  // Where totals are skipped, the last row is one among them.
  const reviewed = layout.totalRows === 'skip' ? withLastRowAsData(file) : file;
  const silent = { ...context, report: { ...context.report, warn: (): void => {} } };
  const repeats = createHeaderRepeats(layout);
  async function* readRows(): AsyncGenerator<NumberedRow[]> {
    for await (const segment of readSegments(reviewed, encoding, REVIEW_SEGMENT_LENGTH, silent))
      yield splitRows(segment, layout).filter(({ cells }) => !repeats.find(cells));
  }
  const describe = ({ number, cells }: NumberedRow): string =>
    `${url}, line ${number}: ${excerpt(cells.join(layout.delimiter))}`;
  const { warn } = context.report;
  return reviewInnerRows({ reader: 'readCsv()', names: layout.names, readRows, describe, warn }, layout);
}

const withLastRowAsData = (file: CsvFile): CsvFile => ({ ...file, layout: { ...file.layout, lastRow: 'data' } });

/** As `readSegments`, with blank lines in place of the rows that are skipped, so that the others keep their numbers. */
export async function* readDataSegments(
  file: CsvFile,
  encoding: string | undefined,
  length: number,
  context: ReadContext,
): AsyncGenerator<CsvSegment> {
  if (!skipsInnerRows(file.layout)) return yield* readSegments(file, encoding, length, context);
  const { numbers, includesLast } = await reviewFile(file, encoding, context);
  const hasSkippedLast = includesLast && file.layout.totalRows === 'skip';
  let next = 0;
  for await (const segment of readSegments(
    hasSkippedLast ? withLastRowAsData(file) : file,
    encoding,
    length,
    context,
  )) {
    let line = segment.firstLine;
    const text = segment.text.replace(/([^\r\n]*)(\r\n|\n|\r|$)/g, (whole, _text, lineEnd: string) => {
      if (whole === '' || line++ !== numbers[next]) return whole;
      next++;
      // A lone LF after a CR would join it as one line break.
      return lineEnd && segment.newline;
    });
    yield { ...segment, text };
  }
}
