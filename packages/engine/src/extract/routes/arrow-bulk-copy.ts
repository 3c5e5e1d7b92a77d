// A top-level Arrow column whose layout is the buffer's own is copied whole, with no work for each value.
import { ARROW, getArrowType, isValidAt } from '@millrace/core';
import type { Data } from 'apache-arrow';
import type { ColumnPlacement } from '../../normalize/placement.js';
import type { BufferedColumn } from '../../normalize/schema/buffered-tables.js';
import type { SchemaEvolution } from '../../normalize/schema/evolution.js';
import { Misfit } from './fast-path.js';

/** Arrow's codes for the unit of a time or a timestamp. */
export const ARROW_TIME_UNIT = { second: 0, milli: 1, micro: 2, nano: 3 } as const;
/** Arrow's code for dates that count days. */
export const ARROW_DAYS = 0;
/** Arrow's codes for the precision of a float. */
export const ARROW_PRECISION = { half: 0, single: 1, double: 2 } as const;

/** A 64-bit integer whose high word is within this is safe as a double. */
export const SAFE_HIGH_WORD = 2 ** 21 - 1;

function hasBufferLayout({ column, from }: ColumnPlacement, data: Data): boolean {
  const { typeId, bitWidth, unit, precision } = getArrowType(data);
  if (from.type !== column.kind) return false;
  if (typeId === ARROW.utf8 || typeId === ARROW.binary) return column.kind !== 'json';
  if (typeId === ARROW.int) return bitWidth === 64 && column.kind === 'bigint';
  return (
    (typeId === ARROW.float && precision === ARROW_PRECISION.double) ||
    (typeId === ARROW.timestamp && unit === ARROW_TIME_UNIT.micro) ||
    (typeId === ARROW.date && unit === ARROW_DAYS)
  );
}

function findNulls(data: Data, count: number): number[] {
  const nulls: number[] = [];
  if (!data.nullBitmap?.length) return nulls;
  for (let index = 0; index < count; index++) if (!isValidAt(data, index)) nulls.push(index);
  return nulls;
}

function hasWideInteger({ buffer }: BufferedColumn, firstRow: number, count: number): boolean {
  const { words } = buffer;
  for (let row = firstRow; row < firstRow + count; row++) {
    if (Math.abs(words[row * 2 + 1]!) <= SAFE_HIGH_WORD) continue;
    if (buffer.isValid(row) && !Number.isSafeInteger(Number(buffer.longAt(row)))) return true;
  }
  return false;
}

/**
 * Copies the first `count` values to the rows from `firstRow`. Gives the bytes that they took beyond their fixed
 * width, or `undefined` if they must be copied one by one.
 */
export function copyInBulk(
  placement: ColumnPlacement,
  data: Data,
  firstRow: number,
  count: number,
  evolution: SchemaEvolution,
): number | undefined {
  if (count === 0 || !hasBufferLayout(placement, data)) return undefined;
  const { column, field } = placement;
  const { buffer } = column;
  const nulls = findNulls(data, count);
  if (nulls.length > 0 && field.declared?.isRequired) throw new Misfit('required');
  const values = data.values as ArrayBufferView;
  const bytes = new Uint8Array(values.buffer, values.byteOffset, values.byteLength);

  let variableBytes = 0;
  if (buffer.isVariable) {
    const offsets = data.valueOffsets as Int32Array;
    variableBytes = offsets[count]! - offsets[0]!;
    const mayHoldOversizedRow = variableBytes > evolution.context.settings.maxRowBytes;
    // Arrow lets a null cover bytes, and the buffer does not.
    const hasNullWithBytes = nulls.some((index) => offsets[index + 1] !== offsets[index]);
    if (mayHoldOversizedRow || hasNullWithBytes) return undefined;
    buffer.setVariableRun(firstRow, count, offsets, bytes);
  } else {
    buffer.setFixedRun(firstRow, count, bytes);
  }
  for (const index of nulls) buffer.setNull(firstRow + index);
  if (column.kind === 'bigint' && !column.hasWideIntegers && hasWideInteger(column, firstRow, count))
    evolution.markWide(column);
  return variableBytes;
}
