import type { Budget } from '@millrace/core';
import type { CsvLayout } from './layout.js';

/** What is known of some text without parsing it. */
export interface TextFacts {
  /** The size after decompression. */
  readonly textBytes: number;
  readonly isFreeOfNul: boolean;
}

/** A file with a longer row is read from a clean copy, because DuckDB sizes its buffers by the longest row allowed. */
export const USUAL_ROW_BYTES = 1 << 20;

/** Bytes are checked in chunks that are small enough for a long row to show between two of them. */
const CHUNK_BYTES = USUAL_ROW_BYTES / 4;
const SPACE = 32;
const CR = 13;
const LF = 10;
const BYTE_ORDER_MARK = Buffer.from('\uFEFF');

/**
 * Finds a byte, or gives the length. `indexOf` is far quicker than a loop over a long stretch, and far slower over a
 * short one.
 */
function findByte(bytes: Buffer, byte: number, from: number): number {
  const near = Math.min(from + 24, bytes.length);
  for (let at = from; at < near; at++) if (bytes[at] === byte) return at;
  const at = bytes.indexOf(byte, near);
  return at < 0 ? bytes.length : at;
}

/**
 * Tells from a file's bytes whether DuckDB can be trusted with it. Even in strict mode it gives no error, and drops
 * rows or characters, for a very long last row, a quote left open far from the end, a space beside a cell's quotes,
 * and a space after a lone CR. This looks at quotes and little else, so it costs a fraction of a scan.
 */
export class DuckDBSafetyCheck {
  private isSafe = true;
  private isAtStart = true;
  private isInQuotes = false;
  private isAfterClosingQuote = false;
  /** The last two bytes of the chunks before. */
  private tail = [LF, LF];
  private bytesSinceBreak = 0;
  /** How far into the latest chunk its first row ends. That samples the length of the rows. */
  private firstRowEnd = 0;
  private heavyBytes = 0;
  private textBytes = 0;
  private isFreeOfNul = true;
  private readonly quote: number | undefined;
  private readonly delimiter: number;
  private readonly lineEnd: number;

  /** With a budget, it also refuses a file with more heavy rows than DuckDB can read at once. */
  constructor(
    private readonly layout: CsvLayout,
    private readonly budget?: Pick<Budget, 'heavyRow' | 'piece'>,
  ) {
    this.quote = layout.quote.codePointAt(0);
    this.delimiter = layout.delimiter.charCodeAt(0);
    this.lineEnd = layout.newline === '\r' ? CR : LF;
  }

  /** The facts about the text, or undefined if DuckDB cannot be trusted with it. */
  get facts(): TextFacts | undefined {
    return this.isSafe && !this.isInQuotes ? { textBytes: this.textBytes, isFreeOfNul: this.isFreeOfNul } : undefined;
  }

  add(bytes: Buffer): void {
    this.textBytes += bytes.length;
    this.isFreeOfNul &&= !bytes.includes(0);
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) this.addChunk(bytes.subarray(at, at + CHUNK_BYTES));
  }

  private addChunk(chunk: Buffer): void {
    const bytes = this.isAtStart && chunk.subarray(0, 3).equals(BYTE_ORDER_MARK) ? chunk.subarray(3) : chunk;
    this.isAtStart = false;
    if (!this.isSafe || bytes.length === 0) return;
    const hasLoneReturn =
      this.layout.newline === '\r\n' && (bytes.includes('\r ') || (this.tail[1] === CR && bytes[0] === SPACE));
    this.bytesSinceBreak += bytes.length;
    this.firstRowEnd = bytes.length;
    this.isSafe = !hasLoneReturn && this.walkQuotes(bytes) && this.bytesSinceBreak <= USUAL_ROW_BYTES / 2;
    // A chunk starts halfway through a row, on average.
    if (this.budget && 2 * this.firstRowEnd > this.budget.heavyRow) {
      this.heavyBytes += bytes.length;
      this.isSafe &&= this.heavyBytes <= this.budget.piece;
    }
    this.tail = [...this.tail, ...bytes.subarray(-2)].slice(-2);
  }

  /** Goes from quote to quote. Gives false for a quote that DuckDB would read wrongly. */
  private walkQuotes(bytes: Buffer): boolean {
    const { quote, delimiter, tail } = this;
    const isCellBoundary = (byte: number | undefined): boolean => byte === delimiter || byte === LF || byte === CR;
    const byteAt = (at: number): number | undefined => (at < 0 ? tail[at + 2] : bytes[at]);
    // One line break outside quotes is enough to show that the rows around this chunk are short.
    let lineBreak = findByte(bytes, this.lineEnd, 0);
    for (let at = 0; at < bytes.length;) {
      if (this.isAfterClosingQuote) {
        this.isAfterClosingQuote = false;
        // After a closing quote, a second quote makes an escaped one. Otherwise the cell must end.
        if (bytes[at] !== quote && !isCellBoundary(bytes[at])) return false;
        this.isInQuotes = bytes[at] === quote;
        if (this.isInQuotes) at++;
      }
      const nextQuote = quote === undefined ? bytes.length : findByte(bytes, quote, at);
      if (lineBreak < nextQuote && this.isInQuotes) lineBreak = findByte(bytes, this.lineEnd, nextQuote);
      else if (lineBreak < nextQuote) {
        this.bytesSinceBreak = 0;
        this.firstRowEnd = lineBreak;
        lineBreak = Infinity;
      }
      if (nextQuote === bytes.length) break;
      this.isAfterClosingQuote = this.isInQuotes;
      // Only a quote at the start of a cell opens one.
      this.isInQuotes = !this.isAfterClosingQuote && isCellBoundary(byteAt(nextQuote - 1));
      if (!this.isAfterClosingQuote && byteAt(nextQuote - 1) === SPACE && isCellBoundary(byteAt(nextQuote - 2)))
        return false;
      at = nextQuote + 1;
    }
    return true;
  }
}
