// Finds the rows of a table that are marked as totals, and add up the rows of their group.
//
// One row may add up by chance. So rows that are marked alike are judged together, which tells them from a firm called
// Total.
import { isFilled, type Cells } from './column-sums.js';
import { GroupSums, NO_ROWS, type Match, type SumsMark } from './group-sums.js';
import { findSubtotalLabel, hasTotalLabel, MAX_LABEL_COLUMNS, type SubtotalLabel } from './subtotal-labels.js';

/** `number` is its line in a file, or its row in a sheet. A row of a file ends on the line `lastNumber`. */
export interface NumberedRow {
  readonly number: number;
  readonly lastNumber: number;
  readonly cells: Cells;
}

/** A group may be the rows that share a value in one of the first columns. */
const GROUPING_COLUMNS = 2;
/** A total of subtotals is looked for over this many of them. */
const MAX_NESTED_GROUPS = 1000;
/** So many rows of a style, and of all styles, are kept to be compared with groups that are scattered. */
const MAX_KEPT_PER_STYLE = 200;
const MAX_KEPT_ROWS = 2000;
/** A sum of this many digits is no coincidence. Among ten times the rows, it takes one more. */
const CONVINCING_DIGITS = 4;
/** A row without a label needs more than 1, 2, 3. */
const MIN_UNLABELLED_DIGITS = 2;

interface MarkedRow extends NumberedRow {
  readonly label: SubtotalLabel;
}

/** What is known of the rows that are marked in one way. */
class Style {
  /** The first and last number of each row, and the same for those that add up. They are kept only to be skipped. */
  readonly rows: number[] = [];
  readonly matchingRows: number[] = [];
  /** The first row that adds up or has a sure label, and the first few that do not add up. */
  example: MarkedRow | undefined;
  unmatched: MarkedRow[] = [];
  judgedCount = 0;
  matchCount = 0;
  private digits = 0;

  constructor(readonly label: SubtotalLabel) {}

  addMatch(row: MarkedRow, match: Match): void {
    this.matchCount++;
    if (match.kind !== 'sum') return;
    this.digits = Math.max(this.digits, match.digits);
    if (row.label.form !== 'blank' || match.digits >= MIN_UNLABELLED_DIGITS) this.example ??= row;
  }

  get areTotals(): boolean {
    if (!this.example) return false;
    if (this.label.isSure) return true;
    return this.matchCount * 2 >= this.judgedCount || this.digits >= CONVINCING_DIGITS + Math.log10(this.judgedCount);
  }
}

/** The rows above a given one, as the groups that it could be the total of. */
class GroupsAbove {
  readonly sums = new GroupSums();
  /** Where the groups of earlier subtotals began, and where the next one begins. */
  private readonly groupStarts: SumsMark[] = [NO_ROWS];
  private afterMarkedRow = NO_ROWS;
  private afterBreak = NO_ROWS;
  /** For each column: its latest value, and the count of rows above the run of that value. */
  private readonly values: string[] = [];
  private readonly runStarts: number[] = [];
  private readonly runMarks: SumsMark[] = [];

  /** Tells whether the row has a quantity. An empty cell continues its column's run, as in an outline. */
  add(cells: Cells): boolean {
    for (let column = 0; column < Math.min(cells.length, MAX_LABEL_COLUMNS); column++) {
      const cell = cells[column] ?? '';
      if (cell === '' || cell === this.values[column]) continue;
      this.values[column] = cell;
      this.runStarts[column] = this.sums.rowCount;
      if (column < GROUPING_COLUMNS) this.runMarks[column] = this.sums.mark();
    }
    return this.sums.add(cells);
  }

  /** Notes a blank line or a heading. */
  addBreak(): void {
    this.afterBreak = this.sums.mark();
  }

  /** A marked row that is no total of the rows above may be data, and so counts. */
  addMarkedRow({ cells, label }: MarkedRow, isTotal: boolean): SumsMark {
    if (!isTotal && !label.isSure) this.add(cells);
    this.afterMarkedRow = this.sums.mark();
    if ((isTotal || label.isSure) && this.groupStarts.push(this.afterMarkedRow) > MAX_NESTED_GROUPS)
      this.groupStarts.splice(1, 1);
    return this.afterMarkedRow;
  }

