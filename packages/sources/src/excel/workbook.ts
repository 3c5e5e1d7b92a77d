import { formatBytes, parseBytes, PipelineError, splitBudget, type ReadContext } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { posix } from 'node:path';
import { unreadableError, WorkbookArchive } from './archive.js';
import { classifyBuiltInFormat, classifyFormatCode, type NumberFormat } from './formats.js';
import type { ExcelOptions } from './options.js';
import { isTrue, localName, parsePart, RichText, unescapeText, type XmlAttributes } from './xml.js';

export interface Sheet {
  readonly name: string;
  readonly isHidden: boolean;
  /** Absent for a tab that has no cells, such as a chart. */
  readonly path: string | undefined;
}

export interface Workbook {
  readonly archive: WorkbookArchive;
  readonly sheets: readonly Sheet[];
  /** Whether its dates count from 1904, and not from 1900. */
  readonly is1904: boolean;
  /** Whether the program that wrote it computed no formula, and left that to whoever opens it. */
  readonly awaitsCalculation: boolean;
  /** The number format of each cell style. */
  readonly formats: readonly NumberFormat[];
  /** The most memory that `readSharedStrings` takes. */
  readonly sharedStringsBytes: number;
  /** Reads the strings that cells refer to by number. */
  readSharedStrings(): Promise<SharedStrings>;
}

export type SharedStrings = (index: number) => string | undefined;

/** A link from one part of the zip to another. */
interface PartRelation {
  readonly id: string | undefined;
  /** The last word of the relation's type, which is the same in strict and in ordinary workbooks. */
  readonly type: string;
  readonly path: string;
}

/**
 * The memory for the shared strings of all open workbooks. DuckDB has no part in reading them, so they borrow from its
 * share.
 */
export const sharedStringsBudget = ({ settings }: ReadContext): number => splitBudget(settings).duckDB / 2;

/** Gives the unpacked size of a part that will be held in memory, and throws if it is too large for that. */
function checkPartSize(archive: WorkbookArchive, path: string, context: ReadContext): number {
  const size = archive.getPartSize(path) ?? 0;
  const budget = sharedStringsBudget(context);
  if (size <= budget) return size;
  const problem = `${path} unpacks to ${formatBytes(size)}, and there is memory for ${formatBytes(budget)} of it`;
  throw new PipelineError(
    'LIMIT_EXCEEDED',
    `${archive.file.url}: ${problem}. Raise memoryLimit, or save the sheet as CSV.`,
  );
}

async function readRelations(archive: WorkbookArchive, part: string, context: ReadContext): Promise<PartRelation[]> {
  const folder = posix.dirname(part);
  const source = posix.join(folder, '_rels', `${posix.basename(part)}.rels`);
  const relations: PartRelation[] = [];
  const open = (name: string, { Id, Type = '', Target = '' }: XmlAttributes): void => {
    if (name === 'Relationship')
      relations.push({
        id: Id,
        type: posix.basename(Type),
        path: posix.resolve('/', folder, Target.replaceAll('\\', '/')).slice(1),
      });
  };
  if (checkPartSize(archive, source, context) > 0) await parsePart(archive, source, { open }, context);
  return relations;
}

function findPath(relations: readonly PartRelation[], type: string): string | undefined {
  return relations.find((relation) => relation.type === type)?.path;
}

async function readFormats(
  archive: WorkbookArchive,
  path: string | undefined,
  context: ReadContext,
): Promise<NumberFormat[]> {
  const defined = new Map<number, NumberFormat>();
  const ids: number[] = [];
  let section = '';
  const open = (name: string, { numFmtId, formatCode = '' }: XmlAttributes): void => {
    if (['numFmts', 'cellXfs', 'cellStyleXfs', 'dxfs'].includes(name)) section = name;
    else if (section === 'numFmts' && name === 'numFmt') defined.set(Number(numFmtId), classifyFormatCode(formatCode));
    else if (section === 'cellXfs' && name === 'xf') ids.push(Number(numFmtId));
  };
  if (path !== undefined && checkPartSize(archive, path, context) > 0)
    await parsePart(archive, path, { open }, context);
  return ids.map((id) => defined.get(id) ?? classifyBuiltInFormat(id));
}

