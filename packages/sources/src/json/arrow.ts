import {
  isRecord,
  LongFraction,
  MAX_PRECISION,
  readTemporal,
  temporalMicros,
  type ArrowPage,
  type RowsPage,
  type Settings,
} from '@millrace/core';
import type * as ArrowModule from 'apache-arrow';
import type { Data, Struct } from 'apache-arrow';
import { Shape, Shapes } from './shape.js';

type Arrow = typeof ArrowModule;

function bitsOf(values: readonly unknown[], isSet: (value: unknown) => boolean): Uint8Array {
  const bits = new Uint8Array(Math.ceil(values.length / 64) * 8);
  for (let at = 0; at < values.length; at++) if (isSet(values[at])) bits[at >> 3]! |= 1 << (at & 7);
  return bits;
}

function offsetsOf<Value>(values: readonly (Value | null)[], lengthOf: (value: Value) => number): Int32Array {
  const offsets = new Int32Array(values.length + 1);
  values.forEach((value, at) => (offsets[at + 1] = offsets[at]! + (value === null ? 0 : lengthOf(value))));
  return offsets;
}

const integerOf = (value: unknown): bigint => BigInt((value as number | bigint | null) ?? 0);
const daysOf = (value: unknown): number => (typeof value === 'string' ? (readTemporal(value)?.days ?? 0) : 0);
function microsOf(value: unknown): bigint {
  const time = typeof value === 'string' ? readTemporal(value) : undefined;
  return time ? temporalMicros(time) : 0n;
}

/** `values` all fit the shape, or are null. */
function dataOf(arrow: Arrow, shape: Shape, values: readonly unknown[]): Data {
  const nullCount = values.reduce((count: number, value) => count + (value === null ? 1 : 0), 0);
  const base = { length: values.length, nullCount, nullBitmap: bitsOf(values, (value) => value !== null) };
  switch (shape.kind) {
    case 'null':
      return arrow.makeData({ type: new arrow.Null(), length: values.length });
    case 'bool':
      return arrow.makeData({ type: new arrow.Bool(), ...base, data: bitsOf(values, Boolean) });
    case 'integer':
      return arrow.makeData({ type: new arrow.Int64(), ...base, data: BigInt64Array.from(values, integerOf) });
    case 'long integer': {
      const halves = BigInt64Array.from(values.flatMap((value) => [integerOf(value), integerOf(value) >> 64n]));
      return arrow.makeData({
        type: new arrow.Decimal(0, MAX_PRECISION, 128),
        ...base,
        data: new Uint32Array(halves.buffer),
      });
    }
    case 'fraction':
      return arrow.makeData({ type: new arrow.Float64(), ...base, data: Float64Array.from(values, Number) });
    case 'date':
      return arrow.makeData({ type: new arrow.DateDay(), ...base, data: Int32Array.from(values, daysOf) });
    case 'datetime':
    case 'timestamp': {
      const type = new arrow.TimestampMicrosecond(shape.kind === 'timestamp' ? 'UTC' : null);
      return arrow.makeData({ type, ...base, data: BigInt64Array.from(values, microsOf) });
    }
    case 'text': {
      const texts = values as (string | null)[];
      const valueOffsets = offsetsOf(texts, (text) => Buffer.byteLength(text));
      return arrow.makeData({
        type: new arrow.Utf8(),
        ...base,
        valueOffsets,
        data: new TextEncoder().encode(texts.join('')),
      });
    }
    case 'list': {
      const lists = values as (unknown[] | null)[];
      const child = dataOf(
        arrow,
        shape.item ?? new Shape(''),
        lists.flatMap((list) => list ?? []),
      );
      const type = new arrow.List(new arrow.Field('item', child.type, true));
      return arrow.makeData({ type, ...base, valueOffsets: offsetsOf(lists, (list) => list.length), child });
    }
    case 'object': {
      const valuesAt = (key: string): unknown[] =>
        values.map((object) => (isRecord(object) && Object.hasOwn(object, key) ? object[key] : null));
      const children = [...shape.members].map(([key, member]) => dataOf(arrow, member, valuesAt(key)));
      const fields = [...shape.members.keys()].map((key, index) => new arrow.Field(key, children[index]!.type, true));
      return arrow.makeData({ type: new arrow.Struct(fields), ...base, children });
    }
  }
}

/** Pages of JSON rows as Arrow batches, typed as the engine would type the rows. */
export async function* arrowPages(pages: AsyncIterable<RowsPage>, settings: Settings): AsyncGenerator<ArrowPage> {
  const arrow = await import('apache-arrow');
  const shapes = new Shapes(settings);
  for await (const page of pages) {
    const rows = page.rows.map((value) => (isRecord(value) && !(value instanceof LongFraction) ? value : { value }));
    rows.forEach((row, index) => shapes.add(row, () => page.locate!(index)));
    const data = dataOf(arrow, shapes.root, rows) as Data<Struct>;
    yield { kind: 'arrow', batch: new arrow.RecordBatch(new arrow.Schema(data.type.children), data) };
  }
}
