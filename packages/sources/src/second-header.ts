// Tells further rows of a header, such as units, from the first rows of data, for CSV files and sheets.
import { PipelineError } from '@millrace/core';
import { classify, isValue } from './missing-header.js';

type Cells = readonly string[];

const MAX_FURTHER_ROWS = 3;
/** So many rows show what a column holds. */
const ROWS_BELOW = 30;

/** Such as `(kg)` or `[m/s]`. A negative amount, `(12.50)`, is none. */
const BRACKETED = /^(?:\(.*[\p{L}%\p{Sc}].*\)|\[.*[\p{L}%\p{Sc}].*\])$/u;
const SYMBOL = String.raw`(?:[kcmµμn]?(?:m|g|s)|[mµμd]?[lL]|[kMGT]?(?:Wh?|Hz|Pa|J)|[km]V|mA|[kKMGT]B|hPa|m?bar|m?mol|mmHg|h|t|ha|°[CF]?|%|‰)[23²³]?`;
const UNIT_SYMBOL = new RegExp(String.raw`^(?:${SYMBOL}|\p{Sc})(?:[/ ·]${SYMBOL})*$`, 'u');
const UNIT_WORD = new RegExp(
  String.raw`^(?:in )?(?:usd|eur|gbp|chf|jpy|percent|pct|ppm|ppb|rpm|psi|mph|lbs?|ft|pcs|utc|deg(?:rees?)?[ _]?\w*|` +
    '(?:unit|count|year|month|day|hour|minute|second|meter|metre|tonne|thousand|million|dollar|euro)s?|min|sec|' +
    'int(?:eger)?|float|double|decimal|number|numeric|date(?:time)?|timestamp|' +
    '[ymd]{2,4}[-/.][ymd]{2}[-/.][ymd]{2,4}.*|hh:mm.*)$',
  'i',
);
/** What rows of data have in place of a number. */
const MISSING_WORD = /^(?:unknown|missing|pending|absent|tb[acd]|nil|x|(?:not|no) .+|[^\p{L}]+|.*\d.*)$/iu;

/** Matches all units and a little more, whatever the case, in a form that DuckDB takes too. */
export const UNIT_PATTERN: string = String.raw`^\s*(?:[(\[]\D*[)\]]|[(\[][^\d$].*[)\]]|${[UNIT_SYMBOL, UNIT_WORD].map(({ source }) => source.slice(1, -1)).join('|')})\s*$`;

export const isKnownUnit = (cell: string): boolean => UNIT_SYMBOL.test(cell) || UNIT_WORD.test(cell);
export const isUnit = (cell: string): boolean => BRACKETED.test(cell) || isKnownUnit(cell);
const isWord = (cell: string = ''): boolean => classify(cell) === 'name';

function holdsValues(rows: readonly Cells[], column: number): boolean {
  const cells = rows.map((row) => row[column] ?? '');
  return cells.filter(isValue).length > 3 * cells.filter(isWord).length;
}

/** Whether a row of words is one of names, by the header above it and the rows of data below. */
function continuesHeader(names: Cells, row: Cells, below: readonly Cells[]): boolean {
  const words = [...row.entries()].filter(([, cell]) => isWord(cell)).map(([at, cell]) => ({ at, text: cell.trim() }));
  // A word that comes again in its column is one of that column's values.
  const own = words.filter(({ at, text }) => below.every((other) => other[at]?.trim() !== text));
  if (own.length === 0) return false;
  const aboveValues = own.filter(({ at }) => holdsValues(below, at));
  if (aboveValues.some(({ text }) => isUnit(text))) return true;
  if (own.length < words.length || below.length < 2) return false;

  const labels = new Set(aboveValues.map(({ text }) => text).filter((text) => !MISSING_WORD.test(text)));
  // In a single column, the name is under a title.
  if (labels.size >= Math.min(2, names.length)) return true;
  const lacksFirstCell = (row[0] ?? '') === '' && below.every(([cell = '']) => cell !== '');
  if (!lacksFirstCell) return false;
  const repeatsWord = new Set(own.map(({ text }) => text)).size < own.length;
  const namesColumn = own.some(({ at }) => (names[at] ?? '') === '');
  return labels.size > 0 || repeatsWord || namesColumn;
}

/** Counts the rows, of those under a header's `names`, that seem to belong to the header. */
export function countFurtherHeaderRows(names: Cells, rows: readonly Cells[]): number {
  const hasOnlyWords = (row: Cells): boolean => !row.some(isValue);
  let count = 0;
  while (count < MAX_FURTHER_ROWS && hasOnlyWords(rows[count] ?? ['0'])) count++;
  // In a table of text, only the first row can be judged.
  const candidates = rows.slice(0, hasOnlyWords(rows[count] ?? []) ? Math.min(count, 1) : count);
  const below = rows.slice(candidates.length, ROWS_BELOW);
  const sureCount = candidates.findLastIndex((row) => continuesHeader(names, row, below)) + 1;
  // Below a row that surely belongs to the header, any label above values will do.
  const hasLabel = (row: Cells): boolean =>
    row.some((cell, at) => isWord(cell) && !MISSING_WORD.test(cell.trim()) && holdsValues(below, at));
  return sureCount === 0 ? 0 : Math.max(sureCount, candidates.findLastIndex(hasLabel) + 1);
}

/** `row` is quoted. The counts are of the header's rows as it was read, and of those that seem to follow. */
export function secondHeaderError(
  { place, row, reader, skipOption }: { place: string; row: string; reader: string; skipOption: string },
  headerRows: number,
  furtherRows: number,
): PipelineError {
  return new PipelineError(
    'FILE_UNREADABLE',
    `${place}: ${row} looks like a further row of the header, such as its units. To leave it out, give ${reader} ` +
      `headerRows: ${headerRows + furtherRows}. If it is data, give headerRows: ${headerRows}. ` +
      `If it holds the names, give ${skipOption}.`,
  );
}
