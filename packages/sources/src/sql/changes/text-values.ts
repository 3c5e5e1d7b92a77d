// The log has values as the server prints them. These become the very values that a snapshot gives.
import { formatYear, PipelineError, rawJson, systemErrorCode, type ColumnType } from '@millrace/connector';
import type { PgConnection } from '../postgres/connection.js';
import { dialect } from '../postgres/dialect.js';
import { OID } from '../postgres/types.js';
import { decimalDigits, type TableRelation } from '../session.js';
import type { CapturedColumn } from './captured-tables.js';

type ParseText = (text: string) => unknown;

const MOMENT = /^(\d+)(-\d\d-\d\d)(?: ([\d:.]+)(?:\+00)?)?( BC)?$/;
const NUMERAL = /^(-?)(\d+)(?:\.(\d+))?$/;
/** The classes of SQLSTATE for a value that its type refuses. */
const DATA_ERROR = /^2[23]/;
/** The one shortest spelling of a four-byte float that gives its neighbour when it is rounded to a double first. */
const AMBIGUOUS_FLOAT = { spelled: 7.038531e-26, value: 7.038530691851209e-26 };

function parseInteger(text: string): number | bigint {
  const number = Number(text);
  return Number.isSafeInteger(number) ? number : BigInt(text);
}

function parseFloat4(text: string): number {
  const number = Number(text);
  return Math.abs(number) === AMBIGUOUS_FLOAT.spelled ? Math.sign(number) * AMBIGUOUS_FLOAT.value : Math.fround(number);
}

/** Gives a fraction of a second three digits or six. */
function padClock(text: string): string {
  const wholeLength = 'hh:mm:ss.'.length;
  return text.length < wholeLength ? text : text.padEnd(wholeLength + (text.length > wholeLength + 3 ? 6 : 3), '0');
}

/** An infinity stays as it is. */
function parseMoment(text: string, zone: string): string {
  const [, year, monthAndDay, clock, era] = MOMENT.exec(text) ?? [];
  if (year === undefined) return text;
  const date = formatYear(era ? 1 - Number(year) : Number(year)) + monthAndDay;
  return clock === undefined ? date : `${date}T${padClock(clock)}${zone}`;
}

/** A value that fits gets the column's scale, and any other keeps its own. `NaN` and the infinities are numbers. */
function parseNumeric(text: string, type: ColumnType): string | number {
  const [, sign, whole, fraction = ''] = NUMERAL.exec(text) ?? [];
  if (whole === undefined) return Number(text);
  const { precision, scale } = decimalDigits(type);
  const fits = (whole === '0' || whole.length <= precision - scale) && !/[1-9]/.test(fraction.slice(scale));
  if (!fits) return text;
  return scale === 0 ? sign + whole : `${sign}${whole}.${fraction.slice(0, scale).padEnd(scale, '0')}`;
}

/** Gives `undefined` for a column that `convertInBulk` must take. */
export function createParser({ type, baseOid }: Pick<CapturedColumn, 'type' | 'baseOid'>): ParseText | undefined {
  switch (type.type) {
    case 'bool':
      return (text) => text === 't';
    case 'bigint':
      return parseInteger;
    case 'double':
      return baseOid === OID.float4 ? parseFloat4 : Number;
    case 'decimal':
      return baseOid === OID.money ? undefined : (text) => parseNumeric(text, type);
    case 'date':
    case 'datetime':
      return (text) => parseMoment(text, '');
    case 'timestamp':
      return (text) => parseMoment(text, 'Z');
    case 'time':
      return padClock;
    case 'binary':
      return (text) => Buffer.from(text.slice('\\x'.length), 'hex');
    case 'json':
      return undefined;
    case 'text':
    case 'empty':
      return (text) => text;
  }
}

/** Whether only the server can read the text: that of an array, a composite type or money. */
export const isReadByServer = (column: CapturedColumn): boolean =>
  !createParser(column) && column.baseOid !== OID.json && column.baseOid !== OID.jsonb;

/** Has the server apply the snapshot's own expression to each value. */
export async function selectFromTexts(
  control: PgConnection,
  { table }: TableRelation,
  column: CapturedColumn,
  texts: readonly string[],
): Promise<string[]> {
  const [alias, name] = [table.name, column.name].map((each) => dialect.quote(each));
  const values = texts.map((text) => dialect.literal(text)).join(', ');
  try {
    const rows = await control.rows<[string]>(`
      SELECT (SELECT ${column.select} FROM (SELECT _mr_text::${column.catalog.nativeType} AS ${name}) AS ${alias})
      FROM unnest(ARRAY[${values}]) WITH ORDINALITY AS _mr_texts (_mr_text, _mr_place) ORDER BY _mr_place`);
    return rows.flat();
  } catch (error) {
    if (!DATA_ERROR.test(systemErrorCode(error) ?? '')) throw error;
    // The server's own message quotes the value, which may be one to mask.
    throw new PipelineError(
      'SCHEMA_CONFLICT',
      `The log has a value of "${column.name}" in "${table.name}" that its type no longer takes. ` +
        'Give the table a new "table", which leaves the old one as it is, or load the tables anew with refresh: true.',
    );
  }
}

/** Converts JSON, and the types whose text only the server can read: arrays, composite types and money. */
export async function convertInBulk(
  control: PgConnection,
  relation: TableRelation,
  column: CapturedColumn,
  texts: readonly string[],
  loadsAsJson: boolean,
): Promise<unknown[]> {
  const converted = isReadByServer(column) ? await selectFromTexts(control, relation, column, texts) : texts;
  return loadsAsJson ? converted.map(rawJson) : [...converted];
}
