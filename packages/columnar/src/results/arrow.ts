// Turns DuckDB results into Arrow batches.
import { DuckDBTypeId, type DuckDBType } from '@duckdb/node-api';
import type * as ArrowModule from 'apache-arrow';
import type { Data, DataType, Field, RecordBatch, Struct } from 'apache-arrow';
import {
  gatherBits,
  gatherBytes,
  gatherFixed,
  gatherLists,
  gatherValidity,
  countRows,
  type VectorRows,
} from './arrow-buffers.js';
import { makeGetter, isJson, jsonText } from './rows.js';
import type { ResultColumn, ChunkSlice } from './slices.js';
import { RawVector } from './vector.js';

/** Arrow is slow to load, so it is imported only when a batch is made, and then passed down. */
type ArrowLibrary = typeof ArrowModule;

/** The field metadata that marks text as JSON. */
const JSON_EXTENSION: readonly (readonly [string, string])[] = [
  ['ARROW:extension:name', 'arrow.json'],
  ['ARROW:extension:metadata', ''],
];

interface BuiltColumn {
  readonly field: Field;
  readonly data: Data;
}

/** DuckDB keeps a decimal in the narrowest integer that holds its digits. */
function decimalBytes(precision: number): number {
  if (precision <= 4) return 2;
  if (precision <= 9) return 4;
  return precision <= 18 ? 8 : 16;
}

/**
 * For a type that DuckDB lays out as Arrow does, returns the Arrow type and the width in DuckDB. Only decimals are
 * wider in Arrow.
 */
function findFixedWidthType(arrow: ArrowLibrary, type: DuckDBType): [DataType, number] | undefined {
  switch (type.typeId) {
    case DuckDBTypeId.TINYINT:
      return [new arrow.Int8(), 1];
    case DuckDBTypeId.SMALLINT:
      return [new arrow.Int16(), 2];
    case DuckDBTypeId.INTEGER:
      return [new arrow.Int32(), 4];
    case DuckDBTypeId.BIGINT:
      return [new arrow.Int64(), 8];
    case DuckDBTypeId.UTINYINT:
      return [new arrow.Uint8(), 1];
    case DuckDBTypeId.USMALLINT:
      return [new arrow.Uint16(), 2];
    case DuckDBTypeId.UINTEGER:
      return [new arrow.Uint32(), 4];
    case DuckDBTypeId.UBIGINT:
      return [new arrow.Uint64(), 8];
    case DuckDBTypeId.HUGEINT:
      return [new arrow.Decimal(0, 38, 128), 16];
    case DuckDBTypeId.FLOAT:
      return [new arrow.Float32(), 4];
    case DuckDBTypeId.DOUBLE:
      return [new arrow.Float64(), 8];
    case DuckDBTypeId.DECIMAL:
      return [new arrow.Decimal(type.scale, type.width, 128), decimalBytes(type.width)];
    case DuckDBTypeId.DATE:
      return [new arrow.DateDay(), 4];
    case DuckDBTypeId.TIME:
      return [new arrow.TimeMicrosecond(), 8];
    case DuckDBTypeId.TIME_NS:
      return [new arrow.TimeNanosecond(), 8];
    case DuckDBTypeId.TIMESTAMP_S:
      return [new arrow.TimestampSecond(), 8];
    case DuckDBTypeId.TIMESTAMP_MS:
      return [new arrow.TimestampMillisecond(), 8];
    case DuckDBTypeId.TIMESTAMP:
      return [new arrow.TimestampMicrosecond(), 8];
    case DuckDBTypeId.TIMESTAMP_NS:
      return [new arrow.TimestampNanosecond(), 8];
    case DuckDBTypeId.TIMESTAMP_TZ:
      return [new arrow.TimestampMicrosecond('UTC'), 8];
    case DuckDBTypeId.TIMESTAMP_TZ_NS:
      return [new arrow.TimestampNanosecond('UTC'), 8];
    default:
      return undefined;
  }
}

const becomesJson = (type: DuckDBType): boolean =>
  type.typeId === DuckDBTypeId.UNION || type.typeId === DuckDBTypeId.VARIANT;
const selectMember = (parts: readonly VectorRows[], index: number): VectorRows[] =>
  parts.map(({ vector, rows }) => ({ vector: vector.member(index), rows }));

function buildStruct(arrow: ArrowLibrary, members: readonly BuiltColumn[], validity: { length: number }): Data<Struct> {
  return arrow.makeData({
    type: new arrow.Struct(members.map(({ field }) => field)),
    ...validity,
    children: members.map(({ data }) => data),
  });
}

