// Reads a query's result. It comes as Arrow, which is compact, keeps the order of columns that are named like numbers,
// and has column names even when there are no rows.
import {
  ARROW,
  arrowReader,
  formatDate,
  formatMoment,
  getArrowType,
  holdsJson,
  type ArrowReader,
} from '@millrace/core';
import type { Data, Field, Table } from 'apache-arrow';
import { RawJson } from './json.js';

const MAX_DAYS = 2 ** 31 - 1;
const MAX_MICROS = 2n ** 63n - 1n;

/** Arrow has no infinite times, so the destination gives the most distant ones in their place. */
const INFINITE_TIMES = new Map([
  [formatDate(MAX_DAYS), 'infinity'],
  [formatDate(-MAX_DAYS), '-infinity'],
  [formatMoment(MAX_MICROS, 'timestamp'), 'infinity'],
  [formatMoment(-MAX_MICROS, 'timestamp'), '-infinity'],
  [formatMoment(MAX_MICROS, 'datetime'), 'infinity'],
  [formatMoment(-MAX_MICROS, 'datetime'), '-infinity'],
]);

export const isNumeric = (field: Field): boolean =>
  ([ARROW.int, ARROW.float, ARROW.decimal] as number[]).includes(getArrowType(field).typeId);

/** DuckDB's JSON also admits NaN and trailing commas, which can be printed only as a string. */
function toRawJson(text: string): RawJson | string {
  try {
    JSON.parse(text);
    return new RawJson(text);
  } catch {
    return text;
  }
}

/** A sum of integers is a decimal with no fraction, which Arrow's reader gives as a string. It becomes a bigint. */
function restoreIntegers(value: unknown, field: Field | undefined): unknown {
  if (value === null || !field) return value;
  const { typeId, scale, children } = getArrowType(field);
  const restoreMembers = (findField: (key: string) => Field | undefined): object => {
    const members = Object.entries(value as object);
    return Object.fromEntries(members.map(([key, member]) => [key, restoreIntegers(member, findField(key))]));
  };
  switch (typeId) {
    case ARROW.decimal:
      return scale === 0 ? BigInt(value as string) : value;
    case ARROW.list:
      return (value as unknown[]).map((item) => restoreIntegers(item, children[0]));
    case ARROW.struct:
      return restoreMembers((key) => children.find(({ name }) => name === key));
    case ARROW.map: {
      // A map's only child is a struct of a key and a value.
      const [, valueField] = children.flatMap((entry) => getArrowType(entry).children);
      return restoreMembers(() => valueField);
    }
    default:
      return value;
  }
}

function mapText(read: ArrowReader, convert: (text: string) => unknown): ArrowReader {
  return (index) => {
    const text = read(index) as string | null;
    return text === null ? null : convert(text);
  };
}

function createColumnReader(field: Field, data: Data): ArrowReader {
  // Without its metadata, a JSON column is read as the text that it holds.
  if (holdsJson(field)) return mapText(arrowReader(field.clone({ metadata: new Map() }), data), toRawJson);
  const read = arrowReader(field, data);
  const { typeId } = getArrowType(field);
  if (typeId === ARROW.date || typeId === ARROW.timestamp)
    return mapText(read, (text) => INFINITE_TIMES.get(text) ?? text);
  return (index) => restoreIntegers(read(index), field);
}

/** Yields each row's values, in the order of the columns. */
export function* readResultRows({ batches, schema }: Table): Generator<unknown[]> {
  for (const { data, numRows } of batches) {
    const readers = schema.fields.map((field, index) => createColumnReader(field, data.children[index]!));
    for (let row = 0; row < numRows; row++) yield readers.map((read) => read(row));
  }
}
