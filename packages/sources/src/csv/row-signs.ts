// Conditions by which the first scan notices a row that may be a subtotal or a row of units. Only a file that has one
// is then read in JavaScript. They must cost little, since every row meets them.
import { quoteText } from '@millrace/columnar';
import { isFilled } from '../column-sums.js';
import { isQuantity, MAX_SUMMED_COLUMNS } from '../group-sums.js';
import { skipsInnerRows } from '../inner-rows.js';
import { classify } from '../missing-header.js';
import { UNIT_PATTERN } from '../second-header.js';
import { MAX_LABEL_COLUMNS } from '../subtotal-labels.js';
import { TOTAL_INITIALS, TOTAL_LABEL, TOTAL_WORD } from '../totals.js';
import type { CsvLayout } from './layout.js';

/** What the first rows show of a column. */
interface SampledColumn {
  readonly index: number;
  /** Its cells in the scan. */
  readonly sql: string;
  /** Whether most of its cells are names, and whether most are names, dates or booleans. */
  readonly holdsNames: boolean;
  readonly holdsLabels: boolean;
  readonly isMostlyFilled: boolean;
  readonly isAlwaysLong: boolean;
}

const MAX_SAMPLED_ROWS = 50;
/** The longest word for a total, with a colon or an indent. */
const MAX_WORD_BYTES = 18;
/** A cell of up to this many bytes may be a dash or `n/a`. */
const MAX_PLACEHOLDER_BYTES = 3;
const MAX_UNIT_COLUMNS = 8;

/** The five low bits of a letter are the same in both cases. This has a bit for each that a label may start with. */
const INITIAL_BITS = [' ', ...TOTAL_INITIALS].reduce(
  (bits, letter) => bits | (1n << BigInt(letter.charCodeAt(0) & 31)),
  0n,
);

const sampledColumns = new WeakMap<CsvLayout, SampledColumn[]>();

function sampleColumns(layout: CsvLayout): SampledColumn[] {
  const rows = layout.sample.slice(0, MAX_SAMPLED_ROWS);
  const columns =
    sampledColumns.get(layout) ??
    layout.names.slice(0, MAX_SUMMED_COLUMNS).map((_, index) => {
      const cells = rows.map((row) => row[index] ?? '');
      const filled = cells.filter((cell) => classify(cell) !== 'blank');
      const labels = filled.filter((cell) => !isQuantity(cell));
      return {
        index,
        sql: `t${index}`,
        holdsNames: labels.filter((cell) => classify(cell) === 'name').length * 2 > filled.length,
        holdsLabels: labels.length * 2 > filled.length,
        isMostlyFilled: cells.filter(isFilled).length * 2 > cells.length,
        isAlwaysLong: cells.every((cell) => cell.length > MAX_PLACEHOLDER_BYTES),
      };
    });
  sampledColumns.set(layout, columns);
  return columns;
}

const when = (gate: string, condition: string): string => `CASE WHEN ${gate} THEN ${condition} END`;
const matchesSql = (cell: string, source: string): string => `regexp_matches(${cell}, ${quoteText(source)}, 'i')`;
const hasInitialSql = (cell: string): string => `(${INITIAL_BITS} >> (ascii(${cell}) & 31)) & 1 = 1`;

const totalWordSql = ({ sql }: SampledColumn): string =>
  when(`strlen(${sql}) <= ${MAX_WORD_BYTES}`, when(hasInitialSql(sql), matchesSql(sql, TOTAL_WORD.source)));

const totalLabelSql = ({ sql }: SampledColumn): string =>
  when(
    `${hasInitialSql(sql)} OR contains(${sql}, 'otal') OR contains(${sql}, 'OTAL')`,
    matchesSql(sql, TOTAL_LABEL.source),
  );

function listTotalSigns(columns: readonly SampledColumn[], searched: readonly SampledColumn[]): string[] {
  const lastAmount = columns.findLast(({ holdsNames }) => !holdsNames)?.index ?? -1;
  if (lastAmount < 0) return [];
  // A label with a name has at most one word after it. So a row that has these two can have none before them.
  const pair = columns
    .filter((each) => each.holdsLabels && each.isAlwaysLong && each.index < MAX_LABEL_COLUMNS)
    .slice(-2);
  const lacksPair = pair.map(({ sql }) => `coalesce(strlen(${sql}), 0) <= ${MAX_PLACEHOLDER_BYTES}`).join(' OR ');
  const isBeforePair = ({ index }: SampledColumn): boolean => pair.length === 2 && index < (pair[0]?.index ?? 0);
  const labelled = searched.filter(({ index }) => index < MAX_LABEL_COLUMNS);
  const early = labelled.filter(isBeforePair);
  // A label with a name comes before its amounts.
  const signs = labelled.map((column) =>
    isBeforePair(column) || column.index > lastAmount ? totalWordSql(column) : totalLabelSql(column),
  );
  if (early.length > 0) signs.push(when(lacksPair, early.map(totalLabelSql).join(' OR ')));

  const named = columns.filter(({ holdsLabels }) => holdsLabels);
  if (named.some(({ isMostlyFilled }) => isMostlyFilled))
    signs.push(named.map(({ sql }) => `${sql} IS NULL`).join(' AND '));
  return signs.map((sign) => `(${sign})`);
}

function listUnitSigns(searched: readonly SampledColumn[]): string[] {
  const startsWithoutDigit = (cell: string): string => `ascii(${cell}) NOT BETWEEN 48 AND 57`;
  return searched
    .filter(({ holdsNames }) => !holdsNames)
    .slice(0, MAX_UNIT_COLUMNS)
    .map(({ sql }) => when(startsWithoutDigit(sql), matchesSql(sql, UNIT_PATTERN)));
}

/**
 * Gives a condition on the cells `t0`, `t1` and so on, or none if there is nothing to look for. It searches the columns
 * that are `isText`. In any other, a word shows itself as a misfit.
 */
export function suspectRowSql(layout: CsvLayout, isText: (column: number) => boolean): string | undefined {
  // Such a file has been read in JavaScript already.
  if (skipsInnerRows(layout)) return undefined;
  const columns = sampleColumns(layout);
  const searched = columns.filter(({ index }) => isText(index));
  const signs = [
    ...(layout.totalRows ? [] : listTotalSigns(columns, searched)),
    ...(layout.unitRows ? [] : listUnitSigns(searched)),
  ];
  return signs.length > 0 ? signs.join(' OR ') : undefined;
}
