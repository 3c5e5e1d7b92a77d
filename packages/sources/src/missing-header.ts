// Tells a first row of data from a header, for CSV files and sheets.
import { repeatsNames } from './repeated-header.js';

/** `period` is a date, a time or a range such as `15-24`. */
type CellKind = 'name' | 'blank' | 'year' | 'number' | 'period' | 'flag';

const NULL_WORD = /^(?:n\/?a|null|none|nan|-|\\N|#[a-z/0]+[!?]?)?$/i;
const YEAR = /^(?:19|20)\d\d$/;
const NUMBER = /^[-+]?[.,]?\d[\d., ]{0,40}(?:e[-+]?\d+)?$/i;
const DOTTED_DATE = /^\d\d?\.\d\d?\.\d{2,4}$/;
const PERIOD = /^\d[\d.,:/TZ +-]{0,40}$/;
const WEB_ADDRESS = /^\s*(?:[^\s@]+@[^\s@]+\.\p{L}+|https?:\/\/\S+)\s*$/u;

export const isYear = (cell: string): boolean => YEAR.test(cell.trim());

export function classify(cell: string): CellKind {
  const text = cell.trim();
  if (NULL_WORD.test(text)) return 'blank';
  if (YEAR.test(text)) return 'year';
  if (NUMBER.test(text) && !DOTTED_DATE.test(text)) return 'number';
  if (PERIOD.test(text)) return 'period';
  return /^(?:true|false)$/i.test(text) ? 'flag' : 'name';
}

/** Judges what a column's first cell seems to be, by the cells below it. */
function judgeColumn(first: CellKind, below: readonly CellKind[]): 'header' | 'data' | 'unclear' {
  if (first === 'blank') return 'unclear';
  if (first === 'name') return below.length > 0 && !below.includes('name') ? 'header' : 'unclear';
  // Years often head columns of numbers, and a few of those numbers may look like years.
  if (first === 'year') return below.length > 0 && below.every((kind) => kind === 'year') ? 'data' : 'unclear';
  const isAlike = (kind: CellKind): boolean => kind === first || (first === 'number' && kind === 'year');
  return below.length === 0 || below.some(isAlike) ? 'data' : 'unclear';
}

/** Tells whether the first row has a value like those below it, and no name above a column of values. */
export function looksLikeData(first: readonly string[], rows: readonly (readonly string[])[]): boolean {
  // Most headers have only names, which spares a look at the rows of each of many files.
  if (first.every((cell) => classify(cell) === 'name' && !WEB_ADDRESS.test(cell))) return false;
  const verdicts = first.map((cell, column) => {
    if (WEB_ADDRESS.test(cell) && rows.some((row) => WEB_ADDRESS.test(row[column] ?? ''))) return 'data';
    const below = rows.map((row) => classify(row[column] ?? '')).filter((kind) => kind !== 'blank');
    return judgeColumn(classify(cell), below);
  });
  return verdicts.includes('data') && !verdicts.includes('header');
}

type Rows = readonly (readonly string[])[];

/** Whether a cell is a number, a date or a boolean. */
export const isValue = (cell: string = ''): boolean => !['name', 'blank'].includes(classify(cell));

function holdsOnlyValues(rows: Rows, column: number): boolean {
  const kinds = rows.map((row) => classify(row[column] ?? '')).filter((kind) => kind !== 'blank');
  return kinds.length > 0 && !kinds.includes('name');
}

/**
 * Judges whether the rows `above` a blank line are a preamble, such as `Account,12345`, supposing that `header` follows
 * that line. They could also be a header and the first rows of a table of two columns.
 */
export function judgePreamble(above: Rows, header: readonly string[], rows: Rows): 'yes' | 'perhaps' | 'no' {
  const isNameAndValue = ([name = '', ...values]: readonly string[]): boolean =>
    classify(name) === 'name' && values.slice(1).every((cell) => cell.trim() === '');
  const names = header.filter((cell) => cell.trim() !== '');
  const hasOnlyNames = names.length >= 2 && names.every((name) => classify(name) === 'name');
  if (rows.length === 0 || !hasOnlyNames || !above.every(isNameAndValue)) return 'no';

  const [first = [], ...others] = above;
  if (repeatsNames(first, header)) return 'no';
  const startsWithValue = isValue(first[1]) && classify(first[1] ?? '') !== 'year';
  const areLabels = above.every(([name = '']) => name.trim().endsWith(':'));
  if (!header.some((_, column) => holdsOnlyValues(rows, column))) {
    const hasValuesBelow = rows.some((row) => isValue(row[1]));
    return areLabels || (startsWithValue && !hasValuesBelow) ? 'yes' : 'no';
  }
  // In one table, a column would not turn from words to values at the blank line.
  const changesKind = holdsOnlyValues(rows, 0) || others.some((row) => classify(row[1] ?? '') === 'name');
  return startsWithValue || areLabels || changesKind ? 'yes' : 'perhaps';
}

/** Whether a header leaves so many columns unnamed that it may be a title, or only group the names below it. */
export function lacksNames(header: readonly string[], rows: Rows): boolean {
  const isFilled = (cell: string = ''): boolean => cell.trim() !== '';
  // Such as `People,` above `name,city`.
  const [nameAt, ...otherNames] = [...header.keys()].filter((column) => isFilled(header[column]));
  const mayBeHeading = nameAt !== undefined && otherNames.length === 0 && isFilled(rows[0]?.[nameAt + 1]);
  if (mayBeHeading) return true;
  const width = Math.max(...rows.map((row) => row.length));
  const unnamed = Array.from({ length: width }, (_, column) => column)
    .filter((column) => !isFilled(header[column]))
    .map((column) => rows.map((row) => row[column] ?? '').filter(isFilled))
    .filter((cells) => cells.length > 0);
  const startsWithName = ([first, ...below]: readonly string[]): boolean =>
    !isValue(first) && below.filter(isValue).length * 2 > below.length;
  // One unnamed column is often an index, or a remark.
  return unnamed.length > 1 && (unnamed.length >= header.filter(isFilled).length || unnamed.some(startsWithName));
}

/** Says what to do about that, in an error that has quoted the row. */
export const lackingNamesAdvice = (reader: string, skipOption: string): string =>
  `leaves columns without a name. If the names are further down, give ${reader} ${skipOption}. ` +
  'If that row is the header, give header: true.';

/** Says what to do, in an error that has quoted the row. */
export const missingHeaderAdvice = (reader: string): string =>
  `If there is no header, give ${reader} header: false, or a list of names. ` +
  'If that row is the header, give header: true.';
