// A cursor's bounds as SQL. The engine still judges every row, so a test here may let too many through, and never too few.
import {
  formatDate,
  formatMoment,
  MICROS_PER_DAY,
  readSpelledTime,
  readTemporal,
  temporalMicros,
  type CursorValue,
} from '@millrace/core';
import type { Dialect, SqlColumn } from './session.js';

/** A value as the engine compares it: text that spells a time or a number counts as one. */
export type Bound =
  | { readonly kind: 'number'; readonly value: number | bigint; readonly text: string }
  | { readonly kind: 'time'; readonly micros: bigint; readonly text: string }
  | { readonly kind: 'text'; readonly text: string };

/** The engine compares such text as a time, and the database would compare its bytes. */
export const isSpelledTime = (value: unknown): boolean =>
  typeof value === 'string' && boundOf(value).kind === 'text' && readSpelledTime(value) !== undefined;

export function boundOf(value: CursorValue): Bound {
  if (value instanceof Date) return boundOf(value.toISOString());
  if (typeof value !== 'string') return { kind: 'number', value, text: String(value) };
  const time = readTemporal(value.replace(/(\.\d{6})\d+/, '$1'));
  if (time) return { kind: 'time', micros: temporalMicros(time), text: value };
  const numeral = /^-?\d+(\.\d+)?$/.exec(value);
  return numeral
    ? { kind: 'number', value: numeral[1] ? Number(value) : BigInt(value), text: value }
    : { kind: 'text', text: value };
}

/** `undefined` for a year that has no four-digit form. */
export function momentLiteral(micros: bigint, { type }: SqlColumn, dialect: Dialect): string | undefined {
  const text = formatMoment(micros, 'datetime');
  return readTemporal(text) && dialect.moment(text.replace('T', ' '), type);
}

export interface Side {
  /** 1 for the side that the wanted values lie above. */
  readonly sign: 1 | -1;
  readonly isInclusive: boolean;
}

const operatorOf = ({ sign, isInclusive }: Side): string => `${sign > 0 ? '>' : '<'}${isInclusive ? '=' : ''}`;

function numberTest(sql: string, { type }: SqlColumn, value: number | bigint, side: Side): string | undefined {
  const loosely = operatorOf({ ...side, isInclusive: true });
  if (!Number.isFinite(Number(value))) return undefined;
  if (type.type === 'bigint' || (type.type === 'decimal' && type.scale === 0)) {
    if (typeof value === 'bigint' || Number.isInteger(value)) return `${sql} ${operatorOf(side)} ${BigInt(value)}`;
    return `${sql} ${loosely} ${side.sign > 0 ? Math.floor(value) : Math.ceil(value)}`;
  }
  // The engine compares fractions as doubles, so a value a little outside may round to the bound.
  const widened = Number(value) - side.sign * Math.abs(Number(value)) * 2 ** -50;
  return Number.isFinite(widened) ? `${sql} ${loosely} ${widened}` : undefined;
}

/** Text that spells a time starts with its day, which a zone puts less than a day from the instant. Any other value is for the engine to refuse. */
function dayTest(sql: string, micros: bigint, { sign }: Side, dialect: Dialect): string | undefined {
  const day = formatDate(Math.floor(Number(micros) / MICROS_PER_DAY) + (sign > 0 ? -1 : 2));
  const text = dialect.bytewise(sql);
  return (
    readTemporal(day) && `(${text} ${sign > 0 ? '>=' : '<'} ${dialect.literal(day)} OR ${text} NOT LIKE '____-__-__%')`
  );
}

/** Against plain ASCII, the order of bytes in any encoding is JavaScript's order. Spaces at the end may be padding. */
function textTest(sql: string, text: string, side: Side, dialect: Dialect): string | undefined {
  if (!/^[ -~]*$/.test(text)) return undefined;
  return `${dialect.bytewise(sql)} ${operatorOf({ ...side, isInclusive: true })} ${dialect.literal(side.sign > 0 ? text.trimEnd() : text)}`;
}

/** A test that holds for every value on one side of a bound, or `undefined` where the database cannot tell. */
export function boundTest(
  column: SqlColumn,
  value: CursorValue | undefined,
  side: Side,
  dialect: Dialect,
): string | undefined {
  if (value === undefined || !column.comparable || isSpelledTime(value)) return undefined;
  const { sql, as } = column.comparable;
  const bound = boundOf(value);
  if (bound.kind === 'text') return as === 'text' ? textTest(sql, bound.text, side, dialect) : undefined;
  if (bound.kind === 'time') {
    if (as !== 'time') return as === 'number' ? undefined : dayTest(sql, bound.micros, side, dialect);
    const literal = momentLiteral(bound.micros, column, dialect);
    return literal && `${sql} ${operatorOf(side)} ${literal}`;
  }
  if (as === 'number') return numberTest(sql, column, bound.value, side);
  const test = as === 'loose' ? numberTest(sql, { ...column, type: { type: 'double' } }, bound.value, side) : undefined;
  // In SQLite all text sorts above all numbers, and it may spell one.
  return test && side.sign < 0 ? `(${test} OR ${sql} >= '')` : test;
}
