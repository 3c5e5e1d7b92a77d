import { quotePath, quoteText } from '@millrace/columnar';
import { dialectSql, type ScanGroup } from './parts.js';
import { USUAL_ROW_BYTES } from './safety-check.js';

/** Each file gets one thread. With more, DuckDB would have to guess where its rows start, and it can guess wrong. */
const FIXED_OPTIONS =
  'auto_detect = false, hive_partitioning = false, header = false, strict_mode = true, parallel = false';

function readCsvSql(paths: readonly string[], columns: readonly string[], dialect: string): string {
  const pathList = paths.map(quotePath).join(', ');
  return `read_csv([${pathList}], columns = {${columns.join(', ')}}, ${FIXED_OPTIONS}, ${dialect})`;
}

/**
 * Builds a query for the rows of a group, without those whose cells are all empty. It has the cells as text in `t0`,
 * `t1` and so on, and the place in the group of each row's file in `file_index`.
 */
export function cellsSql(group: ScanGroup, nullValues: readonly string[]): string {
  const [first] = group;
  const { layout } = first.file;
  const rawCells = layout.names.map((_, index) => `r${index}`);
  const rawColumns = rawCells.map((cell) => `${cell}: 'VARCHAR'`);
  const nulls = nullValues.map(quoteText).join(', ');
  const applyNulls = (cell: string): string => (nulls ? `CASE WHEN ${cell} NOT IN (${nulls}) THEN ${cell} END` : cell);
  const cells = rawCells.map((cell, index) => `${applyNulls(cell)} AS t${index}`).join(', ');
  const isNotEmpty = `coalesce(${rawCells.join(', ')}) IS NOT NULL`;

  if (!first.bundle) {
    const paths = group.map(({ path }) => path);
    return `SELECT file_index, ${cells} FROM ${readCsvSql(paths, rawColumns, first.dialectSql)} WHERE ${isNotEmpty}`;
  }
  // The group's files lie side by side in the bundle, whose first column says which file a row is from.
  const { file, index: start } = first.bundle;
  const source = readCsvSql(
    [file.path],
    ["place: 'INTEGER'", ...rawColumns],
    dialectSql(layout, 1, USUAL_ROW_BYTES, false),
  );
  const isInGroup = `place BETWEEN ${start} AND ${start + group.length - 1}`;
  return `SELECT place - ${start} AS file_index, ${cells} FROM ${source} WHERE ${isNotEmpty} AND ${isInGroup}`;
}
