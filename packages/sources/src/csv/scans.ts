import { quoteText } from '@millrace/columnar';
import type { ScanPage, SourceField } from '@millrace/core';
import type { Column, Conversion } from './column.js';
import type { Columns } from './columns.js';
import { lastAtOrBefore } from './line-map.js';
import type { CsvOptions } from './options.js';
import type { CountedFile } from './profile.js';
import { cellsSql, groupByScan } from './scan-sql.js';

type Scan = Omit<ScanPage, 'kind' | 'rows'> & { locate(n: number): string };

interface PlacedFile extends CountedFile {
  /** The `n` of its first row. */
  readonly start: number;
}

// Numbering its rows keeps a page on one thread, so pages are small enough to share out and few enough to plan quickly.
const PAGE_BYTES = 16_000_000;
const PAGE_FILES = 1000;
const PAGE_LAYOUTS = 32;

function* runsOf(files: readonly CountedFile[]): Generator<PlacedFile[]> {
  let run: PlacedFile[] = [];
  let [bytes, start] = [0, 0];
  const layouts = new Set<object>();
  for (const each of files) {
    const { stamp, layout } = each.file;
    const isFull = bytes >= PAGE_BYTES || run.length >= PAGE_FILES || layouts.size >= PAGE_LAYOUTS;
    if (run.length > 0 && (isFull || stamp.size >= PAGE_BYTES)) {
      yield run;
      [run, bytes, start] = [[], 0, 0];
      layouts.clear();
    }
    run.push({ ...each, start });
    layouts.add(layout);
    bytes += stamp.size;
    start += each.rowCount;
  }
  if (run.length > 0) yield run;
}

/** The files as scans with the same fields, in source order. */
export function* scansOf(
  files: readonly CountedFile[],
  columns: Columns,
  conversions: ReadonlyMap<Column, Conversion>,
  options: CsvOptions,
): Generator<Scan> {
  const fields: SourceField[] = [...conversions].map(([{ key }, { sql: _, ...stated }]) => ({ key, ...stated }));
  if (options.fileColumn) fields.push({ key: options.fileColumn, type: { type: 'text' } });

  function groupSql(group: readonly PlacedFile[]): string {
    const { layout } = group[0]!.file;
    const places = new Map(columns.of(layout).map((column, at) => [column, at]));
    const perFile = (values: readonly (string | number)[]): string =>
      new Set(values).size === 1 ? String(values[0]) : `[${values.join(', ')}][file_index::BIGINT + 1]`;
    const values = [...conversions].map(([column, { sql }]) => sql(places.has(column) ? `t${places.get(column)}` : '(NULL::VARCHAR)', layout.delimiter));
    if (options.fileColumn) values.push(perFile(group.map(({ file }) => quoteText(file.url))));

    // Files of other groups may lie between these, so each file's rows are moved to their place in the page.
    let before = 0;
    const shifts = group.map(({ start, rowCount }) => start - (before += rowCount) + rowCount - 1);
    const selected = [...values.map((sql, at) => `${sql} AS c${at}`), `row_number() OVER () + ${perFile(shifts)} AS n`];
    return `SELECT ${selected.join(', ')} FROM (${cellsSql(group, options.nullValues ?? [])})`;
  }

  for (const run of runsOf(files)) {
    const groups = groupByScan(run).map(groupSql);
    yield {
      // A copy is gone when the reader ends, so the engine must take its rows now.
      files: run.some(({ isCopy }) => isCopy) ? [] : run.map(({ file }) => file.stamp),
      fields,
      rowCount: run.at(-1)!.start + run.at(-1)!.rowCount,
      sql: groups.length === 1 ? groups[0]! : `SELECT * FROM (${groups.join(' UNION ALL ')}) ORDER BY n`,
      locate(n) {
        const { file, start, lineOf } = lastAtOrBefore(run, (each) => each.start, n);
        const line = lineOf(n - start);
        return `${file.url}, ${line === undefined ? `row ${n - start + 1}` : `line ${line}`}`;
      },
    };
  }
}
