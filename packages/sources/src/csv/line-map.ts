import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import type { Layout } from './layout.js';
import { isBlank, RecordReader } from './records.js';
import { lineDropper, readBytesAt } from './text.js';

/** Finds the line of a file's row, counted from 0. */
export type LineFinder = (row: number) => number | undefined;

/** The line of each row, kept as the few rows at which the distance between the two changes. */
export class LineMap {
  rowCount = 0;
  private readonly steps: { row: number; distance: number }[] = [];

  add(line: number): void {
    const row = this.rowCount++;
    if (this.steps.at(-1)?.distance !== line - row) this.steps.push({ row, distance: line - row });
  }

  readonly lineOf: LineFinder = (row) =>
    row < this.rowCount ? row + lastAtOrBefore(this.steps, (step) => step.row, row).distance : undefined;
}

/** In a sorted list that has one. */
export function lastAtOrBefore<Item>(
  items: readonly Item[],
  positionOf: (item: Item) => number,
  position: number,
): Item {
  let [low, high] = [0, items.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (positionOf(items[middle]!) <= position) low = middle;
    else high = middle - 1;
  }
  return items[low]!;
}

const PIECE = 1 << 18;
const MOST_GUNZIPPED = 1 << 27;

/** A file on disk whose first row, below `linesAbove` lines, is on `firstLine` of the listed file. */
interface Rows {
  readonly path: string;
  readonly size: number;
  readonly isGzip: boolean;
  readonly layout: Layout;
  readonly linesAbove: number;
  readonly firstLine: number;
}

function* piecesOf({ path, size, isGzip }: Rows): Generator<Buffer> {
  if (isGzip) {
    if (size > MOST_GUNZIPPED) return;
    const bytes = gunzipSync(readFileSync(path), { maxOutputLength: MOST_GUNZIPPED });
    for (let at = 0; at < bytes.length; at += PIECE) yield bytes.subarray(at, at + PIECE);
  } else {
    for (let at = 0; at < size; at += PIECE) yield readBytesAt(path, at, Buffer.allocUnsafe(PIECE));
  }
}

function* rowLines(file: Rows): Generator<number> {
  const { names } = file.layout;
  const reader = new RecordReader(file.layout, file.firstLine, names.length);
  const decoder = new TextDecoder();
  const belowHeader = lineDropper(file.linesAbove);
  for (const bytes of piecesOf(file)) {
    const records = reader.read(belowHeader(decoder.decode(bytes, { stream: true })));
    for (const record of records) if (!isBlank(record, names.length)) yield record.line;
  }
  for (const record of reader.end().records) if (!isBlank(record, names.length)) yield record.line;
}

/** DuckDB tells no lines, so when a message needs one, the file is read again as far as that row. */
export function findLinesLazily(file: Rows): LineFinder {
  let found: { map: LineMap; lines: Generator<number> } | undefined;
  return (row) => {
    const { map, lines } = (found ??= { map: new LineMap(), lines: rowLines(file) });
    try {
      while (map.rowCount <= row) {
        const next = lines.next();
        if (next.done) break;
        map.add(next.value);
      }
    } catch {
      // The message that wanted the line matters more, and can give the row's number.
    }
    return map.lineOf(row);
  };
}
