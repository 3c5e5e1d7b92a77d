// The first pass over a workbook: which sheets to read, their headers, and what their columns hold.
import { PipelineError, suggest, type ReadContext } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import type { Cells } from '../column-sums.js';
import { skippedRepeatsWarning } from '../repeated-header.js';
import { judgesLastRow, settleLastRow } from '../totals.js';
import { columnLetters, isWhitespace, listTexts, quoteRow, type ExcelCell, type SheetRow } from './cells.js';
import { judgeSheetEnd, SheetFooter } from './footer.js';
import { findHeaderRepeats, listHeaderRows } from './header-checks.js';
import { findHeader, HEAD_ROWS, type SheetHeader } from './header.js';
import type { ExcelOptions } from './options.js';
import { ColumnProfile } from './profile.js';
import { getSignature, RepeatedRows } from './repeats.js';
import { readSheetRows, type MergedRange } from './sheet.js';
import type { SharedStrings, Sheet, Workbook } from './workbook.js';

export interface SheetColumn {
  readonly column: number;
  /** The name as the header spells it, or one made from the column's position. It may repeat. */
  readonly name: string;
  readonly isUnnamed: boolean;
  readonly profile: ColumnProfile;
}

export interface SheetLayout {
  readonly sheet: Sheet;
  /** The number of the last row that is not data. */
  readonly rowsAbove: number;
  /** The number of the last row that is data. */
  readonly lastRow: number;
  /** The signatures of the header's rows, if they come again and are to be left out. */
  readonly repeatedHeader: readonly string[];
  /** The merged cells whose value goes to each of their rows, from the top down. */
  readonly repeats: readonly MergedRange[];
}

export interface WorkbookSurvey {
  readonly sheets: { readonly layout: SheetLayout; readonly columns: readonly SheetColumn[] }[];
  /** Warnings are held back, so that their order does not depend on which file finished first. */
  readonly warnings: string[];
}

/** The profile of each column that has cells, by its position. */
type ColumnProfiles = Map<number, ColumnProfile>;

/** A sheet after one reading, before its header is known. */
interface ScannedSheet {
  /** The first rows, among which the header is. */
  readonly head: readonly SheetRow[];
  /** The last row above those of `skipFooter`. It is in `head` if there is room, but never in `laterProfiles`. */
  readonly last: SheetRow | undefined;
  /** The rows between those that repeat one of `head`. */
  readonly repeatedRows: readonly SheetRow[];
  /** What the other rows between them hold. */
  readonly laterProfiles: ColumnProfiles;
  readonly merges: readonly MergedRange[];
}

/** A sheet whose header is known. */
interface SheetTable extends Pick<ScannedSheet, 'head'> {
  readonly last: SheetRow;
  readonly isData: (row: SheetRow) => boolean;
  /** The positions of its columns. */
  readonly columns: readonly number[];
}

export const describeSheet = ({ url }: FileItem, { name }: Sheet): string => `${url}, sheet "${name}"`;

export const isNull = ({ kind, text }: ExcelCell, { nullValues }: ExcelOptions): boolean =>
  (kind === 'text' || kind === 'error') && nullValues?.includes(text) === true;

const listSheets = (sheets: readonly Sheet[]): string =>
  sheets.map(({ name, isHidden }) => `"${name}"${isHidden ? ' (hidden)' : ''}`).join(', ');

/** An exact name wins over one that differs in case, outer spaces or Unicode form. */
function findSheetByName(wanted: string, sheets: readonly Sheet[]): Sheet | undefined {
  const fold = (name: string): string => name.trim().normalize('NFC').toLowerCase();
  return sheets.find(({ name }) => name === wanted) ?? sheets.find(({ name }) => fold(name) === fold(wanted));
}

function requireSheet(wanted: string | number, { sheets, archive }: Workbook): Sheet {
  const sheet = typeof wanted === 'number' ? sheets[wanted - 1] : findSheetByName(wanted, sheets);
  if (!sheet) {
    const names = sheets.map(({ name }) => name);
    const hint =
      typeof wanted === 'number' ? `It has ${sheets.length}: ${listSheets(sheets)}.` : suggest(wanted, names);
    throw new PipelineError('FILE_UNREADABLE', `${archive.file.url} has no sheet ${JSON.stringify(wanted)}. ${hint}`);
  }
  if (sheet.path === undefined)
    throw new PipelineError(
      'FILE_UNREADABLE',
      `${describeSheet(archive.file, sheet)} is a chart or a macro, and has no cells. Choose another "sheet".`,
    );
  return sheet;
}

export class WorkbookSurveyor {
  private readonly survey: WorkbookSurvey = { sheets: [], warnings: [] };

  constructor(
    private readonly workbook: Workbook,
    private readonly strings: SharedStrings,
    private readonly options: ExcelOptions,
    private readonly context: ReadContext,
  ) {}

