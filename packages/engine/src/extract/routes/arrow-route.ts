// Arrow batches into column buffers, a column at a time. No row is ever built.
import {
  ARROW,
  arrowFields,
  arrowReader,
  getArrowType,
  isValidAt,
  keepFraction,
  MICROS_PER_DAY,
  offsetAt,
} from '@millrace/core';
import type { Data, Field, RecordBatch } from 'apache-arrow';
import { convert, type ScalarValue } from '../../normalize/values/convert.js';
import type { SchemaEvolution } from '../../normalize/schema/evolution.js';
import { jsonText } from '../../normalize/values/json-text.js';
import type { BufferedTable } from '../../normalize/schema/buffered-tables.js';
import {
  listLeaves,
  coversRequired,
  isContainer,
  placeFields,
  type ColumnPlacement,
  type Placement,
} from '../../normalize/placement.js';
import { hasCalendar } from '../../normalize/values/value-limits.js';
import { copyRun, SAFE_HIGH_WORD } from './arrow-bulk-copy.js';
import { Misfit, misfit, tryFastPath } from './fast-path.js';
import { CELL_BYTES } from '../../normalize/row-walk.js';

/** The rows that a table gains from a batch. */
interface NewRows {
  readonly table: BufferedTable;
  /** The place of the first in the table's buffers. */
  readonly first: number;
  readonly rootIds: ArrayLike<number>;
}

/** For each new row, where its value is in an Arrow array; -1 for null. */
type Picks = Int32Array;

/** Writes the Arrow value at `index` to `row`, and gives the bytes that it took beyond the fixed width. */
type CopyValue = (row: number, index: number) => number;

/** A source of our own marks JSON that is known to be valid, such as a database's. It is stored as it is. */
const CHECKED_JSON = 'millrace:checked';

/** For types whose bytes the column holds as they are. */
function rawCopy(
  { column, from }: ColumnPlacement,
  field: Field,
  data: Data,
  evolution: SchemaEvolution,
): CopyValue | undefined {
  const { buffer, kind } = column;
  const { typeId, bitWidth, unit, precision } = getArrowType(data);
  const values = data.values as Uint8Array | undefined;
  if (from.type !== kind || !values) return undefined;
  if (kind === 'decimal') {
    // Not an unsigned 64-bit integer, which is a decimal too.
    if (
      typeId !== ARROW.decimal ||
      bitWidth !== 128 ||
      getArrowType(data).scale !== column.type.scale ||
      precision > column.type.precision!
    )
      return undefined;
    return (row, index) => (buffer.setWords(row, values, index * 4), 0);
  }
  if (data.valueOffsets && (kind !== 'json' || field.metadata.get(CHECKED_JSON) === 'true'))
    return (row, index) => buffer.setBytes(row, values, offsetAt(data, index), offsetAt(data, index + 1));
  if (
    (typeId === ARROW.int && bitWidth < 64) ||
    (typeId === ARROW.float && precision > 0) ||
    (typeId === ARROW.date && unit === 0)
  ) {
    return (row, index) => column.store(row, values[index]!);
  }
  if (typeId === ARROW.timestamp && unit !== 2) {
    const longs = data.values as BigInt64Array;
    return (row, index) => {
      const micros = unit === 3 ? longs[index]! / 1000n : longs[index]! * (unit === 1 ? 1000n : 1_000_000n);
      if (unit === 3 ? micros * 1000n !== longs[index] : BigInt.asIntN(64, micros) !== micros) throw new Misfit();
      return column.store(row, micros);
    };
  }
  if (typeId !== ARROW.int && typeId !== ARROW.timestamp && !(typeId === ARROW.time && unit === 2)) return undefined;
  const words = new Int32Array(values.buffer, values.byteOffset, values.byteLength / 4);
  return (row, index) => {
    const high = words[index * 2 + 1]!;
    buffer.setHalves(row, words[index * 2]!, high);
    if (kind === 'time' && (high < 0 || buffer.longAt(row) >= MICROS_PER_DAY)) throw new Misfit();
    if (kind === 'bigint' && Math.abs(high) > SAFE_HIGH_WORD && !Number.isSafeInteger(Number(buffer.longAt(row))))
      evolution.markWide(column);
    return 0;
  };
}

function convertingCopy(
  { slot, column, from }: ColumnPlacement,
  field: Field,
  data: Data,
  evolution: SchemaEvolution,
): CopyValue {
  const read = arrowReader(field, data, keepFraction);
  return (row, index) => {
    const value = read(index);
    if (value === null) return slot.declared?.isRequired ? misfit() : 0;
    const cell =
      column.kind === 'json'
        ? jsonText(value, evolution.context.settings.maxNestingDepth, misfit)
        : isContainer(from) || from.type === 'json' || from.type === 'empty'
          ? undefined
          : convert(value as ScalarValue, from.type, column.type, slot.declared);
    const bytes = cell === undefined ? -1 : column.store(row, cell);
    if (typeof cell === 'bigint' && column.kind === 'bigint') evolution.markWide(column);
    return bytes < 0 ? misfit() : bytes;
  };
}

