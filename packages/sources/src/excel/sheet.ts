// Turns a sheet's XML into rows of typed cells.
import type { ReadContext } from '@millrace/core';
import { isoCell, isSpace, lettersOf, numberCell, type Cell, type SheetRow } from './cells.js';
import type { SharedTexts, Sheet, Workbook } from './workbook.js';
import { isOn, parsing, RichText, unescaped, type Attributes, type Handler } from './xml.js';

/** Rows count from 1 and columns from 0. The ends are inside it. */
export interface Merge {
  readonly top: number;
  readonly bottom: number;
  readonly left: number;
  readonly right: number;
}

/** The last column is XFD, and a reference has at most three letters. */
const MOST_COLUMNS = 26 ** 3 + 26 ** 2 + 26;

/** The column of a reference such as `AB12`. */
function columnOf(reference: string): number {
  let column = 0;
  for (let at = 0, code; (code = reference.charCodeAt(at)) >= 65; at++) column = column * 26 + (code & 31);
  return column - 1;
}

function mergeOf(range: string): Merge {
  const [from = '', to = from] = range.replaceAll('$', '').split(':');
  const rowOf = (reference: string): number => Number(reference.replace(/^\D+/, ''));
  return { top: rowOf(from), bottom: rowOf(to), left: columnOf(from), right: Math.min(columnOf(to), MOST_COLUMNS) };
}

class SheetHandler implements Handler {
  readonly rows: SheetRow[] = [];
  private readonly inline = new RichText();
  private number = 0;
  private cells: Cell[] = [];
  private column = -1;
  /** Of the open cell. */
  private attributes: Attributes | undefined;
  private value: string | undefined;
  private formula: string | undefined;
  private inside = '';

  constructor(
    private readonly workbook: Workbook,
    private readonly texts: SharedTexts,
    private readonly onMerge: ((merge: Merge) => void) | undefined,
  ) {}

  open(name: string, attributes: Attributes): void {
    this.inside = name;
    const reference = attributes['r'];
    if (this.attributes) {
      if (name === 'v') this.value = '';
      else if (name === 'f') this.formula = '';
      else this.inline.open(name);
    } else if (name === 'c') {
      const column = reference ? columnOf(reference) : this.column + 1;
      if (column <= this.column || column >= MOST_COLUMNS)
        throw new Error(`row ${this.number} has a cell out of place`);
      this.column = column;
      this.attributes = attributes;
      this.value = this.formula = undefined;
    } else if (name === 'row') {
      this.number = Number(reference) || this.number + 1;
      this.column = -1;
    } else if (name === 'mergeCell') {
      this.onMerge?.(mergeOf(attributes['ref'] ?? ''));
    }
  }

  text(text: string): void {
    if (!this.attributes) return;
    if (this.inside === 'v') this.value += text;
    else if (this.inside === 'f') this.formula += text;
    else this.inline.text(text);
  }

  close(name: string): void {
    this.inside = '';
    if (name === 'c' && this.attributes) {
      const cell = this.cellOf(this.attributes);
      if (cell && cell.text !== '') this.cells.push(cell);
      this.attributes = undefined;
    } else if (this.attributes) {
      this.inline.close(name);
    } else if (name === 'row') {
      if (!this.cells.every(isSpace)) this.rows.push({ number: this.number, cells: this.cells });
      this.cells = [];
    }
  }

  private cellOf({ t: type, s: style = '0' }: Attributes): Cell | undefined {
    const { column, formula, workbook } = this;
    if (type === 'inlineStr') return { column, kind: 'text', text: this.inline.take() || unescaped(this.value ?? '') };
    if (type === 'str' && this.value !== undefined) return { column, kind: 'text', text: unescaped(this.value) };
    const value = this.value?.trim();
    // A program that cannot compute formulas may save 0 for each, and mark the workbook for calculation.
    const isPlaceholder = value === '0' && workbook.awaitsCalculation && (type ?? 'n') === 'n';
    if (formula !== undefined && (!value || isPlaceholder)) return { column, kind: 'uncomputed', text: `=${formula}` };
    if (!value) return undefined;
    if (type === 'b') return { column, kind: 'bool', text: String(isOn(value.toLowerCase())) };
    if (type === 'e') return { column, kind: 'error', text: value };
    if (type === 's') {
      const text = this.texts(Number(value));
      if (text === undefined) throw new Error(`the text of cell ${lettersOf(column)}${this.number} is missing`);
      return { column, kind: 'text', text };
    }
    const format = workbook.formats[Number(style)] ?? 'number';
    return type === 'd' ? isoCell(column, value, format) : numberCell(column, value, format, workbook.is1904);
  }
}

/** The rows that are not blank, a few at a time. A sheet lists its merged cells only after its last row. */
export async function* rowsOf(
  workbook: Workbook,
  texts: SharedTexts,
  { path }: Sheet,
  context: ReadContext,
  onMerge?: (merge: Merge) => void,
): AsyncGenerator<SheetRow[]> {
  if (path === undefined) return;
  const handler = new SheetHandler(workbook, texts, onMerge);
  for await (const _ of parsing(workbook.archive, path, handler, context))
    if (handler.rows.length > 0) yield handler.rows.splice(0);
}
