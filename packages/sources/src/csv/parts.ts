import { quoteText } from '@millrace/columnar';
import type { Settings } from '@millrace/core';
import type { Scan } from '../scan.js';
import type { TempFile } from '../temp-files.js';
import { LEAD_LINE, type CleanCopy } from './clean-copy.js';
import type { CsvFile } from './inspect.js';
import { findLine, findLinesLazily, type FirstRow, type LineFinder, type RowLines } from './line-map.js';
import type { CsvDialect } from './records.js';
import { USUAL_ROW_BYTES, type TextFacts } from './safety-check.js';
import type { CsvSegment } from './segments.js';

/** A file on disk that DuckDB reads, and that holds all or some of the rows of one listed file. All but `file` is JSON. */
export interface CsvPart extends TempFile, TextFacts {
  readonly file: CsvFile;
  /**
   * - `original`: a local file, read where it is.
   * - `download`: a whole remote file.
   * - `segment`: some of a file's rows as they were written, but in UTF-8.
   * - `copy`: some of a file's rows, rewritten so that DuckDB can read them.
   */
  readonly kind: 'original' | 'download' | 'segment' | 'copy';
  /** The options for `read_csv`. Parts with equal options and one layout can share a scan. */
  readonly dialectSql: string;
  /** A copy knows the line of each row. Any other part is read again for that. */
  readonly lines: RowLines | FirstRow;
  /** Set for a tiny file whose rows are also in a bundle. `index` is its place among the bundle's files. */
  bundle?: { readonly file: TempFile; readonly index: number };
  /** The first scan sets this. */
  rowCount: number;
  /** The number of rows in the file's earlier parts. */
  rowsBefore: number;
}

/** Parts that can be read by one call of `read_csv`. */
export type ScanGroup = [CsvPart, ...CsvPart[]];

const MIN_BUFFER_BYTES = 8_000_000;
const UNCOUNTED = { rowCount: 0, rowsBefore: 0 };

export const isTemporary = ({ kind }: CsvPart): boolean => kind !== 'original';

export function createLineFinder({ path, size, file: { layout }, lines }: CsvPart): LineFinder {
  return 'steps' in lines ? (row) => findLine(lines, row) : findLinesLazily({ path, size, layout, ...lines });
}

/** Says which listed file each path on disk stands for, so that a message from DuckDB can name it. */
export function listSources(parts: readonly CsvPart[]): Scan['sources'] {
  return parts.map(({ path, bundle, file, textBytes }) => ({
    path: bundle?.file.path ?? path,
    label: file.url,
    size: textBytes,
  }));
}

/** Sorts parts into groups that can share a scan, keeping their order within each. */
export function groupByScan(parts: Iterable<CsvPart>): ScanGroup[] {
  const byLayout = new Map<object, Map<string, ScanGroup>>();
  for (const part of parts) {
    const groups = byLayout.get(part.file.layout) ?? new Map<string, ScanGroup>();
    byLayout.set(part.file.layout, groups);
    const key = part.bundle?.file.path ?? part.dialectSql;
    const group = groups.get(key);
    if (group) group.push(part);
    else groups.set(key, [part]);
  }
  return [...byLayout.values()].flatMap((groups) => [...groups.values()]);
}

/** The line ending is left for DuckDB to find on the first line. Given `new_line = '\r\n'`, it skips the whole file. */
export function dialectSql(
  { delimiter, quote }: Pick<CsvDialect, 'delimiter' | 'quote'>,
  linesAbove: number,
  maxLineBytes: number,
  isGzip: boolean,
): string {
  return (
    `delim = ${quoteText(delimiter)}, quote = ${quoteText(quote)}, escape = ${quoteText(quote)}, ` +
    `skip = ${linesAbove}, compression = '${isGzip ? 'gzip' : 'none'}', ` +
    `max_line_size = ${maxLineBytes}, buffer_size = ${Math.max(MIN_BUFFER_BYTES, 2 * maxLineBytes)}`
  );
}

/** Gives the contents of a `segment` part's file. */
export const encodeSegment = ({ text, newline }: CsvSegment): Buffer => Buffer.from(LEAD_LINE + newline + text);

export function createWholePart(
  file: CsvFile,
  { path, size }: TempFile,
  facts: TextFacts,
  { maxRowBytes }: Settings,
): CsvPart {
  const { layout } = file;
  const isGzip = file.compression === 'gzip';
  const { linesAbove } = layout;
  return {
    file,
    path,
    size,
    kind: file.stamp ? 'original' : 'download',
    dialectSql: dialectSql(layout, linesAbove, Math.min(maxRowBytes, USUAL_ROW_BYTES), isGzip),
    lines: { isGzip, linesAbove, firstLine: linesAbove + 1 },
    ...facts,
    ...UNCOUNTED,
  };
}

export function createSegmentPart(
  file: CsvFile,
  tempFile: TempFile,
  firstLine: number,
  facts: TextFacts,
  { maxRowBytes }: Settings,
): CsvPart {
  const { layout } = file;
  return {
    file,
    kind: 'segment',
    dialectSql: dialectSql(layout, 1, Math.min(maxRowBytes, USUAL_ROW_BYTES), false),
    lines: { isGzip: false, linesAbove: 1, firstLine },
    ...tempFile,
    ...facts,
    ...UNCOUNTED,
  };
}

export function createCopyPart(
  file: CsvFile,
  tempFile: TempFile,
  { bytes, longestLineBytes, lines }: CleanCopy,
): CsvPart {
  // It is rounded up, so that copies with similar rows can share a scan.
  const maxLineBytes = Math.ceil((longestLineBytes + 16) / USUAL_ROW_BYTES) * USUAL_ROW_BYTES;
  return {
    file,
    kind: 'copy',
    dialectSql: dialectSql({ delimiter: ',', quote: '"' }, 1, maxLineBytes, false),
    lines,
    textBytes: bytes.length,
    isFreeOfNul: !bytes.includes(0),
    ...tempFile,
    ...UNCOUNTED,
  };
}
