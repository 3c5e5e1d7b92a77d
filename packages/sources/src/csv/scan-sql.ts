import { allColumnsSql, quotePath, quoteText } from '@millrace/columnar';
import { escapeRegExp } from './escape-regexp.js';
import { dialectSql, type ScanGroup } from './parts.js';
import { USUAL_ROW_BYTES } from './safety-check.js';

/** Each file gets one thread. With more, DuckDB would have to guess where its rows start, and it can guess wrong. */
const FIXED_OPTIONS =
  'auto_detect = false, hive_partitioning = false, header = false, strict_mode = true, parallel = false';

function readCsvSql(paths: readonly string[], columns: readonly string[], dialect: string): string {
  const pathList = paths.map(quotePath).join(', ');
  return `read_csv([${pathList}], columns = {${columns.join(', ')}}, ${FIXED_OPTIONS}, ${dialect})`;
}

/** A few cells are enough to suspect a header, since the clean copy that follows compares them all. */
const MAX_COMPARED_CELLS = 6;
const PADDING = ' \t\u00a0\uFEFF"';

/** A condition that fails the query at a row whose cells are a header's names, in any case and order. */
function failAtHeaderSql(names: readonly string[], cells: readonly string[], firstFilled: string): string {
  const filled = names.filter((name) => name.trim() !== '');
  if (filled.length === 0) return 'true';
  const namePattern = `[${PADDING}]*(?:${filled.map((name) => escapeRegExp(name.trim())).join('|')})[${PADDING}]*`;
  const startsWithName = `regexp_full_match(${firstFilled}, ${quoteText(namePattern)}, 'i')`;
  // Trimming is slow, so only the few rows that start with a name get that far.
  const fold = (text: string): string => `lower(trim(${text}, ${quoteText(PADDING)}))`;
  const list = `[${names.map((name) => fold(quoteText(name))).join(', ')}]`;
  const compared = cells.slice(0, MAX_COMPARED_CELLS).map((cell) => fold(`coalesce(${cell}, '')`));
  const failIfNames = `CASE WHEN list_has_all(${list}, [${compared.join(', ')}]) THEN error('The header repeats.') ELSE true END`;
  return `CASE WHEN ${startsWithName} THEN ${failIfNames} ELSE true END`;
}

export interface CellsOptions {
  /** Makes the query fail where the header comes again. */
  readonly refusesHeader?: boolean;
  /** What the cells' names start with, in place of `t`. */
  readonly prefix?: string;
}

/**
 * Builds a query for the rows of a group, without those whose cells are all empty. It has the place in the group of
 * each row's file in `file_index`, and then the cells as text in `t0`, `t1` and so on.
 */
export function cellsSql(group: ScanGroup, nullValues: readonly string[], options: CellsOptions = {}): string {
  const { refusesHeader = false, prefix = 't' } = options;
  const [first] = group;
  const { layout } = first.file;
  const cells = layout.names.map((_, index) => `${prefix}${index}`);
  const columns = cells.map((cell) => `${cell}: 'VARCHAR'`);
  const nulls = nullValues.map(quoteText).join(', ');
  const withNulls = nulls
    ? cells.map((cell) => [cell, `CASE WHEN ${cell} NOT IN (${nulls}) THEN ${cell} END`] as const)
    : [];
  const others = first.bundle ? ['place'] : [];
  const selection = allColumnsSql(withNulls, others);
  const firstFilled = `coalesce(*COLUMNS(${allColumnsSql([], others)}))`;
  const findsRepeats = refusesHeader && layout.hasHeader && layout.repeatedHeader !== 'data';
  const headerRows = findsRepeats ? [layout.names, ...layout.furtherHeaderRows] : [];
  const guards = headerRows.map((row) =>
    failAtHeaderSql(
      cells.map((_, index) => row[index] ?? ''),
      cells,
      firstFilled,
    ),
  );
  // DuckDB does not allow `COLUMNS` under `IS NOT NULL`.
  const isRow = [`strlen(${firstFilled}) >= 0`, ...guards].join(' AND ');

  if (!first.bundle) {
    const paths = group.map(({ path }) => path);
    return `SELECT file_index, ${selection} FROM ${readCsvSql(paths, columns, first.dialectSql)} WHERE ${isRow}`;
  }
  // The group's files lie side by side in the bundle, whose first column says which file a row is from.
  const { file, index: start } = first.bundle;
  const source = readCsvSql(
    [file.path],
    ["place: 'INTEGER'", ...columns],
    dialectSql(layout, 1, USUAL_ROW_BYTES, false),
  );
  const isInGroup = `place BETWEEN ${start} AND ${start + group.length - 1}`;
  return `SELECT place - ${start} AS file_index, ${selection} FROM ${source} WHERE ${isRow} AND ${isInGroup}`;
}
