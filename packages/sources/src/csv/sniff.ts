// Finds the delimiter and the header among the first records of a file.
import { mayHaveColumnTitle } from '../column-title.js';
import { isBlank, RecordReader, sliceText, type CsvDialect, type CsvRecord } from './records.js';
import { countTitles, fitsUnder, looksLikeValue } from './titles.js';

/** The start of a file, from `firstLine` on. */
export interface FileHead {
  readonly text: string;
  readonly firstLine: number;
  readonly isWholeFile: boolean;
}

/** The head of a file, as one dialect splits it. */
export interface SniffedTable {
  readonly dialect: CsvDialect;
  readonly titles: readonly CsvRecord[];
  /** The records from the header on, without blank ones. */
  readonly records: readonly CsvRecord[];
  /** Set when the file could have been split another way. */
  readonly doubt?: 'delimiter' | 'titles' | 'columnTitle' | 'preamble';
}

/** What the options, or the file itself, already say. */
interface SniffOptions {
  readonly delimiter: string | undefined;
  readonly quote: string;
  readonly mayHaveTitles: boolean;
}

/** The evidence for a delimiter, with the weightiest first. */
interface DelimiterScore {
  readonly table: SniffedTable;
  /** How many records are as wide as the header. */
  readonly fittingRecords: number;
  /** The share of cells that have a quote left in them, which is a sign of a wrong split. */
  readonly quoteShare: number;
  /** The share of cells that look like numbers, dates or booleans. */
  readonly valueShare: number;
  readonly width: number;
}

const DELIMITERS = [',', '\t', ';', '|'];
const SAMPLE_RECORDS = 100;
const SLICE_LENGTH = 4096;
const NUMBER_WITH_COMMAS = /^-?[\d.]+(?:,\d+)+(?:\.\d+)?$/;

/** Guesses how many cells most records have, from the widest of the first few lines. */
function estimateWidth(text: string, delimiter: string): number {
  const lines = text.slice(0, SLICE_LENGTH).split(/[\r\n]+/, 5);
  return Math.max(...lines.map((line) => line.split(delimiter).length));
}

function readFirstRecords({ text, firstLine, isWholeFile }: FileHead, dialect: CsvDialect): CsvRecord[] {
  const reader = new RecordReader(dialect, firstLine, estimateWidth(text, dialect.delimiter));
  const records: CsvRecord[] = [];
  // The width is not known yet, so a line of spaces is taken as blank, as it is in a table of several columns.
  const keep = (more: CsvRecord[]): number => records.push(...more.filter((record) => !isBlank(record, 2)));
  for (const slice of sliceText(text, SLICE_LENGTH)) {
    if (records.length >= SAMPLE_RECORDS) return records;
    keep(reader.read(slice));
  }
  if (isWholeFile) keep(reader.end().records);
  return records;
}

function splitWithDialect(head: FileHead, dialect: CsvDialect, mayHaveTitles: boolean): SniffedTable {
  const records = readFirstRecords(head, dialect);
  if (!mayHaveTitles) return { dialect, titles: [], records };
  const { count, doubt } = countTitles(records, dialect.delimiter);
  return { dialect, titles: records.slice(0, count), records: records.slice(count), doubt };
}

/** Whether a space follows every delimiter of a record, as in `a, b, c`. */
function hasSpaceAfterDelimiters({ cells, text }: CsvRecord, { delimiter, quote }: CsvDialect): boolean {
  const wasQuoted = (cell: string): boolean => quote !== '' && text.includes(quote + cell.slice(0, 1));
  const laterCells = cells.slice(1);
  return (
    text.includes(`${delimiter} `) && laterCells.every((cell) => cell === '' || cell.startsWith(' ') || wasQuoted(cell))
  );
}

const countColumns = ({ records }: SniffedTable): number => records[0]?.cells.length ?? 0;

