// The first pass over a workbook: which sheets to read, their headers, and what their columns hold.
import { PipelineError, type ReadContext } from '@millrace/core';
import type { Cells } from '../column-sums.js';
import { skippedRepeatsWarning } from '../repeated-header.js';
import { judgesLastRow, settleLastRow } from '../totals.js';
import { columnLetters, isWhitespace, listTexts, quoteRow, type ExcelCell, type SheetRow } from './cells.js';
import { judgeSheetEnd, SheetFooter } from './footer.js';
import { findHeaderRepeats, listHeaderRows } from './header-checks.js';
import { findHeader, HEAD_ROWS, type SheetHeader } from './header.js';
import { mayBeInnerRow, reviewSheet } from './inner-rows.js';
import type { ExcelOptions } from './options.js';
import { ColumnProfile } from './profile.js';
import { getSignature, RepeatedRows } from './repeats.js';
import { describeSheet, listSheets, mayBeNotes, requireSheet } from './sheet-choice.js';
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
  /** The numbers of the subtotals and rows of units that are left out. */
  readonly skippedRows: ReadonlySet<number>;
  /** The merged cells whose value goes to each of their rows, from the top down. */
  readonly repeats: readonly MergedRange[];
}

export interface WorkbookSurvey {
  readonly sheets: { readonly layout: SheetLayout; readonly columns: readonly SheetColumn[] }[];
  /** Names the chosen sheets that have no cells, or the workbook if none was chosen and it has none. */
  readonly emptyPlaces: string[];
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
  /** The number of the last row that may be a subtotal or a row of units, or else 0. */
  readonly lastSuspect: number;
}

/** A sheet whose header is known. */
interface SheetTable extends Pick<ScannedSheet, 'head'> {
  readonly last: SheetRow;
  readonly isData: (row: SheetRow) => boolean;
  /** The positions of its columns. */
  readonly columns: readonly number[];
}

const NUMBER_TYPES = new Set<string | undefined>(['bigint', 'double', 'decimal']);

export const isNull = ({ kind, text }: ExcelCell, { nullValues }: ExcelOptions): boolean =>
  (kind === 'text' || kind === 'error') && nullValues?.includes(text) === true;

