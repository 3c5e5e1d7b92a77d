// Writes workbooks down to the XML, for what no library lets a test choose.
import { strToU8, zipSync } from 'fflate';

const MAIN = 'http://schemas.openxmlformats.org/spreadsheetml/2006/main';
const RELATIONS = 'http://schemas.openxmlformats.org/officeDocument/2006/relationships';

/** A cell as its attributes and content, and its number format as a code or a built-in id. */
class Raw {
  constructor(
    readonly attributes: string,
    readonly xml: string,
    readonly format?: string | number,
  ) {}
}

export const raw = (attributes: string, xml: string, format?: string | number) => new Raw(attributes, xml, format);
export const number = (value: number | string, format?: string | number) => raw('', `<v>${value}</v>`, format);
export const error = (code: string) => raw('t="e"', `<v>${code}</v>`);

export interface TestSheet {
  name?: string;
  rows: unknown[][];
  merges?: string[];
  state?: string;
}

const escaped = (text: string) => text.replace(/[&<"]/g, (mark) => `&#${mark.charCodeAt(0)};`);
const letters = (column: number): string =>
  (column < 26 ? '' : letters(Math.floor(column / 26) - 1)) + String.fromCharCode(65 + (column % 26));
const relations = (targets: string[][]) =>
  `<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">${targets
    .map(([type, target], at) => `<Relationship Id="r${at}" Type="${RELATIONS}/${type}" Target="${target}"/>`)
    .join('')}</Relationships>`;

/** `settings` is XML for the workbook's own part. */
export function buildParts(sheets: TestSheet[], settings = ''): Record<string, string> {
  const texts: string[] = [];
  const formats: (string | number)[] = [0];
  const buildCell = (value: unknown, reference: string) => {
    if (value === null || value === undefined) return '';
    if (typeof value === 'string') value = raw('t="s"', `<v>${texts.push(value) - 1}</v>`);
    if (typeof value === 'boolean') value = raw('t="b"', `<v>${Number(value)}</v>`);
    const { attributes, xml, format = 0 } = value instanceof Raw ? value : number(value as number);
    if (!formats.includes(format)) formats.push(format);
    return `<c r="${reference}" s="${formats.indexOf(format)}" ${attributes}>${xml}</c>`;
  };
  const sheetParts = sheets.map(({ rows, merges = [] }, at) => {
    const data = rows.map(
      (cells, row) =>
        `<row r="${row + 1}">${cells.map((value, column) => buildCell(value, letters(column) + (row + 1))).join('')}</row>`,
    );
    const merged = merges.map((range) => `<mergeCell ref="${range}"/>`).join('');
    return [
      `xl/worksheets/sheet${at}.xml`,
      `<worksheet xmlns="${MAIN}"><sheetData>${data.join('')}</sheetData><mergeCells>${merged}</mergeCells></worksheet>`,
    ];
  });
  const tabs = sheets.map(
    ({ name, state = 'visible' }, at) =>
      `<sheet name="${escaped(name ?? `Sheet${at + 1}`)}" sheetId="${at + 1}" state="${state}" r:id="r${at}"/>`,
  );
  const codes = formats.map((format, at) =>
    typeof format === 'string' ? `<numFmt numFmtId="${164 + at}" formatCode="${escaped(format)}"/>` : '',
  );
  const styles = formats.map((format, at) => `<xf numFmtId="${typeof format === 'string' ? 164 + at : format}"/>`);
  return {
    '[Content_Types].xml': '<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types"/>',
    '_rels/.rels': relations([['officeDocument', 'xl/workbook.xml']]),
    'xl/workbook.xml': `<workbook xmlns="${MAIN}" xmlns:r="${RELATIONS}">${settings}<sheets>${tabs.join('')}</sheets></workbook>`,
    'xl/_rels/workbook.xml.rels': relations([
      ...sheetParts.map(([path]) => ['worksheet', `/${path}`]),
      ['styles', 'styles.xml'],
      ['sharedStrings', 'sharedStrings.xml'],
    ]),
    'xl/styles.xml': `<styleSheet xmlns="${MAIN}"><numFmts>${codes.join('')}</numFmts><cellStyleXfs><xf numFmtId="14"/></cellStyleXfs><cellXfs>${styles.join('')}</cellXfs></styleSheet>`,
    'xl/sharedStrings.xml': `<sst xmlns="${MAIN}">${texts.map((text) => `<si><t xml:space="preserve">${escaped(text)}</t></si>`).join('')}</sst>`,
    ...Object.fromEntries(sheetParts),
  };
}

export const zipParts = (parts: Record<string, string>, level: 0 | 1 = 1) =>
  Buffer.from(zipSync(Object.fromEntries(Object.entries(parts).map(([path, xml]) => [path, strToU8(xml)])), { level }));

export const buildWorkbook = (sheets: TestSheet[], settings?: string) => zipParts(buildParts(sheets, settings));

export const buildSheet = (rows: unknown[][], merges?: string[]) => buildWorkbook([{ rows, merges }]);
