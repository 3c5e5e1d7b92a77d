// Reads each workbook twice: first to learn the columns of all workbooks, and then for its rows.
import {
  createMutex,
  type ArrowPage,
  type BadRow,
  type InternalReadContext,
  type Page,
  type ReadContext,
  type RowsPage,
} from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { orderedFlatMap } from '@millrace/streams';
import { handleEmptyFiles } from '../empty-files.js';
import { ExcelColumns } from './columns.js';
import type { ExcelOptions } from './options.js';
import { readWorkbookRows, type WorkbookPlan } from './rows.js';
import { WorkbookSurveyor, type WorkbookSurvey } from './survey.js';
import { openWorkbook, sharedStringsBudget } from './workbook.js';

interface SurveyedFile extends WorkbookSurvey {
  readonly file: FileItem;
  readonly sharedStringsBytes: number;
}

function surveyFiles(
  files: AsyncIterable<FileItem>,
  options: ExcelOptions,
  context: ReadContext,
): AsyncIterable<SurveyedFile> {
  const { parallelism } = context.hints;
  const oneAtATime = createMutex();
  async function* surveyFile(file: FileItem, signal: AbortSignal): AsyncGenerator<SurveyedFile> {
    const fileContext = { ...context, signal };
    const workbook = await openWorkbook(file, options, fileContext);
    const run = async (): Promise<WorkbookSurvey> => {
      const strings = await workbook.readSharedStrings();
      return new WorkbookSurveyor(workbook, strings, options, fileContext).run();
    };
    const { sharedStringsBytes } = workbook;
    const exceedsItsShare = sharedStringsBytes * parallelism > sharedStringsBudget(context);
    const survey = await (exceedsItsShare ? oneAtATime(run) : run());
    yield { file, sharedStringsBytes, ...survey };
  }
  return orderedFlatMap(files, parallelism, surveyFile, context.signal);
}

async function convertToArrow(page: RowsPage): Promise<ArrowPage> {
  const { toArrowPage } = await import('./arrow.js');
  return toArrowPage(page);
}

export async function* readExcelPages(
  files: AsyncIterable<FileItem>,
  options: ExcelOptions,
  context: InternalReadContext,
): AsyncGenerator<Page> {
  const columns = new ExcelColumns(options, context);
  const plans: WorkbookPlan[] = [];
  const onEmptyFile = handleEmptyFiles(options, context);
  let maxStringsBytes = 1;
  for await (const { file, sheets, emptyPlaces, warnings, sharedStringsBytes } of surveyFiles(
    files,
    options,
    context,
  )) {
    for (const warning of warnings) context.report.warn(warning);
    for (const place of emptyPlaces) onEmptyFile(file, place);
    const names = sheets.flatMap((sheet) => sheet.columns.map(({ name }) => name));
    context.files.checkKeys(file.url, names);
    const sheetPlans = sheets.map((sheet) => ({ ...sheet.layout, columns: columns.add(sheet.columns) }));
    if (sheetPlans.length > 0) plans.push({ file, sheets: sheetPlans });
    maxStringsBytes = Math.max(maxStringsBytes, sharedStringsBytes);
  }
  if (plans.length === 0) return;
  const fields = columns.chooseTypes();

  async function* eachPlan(): AsyncGenerator<WorkbookPlan> {
    yield* plans;
  }
  const readRows = (plan: WorkbookPlan, signal: AbortSignal): AsyncIterable<RowsPage | BadRow> =>
    readWorkbookRows(plan, fields, options, { ...context, signal });
  const workbooksInBudget = Math.floor(sharedStringsBudget(context) / maxStringsBytes);
  const parallelism = Math.min(context.hints.parallelism, workbooksInBudget);
  const wantsArrow = options.arrow && !context.hints.isDirect;
  let hasRows = false;
  for await (const item of orderedFlatMap(eachPlan(), parallelism, readRows, context.signal)) {
    if ('reason' in item) {
      context.report.badRow(item);
    } else {
      hasRows = true;
      yield wantsArrow ? await convertToArrow(item) : item;
    }
  }
  // A header with no rows still makes its columns.
  if (!hasRows) yield await convertToArrow({ kind: 'rows', rows: [], fields });
}
