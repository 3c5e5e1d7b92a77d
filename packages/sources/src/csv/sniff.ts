// Finds the delimiter and the header among the first records of a file.
import { isBlank, RecordReader, slicesOf, type CsvRecord, type Dialect } from './records.js';

/** The start of a file, from `firstLine` on. */
export interface Head {
  readonly text: string;
  readonly firstLine: number;
  readonly isWholeFile: boolean;
}

export interface Table {
  readonly dialect: Dialect;
  readonly titles: readonly CsvRecord[];
  /** From the header on, without blank ones. */
  readonly records: readonly CsvRecord[];
  /** Set when the file could have been split another way. */
  readonly doubt?: 'delimiter' | 'titles';
}

const DELIMITERS = [',', '\t', ';', '|'];
const SAMPLE_RECORDS = 100;
const MOST_TITLES = 30;
const PIECE = 4096;

function firstRecords({ text, firstLine, isWholeFile }: Head, dialect: Dialect): CsvRecord[] {
  const reader = new RecordReader(dialect, firstLine, widthOfLongestLine(text, dialect.delimiter));
  const records: CsvRecord[] = [];
  const keep = (more: CsvRecord[]): number => records.push(...more.filter((record) => !isBlank(record, 2)));
  for (const slice of slicesOf(text, PIECE)) {
    if (records.length >= SAMPLE_RECORDS) return records;
    keep(reader.read(slice));
  }
  if (isWholeFile) keep(reader.end().records);
  return records;
}

function widthOfLongestLine(text: string, delimiter: string): number {
  return Math.max(
    ...text
      .slice(0, PIECE)
      .split(/[\r\n]+/, 5)
      .map((line) => line.split(delimiter).length),
  );
}

/** A number, a date or a flag: what rows hold and headers seldom do. */
const looksLikeValue = (cell: string): boolean => /^\s*(?:[-+]?\d[\d.,:/TZ +-]{0,40}|true|false)\s*$/i.test(cell);

const filled = ({ cells }: CsvRecord): number => cells.filter((cell) => cell.trim() !== '').length;
const reach = ({ cells }: CsvRecord): number => cells.findLastIndex((cell) => cell.trim() !== '') + 1;
const fitsUnder = (header: CsvRecord, row: CsvRecord): boolean =>
  row.cells.length >= reach(header) && reach(row) <= header.cells.length;

/**
 * Whether the records above this one are titles. Skipping a true header and its first rows would be far worse than
 * stopping at a title, so it takes evidence: `no` leaves the first line as the header, and `perhaps` says so.
 */
function areTitlesAbove(records: readonly CsvRecord[], at: number, delimiter: string): 'yes' | 'perhaps' | 'no' {
  const [above, header, rows] = [records.slice(0, at), records[at]!, records.slice(at + 1)];
  const fitting = rows.filter((row) => fitsUnder(header, row));
  const isNarrower = (line: CsvRecord): boolean =>
    filled(line) < filled(header) && (filled(line) === 1 || reach(line) < reach(header));
  const isComment = (line: CsvRecord): boolean => line.text.startsWith('#');
  if (filled(header) < 2 || isComment(header) || looksLikeValue(header.cells[0]!) || fitting.length * 2 < rows.length)
    return 'no';
  if (!above.every((line) => isNarrower(line) || (isComment(line) && line.cells.length !== header.cells.length)))
    return 'no';

  const isSetApart = header.line > above.at(-1)!.lastLine + 1;
  const hasValues = header.cells.some(looksLikeValue);
  const headsValues = header.cells.some((name, column) => {
    const below = fitting.map(({ cells }) => cells[column] ?? '').filter((cell) => cell !== '');
    return name !== '' && !looksLikeValue(name) && below.length > 0 && below.every(looksLikeValue);
  });
  const split = above.filter((line) => filled(line) > 1 && !isComment(line));
  if (split.length > 0) {
    // `Account,123`, or a title with a comma in it. A table whose later rows are too long starts the same way.
    if (hasValues || split.some(({ cells }) => looksLikeValue(cells[0]!))) return 'no';
    const isPadded = split.some(({ cells }) => cells.length >= header.cells.length);
    const isProse = split.every(({ text }) => text.includes(`${delimiter} `)) && !header.text.includes(`${delimiter} `);
    return (isSetApart && (headsValues || !isPadded)) || (isProse && headsValues) ? 'yes' : 'no';
  }
  if (rows.length === 0) return isSetApart && !hasValues ? 'yes' : 'no';
  if (isSetApart || above.every(isComment) || (headsValues && !hasValues)) return 'yes';
  // Nothing but the width tells these lines from a table of one column, whose values may hold the delimiter.
  if (fitting.length < rows.length || at > rows.length) return 'no';
  const isBare = above.every(({ cells }) => cells.length === 1);
  const isPhrase = above.some(({ text }) => /\S\s+\S/.test(text));
  if (!hasValues && (isPhrase || (isBare && delimiter === ','))) return 'yes';
  if (isBare && isPhrase && header.cells.length > 2) return 'yes';
  return isBare ? 'perhaps' : 'no';
}