function splitAt(delimiter: string, head: FileHead, { quote, mayHaveTitles }: SniffOptions): SniffedTable {
  const dialect = { delimiter, quote, isSpaced: false };
  const table = splitWithDialect(head, dialect, mayHaveTitles);
  const isSpaced =
    table.records.length >= 2 &&
    countColumns(table) >= 2 &&
    table.records.every((record) => hasSpaceAfterDelimiters(record, dialect));
  return isSpaced ? splitWithDialect(head, { ...dialect, isSpaced }, mayHaveTitles) : table;
}

function scoreDelimiter(table: SniffedTable): DelimiterScore {
  const { records, dialect } = table;
  const [header] = records;
  const fitting = records.filter((record) => header && fitsUnder(header, record) && !record.hasStrayQuote);
  const cells = fitting.flatMap((record) => record.cells);
  const share = (test: (cell: string) => boolean): number => cells.filter(test).length / Math.max(cells.length, 1);
  return {
    table,
    fittingRecords: fitting.length,
    quoteShare: share((cell) => dialect.quote !== '' && cell.includes(dialect.quote)),
    valueShare: share(looksLikeValue),
    width: countColumns(table),
  };
}

function bestFirst(a: DelimiterScore, b: DelimiterScore): number {
  return (
    b.fittingRecords - a.fittingRecords ||
    a.quoteShare - b.quoteShare ||
    b.valueShare - a.valueShare ||
    b.width - a.width
  );
}

/** Whether the evidence is too even to choose between the best two delimiters. */
function isTooClose(best: DelimiterScore, next: DelimiterScore): boolean {
  if (best.fittingRecords !== next.fittingRecords || best.quoteShare !== next.quoteShare) return false;
  // Commas are common inside names and numbers, so they yield to a tab or a semicolon that gives more numbers.
  const areCommasInCells =
    next.table.dialect.delimiter === ',' &&
    ['\t', ';'].includes(best.table.dialect.delimiter) &&
    best.valueShare !== next.valueShare;
  return !areCommasInCells;
}

/** A single column has no delimiter to find. A comma in it makes a cell too many, unless it is a decimal comma. */
function splitAsOneColumn(head: FileHead, options: SniffOptions, tried: readonly SniffedTable[]): SniffedTable {
  const withoutTitles = { ...options, mayHaveTitles: false };
  const table = splitAt(',', head, withoutTitles);
  const withCommas = table.records.filter(({ cells }) => cells.length > 1);
  const hasDecimalCommas = withCommas.length > 0 && withCommas.every(({ text }) => NUMBER_WITH_COMMAS.test(text));
  if (hasDecimalCommas) return splitAt(';', head, withoutTitles);
  return { ...table, doubt: tried.find(({ doubt }) => doubt)?.doubt };
}

function doubtColumnTitle(table: SniffedTable, { mayHaveTitles }: SniffOptions): SniffedTable {
  const { records } = table;
  if (!mayHaveTitles || table.doubt || countColumns(table) !== 1) return table;
  const rows = records.map(({ cells: [text = ''], line }, at) => ({
    text,
    followsBlankLine: line > (records[at - 1]?.lastLine ?? line) + 1,
  }));
  return mayHaveColumnTitle(rows) ? { ...table, doubt: 'columnTitle' } : table;
}

export function sniff(head: FileHead, options: SniffOptions): SniffedTable {
  if (options.delimiter !== undefined) return doubtColumnTitle(splitAt(options.delimiter, head, options), options);
  const delimiters = DELIMITERS.filter((delimiter) => delimiter !== options.quote && head.text.includes(delimiter));
  const tables = delimiters.map((delimiter) => splitAt(delimiter, head, options));
  const scores = tables.filter((table) => countColumns(table) > 1).map(scoreDelimiter);
  const [best, next] = scores.sort(bestFirst);
  if (!best) return doubtColumnTitle(splitAsOneColumn(head, options, tables), options);
  return next && isTooClose(best, next) ? { ...best.table, doubt: 'delimiter' } : best.table;
}
