import type { FileStamp, Settings } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import type { Scan } from '../scan.js';
import type { TempFile } from '../temp-files.js';
import { LEAD_LINE, type CleanCopy } from './clean-copy.js';
import type { Layout } from './layout.js';
import { findLinesLazily, type LineFinder } from './line-map.js';
import { USUAL_ROW_BYTES } from './regular.js';
import { dialectSql } from './scan-sql.js';
import type { Segment } from './segments.js';
import type { TextFile } from './text.js';

/** A listed file that has cells. */
export interface CsvFile extends TextFile {
  readonly item: FileItem;
  readonly layout: Layout;
  /** For a local file. */
  readonly stamp: FileStamp | undefined;
}

/** What is known of some text without parsing it. */
export interface TextFacts {
  /** Unpacked. */
  readonly textBytes: number;
  readonly isFreeOfNul: boolean;
}

/** What DuckDB reads of a file: all of it, a segment as it was written, or a clean copy of a segment. */
export interface Piece extends TempFile, TextFacts {
  readonly file: CsvFile;
  readonly kind: 'original' | 'download' | 'segment' | 'copy';
  /** Options of `read_csv`. Pieces with equal options and one layout can share a scan. */
  readonly dialectSql: string;
  readonly lineOf: LineFinder;
  /** Where its rows are too, with those of other tiny files. */
  joined?: { readonly file: TempFile; readonly place: number };
  /** Set by the first scan. */
  rowCount: number;
  /** Rows in the file's earlier pieces. */
  rowsBefore: number;
}

export const isTemporary = ({ kind }: Piece): boolean => kind !== 'original';

export const sourcesOf = (pieces: readonly Piece[]): Scan['sources'] =>
  pieces.map(({ path, joined, file, textBytes }) => ({
    path: joined?.file.path ?? path,
    label: file.url,
    size: textBytes,
  }));

/** What the file of a `segment` piece holds. */
export const segmentBytes = ({ text, newline }: Segment): Buffer => Buffer.from(LEAD_LINE + newline + text);

const UNCOUNTED = { rowCount: 0, rowsBefore: 0 };

export function wholePiece(
  file: CsvFile,
  { path, size }: TempFile,
  facts: TextFacts,
  { maxRowBytes }: Settings,
): Piece {
  const { layout, isGzip } = file;
  return {
    file,
    path,
    size,
    kind: file.stamp ? 'original' : 'download',
    dialectSql: dialectSql(layout, layout.linesAbove, Math.min(maxRowBytes, USUAL_ROW_BYTES), isGzip),
    lineOf: findLinesLazily({
      path,
      size,
      isGzip,
      layout,
      linesAbove: layout.linesAbove,
      firstLine: layout.linesAbove + 1,
    }),
    ...facts,
    ...UNCOUNTED,
  };
}

export function segmentPiece(
  file: CsvFile,
  place: TempFile,
  firstLine: number,
  facts: TextFacts,
  { maxRowBytes }: Settings,
): Piece {
  const { layout } = file;
  const lineOf = findLinesLazily({ ...place, isGzip: false, layout, linesAbove: 1, firstLine });
  return {
    file,
    kind: 'segment',
    dialectSql: dialectSql(layout, 1, Math.min(maxRowBytes, USUAL_ROW_BYTES), false),
    lineOf,
    ...place,
    ...facts,
    ...UNCOUNTED,
  };
}

export function copyPiece(file: CsvFile, place: TempFile, { bytes, longestLineBytes, lineOf }: CleanCopy): Piece {
  const sql = dialectSql({ delimiter: ',', quote: '"' }, 1, Math.max(longestLineBytes + 16, USUAL_ROW_BYTES), false);
  return {
    file,
    kind: 'copy',
    dialectSql: sql,
    lineOf,
    textBytes: bytes.length,
    isFreeOfNul: !bytes.includes(0),
    ...place,
    ...UNCOUNTED,
  };
}
