// A cursor's bounds as SQL conditions. The engine still checks every row, so a condition here may let too many rows
// through, but never too few.
import { formatMoment, parseCursorValue, type CursorValue } from '@millrace/connector';
import type { SourceDialect, SqlColumn } from './session.js';

const DAY_MICROS = 86_400_000_000n;

/** Which side of a bound the wanted values lie on. */
export interface BoundSide {
  readonly isAbove: boolean;
  readonly isInclusive: boolean;
}

function comparisonOperator({ isAbove, isInclusive }: BoundSide): string {
  return `${isAbove ? '>' : '<'}${isInclusive ? '=' : ''}`;
}

const inclusiveOperator = ({ isAbove }: BoundSide): string => comparisonOperator({ isAbove, isInclusive: true });

/** Gives a time as `2025-03-09 08:15:00`, or `undefined` if its year is outside 1 to 9999. */
function formatSqlTime(micros: bigint): string | undefined {
  const text = formatMoment(micros, 'datetime');
  return /^(?!0000)\d{4}-/.test(text) ? text.replace('T', ' ') : undefined;
}

/** Makes a literal to compare a column of times with, or `undefined` if the year is outside 1 to 9999. */
export function timeLiteral(micros: bigint, { type }: SqlColumn, dialect: SourceDialect): string | undefined {
  const text = formatSqlTime(micros);
  return text && dialect.timeLiteral(text, type);
}

function numberCondition(
  sql: string,
  type: SqlColumn['type'],
  value: number | bigint,
  side: BoundSide,
): string | undefined {
  if (!Number.isFinite(Number(value))) return undefined;
  const holdsIntegers = type.type === 'bigint' || (type.type === 'decimal' && type.scale === 0);
  if (holdsIntegers) {
    if (typeof value === 'bigint' || Number.isInteger(value))
      return `${sql} ${comparisonOperator(side)} ${BigInt(value)}`;
    return `${sql} ${inclusiveOperator(side)} ${side.isAbove ? Math.floor(value) : Math.ceil(value)}`;
  }
  // The engine compares fractions as doubles, so a value a little outside may round to the bound.
  const margin = Math.abs(Number(value)) * 2 ** -50;
  const widened = side.isAbove ? Number(value) - margin : Number(value) + margin;
  return Number.isFinite(widened) ? `${sql} ${inclusiveOperator(side)} ${widened}` : undefined;
}

/**
 * Compares a text column with a time, by days. Text that spells a time starts with its day, and a zone puts that less
 * than a day from the instant. Any other text passes, so that the engine can refuse it.
 */
function dayCondition(sql: string, micros: bigint, { isAbove }: BoundSide, dialect: SourceDialect): string | undefined {
  const day = formatSqlTime(isAbove ? micros - DAY_MICROS : micros + 2n * DAY_MICROS)?.slice(0, 10);
  if (day === undefined) return undefined;
  const text = dialect.sortAsBytes(sql);
  return `(${text} ${isAbove ? '>=' : '<'} ${dialect.literal(day)} OR ${text} NOT LIKE '____-__-__%')`;
}

function textCondition(sql: string, text: string, side: BoundSide, dialect: SourceDialect): string | undefined {
  // Only against plain ASCII is the order of bytes, in any encoding, also JavaScript's order.
  if (!/^[ -~]*$/.test(text)) return undefined;
  // Spaces at the end may be padding.
  const bound = side.isAbove ? text.trimEnd() : text;
  return `${dialect.sortAsBytes(sql)} ${inclusiveOperator(side)} ${dialect.literal(bound)}`;
}

/** Makes a condition that every value on one side of a bound meets, or `undefined` if the database cannot tell. */
export function boundCondition(
  column: SqlColumn,
  value: CursorValue | undefined,
  side: BoundSide,
  dialect: SourceDialect,
): string | undefined {
  if (value === undefined || !column.comparable) return undefined;
  const { sql, as } = column.comparable;
  const bound = parseCursorValue(value);
  switch (bound.kind) {
    // The engine compares such text as a time, and the database would compare its bytes.
    case 'otherTime':
      return undefined;
    case 'text':
      return as === 'text' ? textCondition(sql, bound.text, side, dialect) : undefined;
    case 'time': {
      if (as === 'number') return undefined;
      if (as !== 'time') return dayCondition(sql, bound.micros, side, dialect);
      const literal = timeLiteral(bound.micros, column, dialect);
      return literal && `${sql} ${comparisonOperator(side)} ${literal}`;
    }
    case 'number': {
      if (as === 'number') return numberCondition(sql, column.type, bound.value, side);
      if (as !== 'loose') return undefined;
      const condition = numberCondition(sql, { type: 'double' }, bound.value, side);
      // In SQLite all text sorts above all numbers, and it may spell a number below the bound.
      return condition && !side.isAbove ? `(${condition} OR ${sql} >= '')` : condition;
    }
  }
}
