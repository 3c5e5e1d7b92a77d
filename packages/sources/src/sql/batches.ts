import * as arrow from 'apache-arrow';
import type { DataType, RecordBatch } from 'apache-arrow';
import { decimalDigits, type SqlColumn } from './session.js';

/** One column in Arrow's layout. */
export interface ArrowColumnBuffers {
  readonly nullBitmap?: Uint8Array;
  readonly nullCount: number;
  readonly data: ArrayBufferView;
  readonly valueOffsets?: Int32Array;
}

/** The second entry says that the server has checked the text, so that it can load as it is. */
const JSON_METADATA: [string, string][] = [
  ['ARROW:extension:name', 'arrow.json'],
  ['millrace:checked', 'true'],
];

function toArrowType(type: SqlColumn['type']): DataType {
  switch (type.type) {
    case 'empty':
      return new arrow.Null();
    case 'bool':
      return new arrow.Bool();
    case 'bigint':
      return new arrow.Int64();
    case 'double':
      return new arrow.Float64();
    case 'decimal': {
      const { precision, scale } = decimalDigits(type);
      return new arrow.Decimal(scale, precision, 128);
    }
    case 'date':
      return new arrow.DateDay();
    case 'time':
      return new arrow.TimeMicrosecond();
    case 'datetime':
      return new arrow.TimestampMicrosecond();
    case 'timestamp':
      return new arrow.TimestampMicrosecond('UTC');
    case 'binary':
      return new arrow.Binary();
    case 'text':
    case 'json':
      return new arrow.Utf8();
  }
}

/** Makes a batch of the columns' buffers, without copying them. A batch of no rows needs none. */
export function createBatch(
  columns: readonly SqlColumn[],
  length: number,
  buffers: readonly ArrowColumnBuffers[] = [],
): RecordBatch {
  const fields = columns.map(
    ({ name, type }) =>
      new arrow.Field(name, toArrowType(type), true, new Map(type.type === 'json' ? JSON_METADATA : [])),
  );
  const children = fields.map(({ type }, index) =>
    arrow.makeData({ type: type as arrow.Utf8, length, ...(buffers[index] as object) }),
  );
  return new arrow.RecordBatch(
    new arrow.Schema(fields),
    arrow.makeData({ type: new arrow.Struct(fields), length, nullCount: 0, children }),
  );
}
