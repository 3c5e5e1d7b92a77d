// The first pass over a workbook: which sheets to read, their headers, and what their columns hold.
import { PipelineError, suggest, type ReadContext } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { looksLikeData, missingHeaderAdvice } from '../missing-header.js';
import { isSpace, lettersOf, type Cell, type SheetRow } from './cells.js';
import { findHeader, HEAD_ROWS, type Header } from './header.js';
import type { ExcelOptions } from './options.js';
import { Profile } from './profile.js';
import { rowsOf, type Merge } from './sheet.js';
import type { SharedTexts, Sheet, Workbook } from './workbook.js';

export interface SheetColumn {
  readonly column: number;
  /** As the header spells it, or by its place. It may repeat. */
  readonly name: string;
  readonly isUnnamed: boolean;
  readonly profile: Profile;
}

export interface Layout {
  readonly sheet: Sheet;
  /** The number of the last row that is not data. */
  readonly rowsAbove: number;
  /** The merged cells whose value goes to each of their rows, from the top down. */
  readonly repeats: readonly Merge[];
}

export interface Survey {
  readonly tables: { readonly layout: Layout; readonly columns: readonly SheetColumn[] }[];
  /** Held back, so that their order does not depend on which file finished first. */
  readonly warnings: string[];
}

export const placeOf = ({ url }: FileItem, { name }: Sheet): string => `${url}, sheet "${name}"`;

export const isNull = ({ kind, text }: Cell, { nullValues }: ExcelOptions): boolean =>
  (kind === 'text' || kind === 'error') && nullValues?.includes(text) === true;

function quoted({ cells }: SheetRow): string {
  const text = cells.map((cell) => cell.text).join(' | ');
  return JSON.stringify(text.length > 200 ? `${text.slice(0, 200)}…` : text);
}

const listed = (sheets: readonly Sheet[]): string =>
  sheets.map(({ name, isHidden }) => `"${name}"${isHidden ? ' (hidden)' : ''}`).join(', ');

function sheetCalled(wanted: string | number, { sheets, archive }: Workbook): Sheet {
  const plain = (name: string): string => name.trim().normalize('NFC').toLowerCase();
  const found =
    typeof wanted === 'number'
      ? sheets[wanted - 1]
      : (sheets.find(({ name }) => name === wanted) ?? sheets.find(({ name }) => plain(name) === plain(wanted)));
  if (found?.path !== undefined) return found;
  if (found)
    throw new PipelineError(
      'FILE_UNREADABLE',
      `${placeOf(archive.file, found)} is a chart or a macro, and has no cells. Choose another "sheet".`,
    );
  const cure =
    typeof wanted === 'number'
      ? `It has ${sheets.length}: ${listed(sheets)}.`
      : suggest(
          wanted,
          sheets.map(({ name }) => name),
        );
  throw new PipelineError('FILE_UNREADABLE', `${archive.file.url} has no sheet ${JSON.stringify(wanted)}. ${cure}`);
}

export class Surveyor {
  private readonly survey: Survey = { tables: [], warnings: [] };

  constructor(
    private readonly workbook: Workbook,
    private readonly texts: SharedTexts,
    private readonly options: ExcelOptions,
    private readonly context: ReadContext,
  ) {}

  async run(): Promise<Survey> {
    const { workbook, survey } = this;
    const { sheet: wanted } = this.options;
    const isImplied = wanted === undefined || wanted === '*';
    const candidates = isImplied
      ? workbook.sheets
      : new Set([wanted].flat().map((each) => sheetCalled(each, workbook)));
    const unread: Sheet[] = [];
    for (const sheet of candidates) {
      const isLeftOut = isImplied && (sheet.isHidden || (wanted === undefined && survey.tables.length > 0));
      if (!isLeftOut) await this.read(sheet);
      else if (await this.hasCells(sheet)) unread.push(sheet);
      if (!isLeftOut && sheet.isHidden && [wanted].flat().some((each) => workbook.sheets[Number(each) - 1] === sheet)) {
        survey.warnings.push(
          `A workbook's sheet at a position that readExcel() was given is the hidden "${sheet.name}". Give "sheet" a name to be sure.`,
        );
      }
    }
    // It names no file, since many may share the cause, and are then counted and not listed.
    if (unread.length > 0) {
      const read = listed(survey.tables.map(({ layout }) => layout.sheet)) || 'none';
      survey.warnings.push(
        `A workbook has sheets that were not read: ${listed(unread)}. Read: ${read}. Give readExcel() a "sheet": a name, a list of names or '*'.`,
      );
    }
    if (survey.tables.length === 0)
      survey.warnings.push(
        `${workbook.archive.file.url} has no cells in the sheets that were read, so it gave no rows.`,
      );
    return survey;
  }

  private async hasCells(sheet: Sheet): Promise<boolean> {
    for await (const _ of rowsOf(this.workbook, this.texts, sheet, this.context)) return true;
    return false;
  }

