import { quoteText } from '@millrace/columnar';
import type { Settings, SourceField } from '@millrace/core';
import type { Scan } from '../scan.js';
import type { Column, Conversion } from './column.js';
import type { Columns } from './columns.js';
import { lastAtOrBefore } from './line-map.js';
import type { CsvOptions } from './options.js';
import { isTemporary, sourcesOf, type Piece } from './pieces.js';
import { cellsSql, groupByScan } from './scan-sql.js';

// Numbering its rows keeps a page on one thread, so pages are small enough to share out and few enough to plan quickly.
const PAGE_BYTES = 16_000_000;
const PAGE_FILES = 1000;
const PAGE_LAYOUTS = 32;
/** Under a `storageLimit`, a page that must be copied stays in DuckDB only if that copy is sure to fit. */
const PAGE_SHARE = 1 / 32;
/** The widest value that is not text. */
const VALUE_BYTES = 16;

const isFleeting = (piece: Piece): boolean => isTemporary(piece) || piece.joined !== undefined;

/** The pieces of each page, in source order. */
export function* runsOf(pieces: readonly Piece[], { storageLimit }: Settings): Generator<Piece[]> {
  const most = pieces.some(isFleeting) ? Math.min(PAGE_BYTES, storageLimit * PAGE_SHARE) : PAGE_BYTES;
  let run: Piece[] = [];
  let bytes = 0;
  const layouts = new Set<object>();
  for (const piece of pieces) {
    const isFull = bytes >= most || run.length >= PAGE_FILES || layouts.size >= PAGE_LAYOUTS;
    if (run.length > 0 && (isFull || piece.textBytes >= most)) {
      yield run;
      [run, bytes] = [[], 0];
      layouts.clear();
    }
    run.push(piece);
    layouts.add(piece.file.layout);
    bytes += piece.textBytes;
  }
  if (run.length > 0) yield run;
}

/** One page. All pages have the same fields. */
export function scanOf(
  run: readonly Piece[],
  columns: Columns,
  conversions: ReadonlyMap<Column, Conversion>,
  options: CsvOptions,
): Scan {
  const fields: SourceField[] = [...conversions].map(([{ key }, { type, hasWideIntegers }]) => ({
    key,
    type,
    ...(hasWideIntegers === false && { hasWideIntegers }),
  }));
  if (options.fileColumn) fields.push({ key: options.fileColumn, type: { type: 'text' } });
  let rowCount = 0;
  /** The `n` of each piece's first row. */
  const starts = new Map(run.map((piece) => [piece, (rowCount += piece.rowCount) - piece.rowCount]));

  function groupSql(group: readonly Piece[]): string {
    const { layout } = group[0]!.file;
    const places = new Map(columns.of(layout).map((column, at) => [column, at]));
    const perFile = (values: readonly (string | number)[]): string =>
      new Set(values).size === 1 ? String(values[0]) : `[${values.join(', ')}][file_index::BIGINT + 1]`;
    const values = [...conversions].map(([column, { sql }]) =>
      sql(places.has(column) ? `t${places.get(column)}` : '(NULL::VARCHAR)', layout.delimiter),
    );
    if (options.fileColumn) values.push(perFile(group.map(({ file }) => quoteText(file.url))));

    // Files of other groups may lie between these, so each file's rows are moved to their place in the page.
    let before = 0;
    const shifts = group.map((piece) => starts.get(piece)! - (before += piece.rowCount) + piece.rowCount - 1);
    const selected = [...values.map((sql, at) => `${sql} AS c${at}`), `row_number() OVER () + ${perFile(shifts)} AS n`];
    return `SELECT ${selected.join(', ')} FROM (${cellsSql(group, options.nullValues ?? [])})`;
  }

  const plainBytesOf = (piece: Piece): number =>
    piece.textBytes +
    piece.rowCount * (fields.length * VALUE_BYTES + (options.fileColumn ? Buffer.byteLength(piece.file.url) : 0));
  const groups = groupByScan(run).map(groupSql);
  return {
    // A temporary file is gone when the reader moves on, so the engine must take its rows now.
    ...(run.some(isFleeting)
      ? { files: [], plainBytes: run.reduce((sum, piece) => sum + plainBytesOf(piece), 0) }
      : { files: run.map(({ file }) => file.stamp!) }),
    sources: sourcesOf(run),
    isFromText: true,
    isFreeOfNul: run.every(({ isFreeOfNul }) => isFreeOfNul),
    revivers: new Map([...conversions].flatMap(([{ key }, { revive }]) => (revive ? [[key, revive]] : []))),
    fields,
    rowCount,
    sql: groups.length === 1 ? groups[0]! : `SELECT * FROM (${groups.join(' UNION ALL ')}) ORDER BY n`,
    locate(n) {
      const piece = lastAtOrBefore(run, (each) => starts.get(each)!, n);
      const row = n - starts.get(piece)!;
      const line = piece.lineOf(row);
      return `${piece.file.url}, ${line === undefined ? `row ${piece.rowsBefore + row + 1}` : `line ${line}`}`;
    },
  };
}