function tableIn(head: Head, plain: Dialect, mayHaveTitles: boolean): Table {
  const table = splitTitles(firstRecords(head, plain), plain, mayHaveTitles);
  const isSpaced = ({ cells, text }: CsvRecord): boolean =>
    text.includes(`${plain.delimiter} `) &&
    cells
      .slice(1)
      .every(
        (cell) =>
          cell === '' || cell.startsWith(' ') || (plain.quote !== '' && text.includes(plain.quote + cell.slice(0, 1))),
      );
  if (table.records.length < 2 || table.records[0]!.cells.length < 2 || !table.records.every(isSpaced)) return table;
  const spaced = { ...plain, isSpaced: true };
  return splitTitles(firstRecords(head, spaced), spaced, mayHaveTitles);
}

function splitTitles(records: readonly CsvRecord[], dialect: Dialect, mayHaveTitles: boolean): Table {
  let doubt: Table['doubt'];
  for (let at = 1; mayHaveTitles && at < Math.min(records.length, MOST_TITLES + 1); at++) {
    const verdict = areTitlesAbove(records, at, dialect.delimiter);
    if (verdict === 'yes') return { dialect, titles: records.slice(0, at), records: records.slice(at) };
    if (verdict === 'perhaps') doubt = 'titles';
  }
  return { dialect, titles: [], records, doubt };
}

const widthOf = ({ records }: Table): number => records[0]?.cells.length ?? 0;

/** What speaks for a delimiter, the weightiest first. */
function meritsOf({ records, dialect }: Table): number[] {
  const fitting = records.filter((record) => fitsUnder(records[0]!, record) && !record.hasStrayQuote);
  const cells = fitting.flatMap((record) => record.cells);
  const share = (test: (cell: string) => boolean): number => cells.filter(test).length / Math.max(cells.length, 1);
  return [
    fitting.length,
    -share((cell) => dialect.quote !== '' && cell.includes(dialect.quote)),
    share(looksLikeValue),
    records[0]!.cells.length,
  ];
}

/** A single column has no delimiter to find. A comma in it is a cell too many, unless it is a decimal comma. */
function singleColumn(head: Head, quote: string, tables: readonly Table[]): Table {
  const table = tableIn(head, { delimiter: ',', quote, isSpaced: false }, false);
  const split = table.records.filter(({ cells }) => cells.length > 1);
  const hasDecimalCommas = split.length > 0 && split.every(({ text }) => /^-?[\d.]+(?:,\d+)+(?:\.\d+)?$/.test(text));
  if (hasDecimalCommas) return tableIn(head, { delimiter: ';', quote, isSpaced: false }, false);
  return { ...table, doubt: tables.find(({ doubt }) => doubt)?.doubt };
}

export function sniff(
  head: Head,
  stated: { delimiter: string | undefined; quote: string; mayHaveTitles: boolean },
): Table {
  const { quote, mayHaveTitles } = stated;
  const tableWith = (delimiter: string): Table => tableIn(head, { delimiter, quote, isSpaced: false }, mayHaveTitles);
  if (stated.delimiter !== undefined) return tableWith(stated.delimiter);

  const tables = DELIMITERS.filter((delimiter) => delimiter !== quote && head.text.includes(delimiter)).map(tableWith);
  const ranked = tables.filter((table) => widthOf(table) > 1).map((table) => ({ table, merits: meritsOf(table) }));
  ranked.sort((a, b) => a.merits.map((merit, at) => b.merits[at]! - merit).find((lead) => lead !== 0) ?? 0);
  const [best, next] = ranked;
  if (!best) return singleColumn(head, quote, tables);
  const isClose = next !== undefined && next.merits[0] === best.merits[0] && next.merits[1] === best.merits[1];
  // Commas are common inside names and numbers, so they yield to a tab or a semicolon that gives more numbers.
  const areCommasInCells =
    next?.table.dialect.delimiter === ',' &&
    ['\t', ';'].includes(best.table.dialect.delimiter) &&
    best.merits[2] !== next.merits[2];
  return isClose && !areCommasInCells ? { ...best.table, doubt: 'delimiter' } : best.table;
}
