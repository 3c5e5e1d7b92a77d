// A top-level Arrow column whose layout is the buffer's own is copied whole, with no work for each value.
import { ARROW, getArrowType, isValidAt } from '@millrace/core';
import type { Data } from 'apache-arrow';
import type { SchemaEvolution } from '../../normalize/schema/evolution.js';
import type { ColumnPlacement } from '../../normalize/placement.js';
import { Misfit } from './fast-path.js';

/** A 64-bit integer whose high word is within this is safe as a double. */
export const SAFE_HIGH_WORD = 2 ** 21 - 1;

function hasOwnLayout({ column, from }: ColumnPlacement, data: Data): boolean {
  const { typeId, bitWidth, unit, precision } = getArrowType(data);
  if (from.type !== column.kind) return false;
  if (typeId === ARROW.utf8 || typeId === ARROW.binary) return column.kind !== 'json';
  if (typeId === ARROW.int) return bitWidth === 64 && column.kind === 'bigint';
  return (
    (typeId === ARROW.float && precision === 2) ||
    (typeId === ARROW.timestamp && unit === 2) ||
    (typeId === ARROW.date && unit === 0)
  );
}

function nullsOf(data: Data, count: number): number[] {
  const nulls: number[] = [];
  if (data.nullBitmap?.length)
    for (let index = 0; index < count; index++) if (!isValidAt(data, index)) nulls.push(index);
  return nulls;
}

/** Copies the first `count` values to the rows from `first`. Gives the bytes beyond their fixed width, or `undefined` if they must go one by one. */
export function copyRun(
  placement: ColumnPlacement,
  data: Data,
  first: number,
  count: number,
  evolution: SchemaEvolution,
): number | undefined {
  if (!hasOwnLayout(placement, data)) return undefined;
  const { column, slot } = placement;
  const { buffer } = column;
  const values = data.values as ArrayBufferView;
  const bytes = new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
  const offsets = buffer.isVariable ? (data.valueOffsets as Int32Array) : undefined;
  const size = offsets && count > 0 ? offsets[count]! - offsets[0]! : 0;
  const nulls = nullsOf(data, count);
  if (nulls.length > 0 && slot.declared?.isRequired) throw new Misfit();
  if (
    count === 0 ||
    size > evolution.context.settings.maxRowBytes ||
    (offsets && nulls.some((index) => offsets[index + 1] !== offsets[index]))
  )
    return undefined;
  if (offsets) buffer.setVariableRun(first, count, offsets, bytes);
  else buffer.setFixedRun(first, count, bytes);
  for (const index of nulls) buffer.setNull(first + index);
  for (
    let row = first, { words } = buffer;
    column.kind === 'bigint' && !column.hasWideIntegers && row < first + count;
    row++
  ) {
    if (
      Math.abs(words[row * 2 + 1]!) > SAFE_HIGH_WORD &&
      buffer.isValid(row) &&
      !Number.isSafeInteger(Number(buffer.longAt(row)))
    )
      evolution.markWide(column);
  }
  return size;
}