  findMatch(row: MarkedRow): Match | undefined {
    const latest = this.groupStarts.at(-1) ?? NO_ROWS;
    const followsSubtotal = latest.rowCount === this.sums.rowCount;
    const starts = followsSubtotal ? this.groupStarts : [latest, this.afterMarkedRow, NO_ROWS];
    const matches = [...starts, this.afterBreak, ...this.runMarks.filter(Boolean)]
      .filter((start) => this.hasKeysOf(row, start))
      .map((start) => this.sums.compare(row.label.amounts, start));
    return matches.find((match) => match?.kind === 'sum') ?? matches.find(Boolean);
  }

  /** Whether the rows since `start` all have the row's other words, as those of `East,Total,15` have `East`. */
  hasKeysOf({ cells, label }: MarkedRow, start: SumsMark): boolean {
    const isShared = (word: string | undefined): boolean =>
      this.values.some((value, column) => value === word && (this.runStarts[column] ?? 0) <= start.rowCount);
    return label.isSure || label.wordColumns.every((column) => isShared(cells[column]));
  }
}

/** A marked row that may be the total of the rows below it. */
interface LeadingRow {
  readonly row: MarkedRow;
  readonly start: SumsMark;
  hasMetBreak: boolean;
}

export interface Subtotals {
  /** A row that shows that the table has them. */
  readonly example: NumberedRow | undefined;
  /** The first and last number of each row to skip, in no order. */
  readonly spans: readonly number[];
  /** Marked rows that do not add up: one that is to be skipped all the same, and one that is not. */
  readonly doubts: { skipped?: NumberedRow; kept?: NumberedRow };
}

/** Takes a table's rows in order. */
export class SubtotalFinder {
  private readonly styles = new Map<string, Style>();
  private readonly above = new GroupsAbove();
  private previous: NumberedRow | undefined;
  private leading: LeadingRow | undefined;
  private keptCount = 0;

  /** Unless it `skips`, it keeps nothing that grows with the table. */
  constructor(private readonly skips: boolean) {}

  add(row: NumberedRow): void {
    const { previous, leading } = this;
    this.previous = row;
    if (previous && row.number > previous.lastNumber + 1) this.addBreak();
    const label = findSubtotalLabel(row.cells, previous?.cells ?? []);
    if (label) return this.addMarkedRow({ ...row, label });
    const leavesGroup = (column: number): boolean =>
      isFilled(row.cells[column]) && row.cells[column] !== leading?.row.cells[column];
    if (leading?.row.label.keyColumns.some(leavesGroup)) this.endLeadingGroup();
    if (!this.above.add(row.cells)) this.addBreak();
  }

  /** Call it after the last row. `readRows` gives the rows again, if groups must be gathered from all over the table. */
  async finish(readRows: () => AsyncIterable<readonly NumberedRow[]>): Promise<Subtotals> {
    this.endLeadingGroup();
    const styles = [...this.styles.values()];
    if (this.skips || !styles.some(({ areTotals }) => areTotals)) await this.compareWithScatteredGroups(readRows);
    const doubts: Subtotals['doubts'] = {};
    const spans = styles.flatMap(({ label, areTotals, rows, matchingRows, unmatched: [unmatched] }) => {
      // With a name or without a label, each row must add up by itself.
      const areAllTotals = label.isSure || (areTotals && label.form === 'word');
      if (label.form !== 'blank') doubts[areAllTotals ? 'skipped' : 'kept'] ??= unmatched;
      if (areAllTotals) return rows;
      return areTotals ? matchingRows : [];
    });
    return { example: styles.find(({ areTotals }) => areTotals)?.example, spans, doubts };
  }

  private addBreak(): void {
    const { leading, above } = this;
    above.addBreak();
    if (!leading || leading.hasMetBreak || leading.start.rowCount === above.sums.rowCount) return;
    leading.hasMetBreak = true;
    if (this.matchLeadingRow(leading)) this.endLeadingGroup();
  }

