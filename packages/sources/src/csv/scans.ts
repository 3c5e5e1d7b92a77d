import { allColumnsSql, quoteText } from '@millrace/columnar';
import { lastAtOrBefore, splitBudget, type Settings, type SourceField } from '@millrace/core';
import type { Scan } from '../scan.js';
import type { CsvColumn } from './column.js';
import type { CsvColumns } from './columns.js';
import type { CsvConversion } from './conversion.js';
import type { LineFinder } from './line-map.js';
import type { CsvOptions } from './options.js';
import { createLineFinder, groupByScan, isTemporary, listSources, type CsvPart, type ScanGroup } from './parts.js';
import { cellsSql } from './scan-sql.js';

// A page runs on one thread, since it numbers its rows. These limits make pages small enough to share among threads,
// and few enough to plan quickly.
const MAX_PAGE_BYTES = 16_000_000;
const MAX_PAGE_FILES = 1000;
const MAX_PAGE_LAYOUTS = 32;
/** Each way of reading a file adds all of the page's columns to its query, and DuckDB needs memory for each. */
const MAX_SCANNED_COLUMNS = 1000;
/** Under a `storageLimit`, a page that must be copied stays in DuckDB only if that copy is sure to fit. */
const PAGE_SHARE = 1 / 32;
/** The size of the widest value that is not text. */
const VALUE_BYTES = 16;

/** Whether a part is read from a temporary file: its own, or a bundle. */
const usesTempFile = (part: CsvPart): boolean => isTemporary(part) || part.bundle !== undefined;

/** Groups parts into pages, in source order. */
export function* groupIntoPages(parts: readonly CsvPart[], settings: Settings): Generator<CsvPart[]> {
  // Heavy rows always come in temporary files, and DuckDB may hold all of a page's at once.
  const maxTemporaryBytes = Math.min(settings.storageLimit * PAGE_SHARE, splitBudget(settings).piece / 2);
  const maxBytes = Math.min(MAX_PAGE_BYTES, parts.some(usesTempFile) ? maxTemporaryBytes : Infinity);
  let pageParts: CsvPart[] = [];
  let bytes = 0;
  const layouts = new Set<object>();
  const dialects = new Set<string>();
  for (const part of parts) {
    const isFull = bytes >= maxBytes || pageParts.length >= MAX_PAGE_FILES || layouts.size >= MAX_PAGE_LAYOUTS;
    const scanCount = Math.max(layouts.size, dialects.size);
    const addsScan = !layouts.has(part.file.layout) || !dialects.has(part.dialectSql);
    const isTooWide = addsScan && (scanCount + 1) * part.file.layout.names.length > MAX_SCANNED_COLUMNS;
    if (pageParts.length > 0 && (isFull || isTooWide || part.textBytes >= maxBytes)) {
      yield pageParts;
      pageParts = [];
      bytes = 0;
      layouts.clear();
      dialects.clear();
    }
    pageParts.push(part);
    layouts.add(part.file.layout);
    dialects.add(part.dialectSql);
    bytes += part.textBytes;
  }
  if (pageParts.length > 0) yield pageParts;
}

/** Gives SQL for a value that depends on the row's file. `values` has one for each file of the group. */
function perFileSql(values: readonly (string | number)[]): string {
  return new Set(values).size === 1 ? String(values[0]) : `[${values.join(', ')}][file_index::BIGINT + 1]`;
}

/** Builds one page, whose query has the fields in `c0`, `c1` and so on, and the row's number in `n`. */
export function buildScan(
  pageParts: readonly CsvPart[],
  columns: CsvColumns,
  conversions: ReadonlyMap<CsvColumn, CsvConversion>,
  options: CsvOptions,
): Scan {
  const fields: SourceField[] = [...conversions].map(([{ key }, { type, hasWideIntegers }]) => ({
    key,
    type,
    ...(hasWideIntegers === false && { hasWideIntegers }),
  }));
  if (options.fileColumn) fields.push({ key: options.fileColumn, type: { type: 'text' } });
  let rowCount = 0;
  const firstRows = new Map<CsvPart, number>();
  for (const part of pageParts) {
    firstRows.set(part, rowCount);
    rowCount += part.rowCount;
  }
  /** The `n` of a part's first row. */
  const getFirstRow = (part: CsvPart): number => firstRows.get(part)!;

  function groupSql(group: ScanGroup): string {
    const { layout } = group[0].file;
    const cells = new Map(columns.forLayout(layout).map((column, index) => [column, `c${index}`]));
    const values = [...conversions].map(([column, { sql }]) =>
      sql(cells.get(column) ?? '(NULL::VARCHAR)', layout.delimiter),
    );
    const isInPageOrder =
      cells.size === layout.names.length &&
      cells.size === conversions.size &&
      [...conversions.keys()].every((column, index) => cells.get(column) === `c${index}`);
    const selected = isInPageOrder
      ? [
          allColumnsSql(
            values.map((sql, index) => [`c${index}`, sql]),
            ['file_index'],
          ),
        ]
      : values.map((sql, index) => `${sql} AS c${index}`);
    if (options.fileColumn)
      selected.push(`${perFileSql(group.map(({ file }) => quoteText(file.listedUrl)))} AS c${values.length}`);

    // Files of other groups may lie between these, so each file's rows are shifted to their place in the page.
    const shifts: number[] = [];
    let firstRowInGroup = 1;
    for (const part of group) {
      shifts.push(getFirstRow(part) - firstRowInGroup);
      firstRowInGroup += part.rowCount;
    }
    selected.push(`row_number() OVER () + ${perFileSql(shifts)} AS n`);
    return `SELECT ${selected.join(', ')} FROM (${cellsSql(group, options.nullValues ?? [], { prefix: 'c' })})`;
  }

  const estimateBytes = (part: CsvPart): number => {
    const urlBytes = options.fileColumn ? Buffer.byteLength(part.file.url) : 0;
    return part.textBytes + part.rowCount * (fields.length * VALUE_BYTES + urlBytes);
  };
  const lineFinders = new Map<CsvPart, LineFinder>();
  const groups = groupByScan(pageParts).map(groupSql);
  const union = groups.join(' UNION ALL ');
  return {
    // A temporary file is gone when the reader moves on, so the engine must take its rows now.
    ...(pageParts.some(usesTempFile)
      ? { files: [], plainBytes: pageParts.reduce((sum, part) => sum + estimateBytes(part), 0) }
      : { files: pageParts.flatMap(({ file }) => file.stamp ?? []) }),
    sources: listSources(pageParts),
    isFromText: true,
    isFreeOfNul: pageParts.every(({ isFreeOfNul }) => isFreeOfNul),
    revivers: new Map([...conversions].flatMap(([{ key }, { revive }]) => (revive ? [[key, revive]] : []))),
    fields,
    rowCount,
    sql: groups.length === 1 ? union : `SELECT * FROM (${union}) ORDER BY n`,
    locate(n) {
      const part = lastAtOrBefore(pageParts, getFirstRow, n);
      const row = n - getFirstRow(part);
      const findLine = lineFinders.get(part) ?? createLineFinder(part);
      lineFinders.set(part, findLine);
      const line = findLine(row);
      const position = line === undefined ? `row ${part.rowsBefore + row + 1}` : `line ${line}`;
      return `${part.file.url}, ${position}`;
    },
  };
}
