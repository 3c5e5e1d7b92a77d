// A header comes again among the rows where exports were joined, or where a report has pages.
import { PipelineError } from '@millrace/core';
import type { TableOptions } from './reader-options.js';

type Cells = readonly string[];

/** Joined files may each start with a byte-order mark, which hides the quotes of the first cell from a parser. */
const unmark = (cell: string): string => cell.replace(/^\uFEFF"(.*)"$/s, '$1').trim();
const foldCase = (cell: string = ''): string => unmark(cell).toLowerCase();

/** Whether a row's cells are a header's names. */
export function repeatsNames(cells: Cells, names: Cells): boolean {
  return names.every((name, at) => unmark(cells[at] ?? '') === name.trim());
}

/** One name may well be a value of its own column, and so may years. Several cells with a word among them are not. */
function isDistinctive(names: Cells): boolean {
  const filled = names.filter((name) => name.trim() !== '');
  return filled.length > 1 && filled.some((name) => /\p{L}/u.test(name));
}

/** Values such as `a` and `B` may well stand under names of one letter. */
const hasWords = (names: Cells): boolean => names.some((name) => /\p{L}{2}/u.test(name));

/**
 * - `header`: surely the header.
 * - `doubtful`: the header's cells, which may also be data.
 * - `reordered`: the names in another order, which the rows below it would have too.
 * - `titled`: a header that has titles above it, which would come again with it.
 */
export type Repeat = 'header' | 'doubtful' | 'reordered' | 'titled';

/** Finds the rows that repeat a header. */
export class HeaderRepeats {
  private readonly folded: Cells;
  private readonly distinctNames: ReadonlySet<string>;
  private readonly isDistinctive: boolean;

  constructor(
    private readonly names: Cells,
    private readonly choice: TableOptions['repeatedHeader'],
    /** The header's rows below the names, which come again with them. */
    private readonly furtherRows: readonly Cells[],
    private readonly hasTitles = false,
  ) {
    this.folded = names.map(foldCase);
    this.distinctNames = new Set(this.folded);
    this.isDistinctive = isDistinctive(names);
  }

  /** Whether a cell is one of the names, in any case. */
  private hasName(cell: string | undefined): boolean {
    return this.distinctNames.has(foldCase(cell));
  }

  /** Gives undefined for a row of data. */
  find(cells: Cells): Repeat | undefined {
    if (this.choice === 'data') return undefined;
    const isFurtherRow = (row: Cells): boolean =>
      this.names.every((_, at) => foldCase(cells[at]) === foldCase(row[at]));
    if (this.furtherRows.some(isFurtherRow)) return 'header';
    if (!this.names.every((_, at) => this.hasName(cells[at]))) return undefined;
    const isChosen = this.choice === 'skip';
    if (repeatsNames(cells, this.names)) {
      if (isChosen) return 'header';
      if (!this.isDistinctive) return 'doubtful';
      return this.hasTitles ? 'titled' : 'header';
    }
    if (!hasWords(this.names)) return undefined;
    if (this.folded.every((name, at) => foldCase(cells[at]) === name)) return isChosen ? 'header' : 'doubtful';
    const used = new Set(this.names.map((_, at) => foldCase(cells[at])));
    return used.size === this.distinctNames.size ? 'reordered' : undefined;
  }
}

/** `place` names the row, and `row` quotes it. */
export function repeatedHeaderError(
  repeat: Exclude<Repeat, 'header'>,
  place: string,
  row: string,
  reader: string,
): PipelineError {
  const problems = {
    doubtful: `may be the header again. To leave out such rows, give ${reader} repeatedHeader: 'skip'.`,
    reordered:
      'has the names of the header in another order, as if another table starts there. Split the file at that row.',
    titled:
      'repeats the header, whose titles may come again too and would load as rows. Split the file at each title. ' +
      `If no title comes again, give ${reader} repeatedHeader: 'skip'.`,
  };
  return new PipelineError(
    'FILE_UNREADABLE',
    `${place}: ${row} ${problems[repeat]} If it is data, give repeatedHeader: 'data'.`,
  );
}

export const skippedRepeatsWarning = (place: string, reader: string): string =>
  `Skipped the rows of ${place} that repeat its header. To load them, give ${reader} repeatedHeader: 'data'.`;
