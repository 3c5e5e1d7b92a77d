import { ColumnBuffer } from '@millrace/columnar';
import {
  parseDecimal,
  parseTime,
  readTemporal,
  temporalMicros,
  type ArrowPage,
  type ColumnType,
  type RowsPage,
} from '@millrace/core';
import type * as ArrowModule from 'apache-arrow';
import type { Data } from 'apache-arrow';

type Arrow = typeof ArrowModule;

function store(buffer: ColumnBuffer, row: number, value: string): void {
  const { type, precision, scale } = buffer.type;
  if (type === 'text') buffer.setText(row, value.toWellFormed());
  else if (type === 'bool') buffer.setBool(row, value === 'true');
  else if (type === 'double') buffer.setDouble(row, Number(value));
  else if (type === 'bigint') buffer.setLong(row, BigInt(value));
  else if (type === 'decimal') buffer.setLong(row, parseDecimal(value, precision!, scale!)!);
  else if (type === 'time') buffer.setInteger(row, parseTime(value)!);
  else {
    const time = readTemporal(value);
    if (time?.type === 'date') buffer.setInt32(row, time.days);
    else if (time) buffer.setLong(row, temporalMicros(time));
  }
}

function dataOf(arrow: Arrow, type: ColumnType, values: readonly unknown[]): Data {
  const buffer = new ColumnBuffer(type);
  const { length } = values;
  values.forEach((value, row) => value !== null && store(buffer, row, `${value as string}`));
  const nullCount = values.filter((value) => value === null).length;
  // One more value gives the buffers their full length, and nulls at the end their offsets.
  if (buffer.isVariable) buffer.setText(length, '');
  else if (buffer.width === 0) buffer.setBool(length, false);
  else if (buffer.width === 4) buffer.setInt32(length, 0);
  else buffer.setLong(length, 0n);
  const base = { length, nullCount, nullBitmap: buffer.validity };
  const bytes = buffer.words.buffer;
  switch (type.type) {
    case 'bool':
      return arrow.makeData({ type: new arrow.Bool(), ...base, data: new Uint8Array(bytes) });
    case 'bigint':
      return arrow.makeData({ type: new arrow.Int64(), ...base, data: new BigInt64Array(bytes) });
    case 'double':
      return arrow.makeData({ type: new arrow.Float64(), ...base, data: new Float64Array(bytes) });
    case 'decimal':
      return arrow.makeData({
        type: new arrow.Decimal(type.scale!, type.precision!, 128),
        ...base,
        data: new Uint32Array(bytes),
      });
    case 'date':
      return arrow.makeData({ type: new arrow.DateDay(), ...base, data: new Int32Array(bytes) });
    case 'time':
      return arrow.makeData({ type: new arrow.TimeMicrosecond(), ...base, data: new BigInt64Array(bytes) });
    case 'datetime':
    case 'timestamp':
      return arrow.makeData({
        type: new arrow.TimestampMicrosecond(type.type === 'timestamp' ? 'UTC' : null),
        ...base,
        data: new BigInt64Array(bytes),
      });
    default:
      return arrow.makeData({ type: new arrow.Utf8(), ...base, valueOffsets: buffer.words, data: buffer.bytes });
  }
}

/** A page of flat rows, each of whose values fits its field, as a batch of those fields' types. */
export async function arrowPage({ rows, fields = [] }: RowsPage): Promise<ArrowPage> {
  const arrow = await import('apache-arrow');
  const { length } = rows;
  const children = fields.map(({ key, type }) =>
    type.type === 'empty'
      ? arrow.makeData({ type: new arrow.Null(), length })
      : dataOf(
          arrow,
          type as ColumnType,
          rows.map((row) => (row as Record<string, unknown>)[key]),
        ),
  );
  const schema = new arrow.Schema(fields.map(({ key }, at) => new arrow.Field(key, children[at]!.type, true)));
  return {
    kind: 'arrow',
    batch: new arrow.RecordBatch(
      schema,
      arrow.makeData({ type: new arrow.Struct(schema.fields), length, nullCount: 0, children }),
    ),
  };
}
