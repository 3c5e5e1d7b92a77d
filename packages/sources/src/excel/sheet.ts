// Turns a sheet's XML into rows of typed cells.
import type { ReadContext } from '@millrace/core';
import { columnLetters, isWhitespace, readIsoCell, readNumberCell, type ExcelCell, type SheetRow } from './cells.js';
import type { SharedStrings, Sheet, Workbook } from './workbook.js';
import { isTrue, parsePartInSteps, RichText, unescapeText, type XmlAttributes, type XmlHandler } from './xml.js';

/** A range of merged cells, with both ends included. Rows count from 1, and columns from 0. */
export interface MergedRange {
  readonly top: number;
  readonly bottom: number;
  readonly left: number;
  readonly right: number;
}

/** The last column is XFD, and a reference has at most three letters. */
const MAX_COLUMNS = 26 ** 3 + 26 ** 2 + 26;

const LETTER_A = 65;

/** Gives the column of a reference such as `AB12`. */
function parseColumn(reference: string): number {
  let column = 0;
  for (let at = 0; at < reference.length; at++) {
    const code = reference.charCodeAt(at);
    if (code < LETTER_A) break;
    // The low five bits are a letter's place in the alphabet, in either case.
    column = column * 26 + (code & 31);
  }
  return column - 1;
}

function parseRange(range: string): MergedRange {
  const [from = '', to = from] = range.replaceAll('$', '').split(':');
  const parseRow = (reference: string): number => Number(reference.replace(/^\D+/, ''));
  const right = Math.min(parseColumn(to), MAX_COLUMNS);
  return { top: parseRow(from), bottom: parseRow(to), left: parseColumn(from), right };
}

/**
 * In a sheet's XML, `c` is a cell, `v` its value and `f` its formula. `r` is a reference, `t` a type and `s` a style.
 */
class SheetHandler implements XmlHandler {
  readonly rows: SheetRow[] = [];
  private readonly inline = new RichText();
  private rowNumber = 0;
  private cells: ExcelCell[] = [];
  private column = -1;
  /** The attributes of the cell that is open, if one is. */
  private cellAttributes: XmlAttributes | undefined;
  private value: string | undefined;
  private formula: string | undefined;
  private openElement = '';

  constructor(
    private readonly workbook: Workbook,
    private readonly getSharedString: SharedStrings,
    private readonly onMerge: ((merge: MergedRange) => void) | undefined,
  ) {}

  open(name: string, attributes: XmlAttributes): void {
    this.openElement = name;
    const reference = attributes['r'];
    if (this.cellAttributes) {
      if (name === 'v') this.value = '';
      else if (name === 'f') this.formula = '';
      else this.inline.open(name);
    } else if (name === 'c') {
      const column = reference ? parseColumn(reference) : this.column + 1;
      if (column <= this.column || column >= MAX_COLUMNS)
        throw new Error(`row ${this.rowNumber} has a cell out of place`);
      this.column = column;
      this.cellAttributes = attributes;
      this.value = undefined;
      this.formula = undefined;
    } else if (name === 'row') {
      this.rowNumber = Number(reference) || this.rowNumber + 1;
      this.column = -1;
    } else if (name === 'mergeCell') {
      this.onMerge?.(parseRange(attributes['ref'] ?? ''));
    }
  }

  text(text: string): void {
    if (!this.cellAttributes) return;
    if (this.openElement === 'v') this.value += text;
    else if (this.openElement === 'f') this.formula += text;
    else this.inline.text(text);
  }

  close(name: string): void {
    this.openElement = '';
    if (name === 'c' && this.cellAttributes) {
      const cell = this.buildCell(this.cellAttributes);
      if (cell && cell.text !== '') this.cells.push(cell);
      this.cellAttributes = undefined;
    } else if (this.cellAttributes) {
      this.inline.close(name);
    } else if (name === 'row') {
      if (!this.cells.every(isWhitespace)) this.rows.push({ number: this.rowNumber, cells: this.cells });
      this.cells = [];
    }
  }

  private buildCell({ t: type, s: style = '0' }: XmlAttributes): ExcelCell | undefined {
    const { column, formula, workbook } = this;
    if (type === 'inlineStr')
      return { column, kind: 'text', text: this.inline.take() || unescapeText(this.value ?? '') };
    if (type === 'str' && this.value !== undefined) return { column, kind: 'text', text: unescapeText(this.value) };
    const value = this.value?.trim();
    // A program that cannot compute formulas may save 0 for each, and mark the workbook for calculation.
    const isPlaceholder = value === '0' && workbook.awaitsCalculation && (type ?? 'n') === 'n';
    if (formula !== undefined && (!value || isPlaceholder)) return { column, kind: 'uncomputed', text: `=${formula}` };
    if (!value) return undefined;
    if (type === 'b') return { column, kind: 'bool', text: String(isTrue(value.toLowerCase())) };
    if (type === 'e') return { column, kind: 'error', text: value };
    if (type === 's') {
      const text = this.getSharedString(Number(value));
      if (text === undefined) throw new Error(`the text of cell ${columnLetters(column)}${this.rowNumber} is missing`);
      return { column, kind: 'text', text };
    }
    const format = workbook.formats[Number(style)] ?? 'number';
    return type === 'd' ? readIsoCell(column, value, format) : readNumberCell(column, value, format, workbook.is1904);
  }
}

/** Yields the rows that are not blank, a few at a time. A sheet lists its merged cells only after its last row. */
export async function* readSheetRows(
  workbook: Workbook,
  strings: SharedStrings,
  { path }: Sheet,
  context: ReadContext,
  onMerge?: (merge: MergedRange) => void,
): AsyncGenerator<SheetRow[]> {
  if (path === undefined) return;
  const handler = new SheetHandler(workbook, strings, onMerge);
  for await (const _ of parsePartInSteps(workbook.archive, path, handler, context))
    if (handler.rows.length > 0) yield handler.rows.splice(0);
}