export class WorkbookSurveyor {
  private readonly survey: WorkbookSurvey = { sheets: [], emptyPlaces: [], warnings: [] };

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
    const { sheets, emptyPlaces } = this.survey;
    if (sheets.length === 0 && emptyPlaces.length === 0) emptyPlaces.push(this.workbook.archive.file.url);
    return this.survey;
  }

  /** Surveys the first `maxSheets` visible sheets that have cells, and warns of any other that has cells. */
  private async surveyVisibleSheets(maxSheets: number): Promise<void> {
    const unread: Sheet[] = [];
    for (const sheet of this.workbook.sheets) {
      if (!sheet.isHidden && this.survey.sheets.length < maxSheets) await this.surveySheet(sheet);
      else if (await this.checkUnreadSheet(sheet)) unread.push(sheet);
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
      const isEmpty = this.survey.sheets.at(-1)?.layout.sheet !== sheet;
      if (isEmpty) this.survey.emptyPlaces.push(describeSheet(workbook.archive.file, sheet));
      const isChosenByPosition = choices.some((choice) => workbook.sheets[Number(choice) - 1] === sheet);
      if (sheet.isHidden && isChosenByPosition)
        this.warn(
          `A workbook's sheet at a position that readExcel() was given is the hidden "${sheet.name}". ` +
            'Give "sheet" a name to be sure.',
        );
    }
  }

  /** Tells whether a sheet that is not read has cells. It throws if the sheet that is read may be only its notes. */
  private async checkUnreadSheet(sheet: Sheet): Promise<boolean> {
    const head: SheetRow[] = [];
    for await (const rows of readSheetRows(this.workbook, this.strings, sheet, this.context)) {
      head.push(...rows.slice(0, HEAD_ROWS));
      if (head.length >= HEAD_ROWS) break;
    }
    const [first] = this.survey.sheets;
    if (head.length === 0 || sheet.isHidden || !first) return head.length > 0;
    const width = Math.max(...head.map(({ cells }) => cells.length));
    const profiles = first.columns.map(({ profile }) => profile);
    if (!mayBeNotes(first.layout.sheet, profiles, width)) return true;
    throw new PipelineError(
      'FILE_UNREADABLE',
      `${describeSheet(this.workbook.archive.file, first.layout.sheet)} comes first, but may only be notes on ` +
        `"${sheet.name}". Give readExcel() the "sheet" to read.`,
    );
  }

  private async surveySheet(sheet: Sheet): Promise<void> {
    const { options } = this;
    const { header: headerOption, skipRows } = options;
    const place = describeSheet(this.workbook.archive.file, sheet);
    const { head, last, repeatedRows, laterProfiles, merges, lastSuspect } = await this.scanSheet(sheet, place);
    if (!last) return;

    const hasHeader = headerOption === undefined || headerOption === true;
    const freedoms = { mayHaveTitles: skipRows === undefined, mayHaveGroups: options.headerRows !== 1 };
    const header = hasHeader ? findHeader(head, merges, freedoms) : undefined;
    const headerRows = header ? listHeaderRows(header, head, options, place) : [];
    if (header) this.warnAboutHeader(header, place);
    const rowsAbove = headerRows.at(-1)?.number ?? skipRows ?? 0;

    const isBelowHeader = ({ number }: SheetRow): boolean => number > rowsAbove;
    const keptRows = [...head, ...repeatedRows].filter(isBelowHeader);
    const hasTitles = Boolean(header?.titles.length || skipRows);
    const candidates = [...keptRows, last].filter(isBelowHeader);
    const repeatRows = findHeaderRepeats({ headerRows, hasTitles }, candidates, options, place);
    if (repeatRows.length > 0 && !options.repeatedHeader) this.warn(skippedRepeatsWarning(place, 'readExcel()'));
    const repeatedHeader = [...new Set(repeatRows.map(getSignature))];
    const isRepeat = (row: SheetRow): boolean => repeatedHeader.includes(getSignature(row));

    let profiles: ColumnProfiles = new Map();
    for (const row of keptRows) if (row !== last && !isRepeat(row)) this.profileRow(profiles, row, place);
    for (const [column, later] of laterProfiles) {
      const earlier = profiles.get(column);
      if (earlier) earlier.merge(later);
      else profiles.set(column, later);
    }
    const isData = (row: SheetRow): boolean => isBelowHeader(row) && !isRepeat(row);
    const columns = [...new Set([...profiles.keys(), ...(header?.names.keys() ?? [])])];
    const readRows = (): AsyncIterable<SheetRow[]> => readSheetRows(this.workbook, this.strings, sheet, this.context);
    const isTotal = (): Promise<boolean> => this.isTotal(sheet, { head, last, isData, columns }, place);
    // Where totals are skipped, the last row is one among them.
    const skipsTotals = options.totalRows === 'skip';
    let isLastData = isData(last) && (skipsTotals || !(await isTotal()));
    const isAboveFooter = ({ number }: SheetRow): boolean => number < last.number + (isLastData ? 1 : 0);
    const isReviewed = (row: SheetRow): boolean => isData(row) && isAboveFooter(row);
    const reviewed = {
      place,
      names: header?.names,
      columns,
      readRows,
      isReviewed,
      warn: (text: string) => this.warn(text),
    };
    const skippedRows = new Set(lastSuspect > rowsAbove ? await reviewSheet(reviewed, options) : []);
    if (skipsTotals) isLastData &&= !skippedRows.has(last.number) && !(await isTotal());
    if (skippedRows.size > 0) {
      // The skipped rows have been profiled with the others.
      profiles = new Map();
      for await (const rows of readRows())
        for (const row of rows)
          if (isReviewed(row) && !skippedRows.has(row.number)) this.profileRow(profiles, row, place);
    } else if (isLastData) {
      this.profileRow(profiles, last, place);
    }
    const lastRow = isLastData ? last.number : last.number - 1;
    const repeats = this.chooseRepeats(merges, rowsAbove, profiles, place);
    const layout = { sheet, rowsAbove, lastRow, repeatedHeader, skippedRows, repeats };
    this.survey.sheets.push({ layout, columns: this.listColumns(header?.names, profiles, place) });
  }

  private async isTotal(sheet: Sheet, { head, last, isData, columns }: SheetTable, place: string): Promise<boolean> {
    const { workbook, strings, context, options } = this;
    if (!judgesLastRow(options)) return false;
    const firstColumn = Math.min(last.cells[0]?.column ?? 0, ...columns);
    const toCells = (rows: readonly SheetRow[]): Cells[] =>
      rows.filter((row) => row.number < last.number && isData(row)).map((row) => listTexts(row, firstColumn));
    async function* readAll(): AsyncGenerator<Cells> {
      let followsBlankRow = true;
      for await (const rows of readSheetRows(workbook, strings, sheet, context)) {
        yield* toCells(rows);
        if (rows.some(({ number }) => number === last.number - 1)) followsBlankRow = false;
      }
      if (followsBlankRow) yield [];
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
    let lastSuspect = 0;
    let previous: SheetRow | undefined;
    const onMerge = (merge: MergedRange): void => {
      // Cells that are merged within one row matter only to the header.
      const lastHeadRow = head[HEAD_ROWS - 1]?.number ?? Infinity;
      if (merge.bottom > merge.top || merge.top <= lastHeadRow) merges.push(merge);
    };
    for await (const rows of readSheetRows(this.workbook, this.strings, sheet, this.context, onMerge)) {
      for (const row of rows) {
        if (row.number <= skipRows) continue;
        if (mayBeInnerRow(row, previous)) lastSuspect = row.number;
        previous = row;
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
    return { head, last, repeatedRows: repeated.rows, laterProfiles, merges, lastSuspect };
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

  private chooseRepeats(
    merges: readonly MergedRange[],
    rowsAbove: number,
    profiles: ColumnProfiles,
    place: string,
  ): MergedRange[] {
    const { mergedCells } = this.options;
    if (mergedCells === 'first') return [];
    const repeats = merges.filter(({ top, bottom }) => top > rowsAbove && bottom > top).sort((a, b) => a.top - b.top);
    // A merged number may be a year that each row has, or an amount that would then count several times.
    const number = repeats.find(({ left }) => NUMBER_TYPES.has(profiles.get(left)?.type?.type));
    const example = number ?? repeats[0];
    if (!example || mergedCells !== undefined) return repeats;
    const range = `${columnLetters(example.left)}${example.top}:${columnLetters(example.right)}${example.bottom}`;
    const problem = `${place} has ${number ? 'numbers' : 'cells'} merged over several rows, such as ${range}.`;
    const advice = "Give readExcel() mergedCells: 'repeat', or 'first' to keep each value once, as a sum needs.";
    if (number) throw new PipelineError('FILE_UNREADABLE', `${problem} ${advice}`);
    this.warn(`${problem} Each row got the value. ${advice}`);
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