class BatchCopy {
  bytes = 0;

  constructor(private readonly evolution: SchemaEvolution) {}

  /** A column of the batch itself, where every row has its own place in the array. */
  copyTop(placement: Placement, field: Field, data: Data, picks: Picks, rows: NewRows): void {
    const firstByte = placement.kind === 'column' ? placement.column.buffer.byteLength : 0;
    const bytes =
      placement.kind === 'column' ? copyRun(placement, data, rows.first, picks.length, this.evolution) : undefined;
    if (bytes === undefined) return this.copy(placement, field, data, picks, rows);
    this.bytes += bytes + picks.length * CELL_BYTES;
    this.checkLimits(placement as ColumnPlacement, firstByte, rows.first, picks.length);
  }

  private copy(placement: Placement, field: Field, data: Data, outer: Picks, rows: NewRows): void {
    const picks = data.nullBitmap?.length
      ? outer.map((index) => (index >= 0 && isValidAt(data, index) ? index : -1))
      : outer;
    const { children } = getArrowType(data);
    if (placement.kind === 'column') return this.copyColumn(placement, field, data, picks, rows);
    if (data.dictionary) throw new Misfit();
    if (placement.kind === 'struct')
      return placement.members.forEach((member, at) =>
        this.copy(member, children[at]!, data.children[at]!, picks, rows),
      );
    const { table } = placement;
    const first = table.rows;
    const items: number[] = [];
    const rootIds: number[] = [];
    picks.forEach((index, at) => {
      if (index < 0) return;
      for (let start = offsetAt(data, index), end = offsetAt(data, index + 1), item = start; item < end; item++) {
        table.openRow(rows.table.firstId + rows.first + at, rows.rootIds[at]!, item - start);
        items.push(item);
        rootIds.push(rows.rootIds[at]!);
      }
    });
    this.bytes += items.length * table.links.length * CELL_BYTES;
    this.copy(placement.item, children[0]!, data.children[0]!, Int32Array.from(items), { table, first, rootIds });
  }

  private copyColumn(placement: ColumnPlacement, field: Field, data: Data, picks: Picks, { first }: NewRows): void {
    const { maxRowBytes } = this.evolution.context.settings;
    if (placement.slot.declared?.isRequired && picks.includes(-1)) throw new Misfit();
    const copy =
      rawCopy(placement, field, data, this.evolution) ?? convertingCopy(placement, field, data, this.evolution);
    const firstByte = placement.column.buffer.byteLength;
    for (let at = 0; at < picks.length; at++) {
      const bytes = picks[at]! < 0 ? 0 : copy(first + at, picks[at]!);
      if (bytes > maxRowBytes) throw new Misfit();
      this.bytes += bytes + CELL_BYTES;
    }
    this.checkLimits(placement, firstByte, first, picks.length);
  }

  private checkLimits(
    { column: { buffer, kind } }: ColumnPlacement,
    firstByte: number,
    first: number,
    count: number,
  ): void {
    const { limits } = this.evolution;
    if (kind === 'text' && limits.refusesNul && buffer.bytes.subarray(firstByte, buffer.byteLength).includes(0))
      throw new Misfit();
    if (!limits.years || !hasCalendar(kind)) return;
    for (let row = first; row < first + count; row++) {
      if (buffer.isValid(row) && limits.findProblem(kind, kind === 'date' ? buffer.words[row]! : buffer.longAt(row)))
        throw new Misfit();
    }
  }
}

/** Gives the bytes buffered, or `undefined`, having changed nothing, for a batch that needs the row path. */
export function writeBatch(evolution: SchemaEvolution, batch: RecordBatch): Promise<number | undefined> {
  const fields = arrowFields(batch.schema.fields);
  return tryFastPath(evolution, () => {
    const table = evolution.root();
    const placement = placeFields(evolution, table.scope, fields, 0);
    if (
      !coversRequired(
        evolution,
        listLeaves(placement).map(({ slot }) => slot),
      )
    )
      throw new Misfit();
    const first = table.rows;
    const picks = new Int32Array(batch.numRows);
    const rootIds = new Float64Array(batch.numRows);
    for (let index = 0; index < picks.length; index++) {
      picks[index] = index;
      rootIds[index] = table.firstId + table.openRow(0, 0, 0);
    }
    const copier = new BatchCopy(evolution);
    const members = placement.kind === 'struct' ? placement.members : [];
    members.forEach((member, at) =>
      copier.copyTop(member, batch.schema.fields[at]!, batch.data.children[at]!, picks, { table, first, rootIds }),
    );
    return copier.bytes + picks.length * CELL_BYTES;
  });
}
