// Which of a workbook's sheets the `sheet` option means, and when its default would be a guess.
import { PipelineError, suggest } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import type { ColumnProfile } from './profile.js';
import type { Sheet, Workbook } from './workbook.js';

const NOTES_NAME =
  /^(?:read ?me|about|cover(?: (?:page|sheet))?|(?:table of )?contents|instructions|introduction|notes)$/i;

export const describeSheet = ({ url }: FileItem, { name }: Sheet): string => `${url}, sheet "${name}"`;

export const listSheets = (sheets: readonly Sheet[]): string =>
  sheets.map(({ name, isHidden }) => `"${name}"${isHidden ? ' (hidden)' : ''}`).join(', ');

/** An exact name wins over one that differs in case, outer spaces or Unicode form. */
function findSheetByName(wanted: string, sheets: readonly Sheet[]): Sheet | undefined {
  const fold = (name: string): string => name.trim().normalize('NFC').toLowerCase();
  return sheets.find(({ name }) => name === wanted) ?? sheets.find(({ name }) => fold(name) === fold(wanted));
}

export function requireSheet(wanted: string | number, { sheets, archive }: Workbook): Sheet {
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

/** Whether a sheet may only explain another, whose first rows have `otherWidth` cells. */
export function mayBeNotes(sheet: Sheet, columns: readonly ColumnProfile[], otherWidth: number): boolean {
  const isProse = columns.length === 1 && columns.every(({ type }) => (type?.type ?? 'text') === 'text');
  return NOTES_NAME.test(sheet.name.trim()) || (isProse && otherWidth > 1);
}