  async run(): Promise<WorkbookSurvey> {
    const { sheet: wanted } = this.options;
    if (wanted === undefined) await this.surveyVisibleSheets(1);
    else if (wanted === '*') await this.surveyVisibleSheets(Infinity);
    else await this.surveyChosenSheets([wanted].flat());
    if (this.survey.sheets.length === 0)
      this.warn(`${this.workbook.archive.file.url} has no cells in the sheets that were read, so it gave no rows.`);
    return this.survey;
  }

  /** Surveys the first `maxSheets` visible sheets that have cells, and warns of any other that has cells. */
  private async surveyVisibleSheets(maxSheets: number): Promise<void> {
    const unread: Sheet[] = [];
    for (const sheet of this.workbook.sheets) {
      if (!sheet.isHidden && this.survey.sheets.length < maxSheets) await this.surveySheet(sheet);
      else if (await this.hasCells(sheet)) unread.push(sheet);
    }
    if (unread.length === 0) return;
    const read = listSheets(this.survey.sheets.map(({ layout }) => layout.sheet)) || 'none';
    // The warning names no file. Many files may share the cause, and equal warnings are counted instead of listed.
    this.warn(
      `A workbook has sheets that were not read: ${listSheets(unread)}. Read: ${read}. ` +
        `Give readExcel() a "sheet": a name, a list of names or '*'.`,
    );
  }

  private async surveyChosenSheets(choices: readonly (string | number)[]): Promise<void> {
    const { workbook } = this;
    for (const sheet of new Set(choices.map((choice) => requireSheet(choice, workbook)))) {
      await this.surveySheet(sheet);
      const isChosenByPosition = choices.some((choice) => workbook.sheets[Number(choice) - 1] === sheet);
      if (sheet.isHidden && isChosenByPosition)
        this.warn(
          `A workbook's sheet at a position that readExcel() was given is the hidden "${sheet.name}". ` +
            'Give "sheet" a name to be sure.',
        );
    }
  }

  private async hasCells(sheet: Sheet): Promise<boolean> {
    for await (const _ of readSheetRows(this.workbook, this.strings, sheet, this.context)) return true;
    return false;
  }

  private async surveySheet(sheet: Sheet): Promise<void> {
    const { options } = this;
    const { header: headerOption, skipRows } = options;
    const place = describeSheet(this.workbook.archive.file, sheet);
    const { head, last, repeatedRows, laterProfiles, merges } = await this.scanSheet(sheet, place);
    if (!last) return;

    const hasHeader = headerOption === undefined || headerOption === true;
    const freedoms = { mayHaveTitles: skipRows === undefined, mayHaveGroups: options.headerRows !== 1 };
    const header = hasHeader ? findHeader(head, merges, freedoms) : undefined;
    const headerRows = header ? listHeaderRows(header, head, options, place) : [];
    if (header) this.warnAboutHeader(header, place);
    const rowsAbove = headerRows.at(-1)?.number ?? skipRows ?? 0;

    const isBelowHeader = ({ number }: SheetRow): boolean => number > rowsAbove;
    const keptRows = [...head, ...repeatedRows].filter(isBelowHeader);
    const repeatRows = findHeaderRepeats(headerRows, [...keptRows, last].filter(isBelowHeader), options, place);
    if (repeatRows.length > 0 && !options.repeatedHeader) this.warn(skippedRepeatsWarning(place, 'readExcel()'));
    const repeatedHeader = [...new Set(repeatRows.map(getSignature))];
    const isRepeat = (row: SheetRow): boolean => repeatedHeader.includes(getSignature(row));

    const profiles: ColumnProfiles = new Map();
    for (const row of keptRows) if (row !== last && !isRepeat(row)) this.profileRow(profiles, row, place);
    for (const [column, later] of laterProfiles) {
      const earlier = profiles.get(column);
      if (earlier) earlier.merge(later);
      else profiles.set(column, later);
    }
    const isData = (row: SheetRow): boolean => isBelowHeader(row) && !isRepeat(row);
    const columns = [...new Set([...profiles.keys(), ...(header?.names.keys() ?? [])])];
    const isLastData = isData(last) && !(await this.isTotal(sheet, { head, last, isData, columns }, place));
    if (isLastData) this.profileRow(profiles, last, place);
    const lastRow = isLastData ? last.number : last.number - 1;
    const layout = { sheet, rowsAbove, lastRow, repeatedHeader, repeats: this.chooseRepeats(merges, rowsAbove, place) };
    this.survey.sheets.push({ layout, columns: this.listColumns(header?.names, profiles, place) });
  }

  private async isTotal(sheet: Sheet, { head, last, isData, columns }: SheetTable, place: string): Promise<boolean> {
    const { workbook, strings, context, options } = this;
    if (!judgesLastRow(options)) return false;
    const firstColumn = Math.min(last.cells[0]?.column ?? 0, ...columns);
    const toCells = (rows: readonly SheetRow[]): Cells[] =>
      rows.filter((row) => row.number < last.number && isData(row)).map((row) => listTexts(row, firstColumn));
    async function* readAll(): AsyncGenerator<Cells> {
      for await (const rows of readSheetRows(workbook, strings, sheet, context)) yield* toCells(rows);
    }
    const above = { rows: toCells(head), areAll: head.includes(last), readAll };
    const kind = await judgeSheetEnd(listTexts(last, firstColumn), columns.length, above);
    const { isSkipped, warning } = settleLastRow(kind, options, { place, row: quoteRow(last), reader: 'readExcel()' });
    if (warning) this.warn(warning);
    return isSkipped;
  }

