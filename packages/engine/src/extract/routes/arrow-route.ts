// The fast path for Arrow batches. They go into the column buffers a column at a time, and no row is ever built.
import {
  ARROW,
  arrowFields,
  arrowReader,
  getArrowType,
  holdsCheckedJson,
  isValidAt,
  keepFraction,
  MICROS_PER_DAY,
  offsetAt,
} from '@millrace/core';
import type { Data, Field, RecordBatch } from 'apache-arrow';
import {
  coversRequired,
  isContainer,
  listLeaves,
  placeFields,
  type ColumnPlacement,
  type ListPlacement,
  type Placement,
} from '../../normalize/placement.js';
import { CELL_BYTES } from '../../normalize/row-walk.js';
import type { BufferedColumn, BufferedTable } from '../../normalize/schema/buffered-tables.js';
import type { SchemaEvolution } from '../../normalize/schema/evolution.js';
import { convert, type CellValue, type ScalarValue } from '../../normalize/values/convert.js';
import { toJsonText } from '../../normalize/values/json-text.js';
import { hasCalendar } from '../../normalize/values/value-limits.js';
import { ARROW_DAYS, ARROW_PRECISION, ARROW_TIME_UNIT, copyInBulk, SAFE_HIGH_WORD } from './arrow-bulk-copy.js';
import { Misfit, tryFastPath } from './fast-path.js';

/** An Arrow array with its field, at any depth of a batch. */
interface ArrowColumn {
  readonly field: Field;
  readonly data: Data;
}

/** The rows that a table gains from a batch. */
interface NewRows {
  readonly table: BufferedTable;
  /** The index of the first of them in the table's buffers. */
  readonly first: number;
  readonly rootIds: ArrayLike<number>;
}

/** For each new row, the index of its value in an Arrow array, or -1 for null. */
type ValueIndices = Int32Array;

/** Writes the Arrow value at `index` to `row`, and gives the bytes that it took beyond the fixed width. */
type CopyValue = (row: number, index: number) => number;

function throwValueMisfit(): never {
  throw new Misfit('value');
}

function getChild(fields: readonly Field[], parent: Data, index: number): ArrowColumn {
  const field = fields[index];
  const data = parent.children[index];
  if (!field || !data) throw new Misfit('type');
  return { field, data };
}

function copyDecimals({ buffer, type }: BufferedColumn, data: Data): CopyValue | undefined {
  const { typeId, bitWidth, precision, scale } = getArrowType(data);
  // An unsigned 64-bit integer is a decimal too, but has another layout.
  if (typeId !== ARROW.decimal || bitWidth !== 128) return undefined;
  if (scale !== type.scale || type.precision === undefined || precision > type.precision) return undefined;
  const words = data.values as Uint8Array;
  return (row, index) => {
    buffer.setWords(row, words, index * 4);
    return 0;
  };
}

/** Copies timestamps whose unit is not the microsecond. */
function copyScaledTimestamps(column: BufferedColumn, data: Data): CopyValue {
  const { unit } = getArrowType(data);
  const longs = data.values as BigInt64Array;
  if (unit === ARROW_TIME_UNIT.nano) {
    return (row, index) => {
      const nanos = longs[index]!;
      const micros = nanos / 1000n;
      return micros * 1000n === nanos ? column.store(row, micros) : throwValueMisfit();
    };
  }
  const factor = unit === ARROW_TIME_UNIT.milli ? 1000n : 1_000_000n;
  return (row, index) => {
    const micros = longs[index]! * factor;
    return BigInt.asIntN(64, micros) === micros ? column.store(row, micros) : throwValueMisfit();
  };
}

/** Copies 64-bit values as two words each, which spares making a `bigint`. */
function copyLongs(column: BufferedColumn, values: Uint8Array, evolution: SchemaEvolution): CopyValue {
  const { buffer, kind } = column;
  const words = new Int32Array(values.buffer, values.byteOffset, values.byteLength / 4);
  return (row, index) => {
    const high = words[index * 2 + 1]!;
    buffer.setHalves(row, words[index * 2]!, high);
    if (kind === 'time' && (high < 0 || buffer.longAt(row) >= MICROS_PER_DAY)) throwValueMisfit();
    if (kind === 'bigint' && Math.abs(high) > SAFE_HIGH_WORD && !Number.isSafeInteger(Number(buffer.longAt(row))))
      evolution.markWide(column);
    return 0;
  };
}