/** Keeps the strings as UTF-8 in one buffer, which is no larger than their XML. JavaScript strings take far more. */
async function readStrings(
  archive: WorkbookArchive,
  path: string | undefined,
  size: number,
  context: ReadContext,
): Promise<SharedStrings> {
  const bytes = Buffer.allocUnsafeSlow(size);
  // The shortest entry, `<si/>`, takes five bytes.
  const ends = new Uint32Array(Math.ceil(size / 5) + 1);
  const rich = new RichText();
  let count = 0;
  let usedBytes = 0;
  const close = (name: string): void => {
    if (name !== 'si') return rich.close(name);
    usedBytes += bytes.write(rich.take(), usedBytes);
    count++;
    ends[count] = usedBytes;
  };
  if (path !== undefined && size > 0)
    await parsePart(
      archive,
      path,
      { open: (name) => rich.open(name), close, text: (text) => rich.text(text) },
      context,
    );
  return (index) =>
    Number.isInteger(index) && index >= 0 && index < count
      ? bytes.toString('utf8', ends[index], ends[index + 1])
      : undefined;
}

/** Reads the workbook's main part, which lists its sheets. */
async function readMainPart(
  archive: WorkbookArchive,
  path: string,
  relations: readonly PartRelation[],
  context: ReadContext,
): Promise<Pick<Workbook, 'sheets' | 'is1904' | 'awaitsCalculation'>> {
  const sheets: Sheet[] = [];
  const flags = { is1904: false, awaitsCalculation: false };
  const open = (name: string, attributes: XmlAttributes): void => {
    // An extension has a `workbookPr` of its own.
    if (name === 'workbookPr') flags.is1904 ||= isTrue(attributes['date1904']);
    if (name === 'calcPr') flags.awaitsCalculation = isTrue(attributes['fullCalcOnLoad']);
    if (name !== 'sheet') return;
    const id = Object.entries(attributes).find(([key]) => localName(key) === 'id')?.[1];
    const part = relations.find((relation) => relation.id === id);
    const isHidden = (attributes['state'] ?? 'visible') !== 'visible';
    if (!part && !isHidden) throw new Error(`the sheet "${attributes['name']}" is missing`);
    sheets.push({
      name: unescapeText(attributes['name'] ?? ''),
      isHidden,
      path: part?.type === 'worksheet' ? part.path : undefined,
    });
  };
  await parsePart(archive, path, { open }, context);
  return { sheets, ...flags };
}

export async function openWorkbook(
  file: FileItem,
  { maxUnpackedBytes = '2Gi' }: ExcelOptions,
  context: ReadContext,
): Promise<Workbook> {
  const archive = await WorkbookArchive.open(file, parseBytes(maxUnpackedBytes)!, context);
  const notWorkbookError = (): PipelineError =>
    unreadableError(
      file,
      'is a zip, but not an .xlsx workbook. ' +
        'If it is a spreadsheet, such as .ods or .xlsb, open it and save it as .xlsx.',
    );
  const mainPath = findPath(await readRelations(archive, '', context), 'officeDocument');
  if (!mainPath?.endsWith('.xml')) throw notWorkbookError();
  checkPartSize(archive, mainPath, context);
  const relations = await readRelations(archive, mainPath, context);
  const main = await readMainPart(archive, mainPath, relations, context);
  if (main.sheets.length === 0) throw notWorkbookError();

  const stringsPath = findPath(relations, 'sharedStrings');
  const sharedStringsBytes = stringsPath === undefined ? 0 : checkPartSize(archive, stringsPath, context);
  const formats = await readFormats(archive, findPath(relations, 'styles'), context);
  return {
    archive,
    ...main,
    formats,
    sharedStringsBytes,
    readSharedStrings: () => readStrings(archive, stringsPath, sharedStringsBytes, context),
  };
}
