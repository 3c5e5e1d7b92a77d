import { splitBudget, formatBytes, parseBytes, PipelineError, type ReadContext } from '@millrace/core';
import type { FileItem } from '@millrace/storage';
import { posix } from 'node:path';
import { Archive, unreadable } from './archive.js';
import { builtInFormat, formatOf, type Format } from './formats.js';
import type { ExcelOptions } from './options.js';
import { isOn, localName, parse, RichText, unescaped, type Attributes } from './xml.js';

export interface Sheet {
  readonly name: string;
  readonly isHidden: boolean;
  /** Absent for a tab that has no cells, such as a chart. */
  readonly path: string | undefined;
}

export interface Workbook {
  readonly archive: Archive;
  readonly sheets: readonly Sheet[];
  readonly is1904: boolean;
  /** Its writer computed no formula, and left that to whoever opens it. */
  readonly awaitsCalculation: boolean;
  /** By a cell's style. */
  readonly formats: readonly Format[];
  /** The most memory that `sharedTexts` takes. */
  readonly textBytes: number;
  /** Reads the texts that cells refer to by number. */
  sharedTexts(): Promise<SharedTexts>;
}

export type SharedTexts = (index: number) => string | undefined;

/** What the shared texts of all open workbooks may take. DuckDB has no part in reading them, so they borrow from its share. */
export const roomForTexts = ({ settings }: ReadContext): number => splitBudget(settings).duckDB / 2;

/** For the parts that are held in memory. */
function checkedSize(archive: Archive, path: string, context: ReadContext): number {
  const size = archive.sizeOf(path) ?? 0;
  if (size <= roomForTexts(context)) return size;
  const problem = `${path} unpacks to ${formatBytes(size)}, and there is memory for ${formatBytes(roomForTexts(context))} of it`;
  throw new PipelineError(
    'LIMIT_EXCEEDED',
    `${archive.file.url}: ${problem}. Raise memoryLimit, or save the sheet as CSV.`,
  );
}

/** The parts that a part refers to. `type` is the last word of the relation's, which strict workbooks share. */
async function relationsOf(
  archive: Archive,
  part: string,
  context: ReadContext,
): Promise<{ id: string | undefined; type: string; path: string }[]> {
  const folder = posix.dirname(part);
  const source = posix.join(folder, '_rels', `${posix.basename(part)}.rels`);
  const relations: Awaited<ReturnType<typeof relationsOf>> = [];
  const open = (name: string, { Id, Type = '', Target = '' }: Attributes): void => {
    if (name === 'Relationship')
      relations.push({
        id: Id,
        type: posix.basename(Type),
        path: posix.resolve('/', folder, Target.replaceAll('\\', '/')).slice(1),
      });
  };
  if (checkedSize(archive, source, context) > 0) await parse(archive, source, { open }, context);
  return relations;
}

async function formatsIn(archive: Archive, path: string | undefined, context: ReadContext): Promise<Format[]> {
  const defined = new Map<number, Format>();
  const ids: number[] = [];
  let section = '';
  const open = (name: string, { numFmtId, formatCode = '' }: Attributes): void => {
    if (['numFmts', 'cellXfs', 'cellStyleXfs', 'dxfs'].includes(name)) section = name;
    else if (section === 'numFmts' && name === 'numFmt') defined.set(Number(numFmtId), formatOf(formatCode));
    else if (section === 'cellXfs' && name === 'xf') ids.push(Number(numFmtId));
  };
  if (path !== undefined && checkedSize(archive, path, context) > 0) await parse(archive, path, { open }, context);
  return ids.map((id) => defined.get(id) ?? builtInFormat(id));
}

/** As UTF-8 in one buffer, which is never larger than their XML. As strings they would take several times that. */
async function textsIn(
  archive: Archive,
  path: string | undefined,
  size: number,
  context: ReadContext,
): Promise<SharedTexts> {
  const bytes = Buffer.allocUnsafeSlow(size);
  // The shortest entry, `<si/>`, takes five bytes.
  const ends = new Uint32Array(Math.ceil(size / 5) + 1);
  const rich = new RichText();
  let count = 0;
  const close = (name: string): void => {
    if (name !== 'si') return rich.close(name);
    const start = ends[count]!;
    ends[++count] = start + bytes.write(rich.take(), start);
  };
  if (path !== undefined && size > 0)
    await parse(archive, path, { open: (name) => rich.open(name), close, text: (text) => rich.text(text) }, context);
  return (index) =>
    Number.isInteger(index) && index >= 0 && index < count
      ? bytes.toString('utf8', ends[index], ends[index + 1])
      : undefined;
}

export async function openWorkbook(
  file: FileItem,
  { maxUnpackedBytes = '2Gi' }: ExcelOptions,
  context: ReadContext,
): Promise<Workbook> {
  const archive = await Archive.open(file, parseBytes(maxUnpackedBytes)!, context);
  const notWorkbook = (): PipelineError =>
    unreadable(
      file,
      'is a zip, but not an .xlsx workbook. If it is a spreadsheet, such as .ods or .xlsb, open it and save it as .xlsx.',
    );
  const main = (await relationsOf(archive, '', context)).find(({ type }) => type === 'officeDocument')?.path;
  if (!main?.endsWith('.xml')) throw notWorkbook();
  checkedSize(archive, main, context);
  const relations = await relationsOf(archive, main, context);
  const sheets: Sheet[] = [];
  const flags = { is1904: false, awaitsCalculation: false };
  const open = (name: string, attributes: Attributes): void => {
    // An extension has a `workbookPr` of its own.
    if (name === 'workbookPr') flags.is1904 ||= isOn(attributes['date1904']);
    if (name === 'calcPr') flags.awaitsCalculation = isOn(attributes['fullCalcOnLoad']);
    if (name !== 'sheet') return;
    const id = Object.entries(attributes).find(([key]) => localName(key) === 'id')?.[1];
    const part = relations.find((relation) => relation.id === id);
    const isHidden = (attributes['state'] ?? 'visible') !== 'visible';
    if (!part && !isHidden) throw new Error(`the sheet "${attributes['name']}" is missing`);
    sheets.push({
      name: unescaped(attributes['name'] ?? ''),
      isHidden,
      path: part?.type === 'worksheet' ? part.path : undefined,
    });
  };
  await parse(archive, main, { open }, context);
  if (sheets.length === 0) throw notWorkbook();
  const pathOf = (wanted: string): string | undefined => relations.find(({ type }) => type === wanted)?.path;
  const textsPath = pathOf('sharedStrings');
  const textBytes = textsPath === undefined ? 0 : checkedSize(archive, textsPath, context);
  const formats = await formatsIn(archive, pathOf('styles'), context);
  return {
    archive,
    sheets,
    ...flags,
    formats,
    textBytes,
    sharedTexts: () => textsIn(archive, textsPath, textBytes, context),
  };
}