/** Gives a copy that reads Arrow's buffers directly, if the column has the values' own type. */
function chooseDirectCopy(
  { column, from }: ColumnPlacement,
  { field, data }: ArrowColumn,
  evolution: SchemaEvolution,
): CopyValue | undefined {
  const { buffer, kind } = column;
  const { typeId, bitWidth, unit, precision } = getArrowType(data);
  const values = data.values as Uint8Array | undefined;
  if (from.type !== kind || !values) return undefined;
  if (kind === 'decimal') return copyDecimals(column, data);
  if (data.valueOffsets && (kind !== 'json' || holdsCheckedJson(field)))
    return (row, index) => buffer.setBytes(row, values, offsetAt(data, index), offsetAt(data, index + 1));
  const holdsNumbers =
    (typeId === ARROW.int && bitWidth < 64) ||
    (typeId === ARROW.float && precision !== ARROW_PRECISION.half) ||
    (typeId === ARROW.date && unit === ARROW_DAYS);
  if (holdsNumbers) return (row, index) => column.store(row, values[index]!);
  const isInMicros = unit === ARROW_TIME_UNIT.micro;
  if (typeId === ARROW.timestamp && !isInMicros) return copyScaledTimestamps(column, data);
  const holdsLongs = typeId === ARROW.int || typeId === ARROW.timestamp || (typeId === ARROW.time && isInMicros);
  return holdsLongs ? copyLongs(column, values, evolution) : undefined;
}

/** Gives a copy that reads each value into JavaScript, and converts it as the row path would. */
function createConvertingCopy(
  { field: { declared }, column, from }: ColumnPlacement,
  { field, data }: ArrowColumn,
  evolution: SchemaEvolution,
): CopyValue {
  const read = arrowReader(field, data, keepFraction);
  const { maxNestingDepth } = evolution.context.settings;
  const scalarType = isContainer(from) || from.type === 'json' || from.type === 'empty' ? undefined : from.type;
  return (row, index) => {
    const value = read(index);
    if (value === null) {
      if (declared?.isRequired) throw new Misfit('required');
      return 0;
    }
    let cell: CellValue | undefined;
    if (column.kind === 'json') cell = toJsonText(value, maxNestingDepth, throwValueMisfit);
    else if (scalarType) cell = convert(value as ScalarValue, scalarType, column.type, declared);
    if (cell === undefined) throwValueMisfit();
    const bytes = column.store(row, cell);
    if (typeof cell === 'bigint' && column.kind === 'bigint') evolution.markWide(column);
    return bytes < 0 ? throwValueMisfit() : bytes;
  };
}

/** Copies the columns of one batch. */
class BatchCopy {
  /** Roughly what it has added to the buffers. */
  bytes = 0;

  constructor(private readonly evolution: SchemaEvolution) {}

  /** Copies a column of the batch itself. Each row has its own place in such an array, so it may go in bulk. */
  copyTopLevel(placement: Placement, source: ArrowColumn, indices: ValueIndices, rows: NewRows): void {
    if (placement.kind !== 'column') return this.copy(placement, source, indices, rows);
    const { column } = placement;
    const firstByte = column.buffer.byteLength;
    const bytes = copyInBulk(placement, source.data, rows.first, indices.length, this.evolution);
    if (bytes === undefined) return this.copy(placement, source, indices, rows);
    this.bytes += bytes + indices.length * CELL_BYTES;
    this.checkLimits(column, firstByte, rows.first, indices.length);
  }

