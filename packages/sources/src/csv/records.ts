import { Parser } from 'csv-parse';
import { countLineBreaks, offsetAfterLines } from './text.js';

export interface CsvDialect {
  readonly delimiter: string;
  /** The quote character. It is empty when cells are never quoted. */
  readonly quote: string;
  /** A space follows every delimiter, and is not part of the cell. */
  readonly isSpaced: boolean;
}

/** Whether DuckDB can split rows in this dialect. */
export const canDuckDBSplit = ({ delimiter, isSpaced }: CsvDialect): boolean =>
  !isSpaced && /^[\t!-~]$/.test(delimiter);

/** Cuts text into slices for a `RecordReader`. No slice ends between the halves of a surrogate pair. */
export function* sliceText(text: string, length: number): Generator<string> {
  for (let at = 0, end = 0; at < text.length; at = end) {
    end = at + length;
    const wouldSplitPair = (text.codePointAt(end - 1) ?? 0) > 0xffff;
    if (wouldSplitPair) end++;
    yield text.slice(at, end);
  }
}

export interface CsvRecord {
  readonly cells: string[];
  /** The lines on which it starts and ends. */
  readonly line: number;
  readonly lastLine: number;
  /** The record as it was written, without the line ending. */
  readonly text: string;
  /** A quote opens a cell and closes in the middle of one, so that what lies between is not to be trusted. */
  readonly hasStrayQuote: boolean;
}

interface ParsedRecord {
  readonly record: string[];
  readonly raw: string;
}

const addQuotes = (cell: string, quote: string): string => quote + cell.replaceAll(quote, quote + quote) + quote;

/**
 * Repairs a cell that starts with a quote but is not quoted as a whole, which the parser hands over with its quotes.
 * Spaces outside the quotes go, and `"Big" deal` stays as written. Gives undefined if the value cannot be known.
 */
function repairMisquoted(cell: string, quote: string, text: string): string | undefined {
  const inside = cell.slice(cell.indexOf(quote) + 1, cell.lastIndexOf(quote));
  const isWrapped = /^ *$/.test(cell.slice(cell.lastIndexOf(quote) + 1));
  if (isWrapped && cell.startsWith(quote) && text.includes(`${addQuotes(inside, quote)} `)) return inside;
  const unescaped = inside.replaceAll(quote + quote, quote);
  if (isWrapped && cell.startsWith(` ${addQuotes(unescaped, quote)}`)) return unescaped;
  return !/[\r\n]/.test(cell) && text.includes(cell) ? cell : undefined;
}

/** Splits text into records as it arrives, synchronously. Blank lines are records too. */
export class RecordReader {
  /** The line on which the next record starts. */
  line: number;
  private readonly parser: Parser;
  private ready: CsvRecord[] = [];
  /** The text of the records to come. It is kept for a delimiter of several bytes, which the parser's own copy cuts short. */
  private pending: string | undefined;

  /** `width` is how many cells most records have. */
  constructor(
    private readonly dialect: CsvDialect,
    private readonly firstLine: number,
    width: number,
  ) {
    this.parser = new Parser({
      delimiter: dialect.delimiter,
      quote: dialect.quote || false,
      escape: dialect.quote || null,
      record_delimiter: ['\r\n', '\n', '\r'],
      ltrim: dialect.isSpaced,
      relax_column_count: true,
      relax_quotes: true,
      raw: true,
      on_record: (parsed: unknown) => this.add(parsed as ParsedRecord),
    });
    // The parser builds an error, slowly, for each record that differs in width from its first. So give it a first.
    this.line = firstLine - 1;
    if (Buffer.byteLength(dialect.delimiter) > 1) this.pending = '';
    this.write(`${dialect.delimiter.repeat(width - 1)}\n`);
  }

  /** Gives the records that this text completes. The parser looks ahead a little, so the last may come later. */
  read(text: string): CsvRecord[] {
    if (text !== '') this.write(text);
    if (this.parser.errored) throw this.parser.errored;
    const records = this.ready;
    this.ready = [];
    return records;
  }

  /** Gives the last records, and whether a quote was left open. Blank records that the file lacks may be among them. */
  end(): { records: CsvRecord[]; isQuoteOpen: boolean } {
    // Line breaks push the parser past its look-ahead. They make blank records, unless they land inside a quote.
    const records = this.read('\n'.repeat(2 * Buffer.byteLength(this.dialect.delimiter) + 8));
    return { records, isQuoteOpen: records.at(-1)?.text !== '' };
  }

  private write(text: string): void {
    if (this.pending !== undefined) this.pending += text;
    this.parser.write(text);
  }

  private takeWritten({ record, raw }: ParsedRecord): string {
    if (this.pending === undefined) return raw;
    const lineCount = record.reduce((sum, cell) => sum + countLineBreaks(cell), 1);
    const written = this.pending.slice(0, offsetAfterLines(this.pending, lineCount));
    this.pending = this.pending.slice(written.length);
    return written;
  }

  private add(parsed: ParsedRecord): null {
    const { record } = parsed;
    const text = this.takeWritten(parsed).replace(/^\n|\r?\n$|\r$/g, '');
    const { quote } = this.dialect;
    const line = this.line;
    let hasStrayQuote = false;
    if (quote && text.includes(quote)) {
      for (const [at, cell] of record.entries()) {
        this.line += countLineBreaks(cell);
        if (!cell.trimStart().startsWith(quote) || text.includes(addQuotes(cell, quote))) continue;
        const repaired = repairMisquoted(cell, quote, text);
        if (repaired === undefined) hasStrayQuote = true;
        else record[at] = repaired;
      }
    }
    if (line >= this.firstLine) this.ready.push({ cells: record, line, lastLine: this.line, text, hasStrayQuote });
    this.line++;
    return null;
  }
}

/**
 * Splits one line for a quick look, where the parser would be slow to start. Gives undefined if the line is not a whole
 * record, as when it ends a cell of several lines.
 */
export function splitLine(line: string, { delimiter, quote }: CsvDialect): string[] | undefined {
  if (!quote || !line.includes(quote)) return line.split(delimiter);
  const stretches = line.split(quote);
  if (stretches.length % 2 === 0) return undefined;
  const cells = [''];
  for (const [index, stretch] of stretches.entries()) {
    const isQuoted = index % 2 === 1;
    const [first = '', ...others] = isQuoted ? [stretch] : stretch.split(delimiter);
    cells[cells.length - 1] += first;
    for (const cell of others) cells.push(cell);
  }
  return cells;
}

/** Whether a record opens or closes a Markdown code block, as when the data was copied with one. */
export const isMarkdownFence = ({ text }: CsvRecord): boolean => /^```\w*$/.test(text);

/** In a table of one column, spaces are a value. Elsewhere a line of them is as blank as it looks. */
export function isBlank({ cells }: CsvRecord, width: number): boolean {
  if (cells.every((cell) => cell === '')) return true;
  return width > 1 && cells.length === 1 && cells[0]?.trim() === '';
}

/** Gives one cell for each name, if the record fits. Empty cells at the end of the line or the header do not count. */
export function fitToHeader(
  { cells }: Pick<CsvRecord, 'cells'>,
  { names, shortRows }: { readonly names: readonly string[]; readonly shortRows?: 'pad' },
): string[] | undefined {
  if (cells.length === names.length) return cells;
  const surplus = cells.length > names.length ? cells.slice(names.length) : names.slice(cells.length);
  const isPadded = shortRows === 'pad' && cells.length < names.length;
  return isPadded || surplus.every((cell) => cell === '') ? names.map((_, at) => cells[at] ?? '') : undefined;
}
