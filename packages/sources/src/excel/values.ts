import {
  formatDecimal,
  formatMoment,
  MAX_PRECISION,
  parseDecimal,
  readTemporal,
  temporalMicros,
  toInteger,
  type ColumnType,
} from '@millrace/core';
import { isWhitespace, type ExcelCell } from './cells.js';
import { isNumeral } from './profile.js';

/** Converts a cell to a column's type. Gives undefined if it needs no conversion, or does not fit. */
function convertCell({ kind, text }: ExcelCell, { type, precision = MAX_PRECISION, scale = 0 }: ColumnType): unknown {
  switch (type) {
    case 'bigint':
    case 'double':
      return kind === 'text' && isNumeral(text) ? Number(text) : undefined;
    case 'decimal': {
      if (kind === 'text' && !isNumeral(text)) return undefined;
      const digits = parseDecimal(text, precision, scale);
      if (digits === undefined) return undefined;
      return scale === 0 ? toInteger(digits) : formatDecimal(digits, scale);
    }
    case 'datetime': {
      const time = kind === 'datetime' ? undefined : readTemporal(text);
      return time && time.type !== 'timestamp' ? formatMoment(temporalMicros(time), 'datetime') : undefined;
    }
    case 'date': {
      const time = readTemporal(text);
      const isMidnight = time?.type === 'datetime' && time.micros === 0;
      return isMidnight ? text.slice(0, 10) : undefined;
    }
    default:
      return undefined;
  }
}

/**
 * Gives a cell's value as user code sees it. A cell that does not fit a stored or declared type keeps its own type,
 * and the engine handles it as it does any such value.
 */
export function getCellValue(cell: ExcelCell, type: ColumnType | undefined): unknown {
  const { kind, text } = cell;
  if (kind === 'error') return null;
  if (type?.type === 'text') return text;
  if (isWhitespace(cell)) return null;
  const converted = type && convertCell(cell, type);
  if (converted !== undefined) return converted;
  if (kind === 'whole' || kind === 'fraction') return Number(text);
  if (kind === 'long') return BigInt(text);
  return kind === 'bool' ? text === 'true' : text;
}
