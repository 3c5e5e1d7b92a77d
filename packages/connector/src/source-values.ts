// Reads values as Millrace does, for sources that must agree with it exactly.
import {
  arrowReader,
  fractionForUserCode,
  keepJsonText,
  parseJson,
  readSpelledTime,
  readTemporal,
  temporalMicros,
  type CursorValue,
} from '@millrace/core';
import type { RecordBatch } from 'apache-arrow';

/**
 * A cursor value as the engine compares it. Text that spells a number or an ISO 8601 time counts as one, and `micros`
 * are microseconds since 1970. `otherTime` is a time in another spelling, such as `Wed, 01 Jan 2025 10:00:00 GMT`: the
 * engine compares it as a time, which a database would not.
 */
export type ParsedCursorValue =
  | { readonly kind: 'number'; readonly text: string; readonly value: number | bigint }
  | { readonly kind: 'time'; readonly text: string; readonly micros: bigint }
  | { readonly kind: 'otherTime'; readonly text: string }
  | { readonly kind: 'text'; readonly text: string };

const NUMERAL = /^-?\d+(?<fraction>\.\d+)?$/;

/** Tells how the engine compares a cursor's bound, so that a filter made from it leaves out no wanted row. */
export function parseCursorValue(value: CursorValue): ParsedCursorValue {
  if (value instanceof Date) return parseCursorValue(value.toISOString());
  if (typeof value !== 'string') return { kind: 'number', text: String(value), value };
  const toMicroseconds = value.replace(/(\.\d{6})\d+/, '$1');
  const time = readTemporal(toMicroseconds);
  if (time) return { kind: 'time', text: value, micros: temporalMicros(time) };
  const numeral = NUMERAL.exec(value);
  if (numeral) return { kind: 'number', text: value, value: numeral.groups?.fraction ? Number(value) : BigInt(value) };
  return { kind: readSpelledTime(value) === undefined ? 'text' : 'otherTime', text: value };
}

/** `JSON.parse` that loses no digit. An integer past 2^53 is a `bigint`, and a longer fraction loads whole. */
export function parseExactJson(text: string): unknown {
  return parseJson(text, fractionForUserCode);
}

/**
 * Gives a function for each column of a batch, which reads a row's value exactly, as a `RowsPage` would hold it. With
 * `isDirect`, the values are for the engine alone, and JSON's own null is `JSON_NULL`.
 */
export function createArrowReaders(
  { schema, data }: RecordBatch,
  isDirect: boolean = false,
): ((row: number) => unknown)[] {
  const onFraction = isDirect ? keepJsonText : fractionForUserCode;
  return schema.fields.map((field, index) => arrowReader(field, data.children[index]!, onFraction));
}