/** Types that Arrow lacks become the text that a row would show. */
function gatherAsText(parts: readonly VectorRows[], type: DuckDBType): ReturnType<typeof gatherBytes> {
  const print = becomesJson(type) ? jsonText : String;
  return gatherBytes(parts, (vector, append) => {
    const valueAt = makeGetter(vector, type);
    return (row) => {
      const bytes = Buffer.from(print(valueAt(row)));
      append(bytes, 0, bytes.length);
    };
  });
}

function buildData(arrow: ArrowLibrary, type: DuckDBType, parts: readonly VectorRows[]): Data {
  if (type.typeId === DuckDBTypeId.SQLNULL) return arrow.makeData({ type: new arrow.Null(), length: countRows(parts) });
  const validity = gatherValidity(parts);
  const fixed = findFixedWidthType(arrow, type);
  if (fixed) {
    const [arrowType, width] = fixed;
    const buffer = gatherFixed(parts, width, arrow.DataType.isDecimal(arrowType) ? 16 : width);
    return arrow.makeData({ type: arrowType as ArrowModule.Int, ...validity, data: new arrowType.ArrayType(buffer) });
  }
  switch (type.typeId) {
    case DuckDBTypeId.BOOLEAN:
      return arrow.makeData({ type: new arrow.Bool(), ...validity, data: gatherBits(parts) });
    case DuckDBTypeId.VARCHAR:
      return arrow.makeData({
        type: new arrow.Utf8(),
        ...validity,
        ...gatherBytes(parts, (vector, append) => vector.strings(append)),
      });
    case DuckDBTypeId.BLOB:
    case DuckDBTypeId.GEOMETRY:
      return arrow.makeData({
        type: new arrow.Binary(),
        ...validity,
        ...gatherBytes(parts, (vector, append) => vector.strings(append)),
      });
    case DuckDBTypeId.STRUCT: {
      // The members of a tuple have no names, so they are numbered.
      const isTuple = type.entryCount > 1 && type.isTuple;
      const members = type.entryTypes.map((memberType, index) => {
        const name = isTuple ? String(index) : type.entryNames[index]!;
        return buildColumn(arrow, name, memberType, selectMember(parts, index));
      });
      return buildStruct(arrow, members, validity);
    }
    case DuckDBTypeId.LIST:
    case DuckDBTypeId.ARRAY: {
      const { valueOffsets, items } = gatherLists(parts, type);
      const item = buildColumn(arrow, 'item', type.valueType, items);
      return arrow.makeData({ type: new arrow.List(item.field), ...validity, valueOffsets, child: item.data });
    }
    case DuckDBTypeId.MAP: {
      const { valueOffsets, items } = gatherLists(parts, type);
      const members = [
        buildColumn(arrow, 'key', type.keyType, selectMember(items, 0), false),
        buildColumn(arrow, 'value', type.valueType, selectMember(items, 1)),
      ];
      const child = buildStruct(arrow, members, { length: countRows(items) });
      return arrow.makeData({
        type: new arrow.Map_(new arrow.Field('entries', child.type, false)),
        ...validity,
        valueOffsets,
        child,
      });
    }
    default:
      return arrow.makeData({ type: new arrow.Utf8(), ...validity, ...gatherAsText(parts, type) });
  }
}

function buildColumn(
  arrow: ArrowLibrary,
  name: string,
  type: DuckDBType,
  parts: readonly VectorRows[],
  nullable: boolean = true,
): BuiltColumn {
  const data = buildData(arrow, type, parts);
  const metadata = new Map(isJson(type) || becomesJson(type) ? JSON_EXTENSION : []);
  return { field: new arrow.Field(name, data.type, nullable, metadata), data };
}

/** Copies the first `columns.length` columns of the slices into one Arrow batch. No slices make an empty batch. */
export async function slicesToBatch(
  slices: readonly ChunkSlice[],
  columns: readonly ResultColumn[],
): Promise<RecordBatch> {
  const arrow = await import('apache-arrow');
  const selections = slices.map(({ chunk, start, end }) => ({
    chunk,
    rows: Array.from({ length: end - start }, (_, index) => start + index),
  }));
  const selectColumn = (column: number): VectorRows[] =>
    selections.map(({ chunk, rows }) => ({ vector: RawVector.of(chunk, column), rows }));
  const members = columns.map(({ name, type }, index) => buildColumn(arrow, name, type, selectColumn(index)));
  const length = selections.reduce((sum, { rows }) => sum + rows.length, 0);
  return new arrow.RecordBatch(
    new arrow.Schema(members.map(({ field }) => field)),
    buildStruct(arrow, members, { length }),
  );
}
