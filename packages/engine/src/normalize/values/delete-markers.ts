// Which values of a `hardDelete` column delete their row. Destinations tell only the false forms from the rest, so
// anything that is neither must not reach them.
import { FALSE_MARKERS, readSpelledTime, readTemporal } from '@millrace/core';
import { type ColumnDeclaration } from '../schema/declarations.js';
import { describeValue, isFields, isNull } from './plain-values.js';

const TRUE_MARKERS: readonly string[] = ['1', 'true', 't', 'yes', 'y'];

/** 1970-01-01, the years before it and 9999 stand for "never" in many systems, and for "always" in others. */
const LAST_REAL_DAY = Date.UTC(9998, 11, 31) / 86_400_000;

function isRealTime(text: string): boolean {
  const iso = text.replace(/(\.\d{6})\d+/, '$1');
  const time = readTemporal(iso) ?? readTemporal(readSpelledTime(text) ?? '');
  return time !== undefined && time.days > 0 && time.days <= LAST_REAL_DAY;
}

/** Whether a marker deletes its row. `undefined` for a value that says neither. */
export function readMarker(value: unknown, { unit }: ColumnDeclaration): boolean | undefined {
  if (isNull(value)) return false;
  if (typeof value === 'boolean') return value;
  if (value instanceof Date) return isRealTime(value.toISOString()) || undefined;
  if (Array.isArray(value) || isFields(value)) return Object.keys(value).length === 0 ? false : undefined;
  if (typeof value !== 'string' && typeof value !== 'number' && typeof value !== 'bigint') return undefined;
  const text = String(value).toLowerCase();
  if (FALSE_MARKERS.includes(text)) return false;
  const isEpochTime = unit !== undefined && Number(text) > 0;
  return TRUE_MARKERS.includes(text) || isEpochTime || isRealTime(String(value)) || undefined;
}

export function markerProblem(value: unknown, { path }: ColumnDeclaration): string {
  const advice =
    typeof value === 'number' && value > 1e6
      ? `If it counts from 1970, declare the column with type: 'timestamp' and a "unit".`
      : 'Convert it before you yield the row.';
  return (
    `The delete marker "${path}" is ${describeValue(value)}, which neither deletes the row, as true, 1, 'yes' ` +
    `and a time after 1970 do, nor keeps it, as null, false, 0, '' and 'no' do. ${advice}`
  );
}
