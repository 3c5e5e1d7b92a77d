// Finds the lines at the end of a file that are not rows: those that `skipFooter` counts, and a total.
import type { ReadContext } from '@millrace/core';
import { ColumnSums, type Cells } from '../column-sums.js';
import { repeatsNames } from '../repeated-header.js';
import {
  isLabelledTotal,
  judgeLastRow,
  judgesLastRow,
  mayBeFooter,
  settleLastRow,
  type LastRowKind,
} from '../totals.js';
import type { CsvFile } from './inspect.js';
import type { CsvLayout } from './layout.js';
import { fitToHeader, RecordReader, splitLine, type CsvDialect, type CsvRecord } from './records.js';
import { createLineDropper, excerpt, readFileText } from './text.js';

/** The end of a file that is searched for a total, beside the lines of `skipFooter`. */
export const TAIL_LENGTH = 1 << 13;

const isLineEnd = (character: string | undefined): boolean => character === '\n' || character === '\r';

/** Where the last line ends that has more than delimiters, quotes and spaces. */
function findEndOfContent(text: string, { delimiter, quote }: Pick<CsvDialect, 'delimiter' | 'quote'>): number {
  const filler = ` \t\r\n${delimiter}${quote}`;
  let end = text.length;
  while (end > 0 && filler.includes(text.charAt(end - 1))) end--;
  while (end > 0 && end < text.length && !isLineEnd(text[end])) end++;
  return end;
}

/** Where the last `count` lines start. Blank lines after them do not count. */
export function findLastLines(text: string, count: number, dialect: Pick<CsvDialect, 'delimiter' | 'quote'>): number {
  if (count === 0) return text.length;
  let at = findEndOfContent(text, dialect);
  for (let line = 0; line < count && at > 0; line++) {
    if (line > 0) at -= text.startsWith('\r\n', at - 2) ? 2 : 1;
    while (at > 0 && !isLineEnd(text[at - 1])) at--;
  }
  return at;
}

/** A file's last lines, of which the first may be cut short unless they are all that it has. */
interface Tail {
  readonly text: string;
  readonly isWholeFile: boolean;
}

function findLastLine(text: string, layout: CsvLayout): string {
  return text.slice(findLastLines(text, 1, layout), findEndOfContent(text, layout));
}

/** Yields the rows above the last, from the bottom up to the header. */
function* readRowsUpwards({ text, isWholeFile }: Tail, layout: CsvLayout): Generator<Cells> {
  let rest = text.slice(0, findLastLines(text, 1, layout));
  while (rest !== '') {
    const cells = splitLine(findLastLine(rest, layout), layout);
    rest = rest.slice(0, findLastLines(rest, 1, layout));
    if (rest === '' && !isWholeFile) return;
    if (!cells) continue;
    if (layout.hasHeader && repeatsNames(cells, layout.names)) return;
    yield cells;
  }
}

/** Gives the last row if it may be a total or a note. */
function findSuspectRow(tail: Tail, layout: CsvLayout): { text: string; cells: Cells } | undefined {
  const text = findLastLine(tail.text, layout);
  const cells = splitLine(text, layout);
  if (!cells) return undefined;
  // Any other row of the wrong width is a bad row.
  if (!fitToHeader({ cells }, layout) && !isLabelledTotal(cells)) return undefined;
  const nearby = { rows: readRowsUpwards(tail, layout), areAll: tail.isWholeFile };
  return mayBeFooter(cells, layout.names.length, nearby) ? { text, cells } : undefined;
}

/** Whether a file that ends with `bytes` must be read by `readSegments`, which leaves out its footer. */
export function mayHaveFooter(bytes: Buffer, layout: CsvLayout): boolean {
  if ((layout.skipFooter ?? 0) > 0) return true;
  const tail = { text: bytes.subarray(-TAIL_LENGTH).toString(), isWholeFile: bytes.length < TAIL_LENGTH };
  return judgesLastRow(layout) && findSuspectRow(tail, layout) !== undefined;
}

/** Reads the file again, to judge the last row that reads `last.text` by those above it. */
async function judgeByAllRows(
  file: CsvFile,
  last: { text: string; cells: Cells },
  encoding: string | undefined,
  signal: AbortSignal,
): Promise<LastRowKind> {
  const { layout } = file;
  const width = layout.names.length;
  const reader = new RecordReader(layout, 1, width);
  const dropHeader = createLineDropper(layout.linesAbove);
  const sums = new ColumnSums();
  let kind: LastRowKind = 'data';
  function add(records: readonly CsvRecord[]): void {
    for (const { cells, text } of records) {
      if (text === last.text) kind = judgeLastRow(last.cells, width, sums);
      if (!layout.hasHeader || !repeatsNames(cells, layout.names)) sums.add(cells);
    }
  }
  for await (const chunk of readFileText(file, encoding, signal)) add(reader.read(dropHeader(chunk)));
  add(reader.end().records);
  return kind;
}

/** Gives the end of a file's text without its footer. `tail` has at least `TAIL_LENGTH` characters, if the file has. */
export async function dropFooter(
  file: CsvFile,
  tail: string,
  encoding: string | undefined,
  { signal, report }: ReadContext,
): Promise<string> {
  const { layout, url } = file;
  const text = tail.slice(0, findLastLines(tail, layout.skipFooter ?? 0, layout));
  const last = judgesLastRow(layout) && findSuspectRow({ text, isWholeFile: tail.length < TAIL_LENGTH }, layout);
  if (!last) return text;
  const kind = await judgeByAllRows(file, last, encoding, signal);
  const subject = { place: url, row: excerpt(last.text), reader: 'readCsv()' };
  const { isSkipped, warning } = settleLastRow(kind, layout, subject);
  if (warning) report.warn(warning);
  return isSkipped ? text.slice(0, findLastLines(text, 1, layout)) : text;
}
