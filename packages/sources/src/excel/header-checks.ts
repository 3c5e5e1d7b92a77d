// Settles which rows of a sheet belong to its header, and stops where that would be a guess.
import { PipelineError } from '@millrace/core';
import { mayHaveColumnTitle } from '../column-title.js';
import { lackingNamesAdvice, lacksNames, looksLikeData, missingHeaderAdvice } from '../missing-header.js';
import { HeaderRepeats, repeatedHeaderError } from '../repeated-header.js';
import { countFurtherHeaderRows, secondHeaderError } from '../second-header.js';
import { explainUncomputed, listTexts, quoteRow, type SheetRow } from './cells.js';
import type { SheetHeader } from './header.js';
import type { ExcelOptions } from './options.js';

const findFirstColumn = ({ names }: SheetHeader): number => Math.min(...names.keys());

function refuseUncomputedHeader({ rows }: SheetHeader, place: string): void {
  const uncomputed = rows.flatMap(({ cells }) => cells).find(({ kind }) => kind === 'uncomputed');
  if (!uncomputed) return;
  throw new PipelineError(
    'FILE_UNREADABLE',
    `${place}, row ${rows[0].number}: the header cannot be read. ${explainUncomputed(uncomputed)}`,
  );
}

function refuseErrorsAsHeader({ rows: [first] }: SheetHeader, place: string): void {
  if (!first.cells.some(({ kind }) => kind === 'error')) return;
  throw new PipelineError(
    'FILE_UNREADABLE',
    `${place}, row ${first.number}: ${quoteRow(first)} has a formula's error in place of a name. ` +
      'If the names are further down, give readExcel() skipRows. If that row is the header, give header: true.',
  );
}

function refuseDoubtfulHeader({ rows, mayBePreamble }: SheetHeader, place: string): void {
  if (!mayBePreamble) return;
  throw new PipelineError(
    'FILE_UNREADABLE',
    `${place}, row ${rows[0].number}: ${quoteRow(rows[0])} may be the header, or start a preamble above the header ` +
      'that follows a blank row. Give readExcel() skipRows: the number of rows above the header.',
  );
}

function refuseColumnTitle(head: readonly SheetRow[], place: string): void {
  const [first] = head;
  if (!first || head.some(({ cells }) => cells.length > 1)) return;
  const rows = head.map(({ cells, number }, at) => ({
    text: cells[0]?.text ?? '',
    followsBlankLine: number > (head[at - 1]?.number ?? number) + 1,
  }));
  if (!mayHaveColumnTitle(rows)) return;
  throw new PipelineError(
    'FILE_UNREADABLE',
    `${place}, row ${first.number}: ${quoteRow(first)} may be the header, or a title above it. ` +
      'Give readExcel() skipRows: the number of rows above the header.',
  );
}

/** Taking a row of data for the header would lose that row. */
function refuseDataAsHeader({ rows }: SheetHeader, head: readonly SheetRow[], place: string): void {
  const [first, second] = rows;
  if (second) return;
  const textsUnderHeader = ({ cells }: SheetRow): string[] => {
    const byColumn = new Map(cells.map(({ column, text }) => [column, text]));
    return first.cells.map(({ column }) => byColumn.get(column) ?? '');
  };
  const below = head.filter(({ number }) => number > first.number);
  if (!looksLikeData(textsUnderHeader(first), below.map(textsUnderHeader))) return;
  throw new PipelineError(
    'FILE_UNREADABLE',
    `${place}, row ${first.number}: ${quoteRow(first)} looks like data, and not like a header. ` +
      missingHeaderAdvice('readExcel()'),
  );
}

function refuseSecondHeader(header: SheetHeader, below: readonly SheetRow[], place: string): void {
  const firstColumn = findFirstColumn(header);
  const width = Math.max(...header.names.keys()) + 1 - firstColumn;
  const names = Array.from({ length: width }, (_, index) => header.names.get(firstColumn + index) ?? '');
  const repeats = new HeaderRepeats(names, undefined, []);
  const rows = below.filter((row) => !repeats.find(listTexts(row, firstColumn)));
  const count = countFurtherHeaderRows(
    names,
    rows.map((row) => listTexts(row, firstColumn)),
  );
  const [second] = rows;
  if (!second || count === 0) return;
  const subject = { place: `${place}, row ${second.number}`, row: quoteRow(second) };
  throw secondHeaderError({ ...subject, reader: 'readExcel()', skipOption: 'skipRows' }, header.rows.length, count);
}

function refuseLackingNames({ rows: [first], names }: SheetHeader, below: readonly SheetRow[], place: string): void {
  const header = Array.from({ length: Math.max(...names.keys()) + 1 }, (_, column) => names.get(column) ?? '');
  const cellsBelow = below.map((row) => listTexts(row, 0));
  if (!lacksNames(header, cellsBelow)) return;
  const subject = `${place}, row ${first.number}: ${quoteRow(first)}`;
  throw new PipelineError('FILE_UNREADABLE', `${subject} ${lackingNamesAdvice('readExcel()', 'skipRows')}`);
}

/** Gives all the rows of a header: those with its names, and those that `headerRows` adds. */
export function listHeaderRows(
  header: SheetHeader,
  head: readonly SheetRow[],
  options: ExcelOptions,
  place: string,
): SheetRow[] {
  refuseUncomputedHeader(header, place);
  refuseDoubtfulHeader(header, place);
  if (options.skipRows === undefined) refuseColumnTitle(head, place);
  if (options.header === undefined) {
    refuseDataAsHeader(header, head, place);
    refuseErrorsAsHeader(header, place);
  }
  const rows = head.slice(header.titles.length);
  if (options.headerRows === undefined) {
    const below = rows.slice(header.rows.length);
    refuseSecondHeader(header, below, place);
    if (options.header === undefined) refuseLackingNames(header, below, place);
  }
  return rows.slice(0, options.headerRows ?? header.rows.length);
}

/** Gives those of some rows that repeat the header, and are to be left out. */
export function findHeaderRepeats(
  { headerRows, hasTitles }: { headerRows: readonly SheetRow[]; hasTitles: boolean },
  rows: readonly SheetRow[],
  options: ExcelOptions,
  place: string,
): SheetRow[] {
  const firstColumn = Math.min(...headerRows.map(({ cells }) => cells[0]?.column ?? 0));
  const [names, ...furtherRows] = headerRows.map((row) => listTexts(row, firstColumn));
  if (!names) return [];
  const repeats = new HeaderRepeats(names, options.repeatedHeader, furtherRows, hasTitles);
  return rows.filter((row) => {
    const repeat = repeats.find(listTexts(row, firstColumn));
    if (!repeat || repeat === 'header') return repeat === 'header';
    throw repeatedHeaderError(repeat, `${place}, row ${row.number}`, quoteRow(row), 'readExcel()');
  });
}
