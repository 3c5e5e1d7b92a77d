import { quotePath, quoteText } from '@millrace/columnar';
import type { Piece } from './pieces.js';
import type { Dialect } from './records.js';
import { USUAL_ROW_BYTES } from './regular.js';

const BUFFER_BYTES = 8_000_000;

// The line ending is left for DuckDB to find on the first line: told `new_line = '\r\n'`, it skips the whole file.
export function dialectSql(
  { delimiter, quote }: Pick<Dialect, 'delimiter' | 'quote'>,
  linesAbove: number,
  lineBytes: number,
  isGzip: boolean,
): string {
  return (
    `delim = ${quoteText(delimiter)}, quote = ${quoteText(quote)}, escape = ${quoteText(quote)}, ` +
    `skip = ${linesAbove}, compression = '${isGzip ? 'gzip' : 'none'}', ` +
    `max_line_size = ${lineBytes}, buffer_size = ${Math.max(BUFFER_BYTES, 2 * lineBytes)}`
  );
}

/** Splits pieces into those that can share a scan, keeping their order within each. */
export function groupByScan<Item extends Piece>(items: readonly Item[]): Item[][] {
  const byLayout = new Map<object, Map<string, Item[]>>();
  for (const item of items) {
    const groups = byLayout.get(item.file.layout) ?? new Map<string, Item[]>();
    byLayout.set(item.file.layout, groups);
    const key = item.joined?.file.path ?? item.dialectSql;
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return [...byLayout.values()].flatMap((groups) => [...groups.values()]);
}

/**
 * A query for the rows of a group that are not all empty, with the cells as text in `t0`, `t1` and so on, and
 * `file_index`. Each file gets one thread: more would have to guess where its rows start, and can guess wrong.
 */
export function cellsSql(group: readonly Piece[], nullValues: readonly string[]): string {
  const { file, joined, dialectSql: own } = group[0]!;
  const cells = file.layout.names.map((_, at) => `r${at}`);
  const nulls = nullValues.map(quoteText).join(', ');
  const values = cells.map(
    (cell, at) => `${nulls ? `CASE WHEN ${cell} NOT IN (${nulls}) THEN ${cell} END` : cell} AS t${at}`,
  );
  const read = (paths: readonly string[], columns: readonly string[], dialect: string): string =>
    `read_csv([${paths.map(quotePath).join(', ')}], columns = {${[...columns, ...cells.map((cell) => `${cell}: 'VARCHAR'`)].join(', ')}}, ` +
    `auto_detect = false, hive_partitioning = false, header = false, strict_mode = true, parallel = false, ${dialect}) ` +
    `WHERE coalesce(${cells.join(', ')}) IS NOT NULL`;
  if (!joined)
    return `SELECT file_index, ${values.join(', ')} FROM ${read(
      group.map(({ path }) => path),
      [],
      own,
    )}`;
  const rows = read([joined.file.path], ["place: 'INTEGER'"], dialectSql(file.layout, 1, USUAL_ROW_BYTES, false));
  return `SELECT place - ${joined.place} AS file_index, ${values.join(', ')} FROM ${rows} AND place BETWEEN ${joined.place} AND ${joined.place + group.length - 1}`;
}
