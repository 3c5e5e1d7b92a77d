import type { Layout } from './layout.js';
import type { TextFacts } from './pieces.js';

/** A file with a longer row goes by way of a copy, because DuckDB sizes its buffers by the longest row allowed. */
export const USUAL_ROW_BYTES = 1 << 20;

const [SPACE, CR, LF] = [32, 13, 10];
const BYTE_ORDER_MARK = Buffer.from('\uFEFF');

/** `indexOf` is far quicker than a loop over a long stretch, and far slower over a short one. */
function find(bytes: Buffer, byte: number, from: number): number {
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
export class RegularityCheck {
  private isRegular = true;
  private isAtStart = true;
  private isInQuotes = false;
  private hasJustClosed = false;
  /** The last two bytes of the pieces before. */
  private tail = [LF, LF];
  private bytesSinceBreak = 0;
  private textBytes = 0;
  private isFreeOfNul = true;
  private readonly quote: number | undefined;
  private readonly delimiter: number;
  private readonly lineEnd: number;

  constructor(private readonly layout: Layout) {
    this.quote = layout.quote.codePointAt(0);
    this.delimiter = layout.delimiter.charCodeAt(0);
    this.lineEnd = layout.newline === '\r' ? CR : LF;
  }

  /** Nothing unless the bytes so far passed. */
  get facts(): TextFacts | undefined {
    return this.isRegular && !this.isInQuotes
      ? { textBytes: this.textBytes, isFreeOfNul: this.isFreeOfNul }
      : undefined;
  }

  add(bytes: Buffer): void {
    this.textBytes += bytes.length;
    this.isFreeOfNul &&= !bytes.includes(0);
    for (let at = 0; at < bytes.length; at += USUAL_ROW_BYTES / 4)
      this.addPiece(bytes.subarray(at, at + USUAL_ROW_BYTES / 4));
  }

  private addPiece(piece: Buffer): void {
    const bytes = this.isAtStart && piece.subarray(0, 3).equals(BYTE_ORDER_MARK) ? piece.subarray(3) : piece;
    this.isAtStart = false;
    if (!this.isRegular || bytes.length === 0) return;
    const hasLoneReturn =
      this.layout.newline === '\r\n' && (bytes.includes('\r ') || (this.tail[1] === CR && bytes[0] === SPACE));
    this.bytesSinceBreak += bytes.length;
    this.isRegular = !hasLoneReturn && this.walkQuotes(bytes) && this.bytesSinceBreak <= USUAL_ROW_BYTES / 2;
    this.tail = [...this.tail, ...bytes.subarray(-2)].slice(-2);
  }

  private walkQuotes(bytes: Buffer): boolean {
    const { quote, delimiter, tail } = this;
    const isEdge = (byte: number | undefined): boolean => byte === delimiter || byte === LF || byte === CR;
    const byteAt = (at: number): number | undefined => (at < 0 ? tail[at + 2] : bytes[at]);
    // One line break outside quotes is enough to show that the rows around this piece are short.
    let lineBreak = find(bytes, this.lineEnd, 0);
    for (let at = 0; at < bytes.length;) {
      if (this.hasJustClosed) {
        this.hasJustClosed = false;
        if (bytes[at] !== quote && !isEdge(bytes[at])) return false;
        this.isInQuotes = bytes[at] === quote;
        if (this.isInQuotes) at++;
      }
      const next = quote === undefined ? bytes.length : find(bytes, quote, at);
      if (lineBreak < next && this.isInQuotes) lineBreak = find(bytes, this.lineEnd, next);
      else if (lineBreak < next) [this.bytesSinceBreak, lineBreak] = [0, Infinity];
      if (next === bytes.length) break;
      this.hasJustClosed = this.isInQuotes;
      this.isInQuotes = !this.hasJustClosed && isEdge(byteAt(next - 1));
      if (!this.hasJustClosed && byteAt(next - 1) === SPACE && isEdge(byteAt(next - 2))) return false;
      at = next + 1;
    }
    return true;
  }
}
