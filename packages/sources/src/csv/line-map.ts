import { lastAtOrBefore } from '@millrace/core';
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import type { CsvLayout } from './layout.js';
import { isBlank, RecordReader } from './records.js';
import { createLineDropper, readBytesAt } from './text.js';

/** Finds the line on which a row starts. Rows are counted from 0. */
export type LineFinder = (row: number) => number | undefined;

/** The line of each row, kept as the few rows at which the distance between the two changes. */
export interface RowLines {
  readonly rowCount: number;
  readonly steps: readonly { readonly row: number; readonly distance: number }[];
}

export const findLine = ({ rowCount, steps }: RowLines, row: number): number | undefined =>
  row < rowCount ? row + lastAtOrBefore(steps, (step) => step.row, row).distance : undefined;

export class LineMap implements RowLines {
  rowCount = 0;
  readonly steps: { row: number; distance: number }[] = [];

  add(line: number): void {
    const row = this.rowCount;
    this.rowCount++;
    if (this.steps.at(-1)?.distance !== line - row) this.steps.push({ row, distance: line - row });
  }
}

const CHUNK_BYTES = 1 << 18;
/** A gzip file is decompressed in one go, so lines are not looked for in a larger one. */
const MAX_GUNZIPPED_BYTES = 1 << 27;

/** Says that the first row of a file on disk, below `linesAbove` lines, is on `firstLine` of the listed file. */
export interface FirstRow {
  readonly isGzip: boolean;
  readonly linesAbove: number;
  readonly firstLine: number;
}

interface RowsOnDisk extends FirstRow {
  readonly path: string;
  readonly size: number;
  readonly layout: CsvLayout;
}

function* readChunksSync({ path, size, isGzip }: RowsOnDisk): Generator<Buffer> {
  if (isGzip) {
    if (size > MAX_GUNZIPPED_BYTES) return;
    const bytes = gunzipSync(readFileSync(path), { maxOutputLength: MAX_GUNZIPPED_BYTES });
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) yield bytes.subarray(at, at + CHUNK_BYTES);
  } else {
    for (let at = 0; at < size; at += CHUNK_BYTES) yield readBytesAt(path, at, Buffer.allocUnsafe(CHUNK_BYTES));
  }
}

function* readRowLines(file: RowsOnDisk): Generator<number> {
  const { names } = file.layout;
  const reader = new RecordReader(file.layout, file.firstLine, names.length);
  const decoder = new TextDecoder();
  const dropHeader = createLineDropper(file.linesAbove);
  for (const bytes of readChunksSync(file)) {
    const records = reader.read(dropHeader(decoder.decode(bytes, { stream: true })));
    for (const record of records) if (!isBlank(record, names.length)) yield record.line;
  }
  for (const record of reader.end().records) if (!isBlank(record, names.length)) yield record.line;
}

/** DuckDB does not report line numbers, so when a message needs one, the file is read again as far as that row. */
export function findLinesLazily(file: RowsOnDisk): LineFinder {
  let found: { map: LineMap; lines: Generator<number> } | undefined;
  return (row) => {
    found ??= { map: new LineMap(), lines: readRowLines(file) };
    const { map, lines } = found;
    try {
      while (map.rowCount <= row) {
        const next = lines.next();
        if (next.done) break;
        map.add(next.value);
      }
    } catch {
      // The message that wanted the line matters more, and can give the row's number.
    }
    return findLine(map, row);
  };
}
