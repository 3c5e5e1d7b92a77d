// Tells title lines from the header below them. Skipping a true header and its first rows would be far worse than
// stopping at a title, so lines count as titles only on evidence.
import { isYear, judgePreamble } from '../missing-header.js';
import type { CsvRecord } from './records.js';

/** `perhaps` leaves the first line as the header, as `no` does, but may stop the run. */
type TitleVerdict = 'yes' | 'perhaps' | 'no';

const MAX_TITLES = 30;
/** A row of data may have a year or two, but a run of them heads columns. */
const MIN_YEARS = 3;

/** Whether a cell is a number, a date or a boolean. Rows hold these, and headers seldom do. */
export const looksLikeValue = (cell: string): boolean =>
  /^\s*(?:[-+]?\d[\d.,:/TZ +-]{0,40}|true|false)\s*$/i.test(cell);

const countFilled = ({ cells }: CsvRecord): number => cells.filter((cell) => cell.trim() !== '').length;
/** The number of cells up to the last one that is not blank. */
const usedWidth = ({ cells }: CsvRecord): number => cells.findLastIndex((cell) => cell.trim() !== '') + 1;
const isComment = ({ text }: CsvRecord): boolean => text.startsWith('#');
const startsWithValue = ({ cells: [first = ''] }: CsvRecord): boolean => looksLikeValue(first);

/** Whether a row is as wide as the header, apart from blank cells at the end of either. */
export const fitsUnder = (header: CsvRecord, row: CsvRecord): boolean =>
  row.cells.length >= usedWidth(header) && usedWidth(row) <= header.cells.length;

function couldBeTitle(line: CsvRecord, header: CsvRecord): boolean {
  if (isComment(line) && line.cells.length !== header.cells.length) return true;
  const filled = countFilled(line);
  return filled < countFilled(header) && (filled === 1 || usedWidth(line) < usedWidth(header));
}

/** Counts the header's names that stand above a column of nothing but values. */
function countNamesAboveValues(header: CsvRecord, rows: readonly CsvRecord[]): number {
  return header.cells.filter((name, column) => {
    const below = rows.map(({ cells }) => cells[column] ?? '').filter((cell) => cell !== '');
    return name !== '' && !looksLikeValue(name) && below.length > 0 && below.every(looksLikeValue);
  }).length;
}

/** Whether a line only groups the columns of the header below it, as `Sales,,Costs,` does. Then no name is lost. */
function isGrouping(line: CsvRecord, header: CsvRecord, rows: readonly CsvRecord[]): boolean {
  const width = usedWidth(header);
  const hasDistinctNames = countFilled(header) === width && new Set(header.cells.slice(0, width)).size === width;
  return hasDistinctNames && countFilled(line) * 2 <= width && countNamesAboveValues(header, rows) > 1;
}

/** Judges whether the lines `above` are titles, supposing that `header` is the header and `rows` follow it. */
function judgeTitles(
  above: readonly CsvRecord[],
  header: CsvRecord,
  rows: readonly CsvRecord[],
  delimiter: string,
): TitleVerdict {
  const fitting = rows.filter((row) => fitsUnder(header, row));
  const couldBeHeader = countFilled(header) >= 2 && !isComment(header) && !startsWithValue(header);
  if (!couldBeHeader || fitting.length * 2 < rows.length) return 'no';
  if (!above.every((line) => couldBeTitle(line, header))) return 'no';

  const followsBlankLine = above.every(({ lastLine }) => header.line > lastLine + 1);
  const hasValues = header.cells.some(looksLikeValue);
  const isAboveValues = countNamesAboveValues(header, fitting) > 0;

  // A title may have several cells: `Account,123`, or a sentence with a comma. But a table whose later rows are too
  // long starts the same way.
  const wideTitles = above.filter((line) => countFilled(line) > 1 && !isComment(line));
  if (wideTitles.length > 0) {
    const values = header.cells.filter(looksLikeValue);
    const hasYears = values.length >= MIN_YEARS && values.every(isYear);
    if ((hasValues && !hasYears) || wideTitles.some(startsWithValue)) return 'no';
    const isPadded = wideTitles.some(({ cells }) => cells.length >= header.cells.length);
    if (followsBlankLine && (isAboveValues || !isPadded)) return 'yes';
    if (isPadded && rows.length > 1 && wideTitles.every((line) => isGrouping(line, header, fitting))) return 'yes';
    const isProse = ({ text }: CsvRecord): boolean => text.includes(`${delimiter} `);
    return isAboveValues && wideTitles.every(isProse) && !isProse(header) ? 'yes' : 'no';
  }

  if (rows.length === 0) return followsBlankLine && !hasValues ? 'yes' : 'no';
  if (followsBlankLine || above.every(isComment) || (isAboveValues && !hasValues)) return 'yes';

  // Nothing but the width tells these lines from a table of one column, whose values may hold the delimiter.
  if (fitting.length < rows.length || above.length > rows.length) return 'no';
  const lacksDelimiters = above.every(({ cells }) => cells.length === 1);
  const hasSeveralWords = above.some(({ text }) => /\S\s+\S/.test(text));
  if (!hasValues && (hasSeveralWords || (lacksDelimiters && delimiter === ','))) return 'yes';
  if (lacksDelimiters && hasSeveralWords && header.cells.length > 2) return 'yes';
  return lacksDelimiters ? 'perhaps' : 'no';
}

/** Judges lines that are as wide as the header, and so are no titles by their shape. */
function judgeWideLines(above: readonly CsvRecord[], header: CsvRecord, rows: readonly CsvRecord[]): TitleVerdict {
  const followsBlankLine = (record: CsvRecord | undefined, before: CsvRecord | undefined): boolean =>
    record !== undefined && before !== undefined && record.line > before.lastLine + 1;
  // In some files a blank line follows every row.
  if (!followsBlankLine(header, above.at(-1)) || followsBlankLine(rows[0], header)) return 'no';
  const toCells = ({ cells }: CsvRecord): string[] => cells;
  return judgePreamble(above.map(toCells), header.cells, rows.map(toCells));
}

interface TitleCount {
  readonly count: number;
  /** Why a count of 0 may be wrong. */
  readonly doubt?: 'titles' | 'preamble';
}

/** Counts the titles that a file's records start with. */
export function countTitles(records: readonly CsvRecord[], delimiter: string): TitleCount {
  let doubt: TitleCount['doubt'];
  for (const [count, header] of records.slice(0, MAX_TITLES + 1).entries()) {
    if (count === 0) continue;
    const above = records.slice(0, count);
    const rows = records.slice(count + 1).filter(({ text }) => text !== header.text);
    const asTitles = judgeTitles(above, header, rows, delimiter);
    const asPreamble = judgeWideLines(above, header, rows);
    if (asTitles === 'yes' || asPreamble === 'yes') return { count };
    if (asPreamble === 'perhaps') doubt = 'preamble';
    if (asTitles === 'perhaps') doubt ??= 'titles';
  }
  return { count: 0, doubt };
}