  private addMarkedRow(row: MarkedRow): void {
    const { label } = row;
    this.endLeadingGroup();
    const style = this.getStyle(label);
    if (this.skips) style.rows.push(row.number, row.lastNumber);
    const match = this.above.findMatch(row);
    const start = this.above.addMarkedRow(row, match?.kind === 'sum' || (match !== undefined && style.areTotals));
    if (label.amounts.length === 0) {
      // A group without amounts has a total of zero.
      if (this.skips && label.form === 'named' && row.cells.some((cell) => /^\s*0[.,]?0*\s*$/.test(cell)))
        style.matchingRows.push(row.number, row.lastNumber);
    } else if (match || label.form === 'blank') {
      this.judge(row, match);
    } else {
      this.leading = { row, start, hasMetBreak: false };
    }
  }

  private matchLeadingRow({ row, start }: LeadingRow): Match | undefined {
    return this.above.hasKeysOf(row, start) ? this.above.sums.compare(row.label.amounts, start) : undefined;
  }

  private endLeadingGroup(): void {
    if (this.leading) this.judge(this.leading.row, this.matchLeadingRow(this.leading));
    this.leading = undefined;
  }

  private getStyle(label: SubtotalLabel): Style {
    const style = this.styles.get(label.style) ?? new Style(label);
    this.styles.set(label.style, style);
    return style;
  }

  private judge(row: MarkedRow, match: Match | undefined): void {
    const style = this.getStyle(row.label);
    style.judgedCount++;
    if (row.label.isSure) style.example ??= row;
    if (match) {
      style.addMatch(row, match);
      if (this.skips) style.matchingRows.push(row.number, row.lastNumber);
    } else if (style.unmatched.length < MAX_KEPT_PER_STYLE && this.keptCount < MAX_KEPT_ROWS) {
      style.unmatched.push(row);
      this.keptCount++;
    }
  }

  /** In statistics, the group of `Total,2020,15` is the rows of 2020, wherever they are. */
  private async compareWithScatteredGroups(readRows: () => AsyncIterable<readonly NumberedRow[]>): Promise<void> {
    const styles = [...this.styles.values()].filter(({ label }) => label.form === 'word');
    const groups = new ScatteredGroups(styles.flatMap(({ unmatched }) => unmatched));
    if (groups.isEmpty) return;
    for await (const rows of readRows()) for (const { cells } of rows) groups.add(cells);
    for (const style of styles) {
      const compared = style.unmatched;
      // The rows that were not kept are taken to be like those that were.
      style.judgedCount = Math.min(style.judgedCount, style.matchCount + compared.length);
      style.unmatched = [];
      for (const row of compared) {
        const match = groups.findMatch(row);
        if (match) style.addMatch(row, match);
        else style.unmatched.push(row);
      }
    }
  }
}

const joinKey = (cells: Cells, columns: readonly number[]): string => columns.map((at) => cells[at]).join('\0');

/** Sums the rows that have the keys of some marked rows. */
class ScatteredGroups {
  /** By the columns of a key, and then by its cells. */
  private readonly groups = new Map<string, { columns: readonly number[]; sums: Map<string, GroupSums> }>();

  constructor(rows: readonly MarkedRow[]) {
    for (const { cells, label } of rows) {
      const columns = label.keyColumns;
      const group = this.groups.get(columns.join()) ?? { columns, sums: new Map<string, GroupSums>() };
      this.groups.set(columns.join(), group);
      group.sums.set(joinKey(cells, columns), new GroupSums());
    }
  }

  get isEmpty(): boolean {
    return this.groups.size === 0;
  }

  add(cells: Cells): void {
    for (const { columns, sums } of this.groups.values()) {
      const group = sums.get(joinKey(cells, columns));
      if (group && !hasTotalLabel(cells)) group.add(cells);
    }
  }

  findMatch({ cells, label: { keyColumns, amounts } }: MarkedRow): Match | undefined {
    const sums = this.groups.get(keyColumns.join())?.sums.get(joinKey(cells, keyColumns));
    return sums?.compare(amounts, NO_ROWS);
  }
}
