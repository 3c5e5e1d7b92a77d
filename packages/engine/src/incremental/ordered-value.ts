// Cursor values, and their order.
import {
  formatDate,
  formatMoment,
  LongFraction,
  parseDuration,
  PipelineError,
  readSpelledTime,
  readTemporal,
  toInteger,
} from '@millrace/core';
import { MICROS_PER_UNIT, toEpochMicros } from '../normalize/values/convert.js';
import { isObjectId, moveObjectId } from './object-ids.js';

/** A cursor's value as the state keeps it, and as user code sees it. */
export type StoredCursorValue = string | number | bigint;

/** A value of a cursor or of a `dedupSort` column, in a form that can be compared. */
export interface OrderedValue {
  readonly kind: 'number' | 'time' | 'text';
  /** What is compared: microseconds for a time. */
  readonly key: string | number | bigint;
  readonly value: StoredCursorValue;
}

const NUMERAL = /^-?\d+(\.\d+)?$/;

/** Gives `undefined` for a value that has no order. */
export function toOrderedValue(value: unknown): OrderedValue | undefined {
  if (typeof value === 'number') return Number.isFinite(value) ? { kind: 'number', key: value, value } : undefined;
  if (typeof value === 'bigint') return { kind: 'number', key: value, value: toInteger(value) };
  if (value instanceof LongFraction) return toOrderedValue(Number(value.text));
  if (value instanceof Date) return toOrderedValue(value.toISOString());
  if (typeof value !== 'string') return undefined;
  const time = readTemporal(value) ?? readTemporal(value.replace(/(\.\d{6})\d+/, '$1'));
  if (time) return { kind: 'time', key: toEpochMicros(time), value };
  // As text, "10" would sort before "9", and its row would be skipped.
  const numeral = NUMERAL.exec(value);
  if (numeral) return { kind: 'number', key: numeral[1] ? Number(value) : BigInt(value), value };
  const spelledTime = readTemporal(readSpelledTime(value) ?? '');
  return spelledTime ? { kind: 'time', key: toEpochMicros(spelledTime), value } : { kind: 'text', key: value, value };
}

/** A text that is the same for all the spellings of one value. */
export const orderedValueId = ({ kind, key }: OrderedValue): string => `${kind[0]}${key}`;

const DIGITS = /\d+/g;

/** Whether two texts differ only in a count, which their characters put in the wrong order: `A-10` and `A-9`. */
export function isMiscounted(a: string, b: string): boolean {
  if (a.length === b.length || a.replace(DIGITS, '0') !== b.replace(DIGITS, '0')) return false;
  const isFirstByNumber = a.localeCompare(b, 'en', { numeric: true }) < 0;
  const isFirstByCharacter = a < b;
  return isFirstByNumber !== isFirstByCharacter;
}

/** Negative, zero or positive; NaN for values of kinds that cannot be compared. */
export function compare(a: OrderedValue, b: OrderedValue): number {
  if (a.kind === b.kind) {
    if (a.key < b.key) return -1;
    return a.key > b.key ? 1 : 0;
  }
  // Some text ids are all digits.
  const areStrings =
    a.kind !== 'time' && b.kind !== 'time' && typeof a.value === 'string' && typeof b.value === 'string';
  if (!areStrings) return NaN;
  return a.value < b.value ? -1 : 1;
}

function moveNumber({ key, value }: OrderedValue, by: number): StoredCursorValue {
  const wholeStep = by < 0 ? Math.floor(by) : Math.ceil(by);
  const moved = typeof key === 'bigint' ? toInteger(key + BigInt(wholeStep)) : (key as number) + by;
  return typeof value === 'string' ? String(moved) : moved;
}

function moveTime({ key, value }: OrderedValue, milliseconds: number): StoredCursorValue {
  const micros = BigInt(key) + BigInt(milliseconds) * 1000n;
  // A source that gives HTTP's spelling most likely takes it too.
  if ((value as string).endsWith(' GMT')) return new Date(Number(micros / 1000n)).toUTCString();
  const type = readTemporal(value as string)?.type ?? 'timestamp';
  if (type !== 'date') return formatMoment(micros, type);
  const days = Number(micros) / 86_400e6;
  return formatDate(milliseconds < 0 ? Math.floor(days) : Math.ceil(days));
}

/** The value that lies `lag` behind another, for a cursor that moves by `sign`. */
export function subtractLag(
  from: OrderedValue,
  lag: number | string,
  sign: 1 | -1,
  unit: keyof typeof MICROS_PER_UNIT | undefined,
): OrderedValue {
  const milliseconds = parseDuration(lag);
  let moved: StoredCursorValue | undefined;
  if (from.kind === 'time' && milliseconds !== undefined) moved = moveTime(from, -sign * milliseconds);
  else if (isObjectId(from.value) && typeof lag === 'string' && milliseconds !== undefined)
    moved = moveObjectId(from.value, -sign * milliseconds);
  else if (from.kind === 'number' && typeof lag === 'number') moved = moveNumber(from, -sign * lag);
  else if (from.kind === 'number' && unit && milliseconds !== undefined)
    moved = moveNumber(from, (-sign * milliseconds * 1000) / MICROS_PER_UNIT[unit]);
  const result = toOrderedValue(moved);
  if (result) return result;
  const kind = from.kind === 'text' ? 'text' : `a ${from.kind}`;
  const advice = {
    time: "Give a duration such as '1h'.",
    number: 'Give a number.',
    text: 'A text cursor can have none.',
  }[from.kind];
  throw new PipelineError('INVALID_OPTION', `"lag" is ${JSON.stringify(lag)}, but the cursor is ${kind}. ${advice}`);
}