  private copy(placement: Placement, source: ArrowColumn, parentIndices: ValueIndices, rows: NewRows): void {
    const { data } = source;
    const indices = data.nullBitmap?.length
      ? parentIndices.map((index) => (index >= 0 && isValidAt(data, index) ? index : -1))
      : parentIndices;
    if (placement.kind === 'column') return this.copyValues(placement, source, indices, rows);
    if (data.dictionary) throw new Misfit('type');
    if (placement.kind === 'list') return this.copyList(placement, data, indices, rows);
    const { children } = getArrowType(data);
    for (const [index, member] of placement.members.entries())
      this.copy(member, getChild(children, data, index), indices, rows);
  }

  /** Opens a row of the nested table for each item, and copies the items into those. */
  private copyList({ table, item }: ListPlacement, data: Data, indices: ValueIndices, parents: NewRows): void {
    const first = table.rows;
    const itemIndices: number[] = [];
    const rootIds: number[] = [];
    indices.forEach((index, parent) => {
      if (index < 0) return;
      const parentId = parents.table.firstId + parents.first + parent;
      const rootId = parents.rootIds[parent]!;
      const start = offsetAt(data, index);
      const end = offsetAt(data, index + 1);
      for (let itemIndex = start; itemIndex < end; itemIndex++) {
        table.openRow(parentId, rootId, itemIndex - start);
        itemIndices.push(itemIndex);
        rootIds.push(rootId);
      }
    });
    this.bytes += itemIndices.length * table.links.length * CELL_BYTES;
    const items = getChild(getArrowType(data).children, data, 0);
    this.copy(item, items, Int32Array.from(itemIndices), { table, first, rootIds });
  }

  private copyValues(placement: ColumnPlacement, source: ArrowColumn, indices: ValueIndices, { first }: NewRows): void {
    const { evolution } = this;
    const { maxRowBytes } = evolution.context.settings;
    if (placement.field.declared?.isRequired && indices.includes(-1)) throw new Misfit('required');
    const copy = chooseDirectCopy(placement, source, evolution) ?? createConvertingCopy(placement, source, evolution);
    const firstByte = placement.column.buffer.byteLength;
    for (let at = 0; at < indices.length; at++) {
      const index = indices[at]!;
      const bytes = index < 0 ? 0 : copy(first + at, index);
      if (bytes > maxRowBytes) throw new Misfit('rule');
      this.bytes += bytes + CELL_BYTES;
    }
    this.checkLimits(placement.column, firstByte, first, indices.length);
  }

  /** Looks among the values just copied for one that the destination cannot hold. */
  private checkLimits({ buffer, kind }: BufferedColumn, firstByte: number, firstRow: number, count: number): void {
    const { limits } = this.evolution;
    if (kind === 'text' && limits.refusesNul && buffer.bytes.subarray(firstByte, buffer.byteLength).includes(0))
      throwValueMisfit();
    if (!limits.limitsYears || !hasCalendar(kind)) return;
    for (let row = firstRow; row < firstRow + count; row++) {
      if (!buffer.isValid(row)) continue;
      if (limits.findProblem(kind, kind === 'date' ? buffer.words[row]! : buffer.longAt(row))) throwValueMisfit();
    }
  }
}

/** Gives the bytes that it buffered. For a batch that needs the row path, it changes nothing and gives the misfit. */
export function writeBatch(evolution: SchemaEvolution, batch: RecordBatch): Promise<number | Misfit> {
  const fields = arrowFields(batch.schema.fields);
  return tryFastPath(evolution, () => {
    const table = evolution.ensureRoot();
    const placement = placeFields(evolution, table.object, fields, 0);
    if (!coversRequired(evolution, listLeaves(placement))) throw new Misfit('required');
    const indices = new Int32Array(batch.numRows);
    const rootIds = new Float64Array(batch.numRows);
    const rows: NewRows = { table, first: table.rows, rootIds };
    for (let index = 0; index < indices.length; index++) {
      indices[index] = index;
      rootIds[index] = table.firstId + table.openRow(0, 0, 0);
    }
    const batchCopy = new BatchCopy(evolution);
    for (const [index, member] of placement.members.entries())
      batchCopy.copyTopLevel(member, getChild(batch.schema.fields, batch.data, index), indices, rows);
    return batchCopy.bytes + indices.length * CELL_BYTES;
  });
}
