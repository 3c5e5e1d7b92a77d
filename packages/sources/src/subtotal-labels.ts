// Tells from its cells alone whether a row may be a subtotal, and which other rows are marked in the same way.
import { isFilled, type Cells } from './column-sums.js';
import { isQuantity, listQuantities, type Amount } from './group-sums.js';
import { classify, isYear } from './missing-header.js';
import { SURE_TOTAL_LABEL, TOTAL_LABEL, TOTAL_WORD } from './totals.js';

/** A label further right is not looked for. */
export const MAX_LABEL_COLUMNS = 16;
/** `Total Recall,Action,1990-06-01,261` is a record, and `East total,EUR,15` may be a subtotal. */
const MAX_WORDS_AFTER_NAMED_LABEL = 1;
/** What stands for a whole column's values, beside a total. */
const ALL = /^\s*(?:all|both)\b/i;

export interface SubtotalLabel {
  /**
   * - `word`: only a word for a total.
   * - `named`: such a word and a name, as in `East total`.
   * - `blank`: amounts alone, below a row that has a name.
   */
  readonly form: 'word' | 'named' | 'blank';
  /** Rows that are marked alike share this. */
  readonly style: string;
  /** No firm or category is called so. */
  readonly isSure: boolean;
  readonly amounts: readonly Amount[];
  /** The columns whose cells say which group the row is of, such as a region or a year. */
  readonly keyColumns: readonly number[];
  /** Those of them that hold words or dates. */
  readonly wordColumns: readonly number[];
}

/** Whether a cell is a word or a date, and not an amount or a sign for a missing one. */
function isWord(cell: string): boolean {
  if (isQuantity(cell)) return false;
  const kind = classify(cell);
  return kind === 'period' || (kind !== 'blank' && /\p{L}{2}|\p{Lo}/u.test(cell));
}

const findColumns = (cells: Cells, test: (cell: string, column: number) => boolean): number[] =>
  [...cells.slice(0, MAX_LABEL_COLUMNS).entries()].flatMap(([column, cell]) => (test(cell, column) ? [column] : []));

export const hasTotalLabel = (cells: Cells): boolean =>
  cells.some((cell, column) => column < MAX_LABEL_COLUMNS && TOTAL_LABEL.test(cell));

function findBlankLabel(cells: Cells, above: Cells): SubtotalLabel | undefined {
  const isName = (cell: string = ''): boolean => isFilled(cell) && !isQuantity(cell) && classify(cell) !== 'blank';
  const column = above.findIndex((cell, at) => at < MAX_LABEL_COLUMNS && !isFilled(cells[at]) && isName(cell));
  if (column < 0 || cells.some(isName)) return undefined;
  const amounts = listQuantities(cells);
  return { form: 'blank', style: `blank ${column}`, isSure: false, amounts, keyColumns: [], wordColumns: [] };
}

/** `above` is the row before. */
export function findSubtotalLabel(cells: Cells, above: Cells): SubtotalLabel | undefined {
  if (!hasTotalLabel(cells)) return findBlankLabel(cells, above);
  const isOwn = (cell: string): boolean => !TOTAL_LABEL.test(cell) && !ALL.test(cell);
  const wordColumns = findColumns(cells, (cell) => isWord(cell) && isOwn(cell));
  const mayHaveName = (at: number): boolean =>
    wordColumns.filter((column) => column > at).length <= MAX_WORDS_AFTER_NAMED_LABEL;
  const columns = findColumns(
    cells,
    (cell, at) => TOTAL_WORD.test(cell) || (TOTAL_LABEL.test(cell) && mayHaveName(at)),
  );
  const [first] = columns;
  if (first === undefined) return undefined;
  const label = cells[first] ?? '';
  const form = TOTAL_WORD.test(label) ? 'word' : 'named';

  // Numbers to the left of the label are codes, unless there are no others.
  const quantities = listQuantities(cells);
  const later = quantities.filter(([column]) => column > first);
  const amounts = later.length > 0 ? later : quantities;
  const isAmountAt = (at: number): boolean => amounts.some(([column]) => column === at);
  const firstMeasure = amounts.find(([, cell]) => !isYear(cell))?.[0] ?? amounts.at(-1)?.[0] ?? 0;
  const isKey = (cell: string, at: number): boolean =>
    isFilled(cell) && isOwn(cell) && (at < firstMeasure || (isWord(cell) && !isAmountAt(at)));
  const spelling = form === 'word' ? label.trim().toLowerCase() : form;
  const isSure = form === 'word' ? SURE_TOTAL_LABEL.test(label) : /sub-?total/i.test(label);
  const style = `${spelling} ${isSure} ${columns.join()} ${wordColumns.join()}`;
  return { form, style, isSure, amounts, keyColumns: findColumns(cells, isKey), wordColumns };
}
