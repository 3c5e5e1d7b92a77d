// Builds Arrow batches from a sheet's rows. It loads Arrow, so it is imported only when a batch is needed.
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
import type { Data } from 'apache-arrow';
import * as arrow from 'apache-arrow';

/** The value is known to fit the buffer's type, so parsing it cannot fail. */
function storeValue(buffer: ColumnBuffer, row: number, value: string): void {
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

function buildData(type: ColumnType, values: readonly unknown[]): Data {
  const buffer = new ColumnBuffer(type);
  const { length } = values;
  let nullCount = 0;
  values.forEach((value, row) => {
    if (value === null) nullCount++;
    else storeValue(buffer, row, `${value as string}`);
  });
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

/** Turns a page of flat rows, each of whose values fits its field, into a batch of those fields' types. */
export function toArrowPage({ rows, fields = [] }: RowsPage): ArrowPage {
  const { length } = rows;
  const columns = fields.map(({ key, type }) => {
    if (type.type === 'empty') return { key, data: arrow.makeData({ type: new arrow.Null(), length }) };
    const values = rows.map((row) => (row as Record<string, unknown>)[key]);
    return { key, data: buildData(type as ColumnType, values) };
  });
  const schema = new arrow.Schema(columns.map(({ key, data }) => new arrow.Field(key, data.type, true)));
  const children = columns.map(({ data }) => data);
  const struct = arrow.makeData({ type: new arrow.Struct(schema.fields), length, nullCount: 0, children });
  return { kind: 'arrow', batch: new arrow.RecordBatch(schema, struct) };
}
