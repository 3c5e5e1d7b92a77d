// Results come as Arrow: it keeps the order of columns named like numbers, names those of no rows, and is compact.
import {
  ARROW,
  arrowReader,
  getArrowType,
  formatDate,
  formatMoment,
  holdsJson,
  type ArrowReader,
} from '@millrace/core';
import type { Data, Field, Table } from 'apache-arrow';
import { RawJson } from './text.js';

/** Arrow has no infinite times, and the destination gives its largest ones for them. */
const INFINITE_TIMES = new Map(
  (
    [
      [1, 'infinity'],
      [-1, '-infinity'],
    ] as const
  ).flatMap(([sign, word]) => [
    [formatDate(sign * (2 ** 31 - 1)), word] as const,
    ...(['timestamp', 'datetime'] as const).map(
      (type) => [formatMoment(BigInt(sign) * (2n ** 63n - 1n), type), word] as const,
    ),
  ]),
);

export const isNumeric = (field: Field): boolean =>
  ([ARROW.int, ARROW.float, ARROW.decimal] as number[]).includes(getArrowType(field).typeId);

/** DuckDB's JSON also admits NaN and trailing commas, which can be printed only as a string. */
function jsonOf(text: string): RawJson | string {
  try {
    JSON.parse(text);
    return new RawJson(text);
  } catch {
    return text;
  }
}

/** A sum of integers is a decimal without a fraction, which Arrow's reader gives as a string. */
function withIntegers(value: unknown, field: Field): unknown {
  if (value === null) return null;
  const { typeId, scale, children } = getArrowType(field);
  const mapped = (fieldOf: (key: string) => Field): object =>
    Object.fromEntries(Object.entries(value as object).map(([key, each]) => [key, withIntegers(each, fieldOf(key))]));
  if (typeId === ARROW.list) return (value as unknown[]).map((item) => withIntegers(item, children[0]!));
  if (typeId === ARROW.struct) return mapped((key) => children.find(({ name }) => name === key)!);
  if (typeId === ARROW.map) return mapped(() => getArrowType(children[0]!).children[1]!);
  return typeId === ARROW.decimal && scale === 0 ? BigInt(value as string) : value;
}

function readerOf(field: Field, data: Data): ArrowReader {
  const { typeId } = getArrowType(field);
  const converted =
    (read: ArrowReader, convert: (text: string) => unknown): ArrowReader =>
    (index) => {
      const text = read(index) as string | null;
      return text === null ? null : convert(text);
    };
  if (holdsJson(field)) return converted(arrowReader(field.clone({ metadata: new Map() }), data), jsonOf);
  const read = arrowReader(field, data);
  if (typeId === ARROW.date || typeId === ARROW.timestamp)
    return converted(read, (text) => INFINITE_TIMES.get(text) ?? text);
  return (index) => withIntegers(read(index), field);
}

/** Each row's values, in the order of the columns. */
export function* valuesOf({ batches, schema }: Table): Generator<unknown[]> {
  for (const { data, numRows } of batches) {
    const readers = schema.fields.map((field, at) => readerOf(field, data.children[at]!));
    for (let row = 0; row < numRows; row++) yield readers.map((read) => read(row));
  }
}
