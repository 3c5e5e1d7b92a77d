// Finds the rows of a table that give its columns' units, as where exports were joined or the units change.
import type { Cells } from './column-sums.js';
import { isQuantity, MAX_SUMMED_COLUMNS } from './group-sums.js';
import { classify } from './missing-header.js';
import { isKnownUnit, isUnit } from './second-header.js';
import type { NumberedRow } from './subtotals.js';

/**
 * - `unit`: such as `kg` or `(m/s)`.
 * - `sign`: such as `t` or `(D)`, which statistics also have in place of a number.
 * - `heading`: a column's name, or a word such as `Unit`.
 */
type CellKind = 'value' | 'blank' | 'unit' | 'sign' | 'heading' | 'word';

/** A column holds values if it has this many for each other cell. */
const VALUES_PER_WORD = 3;
/** A table of text may have rows of any number of shapes. */
const MAX_SHAPES = 1000;
/** So many rows of values show what each column holds. */
const MAX_COUNTED_ROWS = 1000;
const HEADING = /^(?:units?|unité|einheit|name|text|string):?$/i;

/** The rows whose cells are of the same kinds. */
interface Shape {
  readonly kinds: readonly CellKind[];
  readonly example: NumberedRow;
  /** The first and last number of each row. */
  readonly spans: number[];
}

const isValueCell = (cell: string): boolean =>
  /^[-+]?\d[\d.,:/TZ +-]*$/.test(cell) || isQuantity(cell) || !['name', 'blank'].includes(classify(cell));

function classifyCell(cell: string, name: string = ''): CellKind {
  const text = cell.trim();
  if (isValueCell(text)) return 'value';
  if (classify(text) === 'blank' || !/[\p{L}%‰°\p{Sc}]/u.test(text)) return 'blank';
  if (HEADING.test(text) || text.toLowerCase() === name.toLowerCase()) return 'heading';
  if (!isUnit(text)) return 'word';
  const bare = text.replace(/^[([]\s*|\s*[)\]]$/g, '');
  return isKnownUnit(bare) && !/^\p{L}$/u.test(bare) ? 'unit' : 'sign';
}

/** Takes a table's rows in order. */
export class UnitRowFinder {
  private readonly shapes = new Map<string, Shape>();
  private readonly valueCounts: number[] = [];
  private readonly wordCounts: number[] = [];
  private countedRows = 0;

  /** With `trustsFirstRows`, the rows above the first value are known to be data. */
  constructor(
    private readonly names: Cells,
    private readonly skips: boolean,
    private trustsFirstRows: boolean,
  ) {}

  add(row: NumberedRow): void {
    const cells = row.cells.slice(0, MAX_SUMMED_COLUMNS);
    const hasValue = cells.some(isValueCell);
    if (hasValue) this.trustsFirstRows = false;
    if (hasValue && this.countedRows++ > MAX_COUNTED_ROWS) return;
    const kinds = cells.map((cell, column) => classifyCell(cell, this.names[column]));
    const mayBeUnits = !hasValue && !this.trustsFirstRows && (kinds.includes('unit') || kinds.includes('sign'));
    if (mayBeUnits) return this.addShape(row, kinds);
    if (this.countedRows > MAX_COUNTED_ROWS) return;
    for (const [column, kind] of kinds.entries()) {
      const counts = kind === 'value' ? this.valueCounts : this.wordCounts;
      if (kind !== 'blank') counts[column] = (counts[column] ?? 0) + 1;
    }
  }

  /** Call it after the last row. */
  finish(): { example: NumberedRow | undefined; spans: number[] } {
    const found = [...this.shapes.values()].filter(({ kinds }) => this.areUnits(kinds));
    return { example: found[0]?.example, spans: found.flatMap(({ spans }) => spans) };
  }

  private addShape(row: NumberedRow, kinds: readonly CellKind[]): void {
    const shape = this.shapes.get(kinds.join()) ?? { kinds, example: row, spans: [] };
    if (this.shapes.size < MAX_SHAPES) this.shapes.set(kinds.join(), shape);
    if (this.skips) shape.spans.push(row.number, row.lastNumber);
  }

  private areUnits(kinds: readonly CellKind[]): boolean {
    const holdsValues = (column: number): boolean =>
      (this.valueCounts[column] ?? 0) > VALUES_PER_WORD * (this.wordCounts[column] ?? 0);
    const amongValues = kinds.filter((_, column) => holdsValues(column));
    const count = (wanted: CellKind): number => amongValues.filter((kind) => kind === wanted).length;
    if (count('unit') > 0) return count('unit') + count('sign') >= count('word');
    // A row with a name of its own is a record whose numbers are withheld.
    return count('sign') > 0 && !kinds.includes('word');
  }
}
