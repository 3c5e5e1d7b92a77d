// Finds the rows of a sheet that repeat one of its first rows, as a header does where exports were joined.
import { isYear } from '../missing-header.js';
import { isWhitespace, type ExcelCell, type SheetRow } from './cells.js';

/** A text that rows with equal cells share. */
export function getSignature({ cells }: SheetRow): string {
  return JSON.stringify(cells.filter((cell) => !isWhitespace(cell)).map(({ column, text }) => [column, text.trim()]));
}

const fold = (cell: ExcelCell | undefined): string => cell?.text.trim().toLowerCase() ?? '';

/** A text that rows share whose cells differ only in case and order. */
const getLooseSignature = ({ cells }: SheetRow): string => JSON.stringify(cells.map(fold).filter(Boolean).sort());

/** The header is known only once a sheet has been read, so each row that may repeat it must wait until then. */
export class RepeatedRows {
  /** The first repeat of each row. Further ones would show nothing new about a column. */
  private readonly held = new Map<string, SheetRow>();
  /** In lower case. */
  private readonly signatures = new Set<string>();
  /** Those of the rows of text and years that have not yet come again in another order. */
  private readonly looseSignatures = new Set<string>();
  /** These spare most rows a signature. */
  private readonly firstTexts = new Set<string>();

  watchFor(row: SheetRow): void {
    this.signatures.add(getSignature(row).toLowerCase());
    this.firstTexts.add(fold(row.cells[0]));
    if (!row.cells.every(({ kind, text }) => kind === 'text' || isYear(text))) return;
    this.looseSignatures.add(getLooseSignature(row));
    for (const cell of row.cells) this.firstTexts.add(fold(cell));
  }

  /** Tells whether the row is a repeat, which is then among `rows`. */
  hold(row: SheetRow): boolean {
    if (!this.firstTexts.has(fold(row.cells[0]))) return false;
    const signature = getSignature(row);
    const isRepeat =
      this.signatures.has(signature.toLowerCase()) || this.looseSignatures.delete(getLooseSignature(row));
    if (isRepeat && !this.held.has(signature)) this.held.set(signature, row);
    return isRepeat;
  }

  get rows(): SheetRow[] {
    return [...this.held.values()];
  }
}