  private async read(sheet: Sheet): Promise<void> {
    const { header = true, skipRows = 0, mergedCells } = this.options;
    const place = placeOf(this.workbook.archive.file, sheet);
    const profile = (profiles: Map<number, Profile>, { cells, number }: SheetRow): void => {
      const locate = ({ column }: Cell): string => `${place}, cell ${lettersOf(column)}${number}`;
      for (const cell of cells) {
        if (isSpace(cell)) continue;
        if (!profiles.has(cell.column)) profiles.set(cell.column, new Profile());
        if (!isNull(cell, this.options)) profiles.get(cell.column)!.add(cell, locate);
      }
    };
    // The header depends on the merged cells, which come last. So the first rows wait, and the others are only profiled.
    const head: SheetRow[] = [];
    const merges: Merge[] = [];
    const later = new Map<number, Profile>();
    const onMerge = (merge: Merge): unknown =>
      (merge.bottom > merge.top || merge.top <= (head[HEAD_ROWS - 1]?.number ?? Infinity)) && merges.push(merge);
    for await (const rows of rowsOf(this.workbook, this.texts, sheet, this.context, onMerge)) {
      for (const row of rows.filter(({ number }) => number > skipRows)) {
        if (head.length < HEAD_ROWS) head.push(row);
        else profile(later, row);
      }
    }
    if (head.length === 0) return;

    const found = header === true ? findHeader(head, merges, this.options.skipRows === undefined) : undefined;
    const rowsAbove = found?.rows.at(-1)!.number ?? skipRows;
    const profiles = new Map<number, Profile>();
    for (const row of head) if (row.number > rowsAbove) profile(profiles, row);
    for (const [column, rest] of later)
      profiles
        .set(column, profiles.get(column) ?? rest)
        .get(column)!
        .join(rest);
    const repeats =
      mergedCells === 'first'
        ? []
        : merges.filter(({ top, bottom }) => top > rowsAbove && bottom > top).sort((a, b) => a.top - b.top);
    if (found) this.warnAbout(found, place);
    if (found && this.options.header === undefined) refuseDataAsHeader(found, head, place);
    if (repeats[0] && mergedCells === undefined) {
      const { left, right, top, bottom } = repeats[0];
      const cure = "Give readExcel() mergedCells: 'repeat', or 'first' to keep each value once, as a sum needs.";
      this.survey.warnings.push(
        `${place} has cells merged over several rows, such as ${lettersOf(left)}${top}:${lettersOf(right)}${bottom}. Each row got the value. ${cure}`,
      );
    }
    this.survey.tables.push({
      layout: { sheet, rowsAbove, repeats },
      columns: this.columnsOf(found?.names, profiles, place),
    });
  }

  private columnsOf(
    written: Header['names'] | undefined,
    profiles: ReadonlyMap<number, Profile>,
    place: string,
  ): SheetColumn[] {
    const { header } = this.options;
    const used = [...(written?.keys() ?? []), ...profiles.keys()];
    // Places count from the table's first column, so that a margin changes nothing. Without a header, a margin cannot be told from a column of nulls.
    const first = written ? Math.min(...used) : 0;
    const names = written ?? new Map(Array.isArray(header) ? (header as string[]).entries() : []);
    const columns = [...new Set([...names.keys(), ...used])].sort((a, b) => a - b);
    const { maxColumns } = this.context.settings;
    if (columns.length > maxColumns)
      throw new PipelineError(
        'LIMIT_EXCEEDED',
        `${place} has ${columns.length} columns, and the limit is ${maxColumns}. Raise maxColumns.`,
      );
    return columns.map((column) => ({
      column,
      name: names.get(column) ?? `column_${column - first + 1}`,
      isUnnamed: header !== false && !names.has(column),
      profile: profiles.get(column) ?? new Profile(),
    }));
  }

  private warnAbout({ titles, rows }: Header, place: string): void {
    const { warnings } = this.survey;
    const [upper, lower] = rows as [SheetRow, SheetRow?];
    const uncomputed = rows.flatMap(({ cells }) => cells).find(({ kind }) => kind === 'uncomputed');
    if (uncomputed)
      throw new PipelineError(
        'FILE_UNREADABLE',
        `${place}, row ${upper.number}: the header cannot be read. ${uncomputedReason(uncomputed)}`,
      );
    if (titles.length > 0)
      warnings.push(
        `Skipped above the header of ${place}: ${titles.map(quoted).join(', ')}. Give readExcel() skipRows to say where the header is.`,
      );
    if (lower)
      warnings.push(
        `The header of ${place} has two rows, whose names were joined: ${quoted(upper)} and ${quoted(lower)}. To name the columns, give "skipRows" and "header".`,
      );
  }
}

/** Taking a row of data for the header would lose that row. */
function refuseDataAsHeader({ rows }: Header, head: readonly SheetRow[], place: string): void {
  const [first, second] = rows;
  if (!first || second) return;
  const textsUnderHeader = ({ cells }: SheetRow): string[] => {
    const texts = new Map(cells.map(({ column, text }) => [column, text]));
    return first.cells.map(({ column }) => texts.get(column) ?? '');
  };
  const below = head.filter(({ number }) => number > first.number);
  if (!looksLikeData(textsUnderHeader(first), below.map(textsUnderHeader))) return;
  throw new PipelineError(
    'FILE_UNREADABLE',
    `${place}, row ${first.number}: ${quoted(first)} looks like data, and not like a header. ${missingHeaderAdvice('readExcel()')}`,
  );
}

export const uncomputedReason = ({ column }: Cell): string =>
  `The formula in column ${lettersOf(column)} has no saved result, or only a placeholder of 0, as when a program wrote the file. Open the workbook in a spreadsheet program, recalculate it and save it.`;