  /** The header depends on the merged cells, which come last. So the first rows are kept, and the rest profiled. */
  private async scanSheet(sheet: Sheet, place: string): Promise<ScannedSheet> {
    const { skipRows = 0 } = this.options;
    const head: SheetRow[] = [];
    const laterProfiles: ColumnProfiles = new Map();
    const merges: MergedRange[] = [];
    const repeated = new RepeatedRows();
    const footer = new SheetFooter(this.options.skipFooter);
    const onMerge = (merge: MergedRange): void => {
      // Cells that are merged within one row matter only to the header.
      const lastHeadRow = head[HEAD_ROWS - 1]?.number ?? Infinity;
      if (merge.bottom > merge.top || merge.top <= lastHeadRow) merges.push(merge);
    };
    for await (const rows of readSheetRows(this.workbook, this.strings, sheet, this.context, onMerge)) {
      for (const row of rows) {
        if (row.number <= skipRows) continue;
        for (const earlier of footer.add(row)) {
          if (head.length < HEAD_ROWS) {
            head.push(earlier);
            repeated.watchFor(earlier);
          } else if (!repeated.hold(earlier)) {
            this.profileRow(laterProfiles, earlier, place);
          }
        }
      }
    }
    const last = footer.lastRow;
    if (last && head.length < HEAD_ROWS) head.push(last);
    return { head, last, repeatedRows: repeated.rows, laterProfiles, merges };
  }

  private profileRow(profiles: ColumnProfiles, { cells, number }: SheetRow, place: string): void {
    const locate = ({ column }: ExcelCell): string => `${place}, cell ${columnLetters(column)}${number}`;
    for (const cell of cells) {
      if (isWhitespace(cell)) continue;
      let profile = profiles.get(cell.column);
      if (!profile) {
        profile = new ColumnProfile();
        profiles.set(cell.column, profile);
      }
      if (!isNull(cell, this.options)) profile.add(cell, locate);
    }
  }

  private chooseRepeats(merges: readonly MergedRange[], rowsAbove: number, place: string): MergedRange[] {
    const { mergedCells } = this.options;
    if (mergedCells === 'first') return [];
    const repeats = merges.filter(({ top, bottom }) => top > rowsAbove && bottom > top).sort((a, b) => a.top - b.top);
    const [example] = repeats;
    if (example && mergedCells === undefined) {
      const range = `${columnLetters(example.left)}${example.top}:${columnLetters(example.right)}${example.bottom}`;
      this.warn(
        `${place} has cells merged over several rows, such as ${range}. Each row got the value. ` +
          "Give readExcel() mergedCells: 'repeat', or 'first' to keep each value once, as a sum needs.",
      );
    }
    return repeats;
  }

  private listColumns(
    headerNames: SheetHeader['names'] | undefined,
    profiles: ColumnProfiles,
    place: string,
  ): SheetColumn[] {
    const { header } = this.options;
    const used = [...(headerNames?.keys() ?? []), ...profiles.keys()];
    // Unnamed columns are numbered from the table's first column, so that a margin changes nothing. Without a header,
    // a margin cannot be told from a column of nulls.
    const firstColumn = headerNames ? Math.min(...used) : 0;
    const givenNames = typeof header === 'object' ? header : [];
    const names = headerNames ?? new Map(givenNames.entries());
    const columns = [...new Set([...names.keys(), ...used])].sort((a, b) => a - b);
    const { maxColumns } = this.context.settings;
    if (columns.length > maxColumns)
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `${place} has ${columns.length} columns, and the limit is ${maxColumns}. Raise maxColumns.`,
      );
    return columns.map((column) => ({
      column,
      name: names.get(column) ?? `column_${column - firstColumn + 1}`,
      isUnnamed: header !== false && !names.has(column),
      profile: profiles.get(column) ?? new ColumnProfile(),
    }));
  }

  private warnAboutHeader({ titles, rows: [upper, lower] }: SheetHeader, place: string): void {
    if (titles.length > 0)
      this.warn(
        `Skipped above the header of ${place}: ${titles.map(quoteRow).join(', ')}. ` +
          'Give readExcel() skipRows to say where the header is.',
      );
    if (lower)
      this.warn(
        `The header of ${place} has two rows, whose names were joined: ${quoteRow(upper)} and ${quoteRow(lower)}. ` +
          'To name the columns, give "skipRows" and "header".',
      );
  }

  private warn(message: string): void {
    this.survey.warnings.push(message);
  }
}
